//! The PodChaperon resource. Its spec and status stay raw JSON, so that newer pod fields survive.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A PodSpec.
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "multicluster.admiralty.io",
    version = "v1alpha1",
    kind = "PodChaperon",
    namespaced,
    shortname = "chap",
    doc = "A pod to run, and that pod's status.",
    status = "Status",
    printcolumn = r#"{"name":"reserved","type":"string","jsonPath":".metadata.annotations.multicluster\\.admiralty\\.io/is-reserved"}"#,
    printcolumn = r#"{"name":"allowed","type":"string","jsonPath":".metadata.annotations.multicluster\\.admiralty\\.io/is-allowed"}"#
)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct Spec {}

/// A PodStatus.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct Status {
    #[serde(flatten)]
    #[schemars(skip)]
    fields: Map<String, Value>,
}

impl Status {
    pub fn phase(&self) -> Option<&str> {
        self.fields.get("phase")?.as_str()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase(), Some("Succeeded" | "Failed"))
    }

    /// This status, saying that the pod could not be created. Admiralty's scheduler acts on the reason.
    pub fn refused(mut self, message: &str) -> Self {
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
        self.fields.insert("conditions".to_owned(), json!([condition]));
        self
    }
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;

    use crate::crd;

    #[test]
    fn the_chart_ships_this_definition() {
        crd::assert_shipped(&crd::with_optional_spec(super::PodChaperon::crd()));
    }
}
