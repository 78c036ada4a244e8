//! Tells an uninstall from a tool that applies Helm's hooks like any other object.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use kube::core::PartialObjectMeta;
use tokio::time::{Instant, sleep};

use crate::kubernetes;
use crate::process::Process;

/// Some tools start the clean-up a moment before they delete the rest.
const PATIENCE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Whether the Deployment that is named after the process is absent or being deleted, now or soon.
pub async fn is_gone_soon(process: &Process) -> anyhow::Result<bool> {
    let deployments =
        Api::<PartialObjectMeta<Deployment>>::namespaced(process.client.clone(), &process.namespace);
    let name = process.name;
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        let found = kubernetes::find(&deployments, name).await;
        let found = found.with_context(|| format!("cannot tell whether the Deployment {name} is gone"))?;
        if found.is_none_or(|deployment| deployment.metadata.deletion_timestamp.is_some()) {
            return Ok(true);
        }
        sleep(LOOK_EVERY).await;
    }
    tracing::warn!("nothing was removed, because the Deployment {name} still exists");
    Ok(false)
}
