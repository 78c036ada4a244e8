//! Turns changes of pods, nodes and pools into work, and hands each item to the part that does it.

use std::sync::Arc;
use std::time::Duration;

use berth_client::Allocator;
use berth_objects::installation::Installation;
use berth_objects::node::{SlimNode, WatchedNode};
use berth_objects::pod::{PodFacts, PodLister, SlimPod, UNFINISHED, Uid};
use berth_objects::reports;
use berth_proto::v1::Pool;
use berth_runtime::lease::{Elector, Term};
use berth_runtime::mirror::{self, Change, Update};
use berth_runtime::process::Process;
use berth_runtime::queue::{Next, Queue};
use berth_runtime::tls::Certificate;
use jiff::Timestamp;
use kube::Api;
use kube::runtime::watcher;

use crate::assign::Assigner;
use crate::caches::Caches;
use crate::eviction::Evictor;
use crate::flags::Policy;
use crate::free::Freer;
use crate::ignored::IgnoredPods;
use crate::pod_api::PodApi;
use crate::steered;
use crate::sync::Syncer;
use crate::waits::Waits;
use crate::webhook::Binder;
use crate::work::Work;

/// No quota counts a pod that is gone, so its owner cannot hold an address for longer.
const LONGEST_GRACE: Duration = Duration::from_secs(3600);

pub struct Reconciler {
    pub process: Process,
    pub caches: Arc<Caches>,
    pub binder: Arc<Binder>,
    allocator: Allocator,
    ignored: IgnoredPods,
    queue: Arc<Queue<Work>>,
    assigner: Assigner,
    freer: Freer,
    syncer: Syncer,
    evictor: Evictor,
    waits: Arc<Waits>,
}

/// Forgets the pools and the waits when the work stops, since they would be stale when it resumes.
struct Resignation<'a>(&'a Reconciler);

impl Drop for Resignation<'_> {
    fn drop(&mut self) {
        self.0.caches.forget_pools();
        self.0.waits.clear();
    }
}

impl Reconciler {
    pub fn new(process: Process, allocator: Allocator, policy: &Policy) -> Self {
        let caches = Arc::new(Caches::new(policy.serve_unrequested));
        let queue = Queue::new();
        let pod_api = Arc::new(PodApi::new(process.client.clone(), &process.metrics));
        let waits = Waits::new(&process.metrics);
        let binder = Binder::new(&process, allocator.clone(), caches.clone(), pod_api.clone(), waits.clone());
        let assigner = Assigner::new(
            &process,
            allocator.clone(),
            caches.clone(),
            pod_api.clone(),
            queue.clone(),
            waits.clone(),
        );
        Self {
            binder: Arc::new(binder),
            ignored: IgnoredPods::default(),
            assigner,
            freer: Freer::new(allocator.clone(), caches.clone(), pod_api, queue.clone()),
            syncer: Syncer::new(
                &process,
                allocator.clone(),
                caches.clone(),
                queue.clone(),
                policy.sync_interval,
            ),
            evictor: Evictor::new(&process, caches.clone(), waits.clone(), policy.evict_starved_pods),
            waits,
            process,
            allocator,
            caches,
            queue,
        }
    }

    pub async fn run(self: Arc<Self>, certificate: Option<Certificate>) {
        tokio::spawn(self.clone().follow_pods());
        tokio::spawn(self.clone().follow_nodes());
        let installation = Installation::follow(&self.process).await;
        tokio::join!(self.caches.pods.by_uid.listed(), self.caches.nodes.listed());
        // A second installation still holds its election, which makes it ready, so that its webhook answers.
        let lead = async |term: Term| {
            tokio::join!(
                installation.while_first(async || self.lead(term.clone()).await),
                reports::keep_certificate(&term, certificate.as_ref()),
            );
        };
        Elector::new(&self.process).run(lead).await;
    }

    async fn follow_pods(self: Arc<Self>) {
        // Only a pod on a known node can be left out.
        self.caches.nodes.listed().await;
        loop {
            tokio::select! {
                () = self.list_and_watch_pods() => {}
                () = self.ignored.until_list_is_needed() => {}
            }
        }
    }

    async fn list_and_watch_pods(self: &Arc<Self>) {
        let api = Api::<SlimPod>::all(self.process.client.clone());
        let lister = PodLister::new(self.process.client.clone());
        let config = watcher::Config::default().fields(UNFINISHED);
        let reduce = |pod: PodFacts| {
            // The change that makes a cached pod one to ignore must still be seen.
            let is_kept = self.caches.pods.contains(&pod.uid) || !self.ignored.leave_out(&pod, &self.caches);
            is_kept.then(|| (pod.uid.clone(), pod))
        };
        let report = |change| {
            for update in self.caches.pods.apply(change) {
                self.pod_changed(update);
            }
        };
        mirror::follow_with(api, lister, config, reduce, report).await;
    }

    async fn follow_nodes(self: Arc<Self>) {
        let api = Api::<SlimNode>::all(self.process.client.clone());
        let reduce = |node: SlimNode| {
            let node = WatchedNode::from(node);
            Some((node.facts.name.clone(), node))
        };
        let report = |change| {
            for (name, _, new) in self.caches.nodes.apply(change) {
                self.ignored.node_changed(&name, new.as_ref().map(|node| &node.facts));
                self.wake_pods_on(&name);
            }
        };
        mirror::follow(api, watcher::Config::default(), reduce, report).await;
    }

    async fn lead(self: &Arc<Self>, term: Term) {
        let _resigns = Resignation(self);
        let reconcile = |work| self.clone().reconcile(work);
        tokio::join!(
            // The queue drops what is pushed before it runs, so it must start before a pool is reported.
            biased;
            self.queue.run(&term, &self.process.health, usize::MAX, || self.first_work(), reconcile),
            self.allocator.follow_pools(&self.caches.pools, |update| self.pool_changed(update)),
            self.evictor.run(&term),
            steered::follow(&self.process.client, &self.caches, &self.waits, &term),
        );
    }

    /// What a new leader starts with: every pod that is unserved, and the periodic count.
    fn first_work(&self) -> Vec<Work> {
        let pods = self.caches.pods.by_uid.items();
        let unserved = pods.values().filter(|pod| self.caches.is_unserved(pod));
        unserved.map(|pod| Work::Assign(pod.uid.clone())).chain([Work::CountClaims]).collect()
    }

    async fn reconcile(self: Arc<Self>, work: Work) -> anyhow::Result<Next> {
        match work {
            Work::Assign(uid) => Ok(self.assigner.assign(uid).await),
            Work::Free { uid, node } => self.freer.free(&uid, &node).await,
            Work::Confirm { instance, pod } => self.freer.confirm_and_free(instance, pod).await,
            Work::Sync(instance) => self.syncer.sync_from_cache(&instance).await,
            Work::CountClaims => Ok(self.syncer.count_claims()),
            Work::AnswerTokens => Ok(self.syncer.answer_tokens().await),
            Work::RetryTokens => Ok(self.syncer.retry_tokens().await),
        }
    }

    fn pod_changed(self: &Arc<Self>, (uid, old, new): Update<Uid, PodFacts>) {
        let is_unserved = new.as_ref().is_some_and(|pod| self.caches.is_unserved(pod));
        if is_unserved || self.assigner.is_serving(&uid) {
            self.queue.push(Work::Assign(uid.clone()));
        }
        let is_unbound = new.as_ref().is_some_and(|pod| !pod.is_bound());
        let was_served_at_binding = !is_unbound && self.binder.settle(&uid, new.as_deref());
        if !was_served_at_binding && let Some(pod) = &new {
            self.sync_unexpected_address(old.as_deref(), pod);
        }
        for pod in old.iter().chain(&new) {
            if let Some(pool) = self.caches.pool_of(&pod.node) {
                self.sync_outdated_capacity(&pool);
            }
        }
        let Some(old) = old else { return };
        if !old.is_bound() {
            return self.forget_if_ignored(new);
        }
        if new.as_ref().is_some_and(|pod| pod.is_force_deleted()) {
            self.wait_out_grace(&old);
        }
        // After a restore of etcd a pod can be bound again, and so leave its node without ending.
        let has_left_node = new.is_none_or(|pod| pod.node != old.node);
        if has_left_node && !self.caches.instances_of(&old.node).is_empty() {
            self.queue.push(Work::Free { uid, node: old.node.clone() });
        }
        // A stray that was past the node's share may be within it now.
        if has_left_node && old.is_stray() {
            self.wake_pods_on(&old.node);
        }
    }

    /// A force delete does not shorten a grace period that the kubelet has begun, so the sandbox outlives its Pod.
    /// Every replica keeps the time, since any may lead by then.
    fn wait_out_grace(self: &Arc<Self>, pod: &PodFacts) {
        let Some(ends) = pod.grace_ends.filter(|_| pod.is_stopping) else { return };
        let Ok(left) = Duration::try_from(ends.duration_since(Timestamp::now())) else { return };
        let (reconciler, uid, node) = (self.clone(), pod.uid.clone(), pod.node.clone());
        self.caches.lingering.lock().insert(uid.clone(), node.clone());
        tokio::spawn(async move {
            tokio::time::sleep(left.min(LONGEST_GRACE)).await;
            reconciler.caches.lingering.lock().remove(&uid);
            if let Some(pool) = reconciler.caches.pool_of(&node) {
                reconciler.sync_outdated_capacity(&pool);
            }
            reconciler.queue.push(Work::Free { uid, node });
        });
    }

    /// Every pod is cached until it is bound, since its Binding may need an address.
    fn forget_if_ignored(&self, pod: Option<Arc<PodFacts>>) {
        if let Some(pod) = pod.filter(|pod| self.ignored.leave_out(pod, &self.caches)) {
            self.caches.pods.apply(Change::Deleted((pod.uid.clone(), PodFacts::clone(&pod))));
        }
    }

    /// A new address that this replica did not give may have no claim, so its pool must hear of it.
    fn sync_unexpected_address(&self, old: Option<&PodFacts>, pod: &PodFacts) {
        let is_unexpected = |address| !self.assigner.has_offered(&pod.uid, address);
        let is_annotated_anew = pod.address.as_deref().is_some_and(is_unexpected)
            && old.is_none_or(|old| old.address != pod.address);
        let is_reported_anew = pod.reported_address.is_some()
            && old.is_none_or(|old| old.reported_address != pod.reported_address);
        if !is_annotated_anew && !is_reported_anew {
            return;
        }
        for instance in self.caches.instances_of(&pod.node) {
            self.queue.push(Work::Sync(instance));
        }
    }

    /// Most pods that come and go change no capacity, and so cost no call.
    fn sync_outdated_capacity(&self, pool: &Pool) {
        if self.caches.is_capacity_outdated(pool) {
            self.queue.push(Work::Sync(pool.instance_id.clone()));
        }
    }

    fn wake_pods_on(&self, node: &str) {
        for pod in self.caches.pods.on_node(node) {
            if self.caches.is_unserved(&pod) {
                self.queue.push(Work::Assign(pod.uid.clone()));
            }
        }
    }

    fn pool_changed(&self, (instance, old, new): Update<String, Pool>) {
        let absent = Pool { instance_id: instance.clone(), ..Pool::default() };
        let old = old.as_deref().unwrap_or(&absent);
        let new = new.as_deref().unwrap_or(&absent);
        let nodes_changed = old.nodes != new.nodes;
        if nodes_changed {
            self.caches.index_pool(&instance, &old.nodes, &new.nodes);
        }
        if nodes_changed || old.phase != new.phase || old.limit() < new.limit() {
            for node in &new.nodes {
                self.wake_pods_on(&node.name);
            }
        }
        let drifted = |pool: &Pool| pool.counts.map(|counts| counts.drifted);
        if drifted(old) != drifted(new) {
            self.queue.push(Work::Sync(instance.clone()));
        }
        if old.node_capacity() != new.node_capacity() || old.sync_token != new.sync_token {
            self.sync_outdated_capacity(new);
        }
        if !new.sync_token.is_empty() && old.sync_token != new.sync_token {
            self.syncer.note_token(instance, new.sync_token.clone());
            self.queue.push(Work::AnswerTokens);
        }
    }
}
