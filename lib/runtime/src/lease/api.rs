//! Reads and writes of a process's Lease, each under a short deadline, and the watch of it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::{DeleteParams, PostParams, Request};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::kubernetes;
use crate::mirror::watch_one;
use crate::process::Process;

pub struct LeaseApi {
    api: Api<Lease>,
    name: &'static str,
    call_deadline: Duration,
}

impl LeaseApi {
    pub fn new(process: &Process, call_deadline: Duration) -> Self {
        let api = Api::namespaced(process.lease_client.clone(), &process.namespace);
        Self { api, name: process.name, call_deadline }
    }

    pub async fn read(&self) -> anyhow::Result<Option<Lease>> {
        self.call(kubernetes::find(&self.api, self.name)).await
    }

    /// Fails if anyone has written or deleted `lease` since it was read.
    pub async fn write(&self, mut lease: Lease) -> anyhow::Result<Lease> {
        let params = PostParams::default();
        lease.metadata.name = Some(self.name.to_owned());
        let body = serde_json::to_vec(&lease)?;
        let write = |request: Request| match lease.metadata.resource_version {
            Some(_) => request.replace(self.name, &params, body),
            None => request.create(&params, body),
        };
        self.call(kubernetes::send(&self.api, write)).await
    }

    pub async fn delete(&self) -> anyhow::Result<()> {
        self.call(kubernetes::delete(&self.api, self.name, &DeleteParams::default())).await
    }

    /// The common deadline of API calls applies as well, so that long flags cannot stall the election.
    async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
        let reply = timeout(self.call_deadline, request).await;
        let reply = reply.context("the API server did not answer in time")?;
        reply.map_err(|error| anyhow::anyhow!(kubernetes::explain(&error)))
    }
}

/// Starts a watch, on the process's common client. The result is notified whenever the Lease changes.
///
/// A standby counts the Lease's duration from when it reads a renewal, so it reads each one at once.
pub fn watch_for_changes(process: &Process) -> Arc<Notify> {
    let changed = Arc::new(Notify::new());
    let notifier = changed.clone();
    let leases = Api::<Lease>::namespaced(process.client.clone(), &process.namespace);
    let mut followed = watch_one(leases, process.name);
    tokio::spawn(async move {
        while followed.changed().await.is_ok() {
            notifier.notify_one();
        }
    });
    changed
}
