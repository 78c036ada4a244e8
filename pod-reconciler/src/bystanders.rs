//! The pods that are left out of the cache, which in most clusters is most of them.
//!
//! A bystander has no address from Berth, requests none, and is on a node that needs none. If that node, or
//! a later one of its name, comes to need addresses, every pod is listed again.

use std::collections::HashSet;

use berth_platform::node::NodeFacts;
use berth_platform::pod::PodFacts;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::caches::Caches;

/// Four times the nodes of the largest cluster. Names pile up as nodes come and go, until a new list.
const MOST_NODES: usize = 20_000;

#[derive(Default)]
pub struct Bystanders {
    /// The nodes whose pods have been left out since the last list began.
    nodes: Mutex<HashSet<Box<str>>>,
    list_needed: Notify,
}

impl Bystanders {
    /// Says whether to leave the pod out. One that is cached already stays, so that its end is seen.
    pub fn leave_out(&self, pod: &PodFacts, caches: &Caches) -> bool {
        let is_bystander = pod.address.is_none()
            && !pod.requests_address()
            && caches.nodes.get(&*pod.node).is_some_and(|node| !node.needs_addresses())
            && !caches.pods.contains(&pod.uid);
        if is_bystander {
            let mut nodes = self.nodes.lock();
            nodes.insert(pod.node.clone());
            if nodes.len() > MOST_NODES {
                self.list_needed.notify_one();
            }
        }
        is_bystander
    }

    pub fn node_changed(&self, node: &NodeFacts) {
        if node.needs_addresses() && self.nodes.lock().contains(node.name.as_str()) {
            self.list_needed.notify_one();
        }
    }

    /// Returns when the caller must list every pod again.
    pub async fn until_list_is_needed(&self) {
        self.list_needed.notified().await;
        self.nodes.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use berth_platform::mirror::Change;
    use berth_platform::names::ADDRESS;
    use berth_platform::node::SlimNode;
    use berth_platform::pod::SlimPod;
    use futures::FutureExt;
    use serde_json::{Value, json};

    use super::*;

    fn node(name: &str, os: &str) -> NodeFacts {
        let node = json!({"metadata": {"name": name, "labels": {"kubernetes.io/os": os}}});
        serde_json::from_value::<SlimNode>(node).unwrap().into()
    }

    fn pod(node: &str, annotations: Value, limits: Value) -> PodFacts {
        let spec = json!({"nodeName": node, "containers": [{"resources": {"limits": limits}}]});
        let pod = json!({"metadata": {"uid": "pod", "annotations": annotations}, "spec": spec});
        serde_json::from_value::<SlimPod>(pod).unwrap().into()
    }

    fn plain_pod(node: &str) -> PodFacts {
        pod(node, json!({}), json!({}))
    }

    fn caches() -> Caches {
        let caches = Caches::default();
        for os in ["linux", "windows"] {
            caches.nodes.apply(Change::Applied((os.to_owned(), node(os, os))));
        }
        caches
    }

    #[test]
    fn only_a_pod_that_can_have_nothing_to_do_with_berth_is_left_out() {
        let caches = caches();
        let is_left_out = |pod| Bystanders::default().leave_out(&pod, &caches);
        assert!(is_left_out(plain_pod("linux")));
        assert!(!is_left_out(plain_pod("windows")));
        assert!(!is_left_out(plain_pod("not yet seen")));
        assert!(!is_left_out(pod("linux", json!({ADDRESS: "10.0.0.7/19"}), json!({}))));
        assert!(!is_left_out(pod("linux", json!({}), json!({ADDRESS: "1"}))));

        caches.pods.apply(Change::Applied(("pod".into(), plain_pod("linux"))));
        assert!(!is_left_out(plain_pod("linux")));
    }

    #[test]
    fn one_list_follows_when_a_bystanders_node_comes_to_need_addresses() {
        let bystanders = Bystanders::default();
        bystanders.leave_out(&plain_pod("linux"), &caches());
        let needs_list_after = |node| {
            bystanders.node_changed(&node);
            bystanders.until_list_is_needed().now_or_never().is_some()
        };
        assert!(!needs_list_after(node("linux", "linux")));
        assert!(!needs_list_after(node("another", "windows")));
        assert!(needs_list_after(node("linux", "windows")));
        assert!(!needs_list_after(node("linux", "windows")));
    }
}
