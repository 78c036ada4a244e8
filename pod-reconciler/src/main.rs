//! Gives pods their address annotation, frees the addresses of pods that have ended, and serves the
//! admission webhook.
//!
//! `reconciler` turns changes into items of `work`, and hands each to `assign`, `free` or `sync`. Those three
//! do not know each other. They share the `caches`, and ask for each other's work through the queue.
//! `eviction` runs beside them.

mod assign;
mod bystanders;
mod caches;
mod cause;
mod eviction;
mod flags;
mod free;
mod pod_api;
mod reconciler;
mod sync;
mod unanswered;
mod waits;
mod webhook;
mod work;

use std::process::ExitCode;
use std::sync::Arc;

use berth_platform::client::Allocator;
use berth_platform::{names, process};

use crate::caches::Caches;
use crate::flags::Flags;

fn main() -> ExitCode {
    let Flags { common, lease, allocator, policy, webhook } = berth_platform::flags::parse();
    process::run_with(names::POD_RECONCILER, &common, &lease, async |process| {
        let allocator = Allocator::connect(&allocator)?;
        let caches = Arc::new(Caches::new(policy.serve_unrequested));
        let certificate = webhook::start(&process, webhook, caches.clone()).await?;
        reconciler::run(process, allocator, caches, policy, certificate).await;
        Ok(())
    })
}
