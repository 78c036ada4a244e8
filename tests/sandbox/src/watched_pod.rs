//! What the observer and the stand-in kubelet read from a Pod.

use berth_objects::names::ADDRESS;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
pub(crate) struct WatchedPod {
    #[serde(deserialize_with = "berth_runtime::slim::metadata")]
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub node_name: String,
    security_context: Value,
    containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Value,
    security_context: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub phase: String,
    pub reason: String,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    reason: String,
}

impl WatchedPod {
    pub fn has_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn address(&self) -> Option<Ipv4Net> {
        self.annotations().get(ADDRESS)?.parse().ok()
    }

    /// What its containers request of the extended resource. Init containers are not counted.
    pub fn request(&self) -> u32 {
        let limit =
            |container: &Container| container.resources["limits"][ADDRESS].as_str()?.parse::<u32>().ok();
        self.spec.containers.iter().filter_map(limit).sum()
    }

    pub fn is_host_process(&self) -> bool {
        let of_containers = self.spec.containers.iter().map(|container| &container.security_context);
        let mut contexts = of_containers.chain([&self.spec.security_context]);
        contexts.any(|context| context["windowsOptions"]["hostProcess"] == true)
    }

    pub fn was_evicted(&self) -> bool {
        let is_eviction = |condition: &Condition| condition.reason == "EvictionByEvictionAPI";
        self.metadata.deletion_timestamp.is_some() && self.status.conditions.iter().any(is_eviction)
    }
}
