//! The CNINode resource, which Berth shares with the VPC CNI.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ObjectMeta;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What the VPC CNI and the controller tell each other about a node.
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "vpcresources.k8s.aws",
    version = "v1alpha1",
    kind = "CNINode",
    root = "Schema",
    shortname = "cnd",
    doc = "The networking features and tags of the Node of the same name.",
    status = "Status",
    printcolumn = r#"{"name":"Features","type":"string","jsonPath":".spec.features"}"#
)]
pub struct Spec {
    /// Written by the VPC CNI.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    features: Vec<Feature>,
    /// What the VPC CNI puts on the network interfaces that it creates.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    tags: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Feature {
    name: Option<String>,
    value: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Status {}

/// The CRD. As in the VPC resource controller's, `spec` is optional and `status` is no subresource.
pub fn definition() -> CustomResourceDefinition {
    let mut crd = crate::crd::with_optional_spec(Schema::crd());
    for version in &mut crd.spec.versions {
        version.subresources = None;
    }
    crd
}

/// A CNINode as it is stored, so that fields of any shape survive.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, kube::Resource)]
#[resource(inherit = Schema)]
pub struct CniNode {
    pub metadata: ObjectMeta,
    #[serde(flatten)]
    pub content: serde_json::Map<String, Value>,
}

impl CniNode {
    pub fn tag(&self, key: &str) -> Option<&str> {
        self.content.get("spec")?["tags"][key].as_str()
    }

    pub fn uses_pod_security_groups(&self) -> bool {
        self.has_feature("SecurityGroupsForPods")
    }

    pub fn has_feature(&self, name: &str) -> bool {
        let features = self.content.get("spec").and_then(|spec| spec["features"].as_array());
        features.is_some_and(|features| features.iter().any(|feature| feature["name"] == name))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_chart_ships_this_definition() {
        crate::crd::assert_shipped(&super::definition());
    }
}
