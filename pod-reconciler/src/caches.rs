//! What this replica has seen of pods, nodes and pools. Any of it may be stale.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use berth_platform::client::Pools;
use berth_platform::mirror::{Change, Mirror, Update};
use berth_platform::node::NodeFacts;
use berth_proto::v1;
use parking_lot::{Mutex, RwLock};

use berth_platform::pod::{PodFacts, Uid};

#[derive(Default)]
pub struct Caches {
    pub pods: Pods,
    pub nodes: Mirror<String, NodeFacts>,
    /// Followed only while leading.
    pub pools: Pools,
    /// A new instance can take over a node's name, so one name may be on several pools.
    instances_by_node: Mutex<HashMap<String, BTreeSet<String>>>,
    serves_unrequested: bool,
}

impl Caches {
    pub fn new(serves_unrequested: bool) -> Self {
        Self { serves_unrequested, ..Self::default() }
    }

    /// What these pods ask of their node.
    pub fn demand<'a>(&self, pods: impl IntoIterator<Item = &'a Arc<PodFacts>>) -> v1::Demand {
        let mut demand = v1::Demand::default();
        for pod in pods {
            demand.requested = demand.requested.saturating_add(pod.request);
            // One that still waits counts too, or pods with a request would fill the node before it.
            let takes_address =
                pod.parsed_address().is_some() || (self.serves_unrequested && pod.lacks_address());
            if takes_address && !pod.requests_address() {
                demand.unrequested += 1;
            }
        }
        demand
    }

    /// The node, if it is known and its pods get their addresses from Berth.
    pub fn windows_node(&self, name: &str) -> Option<Arc<NodeFacts>> {
        self.nodes.get(name).filter(|node| node.needs_addresses())
    }

    /// Whether the pod lacks an address that it should get from Berth.
    pub fn is_unserved(&self, pod: &PodFacts) -> bool {
        pod.lacks_address() && self.windows_node(&pod.node).is_some()
    }

    /// Whether the cached pods call for another capacity than the one that the pool shows.
    pub fn is_capacity_outdated(&self, pool: &v1::Pool) -> bool {
        let pods: Vec<_> = pool.nodes.iter().flat_map(|node| self.pods.on_node(&node.name)).collect();
        pool.node_capacity() != Some(self.demand(&pods).capacity(pool.limit()))
    }

    /// The pool of the node's present instance.
    pub fn pool_of(&self, node: &str) -> Option<Arc<v1::Pool>> {
        self.pools.get(self.windows_node(node)?.instance_id.as_ref()?)
    }

    /// The instances whose pools may have claims of this node's pods.
    pub fn instances_of(&self, node: &str) -> BTreeSet<String> {
        let mut instances = self.instances_by_node.lock().get(node).cloned().unwrap_or_default();
        if let Some(current) = self.windows_node(node)
            && let Some(instance) = &current.instance_id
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

/// Live pods by UID, since names are reused, and by node. Bystanders are not among them.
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

    pub fn is_on_node(&self, uid: &str, node: &str) -> bool {
        self.by_uid.get(uid).is_some_and(|pod| *pod.node == *node)
    }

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
    use berth_platform::pod::SlimPod;

    fn listed_on(node: &str) -> Change<(Uid, PodFacts)> {
        let pod = json!({"metadata": {"uid": "u-1"}, "spec": {"nodeName": node}});
        let pod = PodFacts::from(serde_json::from_value::<SlimPod>(pod).unwrap());
        Change::Listed(vec![(pod.uid.clone(), pod)])
    }

    #[test]
    fn a_waiting_pod_without_the_request_counts_only_if_it_will_be_served() {
        let pod = serde_json::from_value::<SlimPod>(json!({"metadata": {}})).unwrap();
        let pods = [Arc::new(PodFacts::from(pod))];
        assert_eq!(Caches::new(true).demand(&pods).unrequested, 1);
        assert_eq!(Caches::new(false).demand(&pods).unrequested, 0);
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
