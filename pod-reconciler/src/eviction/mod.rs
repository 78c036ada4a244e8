//! Moves the pods that were bound past the webhook, to a node that is out of addresses.
//!
//! Berth only evicts. The pod's controller makes another, which runs elsewhere or stays unscheduled, where an
//! autoscaler sees it. `movable` says which pods may go.

mod movable;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use berth_objects::pod::{self, PodFacts, Uid};
use berth_proto::v1::Reason;
use berth_runtime::kubernetes;
use berth_runtime::lease::Term;
use berth_runtime::process::Process;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{GetParams, PostParams};
use prometheus_client::metrics::counter::Counter;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::caches::Caches;
use crate::waits::Waits;
use movable::StuckPod;

/// Time for another node to give an address back, and for every starved node to get its taint.
const EVICT_AFTER: Duration = Duration::from_secs(10);
const ROUND_EVERY: Duration = Duration::from_secs(1);
/// Each new pod may cost an Assign call, and EC2 allows five a second.
const EVICTIONS_A_ROUND: usize = 5;
const READS_A_ROUND: usize = 20;
/// So this is also how long a pod is left alone after a call for it has failed.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(60);

pub struct Evictor {
    process: Process,
    caches: Arc<Caches>,
    waits: Arc<Waits>,
    is_on: bool,
    evictions: Counter,
}

/// What an uncached read showed of a stuck pod.
struct Reading {
    /// The version that may be evicted, or why the pod stays.
    verdict: Result<String, String>,
    at: Instant,
}

impl Reading {
    fn new(verdict: Result<String, String>) -> Self {
        Self { verdict, at: Instant::now() }
    }

    fn failed(error: &kube::Error) -> Self {
        Self::new(Err(format!("the API server did not allow it: {}", kubernetes::explain(error))))
    }
}

type Readings = HashMap<Uid, Reading>;

impl Evictor {
    pub fn new(process: &Process, caches: Arc<Caches>, waits: Arc<Waits>, is_on: bool) -> Self {
        let evictions = process.metrics.add("berth_evicted_pods", "Pods evicted for lack of an address");
        Self { process: process.clone(), caches, waits, is_on, evictions }
    }

    pub async fn run(&self, term: &Term) {
        let mut readings = Readings::new();
        while self.is_on && term.until_live().await {
            let stuck = self.stuck_pods();
            self.read(&stuck, &mut readings).await;
            self.evict_some(&stuck, &mut readings, term).await;
            sleep(ROUND_EVERY).await;
        }
    }

    async fn evict_some(&self, stuck: &[Arc<PodFacts>], readings: &mut Readings, term: &Term) {
        let mut attempts = 0;
        for pod in stuck {
            if attempts == EVICTIONS_A_ROUND || !term.is_live() {
                return;
            }
            let Some(reading) = readings.get(&pod.uid) else { continue };
            let version = match &reading.verdict {
                Ok(version) => version,
                Err(why) => {
                    self.explain_staying(pod, why);
                    continue;
                }
            };
            attempts += 1;
            let outcome = self.evict(pod, version).await;
            readings.remove(&pod.uid);
            match outcome {
                Ok(()) => self.report_eviction(pod),
                // The pod has gone or changed. If it is still stuck, the next round reads it again.
                Err(error) if matches!(kubernetes::status(&error), Some(404 | 409)) => {}
                Err(error) => _ = readings.insert(pod.uid.clone(), Reading::failed(&error)),
            }
        }
    }

    /// The pods that have waited long on a node that is out of addresses, and tainted for it.
    fn stuck_pods(&self) -> Vec<Arc<PodFacts>> {
        let causes = [Reason::SubnetFull, Reason::NoFreePrefix].map(Reason::name);
        let is_stuck = |pod: &Arc<PodFacts>| {
            pod.lacks_address()
                && self.caches.nodes.get(&*pod.node).is_some_and(|node| node.is_tainted())
                && self.caches.pool_of(&pod.node).is_some_and(|pool| pool.out_of_addresses.is_some())
        };
        let uids = self.waits.stuck(EVICT_AFTER, &causes);
        uids.iter().filter_map(|uid| self.caches.pods.by_uid.get(uid)).filter(is_stuck).collect()
    }

    fn pods_beside(&self, pod: &PodFacts) -> Api<Pod> {
        Api::namespaced(self.process.client.clone(), &pod.namespace)
    }

    async fn read(&self, stuck: &[Arc<PodFacts>], readings: &mut Readings) {
        let uids: HashSet<_> = stuck.iter().map(|pod| &pod.uid).collect();
        readings.retain(|uid, reading| uids.contains(uid) && reading.at.elapsed() < READ_AGAIN_AFTER);
        let unread: Vec<_> = stuck.iter().filter(|pod| !readings.contains_key(&pod.uid)).collect();
        for pod in unread.into_iter().take(READS_A_ROUND) {
            let api = self.pods_beside(pod);
            let reading =
                match kubernetes::send::<_, StuckPod>(&api, |it| it.get(&pod.name, &GetParams::default()))
                    .await
                {
                    Ok(found) if *found.metadata.uid == *pod.uid => {
                        Reading::new(movable::check(found).map_err(str::to_owned))
                    }
                    Ok(_) => continue,
                    Err(error) => Reading::failed(&error),
                };
            readings.insert(pod.uid.clone(), reading);
        }
    }

    /// The eviction names the version that was read, so it fails if the pod has got an address since.
    async fn evict(&self, pod: &PodFacts, version: &str) -> kube::Result<()> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid, "resourceVersion": version}},
        });
        let pods = self.pods_beside(pod);
        let params = PostParams::default();
        let request = pods.create_subresource::<_, IgnoredAny>("eviction", &pod.name, &params, &eviction);
        kubernetes::call(request).await.map(drop)
    }

    fn report_eviction(&self, pod: &PodFacts) {
        self.evictions.inc();
        tracing::info!(namespace = &*pod.namespace, pod = &*pod.name, node = &*pod.node, "evicted a pod");
        let note = format!("Evicted, because node {} is out of addresses.", pod.node);
        self.process.events.warning(pod::reference(pod.identity()), "EvictedForAddress", note);
    }

    fn explain_staying(&self, pod: &PodFacts, why: &str) {
        let note = format!("The pod's node is out of addresses, but it is not evicted: {why}.");
        self.process.events.warning(pod::reference(pod.identity()), "NotEvicted", note);
    }
}
