//! What Berth reads from a Pod.

use std::net::Ipv4Addr;
use std::sync::Arc;

use berth_proto::v1;
use ipnet::Ipv4Net;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;

use crate::names::ADDRESS;

/// Selects pods that have not finished. A watch reports one that finishes as deleted.
pub const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// Selects those of them that are bound.
pub const LIVE: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

pub(super) const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// Even if each of these characters is escaped, the remedy still fits into the event.
const LONGEST_QUOTE: usize = 48;

pub type Uid = Arc<str>;

/// All that is kept of a pod, whether it came as JSON or as protobuf.
#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    pub uid: Uid,
    pub namespace: Box<str>,
    pub name: Box<str>,
    /// Empty until the pod is bound.
    pub node: Box<str>,
    /// The resourceVersion, while the pod lacks an address. Later changes to its status then wake nobody.
    pub version: Option<Box<str>>,
    pub placement: Placement,
    /// The annotation, as it is written. An empty one counts as none.
    pub address: Option<Box<str>>,
    /// How much of the extended resource it requests.
    pub request: u32,
    /// On Windows, containerd calls the CNI plugin for every other pod, even one with `hostNetwork`.
    pub is_host_process: bool,
    pub is_terminating: bool,
    /// When a terminating pod's grace period ends. `None` once it has been force-deleted.
    pub grace_ends: Option<Timestamp>,
    /// It is terminating, and the kubelet has reported a sandbox.
    pub is_stopping: bool,
    /// The address that the kubelet reports, if that is neither the annotation's nor the host's.
    pub reported_address: Option<Ipv4Addr>,
    /// It mirrors a static pod, which may be running already, and the kubelet has yet to say.
    pub is_unreported_mirror: bool,
}

/// What a pod says of where it should run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Nothing of Windows, or of any node. It is probably a Linux pod.
    Anywhere,
    Chosen,
    DaemonSet,
}

/// The same in JSON and in protobuf.
#[derive(serde::Deserialize, prost::Message)]
#[serde(default)]
pub(super) struct Toleration {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "3")]
    value: String,
}

impl Placement {
    /// `owners` are kinds. A pod `chooses_nodes` by a selector, required affinity, `spec.os` or its own `nodeName`.
    pub(super) fn new<'a>(
        mut owners: impl Iterator<Item = &'a [u8]>,
        chooses_nodes: bool,
        tolerations: &[Toleration],
    ) -> Self {
        let mut words = tolerations.iter().flat_map(|toleration| [&toleration.key, &toleration.value]);
        if owners.any(|kind| kind == b"DaemonSet") {
            Self::DaemonSet
        } else if chooses_nodes || words.any(|word| word.to_ascii_lowercase().contains("windows")) {
            Self::Chosen
        } else {
            Self::Anywhere
        }
    }
}

impl PodFacts {
    /// Adds the facts that are kept only while they matter. `pod_ip` is empty on the host's network.
    pub(super) fn with(self, version: &str, pod_ip: &str) -> Self {
        let reported_address =
            pod_ip.parse().ok().filter(|reported| self.parsed_address() != Some(*reported));
        let is_stopping = self.is_terminating && !pod_ip.is_empty();
        Self { version: self.lacks_address().then(|| version.into()), reported_address, is_stopping, ..self }
    }

    pub fn is_force_deleted(&self) -> bool {
        self.is_terminating && self.grace_ends.is_none()
    }

    pub fn is_bound(&self) -> bool {
        !self.node.is_empty()
    }

    /// Whether nothing shows that the pod is meant for a Windows node.
    pub fn is_stray(&self) -> bool {
        self.placement == Placement::Anywhere && !self.requests_address()
    }

    /// Whether the pod has no address, and could use one.
    pub fn lacks_address(&self) -> bool {
        self.address.is_none() && !self.is_host_process && !self.is_terminating
    }

    pub fn requests_address(&self) -> bool {
        self.request > 0
    }

    /// The annotation without its prefix length, if that is an address.
    pub fn parsed_address(&self) -> Option<Ipv4Addr> {
        let before_length = self.address.as_deref()?.split('/').next()?;
        before_length.trim().parse().ok()
    }

    /// The annotation, if the Windows CNI plugin would refuse it. An address without its prefix length is such.
    pub fn invalid_address(&self) -> Option<&str> {
        self.address.as_deref().filter(|annotation| annotation.parse::<Ipv4Net>().is_err())
    }

    /// What to tell the owner of such a pod. Berth never overwrites an annotation.
    pub fn invalid_address_note(&self) -> Option<String> {
        let annotation = self.invalid_address().filter(|_| !self.is_terminating)?;
        let quoted: String = annotation.chars().take(LONGEST_QUOTE).collect();
        let ellipsis = if quoted.len() < annotation.len() { "..." } else { "" };
        Some(format!(
            "The annotation {ADDRESS} is {quoted:?}{ellipsis}, which is not an IPv4 address with a prefix length. Berth does not \
             overwrite it. Delete the pod so that its replacement gets an address, and find what wrote the \
             value."
        ))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pod::SlimPod;

    fn note_for(annotation: &str) -> Option<String> {
        let pod = json!({"metadata": {"annotations": {ADDRESS: annotation}}});
        PodFacts::from(serde_json::from_value::<SlimPod>(pod).unwrap()).invalid_address_note()
    }

    #[test]
    fn only_an_annotation_that_is_no_address_is_reported() {
        for sound in ["", "10.0.1.7/19"] {
            assert_eq!(note_for(sound), None);
        }
        for invalid in ["banana", "10.0.1.7", " 10.0.1.7/19", "10.0.1.7/33", "10.0.1.256/19", "fd00::7/64"] {
            assert!(note_for(invalid).unwrap().contains(&format!("is \"{invalid}\", which")));
        }
    }

    #[test]
    fn a_long_or_unprintable_annotation_is_cut_and_escaped() {
        let note = note_for(&"\n\u{1b}\u{10ffff}".repeat(1000)).unwrap();
        assert!(note.len() < 1024 && note.is_ascii(), "{note}");
        assert!(!note.contains(char::is_control), "{note}");
        assert!(note.contains("Delete the pod"));
    }
}
