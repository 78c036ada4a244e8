//! The `NodeAddressPool` objects: a mirror of all of them, and the calls that a pool asks for.

use std::sync::Arc;

use berth_pool::{Edition, InstanceId, Ledger, LedgerCall, LedgerOutcome, Record, Stored, Version};
use berth_proto::Refusal;
use berth_runtime::kubernetes;
use berth_runtime::mirror::{Mirror, Update};
use berth_runtime::process::Process;
use kube::api::{DeleteParams, Preconditions};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::reports::Reports;
use super::sealer::Sealer;
use super::watched::{self, Unchecked, Watched};
use super::{codec, labels};
use crate::flags::ServeFlags;

/// Each call in flight takes a connection. Without a bound, the calls of every pool at a cold start
/// would swamp the API server.
const CALLS_IN_FLIGHT: usize = 32;

/// What a write stores for people, beside the record.
#[derive(Default)]
pub struct Remarks {
    /// The record's cause in words. They may name the end of a cool-down, which the record does not hold.
    pub starved: Option<Refusal>,
    pub policy: Option<Arc<str>>,
}

pub struct Ledgers {
    pub mirror: Arc<Mirror<String, Watched>>,
    pub reports: Reports,
    sealer: Sealer,
    client: Client,
    reads: Api<Unchecked>,
    turns: Semaphore,
    write_seconds: Histogram,
}

impl Ledgers {
    /// `changed` gets the name of each ledger that the watch sees change or go.
    pub fn start(
        process: &Process,
        flags: &ServeFlags,
        mut changed: impl FnMut(String) + Send + 'static,
    ) -> Self {
        let reads = Api::all(process.client.clone());
        let sealer = Sealer { cluster: flags.cluster_name.clone(), vpc: flags.vpc_id.to_string() };
        let take_in = move |(name, ..): Update<String, Watched>| changed(name);
        Self {
            mirror: Mirror::start(reads.clone(), watcher::Config::default(), Watched::from, take_in),
            reports: Reports::new(process),
            sealer,
            client: process.client.clone(),
            reads,
            turns: Semaphore::new(CALLS_IN_FLIGHT),
            write_seconds: process.metrics.register(
                "berth_ledger_write_seconds",
                "Time to write a NodeAddressPool",
                Histogram::new(exponential_buckets(0.001, 2.0, 14)),
            ),
        }
    }

    /// The record of each readable ledger, as the watch last showed it.
    pub fn records(&self) -> Vec<Arc<Record>> {
        self.mirror.items().values().filter_map(|ledger| ledger.record.clone().ok()).collect()
    }

    /// The ledger as the watch last showed it. The error says why it is unreadable.
    pub fn watched(&self, instance: &InstanceId) -> Option<Result<Ledger, String>> {
        Some(self.mirror.get(instance.as_str())?.open(&self.sealer))
    }

    pub async fn perform(
        &self,
        instance: &InstanceId,
        call: LedgerCall,
        seal: Option<Edition>,
        remarks: Remarks,
    ) -> LedgerOutcome {
        let _turn = self.turns.acquire().await;
        let name = instance.as_str();
        let result = match call {
            LedgerCall::Read => self.read(name).await,
            LedgerCall::Write { record, replaces } => self.write(record, replaces, seal, remarks).await,
            LedgerCall::Delete(version) => self.delete(name, version).await,
        };
        match result {
            Ok(outcome) => outcome,
            Err(error) if kubernetes::status(&error) == Some(409) => LedgerOutcome::Conflict,
            Err(error) => {
                tracing::warn!(%instance, error = kubernetes::explain(&error), "ledger call failed");
                LedgerOutcome::Failed
            }
        }
    }

    /// Deletes a ledger that is unreadable. Its pool then writes it again, as if the ledger had been lost.
    async fn read(&self, name: &str) -> kube::Result<LedgerOutcome> {
        let Some(found) = kubernetes::find(&self.reads, name).await? else {
            return Ok(LedgerOutcome::Absent);
        };
        let content = found.spec().to_owned();
        let finalizers = found.finalizers().to_vec();
        let found = Watched::from(found);
        match found.open(&self.sealer) {
            Ok(ledger) => Ok(LedgerOutcome::Found(ledger)),
            Err(problem) => {
                tracing::error!(name, %content, problem, "discarding an unreadable ledger");
                self.reports.unreadable(name, &found, &problem, &finalizers);
                let deleted = self.delete(name, found.version).await?;
                // It stays until its finalizers go. To call it absent would start a loop with no backoff.
                Ok(if finalizers.is_empty() { deleted } else { LedgerOutcome::Failed })
            }
        }
    }

    async fn write(
        &self,
        record: Arc<Record>,
        replaces: Option<Version>,
        seal: Option<Edition>,
        remarks: Remarks,
    ) -> kube::Result<LedgerOutcome> {
        let began = Instant::now();
        let mut object = codec::encode(&record, remarks.starved);
        object.spec.policy = remarks.policy.as_deref().map(str::to_owned);
        object.metadata.labels = Some(labels::of(&record));
        self.sealer.stamp(&mut object, seal.as_ref());
        object.metadata.resource_version = replaces.map(|version| version.0);
        let written = super::writer::write(&self.client, &mut object).await?;
        self.write_seconds.observe(began.elapsed().as_secs_f64());
        Ok(LedgerOutcome::Written(Ledger {
            stored: Stored { version: watched::version(&written), record },
            edition: watched::edition(&written),
            seal,
        }))
    }

    async fn delete(&self, name: &str, version: Version) -> kube::Result<LedgerOutcome> {
        let unchanged = Preconditions { resource_version: Some(version.0), uid: None };
        let params = DeleteParams::default().preconditions(unchanged);
        kubernetes::delete(&self.reads, name, &params).await?;
        Ok(LedgerOutcome::Absent)
    }
}
