//! Telling the allocator which pods live on a node.
//!
//! A routine sync lists the cached pods. It is rare, unless a count of the claims shows a difference. A pool
//! that needs certainty shows a sync token instead. The sync that echoes the token must rest on a consistent
//! read, which began after the token was seen.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use berth_client::{Allocator, rpc};
use berth_objects::pod::{self, LIVE, PodFacts, PodLister};
use berth_proto::v1::{Drift, LivePod, Phase, Pool, Reason, SyncPodsRequest};
use berth_proto::{MAX_SYNCED_PODS, Refusal};
use berth_runtime::backoff::{self, Failure};
use berth_runtime::events::Events;
use berth_runtime::kubernetes;
use berth_runtime::process::Process;
use berth_runtime::queue::{Next, Queue};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::ListParams;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::caches::Caches;
use crate::work::Work;

/// Up to this many nodes, or one for every `FEW_IN_EVERY` pools, get a list each. More share one list.
const FEW_NODES: usize = 4;
const FEW_IN_EVERY: usize = 50;
/// Every pool is due at once after a take-over, and so many calls would delay AssignAddress. Routine syncs
/// and token syncs each get this many, so that neither kind can hold the other up.
const SYNCS_IN_FLIGHT: usize = 64;
/// A leaked claim and a missing one cancel out in a count, so every pool is synced now and then regardless.
const COUNTS_PER_SYNC: u32 = 10;
/// Pools show tokens in waves, as after a start. A wave is over once no new pool has asked for this long.
const LULL: Duration = Duration::from_millis(200);
/// A list waits no longer than this for a wave to end.
const LONGEST_WAVE: Duration = Duration::from_secs(2);

type PodsByNode = HashMap<String, Vec<Arc<PodFacts>>>;
/// By instance, the token that its pool has shown and no sync has echoed yet.
type Tokens = Mutex<HashMap<String, String>>;

pub struct Syncer {
    allocator: Allocator,
    caches: Arc<Caches>,
    queue: Arc<Queue<Work>>,
    lister: PodLister,
    events: Events,
    interval: Duration,
    routine_syncs: Semaphore,
    new_tokens: Tokens,
    /// Kept apart, so that their backoff holds up no new token.
    failed_tokens: Tokens,
}

impl Syncer {
    pub fn new(
        process: &Process,
        allocator: Allocator,
        caches: Arc<Caches>,
        queue: Arc<Queue<Work>>,
        interval: Duration,
    ) -> Self {
        let lister = PodLister::new(process.client.clone());
        let events = process.events.clone();
        let routine_syncs = Semaphore::new(SYNCS_IN_FLIGHT);
        Self {
            allocator,
            caches,
            queue,
            lister,
            events,
            interval,
            routine_syncs,
            new_tokens: Tokens::default(),
            failed_tokens: Tokens::default(),
        }
    }

    /// Notes that this instance's pool shows a new token, for the next [`Self::answer_tokens`].
    pub fn note_token(&self, instance: String, token: String) {
        self.new_tokens.lock().insert(instance, token);
    }

    pub async fn sync_from_cache(&self, instance: &str) -> anyhow::Result<Next> {
        // The permit comes first. A copy of the pods would take memory and go stale during the wait.
        let _permit = self.routine_syncs.acquire().await;
        let Some(pool) = self.caches.pools.get(instance) else { return Ok(Next::Done) };
        // A pool that shows a token is skipped, since `answer_tokens` will sync it from a consistent read.
        if pool.sync_token.is_empty() {
            let pods = self.cached_pods(&pool);
            self.sync(&pool, &pods).await?;
        }
        Ok(Next::Again(backoff::lightly_jittered(self.interval * COUNTS_PER_SYNC)))
    }

    pub fn count_claims(&self) -> Next {
        let pools: Vec<_> = self.caches.pools.items().values().cloned().collect();
        for pool in pools.iter().filter(|pool| !self.caches.agrees_with(pool)) {
            self.queue.push(Work::Sync(pool.instance_id.clone()));
        }
        Next::Again(self.interval)
    }

    pub async fn answer_tokens(&self) -> Next {
        gather_wave(|| self.new_tokens.lock().len(), || self.pods_wait_for_new_tokens()).await;
        if !self.answer_all(&self.new_tokens).await {
            self.queue.push(Work::RetryTokens);
        }
        Next::Done
    }

    /// An adopting pool serves nobody before its sync.
    fn pods_wait_for_new_tokens(&self) -> bool {
        let asking = self.new_tokens.lock();
        let mut pools = asking.keys().filter_map(|instance| self.caches.pools.get(instance));
        pools.any(|pool| pool.phase() == Phase::Adopting && pool.counts.unwrap_or_default().waiting > 0)
    }

    pub async fn retry_tokens(&self) -> Next {
        // A pool serves no pod meanwhile, so even a denial is retried as if it passed.
        if self.answer_all(&self.failed_tokens).await { Next::Done } else { Next::Retry(Failure::Passing) }
    }

    /// Says whether every sync succeeded. The tokens stay until then, so an abort loses none.
    async fn answer_all(&self, tokens: &Tokens) -> bool {
        let mut batch = tokens.lock().clone();
        let instances = batch.keys().cloned().collect();
        let failed = self.answer(&instances).await.unwrap_or_else(|error| {
            tracing::warn!(error = kubernetes::explain(&error), "cannot list the pods for a sync");
            instances
        });
        tokens.lock().retain(|instance, token| batch.get(instance) != Some(token));
        batch.retain(|instance, _| failed.contains(instance));
        self.failed_tokens.lock().extend(batch);
        failed.is_empty()
    }

    /// Returns the instances whose syncs failed.
    async fn answer(&self, instances: &HashSet<String>) -> kube::Result<HashSet<String>> {
        // The pools are copied before the read begins, so that no token which appears during it is echoed.
        let pools = self.pools_with_tokens(instances);
        let nodes = pools.iter().flat_map(|pool| &pool.nodes).map(|node| node.name.clone()).collect();
        let pods = self.read_pods(nodes).await?;
        let syncs: Vec<_> = pools.iter().map(|pool| self.instance_if_sync_fails(pool, &pods)).collect();
        let failed: Vec<_> = stream::iter(syncs).buffer_unordered(SYNCS_IN_FLIGHT).collect().await;
        Ok(failed.into_iter().flatten().collect())
    }

    async fn instance_if_sync_fails(&self, pool: &Pool, pods: &PodsByNode) -> Option<String> {
        let error = self.sync(pool, pods).await.err()?;
        tracing::warn!(instance = pool.instance_id, error = kubernetes::explain_chain(&error), "sync failed");
        Some(pool.instance_id.clone())
    }

    fn pools_with_tokens(&self, instances: &HashSet<String>) -> Vec<Arc<Pool>> {
        let pools = instances.iter().filter_map(|instance| self.caches.pools.get(instance));
        pools.filter(|pool| !pool.sync_token.is_empty()).collect()
    }

    fn cached_pods(&self, pool: &Pool) -> PodsByNode {
        pool.nodes.iter().map(|node| (node.name.clone(), self.caches.pods.on_node(&node.name))).collect()
    }

    /// A consistent read of the live pods on `nodes`.
    async fn read_pods(&self, nodes: HashSet<String>) -> kube::Result<PodsByNode> {
        let few = FEW_NODES.max(self.caches.pools.items().len() / FEW_IN_EVERY);
        let selectors: Vec<_> = if nodes.len() <= few {
            nodes.iter().map(|node| format!("{LIVE},spec.nodeName={node}")).collect()
        } else {
            vec![LIVE.to_owned()]
        };
        let lists: Vec<_> = selectors.into_iter().map(|selector| self.list(selector, &nodes)).collect();
        let found: Vec<_> = stream::iter(lists).buffer_unordered(FEW_NODES).try_concat().await?;
        let mut pods = PodsByNode::new();
        for pod in found {
            pods.entry(pod.node.to_string()).or_default().push(Arc::new(pod));
        }
        Ok(pods)
    }

    /// The pods that match `selector` and are on one of `nodes`.
    async fn list(&self, selector: String, nodes: &HashSet<String>) -> kube::Result<Vec<PodFacts>> {
        let mut pods = Vec::new();
        let mut keep = |pod: PodFacts| {
            if nodes.contains(&*pod.node) {
                pods.push(pod);
            }
        };
        let params = ListParams::default().fields(&selector);
        let listing = kubernetes::visit_list(&self.lister, params, &mut keep).await?;
        // A pod that cannot be read still lives, as it was last seen.
        let last_seen =
            listing.unreadable.iter().filter_map(|pod| self.caches.pods.by_uid.get(pod.uid.as_str()));
        last_seen.for_each(|pod| keep(PodFacts::clone(&pod)));
        Ok(pods)
    }

    fn live_pods(&self, pool: &Pool, pods: &PodsByNode) -> Vec<LivePod> {
        let mut live = Vec::new();
        for node in &pool.nodes {
            let Some(on_node) = pods.get(&node.name) else { continue };
            // If another instance has taken over the node's name, the annotations may be that instance's
            // addresses. The pods are then listed without them: they keep their claims here, and gain none.
            let instance =
                self.caches.nodes.get(&node.name).and_then(|current| current.facts.instance_id.clone());
            let is_taken_over = instance.is_some_and(|instance| instance != pool.instance_id);
            for pod in on_node {
                // An annotation that is no address is left out, or the allocator would refuse the whole sync.
                let text = |address: Option<Ipv4Addr>| {
                    address.filter(|_| !is_taken_over).map(|it| it.to_string()).unwrap_or_default()
                };
                let (address, reported_address) = (text(pod.parsed_address()), text(pod.reported_address));
                live.push(LivePod { pod: Some(pod.identity()), address, reported_address });
            }
        }
        // The allocator would refuse so many. It is the pods with an address that it must hear of.
        if live.len() > MAX_SYNCED_PODS {
            live.retain(has_address);
        }
        live
    }

    async fn sync(&self, pool: &Pool, pods: &PodsByNode) -> anyhow::Result<()> {
        self.warn_of_invalid_addresses(pool, pods);
        let live = self.live_pods(pool, pods);
        let on_nodes = pool.nodes.iter().filter_map(|node| pods.get(&node.name)).flatten();
        let request = SyncPodsRequest {
            instance_id: pool.instance_id.clone(),
            pods: live.clone(),
            sync_token: pool.sync_token.clone(),
            demand: Some(self.caches.demand(on_nodes, pool)),
        };
        let report = match rpc!(self.allocator, sync_pods, "SyncPods", request).await {
            Ok(report) => report,
            Err(status) if has_no_pool_to_sync(&status) => return Ok(()),
            Err(status) => return Err(status.into()),
        };
        // A listed pod may have ended and been freed since it was read. This sync then made its claim again,
        // so it is checked just like a claim that no listed pod explains.
        let claimed = live.into_iter().filter(has_address).filter_map(|live| live.pod);
        let unexplained = report.unexplained.into_iter().filter_map(|claim| claim.pod);
        for pod in claimed.chain(unexplained) {
            if !self.caches.explains_claim(&pod.uid, &pool.instance_id) {
                self.queue.push(Work::Confirm { instance: pool.instance_id.clone(), pod });
            }
        }
        for drift in report.drift {
            self.warn_of_drift(drift);
        }
        Ok(())
    }

    /// Every changed annotation leads to a sync, and the routine syncs repeat the Warning.
    fn warn_of_invalid_addresses(&self, pool: &Pool, pods: &PodsByNode) {
        if pool.phase() == Phase::Draining {
            return;
        }
        for pod in pool.nodes.iter().filter_map(|node| pods.get(&node.name)).flatten() {
            if let Some(note) = pod.invalid_address_note() {
                self.events.warning(pod::reference(pod.identity()), "InvalidAddress", note);
            }
        }
    }

    fn warn_of_drift(&self, drift: Drift) {
        let Some(pod) = drift.claim.and_then(|claim| claim.pod) else { return };
        let Some(diagnosis) = drift.diagnosis else { return };
        self.events.warning(pod::reference(pod), "AddressDrift", diagnosis.message);
    }
}

fn has_address(pod: &LivePod) -> bool {
    !pod.address.is_empty() || !pod.reported_address.is_empty()
}

fn has_no_pool_to_sync(status: &tonic::Status) -> bool {
    Refusal::of(status)
        .is_some_and(|refusal| matches!(refusal.reason, Reason::NodeNotManaged | Reason::StandingBy))
}

/// Waits for a wave to end, so that its pools share one list of every pod: the dearest call that Berth makes.
/// That saving is not worth a pod's time, so a pod that waits for the list ends the wave.
async fn gather_wave(count: impl Fn() -> usize, is_awaited: impl Fn() -> bool) {
    let lull = async {
        let mut seen = 0;
        while seen < count() && !is_awaited() {
            seen = count();
            sleep(LULL).await;
        }
    };
    _ = timeout(LONGEST_WAVE, lull).await;
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    const NEVER: Duration = Duration::MAX;

    /// How long the list is held while a pool asks every 10 ms, for `wave`.
    async fn held_for(wave: Duration, pod_arrives: Duration) -> Duration {
        let began = Instant::now();
        let count = || 1 + began.elapsed().min(wave).as_millis() as usize / 10;
        gather_wave(count, || began.elapsed() >= pod_arrives).await;
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_waits_for_the_whole_wave_but_not_for_an_endless_one() {
        assert_eq!(held_for(Duration::ZERO, NEVER).await, LULL);
        assert_eq!(held_for(3 * LULL, NEVER).await, 4 * LULL);
        assert_eq!(held_for(Duration::MAX, NEVER).await, LONGEST_WAVE);
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_is_not_held_while_a_pod_waits_for_it() {
        assert_eq!(held_for(Duration::MAX, Duration::ZERO).await, Duration::ZERO);
        assert_eq!(held_for(Duration::MAX, 2 * LULL).await, 2 * LULL);
    }
}
