//! The command line.

use berth_objects::names;
use berth_runtime::flags::{CommonFlags, LeaseFlags};

/// Runs the pods of Admiralty's PodChaperons.
#[derive(Debug, clap::Parser)]
#[command(name = names::CHAPERON, version)]
pub struct Flags {
    #[command(flatten)]
    pub common: CommonFlags,
    #[command(flatten)]
    pub lease: LeaseFlags,
    /// When a pod that has run and is missing is created again
    #[arg(long, default_value = "immediate", value_name = "RULE", ignore_case = true)]
    pub recreate: Recreate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Recreate {
    /// At once, unless it had finished
    Immediate,
    /// After a minute, and only with restartPolicy Always, as in newer Admiralty releases
    Delayed,
}
