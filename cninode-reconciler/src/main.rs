//! Looks after each Node's CNINode for its whole life: creates it, repairs it, brings it back, and
//! has the node's leaked network interfaces deleted before it goes.
//!
//! `need`, `deletion` and `shape` decide, and make no calls. `reconciler`, `create` and `finalize`
//! carry their decisions out.

mod backup;
mod cluster;
mod create;
mod deletion;
mod finalize;
#[cfg(test)]
mod fixtures;
mod need;
mod objects;
mod reconciler;
mod seal;
mod shape;
mod uninstall;
mod waits;

use std::process::ExitCode;
use std::time::Duration;

use berth_client::AllocatorFlags;
use berth_objects::names;
use berth_runtime::flags::{self, CommonFlags, LeaseFlags};
use berth_runtime::process;

/// Looks after each Node's CNINode.
#[derive(Debug, clap::Parser)]
#[command(name = names::CNINODE_RECONCILER, version, subcommand_negates_reqs = true)]
struct Flags {
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten)]
    lease: LeaseFlags,
    #[command(flatten)]
    allocator: AllocatorFlags,
    /// How long a failing clean-up holds a CNINode's finalizer, before the sweep takes over
    #[arg(long, default_value = "3m", value_name = "DURATION", value_parser = flags::interval)]
    clean_up_deadline: Duration,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Wait until no cninode-reconciler runs, then remove Berth's finalizer from every CNINode
    RemoveFinalizers,
}

fn main() -> ExitCode {
    let Flags { common, lease, allocator, clean_up_deadline, command } = flags::parse();
    process::run(names::CNINODE_RECONCILER, &common, &lease, async |process| match command {
        Some(Command::RemoveFinalizers) => uninstall::remove_finalizers(process).await,
        None => reconciler::run(process, allocator, clean_up_deadline).await,
    })
}
