//! A Node and its CNINode, for unit tests to vary.

use std::collections::HashMap;

use berth_objects::cninode::CniNode;
use berth_objects::names::{CLUSTER_TAG, INSTANCE_TAG};
use berth_objects::node::NodeFacts;
use serde_json::{Value, json};

use crate::seal::Sealer;

pub const INSTANCE: &str = "i-0abc";

/// A Linux Node.
pub fn node() -> NodeFacts {
    NodeFacts {
        name: "node".to_owned(),
        uid: "node-uid".to_owned(),
        os: Some("linux".to_owned()),
        provider_id: format!("aws:///us-west-2c/{INSTANCE}"),
        instance_id: Some(INSTANCE.to_owned()),
        is_auto_mode: false,
        has_trunk: false,
        capacity: None,
    }
}

/// A later Node of the same name, on the same instance.
pub fn rejoined_node() -> NodeFacts {
    NodeFacts { uid: "later-uid".to_owned(), ..node() }
}

/// A later Node of the same name, on another instance.
pub fn successor() -> NodeFacts {
    NodeFacts {
        provider_id: "aws:///us-west-2c/i-0new".to_owned(),
        instance_id: Some("i-0new".to_owned()),
        ..rejoined_node()
    }
}

/// A later Node of the same name, whose providerID is not set yet.
pub fn unplaced_node() -> NodeFacts {
    NodeFacts { provider_id: String::new(), instance_id: None, ..rejoined_node() }
}

/// What the allocator gives as the tags of [`node`].
pub fn tags() -> HashMap<String, String> {
    [(CLUSTER_TAG.to_owned(), "cluster".to_owned()), (INSTANCE_TAG.to_owned(), INSTANCE.to_owned())].into()
}

pub fn sealer() -> Sealer {
    Sealer::new("lease-uid")
}

/// `cninode` with the seal of [`node`].
pub fn sealed(mut cninode: CniNode) -> CniNode {
    sealer().seal(&mut cninode, &node());
    cninode
}

/// The CNINode of [`node`], which lacks only its seal.
pub fn cninode() -> CniNode {
    cninode_with(json!({}))
}

/// [`cninode`] after a merge patch.
pub fn cninode_with(patch: Value) -> CniNode {
    let mut object = json!({
        "apiVersion": "vpcresources.k8s.aws/v1alpha1",
        "kind": "CNINode",
        "metadata": {
            "name": "node",
            "uid": "cninode-uid",
            "resourceVersion": "7",
            "labels": {"kubernetes.io/os": "linux"},
            "finalizers": ["networking.k8s.aws/resource-cleanup"],
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Node", "name": "node", "uid": "node-uid", "controller": true},
            ],
        },
        "spec": {"tags": tags()},
    });
    json_patch::merge(&mut object, &patch);
    serde_json::from_value(object).unwrap()
}
