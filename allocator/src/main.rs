//! The allocator's binary: parses the flags, and runs the command that they name.

#![recursion_limit = "256"]

use std::process::ExitCode;

use berth_allocator::{Command, Flags};
use berth_objects::names;
use berth_runtime::{flags, process};

fn main() -> ExitCode {
    let Flags { common, lease, aws, serve, command } = flags::parse();
    match command {
        Some(Command::Check(check)) => berth_allocator::check(&check, &aws, common.kubeconfig.as_deref()),
        Some(Command::Survey(survey)) => berth_allocator::survey(&survey, &aws),
        Some(Command::RemoveLedgers) => {
            process::run(names::ALLOCATOR, &common, &lease, berth_allocator::remove_ledgers)
        }
        None => process::run(names::ALLOCATOR, &common, &lease, async move |process| {
            berth_allocator::serve(process, serve.expect("required without a command"), aws).await
        }),
    }
}
