//! The allocator: the pools, their ledger and every EC2 call, behind a gRPC API.
//!
//! Modules depend one way. `api`, `gauges` and `introspection` use `role`, which starts a `leader`,
//! which uses `ec2` and `ledger`. `check` and `survey` are commands of their own, and use only `ec2`.

mod api;
mod audit;
mod check;
mod clock;
mod cooldown;
mod diagnosis;
mod ec2;
mod flags;
mod gauges;
mod introspection;
mod leader;
mod ledger;
mod quota;
mod role;
mod rounds;
mod survey;
mod sweep;
mod view;

use std::sync::Arc;

use anyhow::Context;
use berth_objects::installation::Installation;
use berth_objects::ledger::NodeAddressPool;
use berth_runtime::kubernetes;
use berth_runtime::lease::Elector;
use berth_runtime::process::Process;
use kube::Api;
use kube::api::{DeleteParams, ListParams};

pub use check::check;
pub use flags::{AwsFlags, CheckFlags, Command, Flags, ServeFlags, SurveyFlags};
pub use survey::survey;

pub async fn serve(process: Process, flags: ServeFlags, aws: AwsFlags) -> anyhow::Result<()> {
    let listener = api::Listener::bind(&flags).await?;
    kubernetes::require_crd::<NodeAddressPool>(&process.client).await?;
    let ec2 = Arc::new(ec2::Gateway::connect(&flags, &aws, &process.metrics).await?);
    if let Some(warning) = cooldown::warning(flags.cooldown, aws.ec2_timeout) {
        tracing::warn!("{warning}");
    }
    tokio::spawn(ec2.clone().check_access());
    let certificate = listener.certificate();
    if let Some(certificate) = &certificate {
        certificate.export(&process.metrics);
    }
    let allocator = role::Allocator::start(process, flags, ec2);
    gauges::register(&allocator);
    introspection::start(&allocator).await?;
    tokio::select! {
        outcome = listener.serve(allocator.clone()) => outcome,
        () = allocator.campaign(certificate) => Ok(()),
    }
}

/// Ledgers are cluster-wide, so only the first installation of Berth removes them.
pub async fn remove_ledgers(process: Process) -> anyhow::Result<()> {
    let ledgers = Api::<NodeAddressPool>::all(process.client.clone());
    let installation = Installation::follow(&process).await;
    let first_at_start = installation.first().borrow().clone();
    // Winding up also deletes this installation's Lease, so it is needed even if the ledgers stay.
    let remove = async || {
        // Another installation may have taken over while this one waited for its allocators to stop.
        let first_now = installation.first().borrow().clone();
        if let Some(other) = first_now.as_ref().or(first_at_start.as_ref()) {
            tracing::info!(%other, "the ledgers belong to another installation, so they stay");
            return Ok(());
        }
        tracing::info!("deleting every NodeAddressPool");
        delete_all(&ledgers).await?;
        installation.give_up(&process).await
    };
    Elector::new(&process).wind_up(remove).await
}

async fn delete_all(ledgers: &Api<NodeAddressPool>) -> anyhow::Result<()> {
    match kubernetes::write(ledgers, |it| {
        it.delete_collection(&DeleteParams::default(), &ListParams::default())
    })
    .await
    {
        Ok(_) => Ok(()),
        // The CRD is gone, and its ledgers with it.
        Err(error) if kubernetes::status(&error) == Some(404) => Ok(()),
        Err(error) => Err(error).context("cannot delete the ledgers"),
    }
}
