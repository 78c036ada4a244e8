//! What Berth reads from a Pod, and the cache of live pods.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use berth_platform::mirror::{Change, Mirror, Update};
use berth_platform::names::ADDRESS;
use berth_platform::{slim, slim_resource};
use berth_proto::v1;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::api::ObjectMeta;
use parking_lot::RwLock;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// Selects bound pods that have not finished. A watch reports one that finishes as deleted.
pub const LIVE: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

/// A listed pod has only the fields that [`crate::protobuf`] passes on.
#[derive(Clone, Debug, Deserialize)]
pub struct SlimPod {
    #[serde(deserialize_with = "slim::metadata")]
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

slim_resource!(SlimPod, Pod);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    host_network: bool,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    resources: Resources,
}

/// The API server refuses a request for an extended resource that has no limit.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    limits: Limits,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Limits {
    #[serde(rename = "vpc.amazonaws.com/PrivateIPv4Address")]
    address: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl SlimPod {
    pub fn is_live_as(&self, uid: &str) -> bool {
        self.metadata.uid.as_deref() == Some(uid)
            && !matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }
}

pub type Uid = Arc<str>;

#[derive(Debug, PartialEq)]
pub struct PodFacts {
    pub uid: Uid,
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub node: Box<str>,
    /// The annotation, as it is written.
    pub address: Option<Box<str>>,
    pub requests_address: bool,
    /// It has a network of its own, and is not on its way out.
    can_use_address: bool,
}

impl From<SlimPod> for PodFacts {
    fn from(SlimPod { metadata, spec, .. }: SlimPod) -> Self {
        let mut containers = spec.containers.iter().chain(&spec.init_containers);
        Self {
            requests_address: containers.any(|container| container.resources.limits.address.is_some()),
            can_use_address: !spec.host_network && metadata.deletion_timestamp.is_none(),
            address: metadata
                .annotations
                .and_then(|mut all| all.remove(ADDRESS))
                .filter(|it| !it.is_empty())
                .map(Into::into),
            uid: metadata.uid.unwrap_or_default().into(),
            namespace: metadata.namespace.unwrap_or_default().into(),
            name: metadata.name.unwrap_or_default().into(),
            node: spec.node_name.into(),
        }
    }
}

impl PodFacts {
    pub fn lacks_address(&self) -> bool {
        self.can_use_address && self.address.is_none()
    }

    pub fn identity(&self) -> v1::Pod {
        v1::Pod {
            namespace: self.namespace.to_string(),
            name: self.name.to_string(),
            uid: self.uid.to_string(),
        }
    }
}

pub fn reference(pod: v1::Pod) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".to_owned()),
        kind: Some("Pod".to_owned()),
        namespace: Some(pod.namespace),
        name: Some(pod.name),
        uid: Some(pod.uid),
        ..ObjectReference::default()
    }
}

/// Live pods by UID, since names are reused, and by node.
#[derive(Default)]
pub struct Pods {
    pub by_uid: Mirror<Uid, PodFacts>,
    by_node: RwLock<HashMap<Box<str>, HashSet<Uid>>>,
}

impl Pods {
    pub fn apply(&self, change: Change<(Uid, PodFacts)>) -> Vec<Update<Uid, PodFacts>> {
        let mut by_node = self.by_node.write();
        let updates = self.by_uid.apply(change);
        for update in &updates {
            match update {
                (uid, None, Some(added)) => {
                    _ = by_node.entry(added.node.clone()).or_default().insert(uid.clone())
                }
                (uid, Some(gone), None) => {
                    let is_last =
                        by_node.get_mut(&gone.node).is_some_and(|uids| uids.remove(uid) && uids.is_empty());
                    if is_last {
                        by_node.remove(&gone.node);
                    }
                }
                _ => {}
            }
        }
        updates
    }

    pub fn on_node(&self, node: &str) -> Vec<Arc<PodFacts>> {
        self.by_node.read().get(node).into_iter().flatten().filter_map(|uid| self.by_uid.get(uid)).collect()
    }
}
