//! The pods that are left out of the cache, which in most clusters is most of them.
//!
//! An ignored pod has no address from Berth, requests none, and is on a node that needs none. If that node, or
//! a successor of the same name, comes to need addresses, every pod is listed again.

use std::collections::HashMap;
use std::time::Duration;

use berth_objects::node::NodeFacts;
use berth_objects::pod::PodFacts;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::caches::Caches;

/// Kubernetes deletes a gone node's pods within about a minute. A node that takes the name after this long
/// has no pods that were left out, and so costs no list.
const PODS_OUTLIVE_NODE_BY: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct IgnoredPods {
    /// The nodes whose pods have been left out since the last list began, each with when it was deleted.
    nodes: Mutex<HashMap<Box<str>, Option<Instant>>>,
    list_needed: Notify,
}

impl IgnoredPods {
    /// Says whether to leave the pod out.
    pub fn leave_out(&self, pod: &PodFacts, caches: &Caches) -> bool {
        let is_ignored = pod.address.is_none()
            && !pod.requests_address()
            && caches.nodes.get(&*pod.node).is_some_and(|node| !node.facts.needs_addresses());
        if is_ignored {
            self.nodes.lock().insert(pod.node.clone(), None);
        }
        is_ignored
    }

    /// `node` is `None` once it has been deleted.
    pub fn node_changed(&self, name: &str, node: Option<&NodeFacts>) {
        let mut nodes = self.nodes.lock();
        let matters =
            |deleted: &Option<Instant>| deleted.is_none_or(|at| at.elapsed() < PODS_OUTLIVE_NODE_BY);
        let Some(deleted) = nodes.get_mut(name).filter(|deleted| matters(deleted)) else { return };
        match node {
            Some(node) if node.needs_addresses() => self.list_needed.notify_one(),
            Some(_) => *deleted = None,
            None => {
                *deleted = Some(Instant::now());
                nodes.retain(|_, deleted| matters(deleted));
            }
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
    use berth_objects::names::ADDRESS;
    use berth_objects::node::SlimNode;
    use berth_objects::pod::SlimPod;
    use berth_runtime::mirror::Change;
    use futures::FutureExt;
    use serde_json::{Value, json};

    use super::*;

    fn node(name: &str, os: &str) -> SlimNode {
        let node = json!({"metadata": {"name": name, "labels": {"kubernetes.io/os": os}}});
        serde_json::from_value::<SlimNode>(node).unwrap()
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
            caches.nodes.apply(Change::Applied((os.to_owned(), node(os, os).into())));
        }
        caches
    }

    #[test]
    fn only_a_pod_that_can_have_nothing_to_do_with_berth_is_left_out() {
        let caches = caches();
        let is_left_out = |pod| IgnoredPods::default().leave_out(&pod, &caches);
        assert!(is_left_out(plain_pod("linux")));
        assert!(!is_left_out(plain_pod("windows")));
        assert!(!is_left_out(plain_pod("not yet seen")));
        assert!(!is_left_out(pod("linux", json!({ADDRESS: "10.0.0.7/19"}), json!({}))));
        assert!(!is_left_out(pod("linux", json!({}), json!({ADDRESS: "1"}))));
        assert!(!is_left_out(plain_pod("")));
    }

    #[test]
    fn one_list_follows_when_an_ignored_pods_node_comes_to_need_addresses() {
        let ignored = IgnoredPods::default();
        ignored.leave_out(&plain_pod("linux"), &caches());
        let needs_list_after = |node: SlimNode| {
            let node = NodeFacts::from(node);
            ignored.node_changed(&node.name, Some(&node));
            ignored.until_list_is_needed().now_or_never().is_some()
        };
        assert!(!needs_list_after(node("linux", "linux")));
        assert!(!needs_list_after(node("another", "windows")));
        assert!(needs_list_after(node("linux", "windows")));
        assert!(!needs_list_after(node("linux", "windows")));
    }

    #[tokio::test(start_paused = true)]
    async fn a_name_that_is_reused_long_after_its_node_went_costs_no_list() {
        for (pause, needs_list) in [(Duration::from_secs(60), true), (PODS_OUTLIVE_NODE_BY, false)] {
            let ignored = IgnoredPods::default();
            ignored.leave_out(&plain_pod("linux"), &caches());
            ignored.node_changed("linux", None);
            tokio::time::advance(pause).await;
            ignored.node_changed("linux", Some(&node("linux", "windows").into()));
            assert_eq!(ignored.until_list_is_needed().now_or_never().is_some(), needs_list);
        }
    }
}
