//! The command line.

use std::time::Duration;

use berth_client::AllocatorFlags;
use berth_objects::names;
use berth_runtime::flags::{self, CommonFlags, LeaseFlags};
use clap::ArgAction;

use crate::webhook::WebhookFlags;

/// Gives pods their VPC addresses.
#[derive(Debug, clap::Parser)]
#[command(name = names::POD_RECONCILER, version)]
pub struct Flags {
    #[command(flatten)]
    pub common: CommonFlags,
    #[command(flatten)]
    pub lease: LeaseFlags,
    #[command(flatten)]
    pub allocator: AllocatorFlags,
    #[command(flatten)]
    pub policy: Policy,
    #[command(flatten)]
    pub webhook: WebhookFlags,
}

#[derive(Debug, clap::Args)]
pub struct Policy {
    /// Serve a pod that reaches a managed node without requesting an address, after those that did
    #[arg(long, default_value = "true", value_name = "BOOL", action = ArgAction::Set, value_parser = flags::switch)]
    pub serve_unrequested: bool,

    /// Evict a pod that waits on a node with Berth's taint, if its controller replaces it at no cost
    #[arg(long, default_value = "false", default_missing_value = "true", value_name = "BOOL")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_parser = flags::switch)]
    pub evict_starved_pods: bool,

    /// How often each pool's claims are counted. A full comparison with its pods follows a wrong count, or ten intervals
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = flags::interval)]
    pub sync_interval: Duration,
}
