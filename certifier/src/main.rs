//! Makes and renews an installation's TLS certificates in the cluster, so that the Helm chart holds
//! no keys and renders the same every time.

mod authority;
mod secrets;
mod specs;
mod verify;
mod webhook;

use std::process::ExitCode;
use std::time::Duration;

use berth_objects::names;
use berth_runtime::flags::{self, CommonFlags, LeaseFlags};
use berth_runtime::lease::{Elector, Term};
use berth_runtime::process::{self, Process};
use berth_runtime::queue::{Next, Queue};

use crate::specs::CertificateSpecs;

/// Secrets are not watched, so a deleted one stays missing for up to this long.
const CHECK_EVERY: Duration = Duration::from_secs(10);

/// Makes and renews the TLS certificates of the allocator and the webhook.
#[derive(Debug, clap::Parser)]
#[command(name = names::CERTIFIER, version)]
struct Flags {
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten)]
    lease: LeaseFlags,
    #[command(flatten)]
    specs: CertificateSpecs,
}

fn main() -> ExitCode {
    let Flags { common, lease, specs } = flags::parse();
    process::run(names::CERTIFIER, &common, &lease, async |process| {
        Elector::new(&process).run(async |term| lead(term, &process, &specs).await).await;
        Ok(())
    })
}

async fn lead(term: Term, process: &Process, specs: &CertificateSpecs) {
    // There is only one piece of work. The queue gives it a timer, backoff and a heartbeat.
    let queue = Queue::new();
    let everything = || vec![()];
    let reconcile = |()| check(process.clone(), specs.clone());
    queue.run(&term, &process.health, 1, everything, reconcile).await;
}

async fn check(process: Process, specs: CertificateSpecs) -> anyhow::Result<Next> {
    secrets::reconcile(&process, &specs).await?;
    Ok(Next::Again(CHECK_EVERY))
}
