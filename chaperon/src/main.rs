//! Runs the pod of each PodChaperon, and reflects that pod on its chaperon.

mod chaperon;
mod flags;
mod pass;
mod pods;
mod reconciler;

use std::process::ExitCode;

use berth_objects::names;
use berth_runtime::process;

use crate::flags::Flags;

fn main() -> ExitCode {
    let Flags { common, lease, recreate } = berth_runtime::flags::parse();
    process::run(names::CHAPERON, &common, &lease, async |process| reconciler::run(process, recreate).await)
}
