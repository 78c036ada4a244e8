//! The kubelet's admission, for the one resource that matters here.
//!
//! The real kubelet admits each pod once, when it first sees it. After a restart it has seen none, so it
//! admits them all again, oldest first, and fails even running pods that no longer fit.

use std::collections::{HashMap, HashSet};

use berth_objects::names::ADDRESS;
use kube::ResourceExt;

use crate::watched_pod::WatchedPod;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Admitted {
        request: u32,
    },
    /// With the kubelet's message.
    Rejected(String),
}

/// By node, and then by pod UID.
#[derive(Default)]
pub(crate) struct Admission(HashMap<String, HashMap<String, Outcome>>);

impl Admission {
    /// `allocatable` is `None` if the node lacks the resource. The kubelet then ignores requests for it.
    pub fn judge(&mut self, pod: &WatchedPod, allocatable: Option<u32>) -> Outcome {
        let verdicts = self.0.entry(pod.spec.node_name.clone()).or_default();
        let uid = pod.uid().unwrap_or_default();
        if let Some(verdict) = verdicts.get(&uid) {
            return verdict.clone();
        }
        let taken =
            |verdict: &Outcome| if let Outcome::Admitted { request } = verdict { *request } else { 0 };
        let used: u32 = verdicts.values().map(taken).sum();
        let request = pod.request();
        let verdict = match allocatable {
            Some(capacity) if request > 0 && used + request > capacity => Outcome::Rejected(format!(
                "Pod was rejected: Node didn't have enough resource: {ADDRESS}, requested: {request}, \
                 used: {used}, capacity: {capacity}"
            )),
            _ => Outcome::Admitted { request },
        };
        verdicts.insert(uid, verdict.clone());
        verdict
    }

    /// The pod has finished or gone.
    pub fn forget(&mut self, pod: &WatchedPod) {
        if let Some(verdicts) = self.0.get_mut(&pod.spec.node_name) {
            verdicts.remove(&pod.uid().unwrap_or_default());
        }
    }

    /// Forgets the pods that a new list lacks, or that a restore has unbound.
    pub fn keep_only(&mut self, listed: &[WatchedPod]) {
        let bound = listed.iter().filter(|pod| !pod.spec.node_name.is_empty());
        let uids: HashSet<_> = bound.filter_map(|pod| pod.uid()).collect();
        for verdicts in self.0.values_mut() {
            verdicts.retain(|uid, _| uids.contains(uid));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::objects::{bound_pod, merged};

    fn pod(name: &str) -> WatchedPod {
        let pod = merged(bound_pod(name, "node"), json!({"metadata": {"uid": name}, "status": {}}));
        serde_json::from_value(pod).unwrap()
    }

    fn admits(admission: &mut Admission, name: &str, allocatable: Option<u32>) -> bool {
        matches!(admission.judge(&pod(name), allocatable), Outcome::Admitted { .. })
    }

    #[test]
    fn a_pod_is_judged_once_against_what_the_admitted_pods_leave() {
        let mut admission = Admission::default();
        assert!(admits(&mut admission, "first", Some(1)));
        assert!(!admits(&mut admission, "second", Some(1)));
        assert!(admits(&mut admission, "first", Some(0)));
        admission.forget(&pod("first"));
        assert!(!admits(&mut admission, "second", Some(1)));
        assert!(admits(&mut admission, "third", Some(1)));
    }

    #[test]
    fn a_node_without_the_resource_admits_all_and_one_with_zero_admits_none() {
        assert!(admits(&mut Admission::default(), "pod", None));
        assert!(!admits(&mut Admission::default(), "pod", Some(0)));
    }
}
