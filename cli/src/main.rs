//! `kubectl berth`. It reads from the API server with the user's own rights, and changes nothing.
//!
//! Each of the `commands` reads parts of the `cluster`, and gives an answer for `output` to print.

mod cluster;
mod commands;
mod flags;
mod output;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;

use crate::cluster::Cluster;
use crate::commands::{preflight, status, subnets, who, why};
use crate::flags::{Command, Flags};
use crate::output::show;

/// The client repeats calls that a busy API server turns away, so a command needs an end of its own.
const DEADLINE: Duration = Duration::from_secs(60);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = tokio::time::timeout(DEADLINE, run(berth_runtime::flags::parse())).await;
    outcome.context("the API server is too slow").flatten().unwrap_or_else(|error| {
        eprintln!("kubectl-berth: {}", output::printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let cluster = Cluster::connect(&flags).await?;
    let format = flags.output;
    match flags.command {
        Command::Status => show(&status::ask(&cluster).await?, format),
        Command::Why { pod } => show(&why::ask(&cluster, pod).await?, format),
        Command::Subnets => show(&subnets::ask(&cluster).await?, format),
        Command::Who { address } => show(&who::ask(&cluster, address).await?, format),
        Command::Preflight => show(&preflight::ask(&cluster).await?, format),
    }
}
