//! `AddressPolicy`, as users write it. The comments here are what `kubectl explain` shows.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const LABEL_KEY: &str = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
const LABEL_VALUE: &str = r"^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$";
const VALUES_FIT_OPERATOR: &str =
    "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)";

/// The nodes to govern, and their settings. An absent setting is the ConfigMap's.
#[derive(Clone, Debug, PartialEq, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "berth.internal",
    version = "v1alpha1",
    kind = "AddressPolicy",
    plural = "addresspolicies",
    doc = "Overrides Berth's ConfigMap for the Windows nodes that it selects.",
    status = "Status",
    printcolumn = r#"{"name":"Priority","type":"integer","jsonPath":".spec.priority"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// Selects nodes by their labels. An empty or absent one selects all.
    #[serde(default)]
    pub node_selector: NodeSelector,
    /// Of the policies that select a node, the highest priority governs it, and then the first name. They are not merged.
    #[serde(default)]
    #[schemars(range(min = i32::MIN, max = i32::MAX))]
    pub priority: i32,
    /// False leaves these nodes alone. True cannot turn management on while the ConfigMap has it off.
    pub managed: Option<bool>,
    /// Take /28 prefixes, not single addresses, where the instance type allows it.
    pub prefix_delegation: Option<bool>,
    /// Free addresses to keep on a node.
    #[schemars(range(min = 0, max = 65535))]
    pub warm_ip_target: Option<i32>,
    /// The fewest addresses to hold on a node.
    #[schemars(range(min = 0, max = 65535))]
    pub minimum_ip_target: Option<i32>,
    /// Wholly free prefixes to keep. It counts only if neither other target is positive, here or in the ConfigMap.
    #[schemars(range(min = 0, max = 65535))]
    pub warm_prefix_target: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSelector {
    /// Labels that a node must have, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    #[schemars(extend("additionalProperties" = {"type": "string", "pattern": LABEL_VALUE}))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": format!("self.all(key, key.matches(r'{LABEL_KEY}'))"),
        "message": "each key must be a label's name, such as team or example.com/team",
    }]))]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that a node must meet, all of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": VALUES_FIT_OPERATOR,
    "message": "In and NotIn need values, and Exists and DoesNotExist take none",
}]))]
pub struct Requirement {
    /// The label's name.
    #[schemars(pattern(LABEL_KEY), length(max = 317))]
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: Operator,
    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(LABEL_VALUE)))]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// What the node-reconciler reports.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Status {
    /// How many Windows nodes it governs.
    pub nodes: Option<i64>,
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;

    #[test]
    fn the_chart_ships_this_crd() {
        crate::crd::assert_shipped(&super::AddressPolicy::crd());
    }
}
