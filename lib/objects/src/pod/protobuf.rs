//! Decodes the API server's protobuf reply to a list of pods, which kube cannot read.
//!
//! Only the fields of [`PodFacts`] are declared, and the rest is skipped unread. The tags are those of
//! `generated.proto` in `k8s.io/api` and `k8s.io/apimachinery`.

use std::collections::BTreeMap;

use berth_runtime::decode::{Item, Named};
use berth_runtime::kubernetes::Page;
use jiff::Timestamp;
use prost::Message;
use prost::bytes::Bytes;
use tower::BoxError;

use super::containers::{ContainerFacts, Containers};
use super::facts::{MIRROR_ANNOTATION, Placement, PodFacts, Toleration};
use crate::names::ADDRESS;

const MAGIC: &[u8] = b"k8s\0";

/// Decodes the reply to a list that succeeded.
pub fn page(body: Bytes) -> Result<Page<PodFacts>, BoxError> {
    let list = PodList::decode(unwrap_envelope(body)?)?;
    let pods: Result<Vec<_>, _> = list.items.into_iter().map(pod).collect();
    Ok(Page::new(pods?, list.metadata.resource_version, list.metadata.continue_token))
}

fn pod(encoded: Bytes) -> Result<Item<Pod>, prost::DecodeError> {
    match Pod::decode(encoded.clone()) {
        Ok(pod) => Ok(Item(Ok(pod))),
        Err(problem) => Ok(Item(Err(Named::decode(encoded)?.unreadable(problem)))),
    }
}

/// Decodes the reply to a list that failed.
pub fn status(body: Bytes) -> Result<kube::core::Status, BoxError> {
    let status = Status::decode(unwrap_envelope(body)?)?;
    Ok(kube::core::Status {
        code: u16::try_from(status.code)?,
        reason: status.reason,
        message: status.message,
        ..Default::default()
    })
}

fn unwrap_envelope(body: Bytes) -> Result<Bytes, BoxError> {
    let after_magic = body.strip_prefix(MAGIC).ok_or("the reply is not Kubernetes protobuf")?;
    let envelope = Envelope::decode(body.slice_ref(after_magic))?;
    // A reply that was cut off just before its content still decodes, and must not pass for an empty list.
    let content = envelope.raw.ok_or("the reply has no content")?;
    Ok(content)
}

impl From<Pod> for PodFacts {
    fn from(Pod { metadata, spec, status }: Pod) -> Self {
        let containers = Containers {
            init: spec.init_containers.iter().map(Container::facts).collect(),
            regular: spec.containers.iter().map(Container::facts).collect(),
        };
        let annotation = metadata.annotations.get(ADDRESS).filter(|value| !value.is_empty());
        let chooses_nodes = !spec.node_selector.is_empty()
            || spec.affinity.node_affinity.required.is_some()
            || spec.os.is_some()
            || metadata.managed_fields.iter().any(ManagedFields::has_node_name);
        let owners = metadata.owner_references.iter().map(|owner| &*owner.kind);
        let graceful =
            metadata.deletion_timestamp.as_ref().filter(|_| metadata.deletion_grace_period_seconds > 0);
        let facts = Self {
            placement: Placement::new(owners, chooses_nodes, &spec.tolerations),
            request: containers.request(),
            is_host_process: spec.security_context.windows_options.host_process
                || containers.are_host_processes(),
            is_terminating: metadata.deletion_timestamp.is_some(),
            address: annotation.map(|value| String::from_utf8_lossy(value).into()),
            uid: metadata.uid.into(),
            namespace: metadata.namespace.into(),
            name: metadata.name.into(),
            node: spec.node_name.into(),
            grace_ends: graceful.and_then(|time| Timestamp::from_second(time.seconds).ok()),
            is_unreported_mirror: metadata.annotations.contains_key(MIRROR_ANNOTATION)
                && status.start_time.is_none(),
            version: None,
            reported_address: None,
            is_stopping: false,
        };
        facts.with(&metadata.resource_version, if spec.host_network { "" } else { &status.pod_ip })
    }
}

/// Values stay bytes, since one pod's annotation that is not UTF-8 must not spoil the list.
type Map = BTreeMap<String, Bytes>;

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", optional, tag = "2")]
    raw: Option<Bytes>,
}

#[derive(Message)]
struct Status {
    #[prost(string, tag = "3")]
    message: String,
    #[prost(string, tag = "4")]
    reason: String,
    #[prost(int32, tag = "6")]
    code: i32,
}

#[derive(Message)]
struct PodList {
    #[prost(message, required, tag = "1")]
    metadata: ListMeta,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    items: Vec<Bytes>,
}

#[derive(Message)]
struct ListMeta {
    #[prost(string, tag = "2")]
    resource_version: String,
    #[prost(string, tag = "3")]
    continue_token: String,
}

#[derive(Message)]
struct Pod {
    #[prost(message, required, tag = "1")]
    metadata: ObjectMeta,
    #[prost(message, required, tag = "2")]
    spec: PodSpec,
    #[prost(message, required, tag = "3")]
    status: PodStatus,
}

/// Without the phase, since lists select on it.
#[derive(Message)]
struct PodStatus {
    #[prost(string, tag = "6")]
    pod_ip: String,
    #[prost(message, optional, tag = "7")]
    start_time: Option<Time>,
}

#[derive(Message)]
struct Time {
    #[prost(int64, tag = "1")]
    seconds: i64,
}

#[derive(Message)]
struct ObjectMeta {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(string, tag = "6")]
    resource_version: String,
    #[prost(message, optional, tag = "9")]
    deletion_timestamp: Option<Time>,
    #[prost(int64, tag = "10")]
    deletion_grace_period_seconds: i64,
    #[prost(btree_map = "string, bytes", tag = "12")]
    annotations: Map,
    #[prost(message, repeated, tag = "13")]
    owner_references: Vec<Owner>,
    #[prost(message, repeated, tag = "17")]
    managed_fields: Vec<ManagedFields>,
}

#[derive(Message)]
struct Owner {
    #[prost(bytes = "bytes", tag = "1")]
    kind: Bytes,
}

#[derive(Message)]
struct ManagedFields {
    #[prost(message, required, tag = "7")]
    fields_v1: FieldsV1,
}

#[derive(Message)]
struct FieldsV1 {
    #[prost(bytes = "bytes", tag = "1")]
    json: Bytes,
}

impl ManagedFields {
    /// The API server records no manager for a `nodeName` that a Binding set.
    fn has_node_name(&self) -> bool {
        str::from_utf8(&self.fields_v1.json).is_ok_and(|json| json.contains(r#""f:nodeName""#))
    }
}

#[derive(Message)]
struct PodSpec {
    #[prost(message, repeated, tag = "2")]
    containers: Vec<Container>,
    #[prost(bytes = "bytes", repeated, tag = "7")]
    node_selector: Vec<Bytes>,
    #[prost(string, tag = "10")]
    node_name: String,
    #[prost(bool, tag = "11")]
    host_network: bool,
    #[prost(message, required, tag = "14")]
    security_context: PodSecurityContext,
    #[prost(message, required, tag = "18")]
    affinity: Affinity,
    #[prost(message, repeated, tag = "20")]
    init_containers: Vec<Container>,
    #[prost(message, repeated, tag = "22")]
    tolerations: Vec<Toleration>,
    #[prost(bytes = "bytes", optional, tag = "36")]
    os: Option<Bytes>,
}

#[derive(Message)]
struct Affinity {
    #[prost(message, required, tag = "1")]
    node_affinity: NodeAffinity,
}

#[derive(Message)]
struct NodeAffinity {
    #[prost(bytes = "bytes", optional, tag = "1")]
    required: Option<Bytes>,
}

#[derive(Message)]
struct Container {
    #[prost(message, required, tag = "8")]
    resources: Resources,
    #[prost(message, required, tag = "15")]
    security_context: SecurityContext,
    #[prost(string, tag = "24")]
    restart_policy: String,
}

impl Container {
    fn facts(&self) -> ContainerFacts {
        let limit = self.resources.limits.get(ADDRESS).map(|quantity| quantity.text.as_str());
        ContainerFacts::new(limit, &self.restart_policy, self.security_context.windows_options.host_process)
    }
}

#[derive(Message)]
struct Resources {
    #[prost(btree_map = "string, message", tag = "1")]
    limits: BTreeMap<String, Quantity>,
}

#[derive(PartialEq, Message)]
struct Quantity {
    #[prost(string, tag = "1")]
    text: String,
}

#[derive(Message)]
struct PodSecurityContext {
    #[prost(message, required, tag = "8")]
    windows_options: WindowsOptions,
}

#[derive(Message)]
struct SecurityContext {
    #[prost(message, required, tag = "10")]
    windows_options: WindowsOptions,
}

#[derive(Message)]
struct WindowsOptions {
    #[prost(bool, tag = "4")]
    host_process: bool,
}

/// Builds replies field by field, so that tests do not rest on the tags declared above.
#[cfg(test)]
pub mod encode {
    pub fn field(tag: u32, content: &[u8]) -> Vec<u8> {
        let mut encoded = Vec::new();
        prost::encoding::bytes::encode(tag, &content.to_vec(), &mut encoded);
        encoded
    }

    pub fn number(tag: u32, value: i64) -> Vec<u8> {
        let mut encoded = Vec::new();
        prost::encoding::int64::encode(tag, &value, &mut encoded);
        encoded
    }

    pub fn map_entry(tag: u32, key: &str, value: &[u8]) -> Vec<u8> {
        field(tag, &[field(1, key.as_bytes()), field(2, value)].concat())
    }

    pub fn reply(kind: &str, content: &[u8]) -> Vec<u8> {
        [b"k8s\0".to_vec(), field(1, &field(2, kind.as_bytes())), field(2, content)].concat()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::encode::{field, map_entry, number, reply};
    use super::*;
    use crate::pod::SlimPod;

    fn from_protobuf(metadata: &[u8], spec: &[u8]) -> PodFacts {
        let pod = [field(1, metadata), field(2, spec)].concat();
        let mut listed = page(reply("PodList", &field(2, &pod)).into()).unwrap();
        listed.items.remove(0)
    }

    fn from_json(metadata: Value, spec: Value) -> PodFacts {
        let pod: SlimPod = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        PodFacts::from(pod)
    }

    #[test]
    fn a_reply_that_was_cut_short_is_never_a_list() {
        let reply = reply("PodList", &field(2, b""));
        let read = |length| page(Bytes::copy_from_slice(&reply[..length]));
        assert_eq!(read(reply.len()).unwrap().items.len(), 1);
        assert!((0..reply.len()).all(|length| read(length).is_err()));
    }

    #[test]
    fn an_annotation_that_is_not_utf_8_does_no_harm() {
        let metadata = [map_entry(12, "note", b"\xff"), map_entry(12, ADDRESS, b"10.0.1.7/19")].concat();
        assert_eq!(from_protobuf(&metadata, b"").address.as_deref(), Some("10.0.1.7/19"));
    }

    #[test]
    fn a_pod_has_the_same_identity_in_protobuf_and_in_json() {
        let metadata = [field(1, b"web-0"), field(2, b"web-"), field(3, b"shop"), field(5, b"u-1")].concat();
        let pod = from_protobuf(&metadata, &field(10, b"win-1"));
        let metadata = json!({"name": "web-0", "generateName": "web-", "namespace": "shop", "uid": "u-1"});
        assert_eq!(pod, from_json(metadata, json!({"nodeName": "win-1"})));
        assert_eq!([&*pod.namespace, &*pod.name, &*pod.uid, &*pod.node], ["shop", "web-0", "u-1", "win-1"]);
    }

    #[test]
    fn a_pod_lacks_an_address_in_protobuf_just_when_it_does_in_json() {
        let plain = from_protobuf(b"", &number(11, 0));
        assert_eq!(plain, from_json(json!({}), json!({})));
        assert!(plain.lacks_address());

        let on_host_network = from_protobuf(b"", &number(11, 1));
        assert_eq!(on_host_network, from_json(json!({}), json!({"hostNetwork": true})));
        assert!(on_host_network.lacks_address());

        let context = json!({"securityContext": {"windowsOptions": {"hostProcess": true}}});
        let by_pod = from_protobuf(b"", &field(14, &field(8, &number(4, 1))));
        assert_eq!(by_pod, from_json(json!({}), context.clone()));
        assert!(!by_pod.lacks_address());
        let by_container = from_protobuf(b"", &field(2, &field(15, &field(10, &number(4, 1)))));
        assert_eq!(by_container, from_json(json!({}), json!({"containers": [context]})));
        assert!(!by_container.lacks_address());

        let terminating = from_protobuf(&field(9, &number(1, 1_700_000_000)), b"");
        assert_eq!(terminating, from_json(json!({"deletionTimestamp": "2023-11-14T22:13:20Z"}), json!({})));
        assert!(!terminating.lacks_address());

        for annotation in ["10.0.1.7/19", ""] {
            let annotated = from_protobuf(&map_entry(12, ADDRESS, annotation.as_bytes()), b"");
            assert_eq!(annotated, from_json(json!({"annotations": {ADDRESS: annotation}}), json!({})));
            assert_eq!(annotated.lacks_address(), annotation.is_empty());
        }
    }

    #[test]
    fn a_limit_on_any_container_requests_an_address_in_protobuf_and_in_json() {
        for (tag, list) in [(2, "containers"), (20, "initContainers")] {
            for resource in [ADDRESS, "cpu"] {
                let limit = map_entry(1, resource, &field(1, b"1"));
                let containers = [field(tag, b""), field(tag, &field(8, &limit))].concat();
                let pod = from_protobuf(b"", &containers);
                let spec = json!({list: [{}, {"resources": {"limits": {resource: "1"}}}]});
                assert_eq!(pod, from_json(json!({}), spec));
                assert_eq!(pod.requests_address(), resource == ADDRESS);
            }
        }
    }

    #[test]
    fn a_pod_says_the_same_of_its_node_in_protobuf_and_in_json() {
        let required = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {}}});
        let tolerating = |value: &str| {
            (field(22, &field(3, value.as_bytes())), json!({"tolerations": [{"value": value}]}))
        };
        for ((protobuf, json), expected) in [
            ((map_entry(7, "team", b"web"), json!({"nodeSelector": {"team": "web"}})), Placement::Chosen),
            ((field(18, &field(1, &field(1, b""))), json!({"affinity": required})), Placement::Chosen),
            ((field(18, &field(1, b"")), json!({"affinity": {"nodeAffinity": {}}})), Placement::Anywhere),
            ((field(36, &field(1, b"windows")), json!({"os": {"name": "windows"}})), Placement::Chosen),
            (tolerating("Windows"), Placement::Chosen),
            (tolerating("gpu"), Placement::Anywhere),
        ] {
            assert_eq!(from_protobuf(b"", &protobuf).placement, expected, "{json}");
            assert_eq!(from_json(json!({}), json).placement, expected);
        }
        let fields = json!({"f:spec": {"f:nodeName": {}}});
        let managed = field(17, &field(7, &field(1, fields.to_string().as_bytes())));
        let owned = field(13, &field(1, b"DaemonSet"));
        for (protobuf, json, expected) in [
            (managed, json!({"managedFields": [{"fieldsV1": fields}]}), Placement::Chosen),
            (owned, json!({"ownerReferences": [{"kind": "DaemonSet"}]}), Placement::DaemonSet),
        ] {
            assert_eq!(from_protobuf(&protobuf, b"").placement, expected, "{json}");
            assert_eq!(from_json(json, json!({})).placement, expected);
        }
    }

    #[test]
    fn a_pod_that_cannot_be_decoded_is_named_and_spoils_no_other() {
        let odd = [field(1, &[field(1, b"odd"), field(3, b"shop")].concat()), field(2, &field(10, b"\xff"))];
        let listed =
            page(reply("PodList", &[field(2, &odd.concat()), field(2, b"")].concat()).into()).unwrap();
        assert_eq!((listed.items.len(), listed.unreadable[0].key.as_str()), (1, "shop/odd"));
    }

    #[test]
    fn the_kubelets_report_and_the_grace_period_are_the_same_in_protobuf_and_in_json() {
        let metadata =
            [field(9, &number(1, 1_700_000_000)), number(10, 600), map_entry(12, MIRROR_ANNOTATION, b"hash")];
        let encoded = [field(1, &metadata.concat()), field(3, &field(6, b"10.0.1.7"))].concat();
        let pod = page(reply("PodList", &field(2, &encoded)).into()).unwrap().items.remove(0);
        let metadata = json!({
            "deletionTimestamp": "2023-11-14T22:13:20Z",
            "deletionGracePeriodSeconds": 600,
            "annotations": {MIRROR_ANNOTATION: "hash"},
        });
        let json = json!({"metadata": metadata, "status": {"podIP": "10.0.1.7"}});
        assert_eq!(pod, serde_json::from_value::<SlimPod>(json).unwrap().into());
        assert!(pod.is_unreported_mirror && pod.grace_ends.is_some() && pod.reported_address.is_some());
    }

    #[test]
    fn a_sidecars_request_is_added_in_protobuf_and_in_json() {
        let resources = field(8, &map_entry(1, ADDRESS, &field(1, b"2")));
        let sidecar = [resources.clone(), field(24, b"Always")].concat();
        let pod = from_protobuf(b"", &[field(2, &resources), field(20, &sidecar)].concat());
        let resources = json!({"limits": {ADDRESS: "2"}});
        let sidecar = json!({"resources": resources, "restartPolicy": "Always"});
        let spec = json!({"containers": [{"resources": resources}], "initContainers": [sidecar]});
        assert_eq!(pod, from_json(json!({}), spec));
        assert_eq!(pod.request, 4);
    }
}
