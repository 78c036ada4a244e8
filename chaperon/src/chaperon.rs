//! A PodChaperon, and the pod that it stands for.

use std::collections::BTreeMap;

use berth_objects::chaperon::{PodChaperon, Status};
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

const OWN_PREFIX: &str = "multicluster.admiralty.io/";
pub const MISSING_SINCE: &str = "multicluster.admiralty.io/pod-missing-since";
/// JSON: what each annotation was before it was mirrored off the pod, or null if it was absent.
const BEFORE_MIRRORING: &str = "multicluster.admiralty.io/berth-before-mirroring";
/// Annotations with this prefix describe one pod's address. A new pod that copied them would be refused.
const VPC_PREFIX: &str = "vpc.amazonaws.com/";

pub type Annotations = BTreeMap<String, String>;

/// A PodChaperon as it is stored, where even the spec may be absent.
#[derive(Clone, Debug, Deserialize, Serialize, Resource)]
#[resource(inherit = PodChaperon)]
pub struct Chaperon {
    pub metadata: kube::api::ObjectMeta,
    #[serde(default)]
    pub status: Status,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Chaperon {
    pub fn restarts_always(&self) -> bool {
        let policy = self.rest.get("spec").and_then(|spec| spec["restartPolicy"].as_str());
        policy.unwrap_or("Always") == "Always"
    }

    /// When a pass first found the pod missing, if that is written and readable.
    pub fn missing_since(&self) -> Option<Timestamp> {
        let text = self.annotations().get(MISSING_SINCE)?;
        text.trim().parse().ok()
    }

    /// The annotations for a new pod. Those of its predecessor could say that a sidecar was injected already.
    fn template_annotations(&self) -> Annotations {
        let mut annotations = self.annotations().clone();
        let before = annotations.remove(BEFORE_MIRRORING).unwrap_or_default();
        for (key, value) in
            serde_json::from_str::<BTreeMap<String, Option<String>>>(&before).unwrap_or_default()
        {
            match value {
                Some(value) => annotations.insert(key, value),
                None => annotations.remove(&key),
            };
        }
        annotations.retain(|key, _| !key.starts_with(VPC_PREFIX) && key != MISSING_SINCE);
        annotations
    }

    pub fn new_pod(&self) -> Value {
        let annotations = self.template_annotations();
        let mut owner = self.controller_owner_ref(&());
        if let Some(owner) = &mut owner {
            owner.block_owner_deletion = Some(true);
        }
        let metadata = json!({
            "name": self.name_any(),
            "labels": self.labels(),
            "annotations": annotations,
            "ownerReferences": [owner],
        });
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.rest.get("spec")})
    }

    /// The annotations that the chaperon should have while its pod exists: Admiralty's from the chaperon, and
    /// all others from the pod.
    pub fn annotations_with(&self, pod: &Annotations) -> Annotations {
        let template = self.template_annotations();
        let own = template.iter().filter(|(key, _)| key.starts_with(OWN_PREFIX));
        let others = pod.iter().filter(|(key, _)| !key.starts_with(OWN_PREFIX));
        let mut wanted: Annotations =
            own.chain(others).map(|(key, value)| (key.clone(), value.clone())).collect();
        let is_changed =
            |key: &&String| !key.starts_with(VPC_PREFIX) && wanted.get(*key) != template.get(*key);
        let changed = template.keys().chain(wanted.keys()).filter(is_changed);
        let before: BTreeMap<_, _> = changed.map(|key| (key.clone(), template.get(key))).collect();
        if !before.is_empty() {
            wanted.insert(BEFORE_MIRRORING.to_owned(), json!(before).to_string());
        }
        wanted
    }
}
