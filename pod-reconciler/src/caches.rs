//! What this replica has seen of pods, nodes and pools. Any of it may be stale.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use berth_client::Pools;
use berth_objects::node::WatchedNode;
use berth_objects::pod::{PodFacts, Uid};
use berth_proto::v1;
use berth_runtime::mirror::{Change, Mirror, Update};
use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep};

use crate::unrequested;

/// The scheduler, or whoever names a new Node, may hear of it a moment before this process does.
const WAIT_FOR_NEW_NODE: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Caches {
    pub pods: Pods,
    pub nodes: Mirror<String, WatchedNode>,
    /// Followed only while leading.
    pub pools: Pools,
    /// A new instance can take over a node's name, so one name may be on several pools.
    instances_by_node: Mutex<HashMap<String, BTreeSet<String>>>,
    /// Force-deleted pods whose sandboxes may still run, each with its node.
    pub lingering: Mutex<HashMap<Uid, Box<str>>>,
    serves_unrequested: bool,
}

impl Caches {
    pub fn new(serves_unrequested: bool) -> Self {
        Self { serves_unrequested, ..Self::default() }
    }

    /// Whether the pod lacks an address, and may have one.
    pub fn would_serve(&self, pod: &PodFacts) -> bool {
        pod.lacks_address() && (self.serves_unrequested || pod.requests_address())
    }

    /// What these pods ask of the pool's node.
    pub fn demand<'a>(
        &self,
        pods: impl IntoIterator<Item = &'a Arc<PodFacts>>,
        pool: &v1::Pool,
    ) -> v1::Demand {
        let mut demand = v1::Demand::default();
        let mut share_left = unrequested::share_of(pool.limit());
        let mut waiting_strays = 0;
        for pod in pods {
            demand.requested = demand.requested.saturating_add(pod.request);
            if pod.requests_address() {
                continue;
            }
            // One that still waits counts too, or pods with a request would fill the node before it.
            if pod.parsed_address().is_some() {
                demand.unrequested += 1;
                share_left = share_left.saturating_sub(pod.is_stray().into());
            } else if self.would_serve(pod) && pod.is_stray() {
                waiting_strays += 1;
            } else if self.would_serve(pod) {
                demand.unrequested += 1;
            }
        }
        demand.unrequested += share_left.min(waiting_strays) as u32;
        // The scheduler no longer counts these.
        let lingers_here =
            |uid, node: &str| !self.pods.contains(uid) && pool.nodes.iter().any(|it| it.name == node);
        let lingering = self.lingering.lock();
        demand.unrequested += lingering.iter().filter(|(uid, node)| lingers_here(uid, node)).count() as u32;
        demand
    }

    /// The node, if it is known and its pods get their addresses from Berth.
    pub fn windows_node(&self, name: &str) -> Option<Arc<WatchedNode>> {
        self.nodes.get(name).filter(|node| node.facts.needs_addresses())
    }

    /// The node, after a short wait if it is not known yet.
    pub async fn node_soon(&self, name: &str) -> Option<Arc<WatchedNode>> {
        let give_up = Instant::now() + WAIT_FOR_NEW_NODE;
        while self.nodes.get(name).is_none() && Instant::now() < give_up {
            sleep(LOOK_EVERY).await;
        }
        self.nodes.get(name)
    }

    /// Whether the pod is known to be bound to a node of another instance. A binding is for good, so this proves
    /// that it has no use for a claim on this one.
    pub fn is_elsewhere(&self, pod: &PodFacts, instance: &str) -> bool {
        let is_another = |node: Arc<WatchedNode>| node.facts.instance_id.as_deref() != Some(instance);
        self.nodes.get(&*pod.node).is_some_and(is_another) && !self.instances_of(&pod.node).contains(instance)
    }

    /// Whether a pod with this UID is known, and may have a use for a claim on this instance.
    pub fn explains_claim(&self, uid: &str, instance: &str) -> bool {
        self.lingering.lock().contains_key(uid)
            || self.pods.by_uid.get(uid).is_some_and(|pod| !self.is_elsewhere(&pod, instance))
    }

    /// Whether the pod lacks an address that it should get from Berth.
    pub fn is_unserved(&self, pod: &PodFacts) -> bool {
        pod.lacks_address() && self.windows_node(&pod.node).is_some()
    }

    /// Whether the cached pods call for another capacity than the one that the pool shows.
    pub fn is_capacity_outdated(&self, pool: &v1::Pool) -> bool {
        pool.node_capacity() != Some(self.demand(&self.pods_of(pool), pool).capacity(pool.limit()))
    }

    /// Whether the pool claims as many addresses as its cached pods have, and shows the right capacity.
    pub fn agrees_with(&self, pool: &v1::Pool) -> bool {
        let pods = self.pods_of(pool);
        let addresses = pods.iter().flat_map(|pod| [pod.parsed_address(), pod.reported_address]).flatten();
        let used = pool.counts.unwrap_or_default().used;
        addresses.collect::<HashSet<_>>().len() == used as usize && !self.is_capacity_outdated(pool)
    }

    fn pods_of(&self, pool: &v1::Pool) -> Vec<Arc<PodFacts>> {
        pool.nodes.iter().flat_map(|node| self.pods.on_node(&node.name)).collect()
    }

    /// The pool of the node's present instance.
    pub fn pool_of(&self, node: &str) -> Option<Arc<v1::Pool>> {
        self.pools.get(self.windows_node(node)?.facts.instance_id.as_ref()?)
    }

    /// The instances whose pools may have claims of this node's pods.
    pub fn instances_of(&self, node: &str) -> BTreeSet<String> {
        let mut instances = self.instances_by_node.lock().get(node).cloned().unwrap_or_default();
        if let Some(current) = self.windows_node(node)
            && let Some(instance) = &current.facts.instance_id
        {
            instances.insert(instance.clone());
        }
        instances
    }

    /// Notes that the pool of `instance` now names the nodes `new` instead of `old`.
    pub fn index_pool(&self, instance: &str, old: &[v1::Node], new: &[v1::Node]) {
        let mut index = self.instances_by_node.lock();
        for node in old {
            let Some(instances) = index.get_mut(&node.name) else { continue };
            instances.remove(instance);
            if instances.is_empty() {
                index.remove(&node.name);
            }
        }
        for node in new {
            index.entry(node.name.clone()).or_default().insert(instance.to_owned());
        }
    }

    pub fn forget_pools(&self) {
        self.pools.apply(Change::Listed(Vec::new()));
        self.instances_by_node.lock().clear();
    }
}

/// Pods that have not ended, bound or not: by UID, since names are reused, and by node. Ignored pods are not among them.
#[derive(Default)]
pub struct Pods {
    pub by_uid: Mirror<Uid, PodFacts>,
    by_node: RwLock<HashMap<Box<str>, HashSet<Uid>>>,
}

impl Pods {
    pub fn apply(&self, change: Change<(Uid, PodFacts)>) -> Vec<Update<Uid, PodFacts>> {
        let mut by_node = self.by_node.write();
        let updates = self.by_uid.apply(change);
        for (uid, old, new) in &updates {
            let old_node = old.as_ref().map(|pod| &pod.node);
            let new_node = new.as_ref().map(|pod| &pod.node);
            if old_node == new_node {
                continue;
            }
            // A pod can have both: a restore of etcd undoes its binding, and it is bound again elsewhere.
            if let Some(node) = old_node
                && let Some(uids) = by_node.get_mut(node)
            {
                uids.remove(uid);
                if uids.is_empty() {
                    by_node.remove(node);
                }
            }
            if let Some(node) = new_node {
                by_node.entry(node.clone()).or_default().insert(uid.clone());
            }
        }
        updates
    }

    pub fn contains(&self, uid: &str) -> bool {
        self.by_uid.get(uid).is_some()
    }

    pub fn any_on_node(&self, node: &str) -> bool {
        self.by_node.read().contains_key(node)
    }

    /// Unbound pods are on the node with no name.
    pub fn on_node(&self, node: &str) -> Vec<Arc<PodFacts>> {
        let by_node = self.by_node.read();
        let Some(uids) = by_node.get(node) else { return Vec::new() };
        uids.iter().filter_map(|uid| self.by_uid.get(uid)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use berth_objects::names::ADDRESS;
    use berth_objects::node::SlimNode;
    use berth_objects::pod::SlimPod;

    fn pool() -> v1::Pool {
        v1::Pool { counts: Some(v1::Counts { capacity: 9, ..Default::default() }), ..Default::default() }
    }

    fn listed_on(node: &str) -> Change<(Uid, PodFacts)> {
        let pod = json!({"metadata": {"uid": "u-1"}, "spec": {"nodeName": node}});
        let pod = PodFacts::from(serde_json::from_value::<SlimPod>(pod).unwrap());
        Change::Listed(vec![(pod.uid.clone(), pod)])
    }

    #[test]
    fn a_waiting_pod_without_the_request_counts_only_if_it_will_be_served() {
        let pod = serde_json::from_value::<SlimPod>(json!({"metadata": {}})).unwrap();
        let pods = [Arc::new(PodFacts::from(pod))];
        assert_eq!(Caches::new(true).demand(&pods, &pool()).unrequested, 1);
        assert_eq!(Caches::new(false).demand(&pods, &pool()).unrequested, 0);
    }

    #[test]
    fn strays_count_only_up_to_their_share() {
        let waiting = |spec| {
            let pod = serde_json::from_value::<SlimPod>(json!({"metadata": {}, "spec": spec})).unwrap();
            std::iter::repeat_n(Arc::new(PodFacts::from(pod)), 8).collect::<Vec<_>>()
        };
        assert_eq!(Caches::new(true).demand(&waiting(json!({})), &pool()).unrequested, 2);
        let selecting = waiting(json!({"nodeSelector": {"team": "builds"}}));
        assert_eq!(Caches::new(true).demand(&selecting, &pool()).unrequested, 8);
    }

    #[test]
    fn a_pool_with_a_claim_too_many_or_too_few_disagrees_with_its_pods() {
        let caches = Caches::default();
        let metadata = json!({"uid": "u-1", "annotations": {ADDRESS: "10.0.0.7/16"}});
        let spec = json!({"nodeName": "node", "containers": [{"resources": {"limits": {ADDRESS: "1"}}}]});
        let pod = json!({"metadata": metadata, "spec": spec, "status": {"podIP": "10.0.0.7"}});
        let pod = PodFacts::from(serde_json::from_value::<SlimPod>(pod).unwrap());
        caches.pods.apply(Change::Applied((pod.uid.clone(), pod)));
        let claiming = |used| v1::Pool {
            nodes: vec![v1::Node { name: "node".to_owned(), ..Default::default() }],
            counts: Some(v1::Counts { capacity: 9, used, ..Default::default() }),
            demand: Some(v1::Demand::default()),
            ..Default::default()
        };
        assert_eq!([0, 1, 2].map(|used| caches.agrees_with(&claiming(used))), [false, true, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_that_the_cache_shows_a_moment_late_still_counts() {
        let caches = Caches::default();
        assert!(caches.node_soon("new").await.is_none());
        let arrival = async {
            sleep(WAIT_FOR_NEW_NODE / 2).await;
            let node = serde_json::from_value::<SlimNode>(json!({"metadata": {"name": "new"}})).unwrap();
            caches.nodes.apply(Change::Applied(("new".to_owned(), node.into())));
        };
        let (found, ()) = tokio::join!(caches.node_soon("new"), arrival);
        assert!(found.is_some());
    }

    #[test]
    fn a_pod_that_is_bound_again_after_a_restore_is_found_only_on_its_new_node() {
        let pods = Pods::default();
        pods.apply(listed_on("before"));
        pods.apply(listed_on("after"));
        assert!(pods.on_node("before").is_empty());
        assert_eq!(pods.on_node("after").len(), 1);
    }
}
