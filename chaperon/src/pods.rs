//! What is kept of pods: all that a chaperon reflects of its own pod, and only the name of any other.

use std::collections::HashMap;

use berth_objects::chaperon::Status;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::chaperon::Annotations;

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
pub struct WatchedPod {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Status,
}

/// A pod that a chaperon controls.
#[derive(Clone, PartialEq)]
pub struct Chaperoned {
    pub chaperon_uid: String,
    pub annotations: Annotations,
    /// `None` if the pod stopped because it is being deleted. The kubelet reports such a pod as Succeeded or
    /// Failed, and with that status its chaperon would never run it again.
    pub status: Option<Status>,
}

impl WatchedPod {
    /// `None` unless a chaperon controls this pod.
    pub fn chaperoned(self) -> Option<Box<Chaperoned>> {
        let owner = self
            .owner_references()
            .iter()
            .find(|owner| owner.controller == Some(true) && owner.kind == "PodChaperon")?;
        let is_cut_short = self.metadata.deletion_timestamp.is_some() && self.status.is_finished();
        Some(Box::new(Chaperoned {
            chaperon_uid: owner.uid.clone(),
            annotations: self.metadata.annotations.unwrap_or_default(),
            status: if is_cut_short { None } else { Some(self.status) },
        }))
    }
}

/// The pods that were seen to finish, by key. One may be deleted before its chaperon shows that it finished,
/// and would then be created again.
#[derive(Default)]
pub struct FinishedPods(Mutex<HashMap<String, Chaperoned>>);

impl FinishedPods {
    pub fn note(&self, key: &str, pod: &Chaperoned) {
        let Some(status) = &pod.status else { return };
        if status.is_finished() {
            self.0.lock().insert(key.to_owned(), pod.clone());
        } else {
            // A restore of etcd can take a pod back to before it finished.
            self.forget(key);
        }
    }

    /// The final status of this chaperon's pod. That of an earlier chaperon with its name does not count.
    pub fn status(&self, key: &str, chaperon_uid: &str) -> Option<Status> {
        let pods = self.0.lock();
        let pod = pods.get(key)?;
        if pod.chaperon_uid == chaperon_uid { pod.status.clone() } else { None }
    }

    pub fn forget(&self, key: &str) {
        self.0.lock().remove(key);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod_in(phase: &str) -> Chaperoned {
        let status = serde_json::from_value(json!({"phase": phase})).unwrap();
        Chaperoned { chaperon_uid: "u-1".to_owned(), annotations: Annotations::new(), status: Some(status) }
    }

    #[test]
    fn a_pod_that_a_restore_shows_running_again_no_longer_counts_as_finished() {
        let finished = FinishedPods::default();
        finished.note("shop/job", &pod_in("Succeeded"));
        assert!(finished.status("shop/job", "u-1").is_some());
        finished.note("shop/job", &pod_in("Running"));
        assert_eq!(finished.status("shop/job", "u-1"), None);
    }
}
