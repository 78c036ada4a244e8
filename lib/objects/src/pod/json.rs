//! Decodes a pod from JSON: from a watch, a read of one pod, or a list that was not answered in protobuf.

use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::containers::{ContainerFacts, Containers};
use super::facts::{Placement, PodFacts, Toleration};

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
#[serde(from = "Json")]
pub struct SlimPod {
    /// Only what a watch needs to go on.
    metadata: ObjectMeta,
    facts: PodFacts,
    has_finished: bool,
}

impl SlimPod {
    /// The pod, unless it has finished.
    pub fn live(self) -> Option<PodFacts> {
        (!self.has_finished).then_some(self.facts)
    }
}

impl From<SlimPod> for PodFacts {
    fn from(pod: SlimPod) -> Self {
        pod.facts
    }
}

impl From<Json> for SlimPod {
    fn from(Json { metadata, spec, status }: Json) -> Self {
        let containers = Containers {
            init: spec.init_containers.iter().map(Container::facts).collect(),
            regular: spec.containers.iter().map(Container::facts).collect(),
        };
        let chooses_nodes = spec.node_selector.is_some()
            || spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution.is_some()
            || spec.os.is_some()
            || metadata.managed_fields.iter().any(ManagedFields::has_node_name);
        let owners = metadata.owner_references.iter().map(|owner| owner.kind.as_bytes());
        let has_grace = metadata.deletion_grace_period_seconds > 0;
        let uid = Some(metadata.uid.clone());
        let facts = PodFacts {
            placement: Placement::new(owners, chooses_nodes, &spec.tolerations),
            request: containers.request(),
            is_host_process: spec.security_context.windows_options.host_process
                || containers.are_host_processes(),
            is_terminating: metadata.deletion_timestamp.is_some(),
            address: metadata.annotations.address.filter(|text| !text.is_empty()).map(Into::into),
            uid: metadata.uid.into(),
            namespace: metadata.namespace.into(),
            name: metadata.name.into(),
            node: spec.node_name.into(),
            grace_ends: metadata.deletion_timestamp.filter(|_| has_grace).and_then(|time| time.parse().ok()),
            is_unreported_mirror: metadata.annotations.mirror.is_some() && status.start_time.is_none(),
            version: None,
            reported_address: None,
            is_stopping: false,
        };
        Self {
            facts: facts
                .with(&metadata.resource_version, if spec.host_network { "" } else { &status.pod_ip }),
            metadata: ObjectMeta {
                uid,
                resource_version: Some(metadata.resource_version),
                ..ObjectMeta::default()
            },
            has_finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
        }
    }
}

#[derive(Deserialize)]
struct Json {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    deletion_timestamp: Option<String>,
    deletion_grace_period_seconds: i64,
    annotations: Entries,
    owner_references: Vec<Owner>,
    managed_fields: Vec<ManagedFields>,
}

/// The entries that matter in a map of annotations, or of limits.
#[derive(Default, Deserialize)]
struct Entries {
    #[serde(rename = "vpc.amazonaws.com/PrivateIPv4Address")]
    address: Option<String>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedFields {
    fields_v1: ManagedPod,
}

impl ManagedFields {
    /// Whether this manager created the pod on its node. The API server records none for a Binding.
    pub fn has_node_name(&self) -> bool {
        self.fields_v1.spec.node_name.is_some()
    }
}

#[derive(Default, Deserialize)]
struct ManagedPod {
    #[serde(default, rename = "f:spec")]
    spec: ManagedSpec,
}

#[derive(Default, Deserialize)]
struct ManagedSpec {
    #[serde(rename = "f:nodeName")]
    node_name: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    host_network: bool,
    node_selector: Option<IgnoredAny>,
    affinity: Affinity,
    os: Option<IgnoredAny>,
    tolerations: Vec<Toleration>,
    security_context: SecurityContext,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeAffinity {
    required_during_scheduling_ignored_during_execution: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Resources,
    restart_policy: String,
    security_context: SecurityContext,
}

impl Container {
    fn facts(&self) -> ContainerFacts {
        let is_host_process = self.security_context.windows_options.host_process;
        ContainerFacts::new(self.resources.limits.address.as_deref(), &self.restart_policy, is_host_process)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SecurityContext {
    windows_options: WindowsOptions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WindowsOptions {
    host_process: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    limits: Entries,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    #[serde(rename = "startTime")]
    start_time: Option<IgnoredAny>,
}
