//! What a CNINode should look like. Everything that is not Berth's is kept.

use std::collections::HashMap;

use berth_objects::cninode::CniNode;
use berth_objects::names::{INSTANCE_TAG, OS_LABELS};
use berth_objects::node::NodeFacts;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::{ObjectMeta, Patch};
use serde_json::{Value, json};

use crate::seal::SEAL;

pub const FINALIZER: &str = "networking.k8s.aws/resource-cleanup";

pub type Tags = HashMap<String, String>;

pub fn has_finalizer(cninode: &CniNode) -> bool {
    cninode.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

/// Removes Berth's finalizer, unless the object has changed since it was read.
pub fn without_finalizer(cninode: &CniNode) -> Patch<Value> {
    let others: Vec<_> = cninode.finalizers().iter().filter(|finalizer| *finalizer != FINALIZER).collect();
    Patch::Merge(json!({"metadata": {"resourceVersion": cninode.resource_version(), "finalizers": others}}))
}

/// Whether it belonged to an earlier Node of this name, on another instance. If it belongs to this
/// very Node, a wrong instance tag is only something to repair.
pub fn is_of_predecessor(cninode: &CniNode, node: &NodeFacts) -> bool {
    let Some(tagged_instance) = cninode.tag(INSTANCE_TAG) else { return false };
    let Some(node_instance) = node.instance_id.as_deref() else { return false };
    is_of_earlier_node(cninode, node) && tagged_instance != node_instance
}

/// Whether it belonged to an earlier Node of this name, and the present Node's instance is not known
/// yet. A cloud controller sets the providerID only after the Node has registered.
pub fn may_be_of_predecessor(cninode: &CniNode, node: &NodeFacts) -> bool {
    is_of_earlier_node(cninode, node) && cninode.tag(INSTANCE_TAG).is_some() && node.provider_id.is_empty()
}

fn is_of_earlier_node(cninode: &CniNode, node: &NodeFacts) -> bool {
    cninode.owner_references().iter().any(|owner| owner.kind == "Node" && owner.uid != node.uid)
}

/// The instance whose network interfaces must be cleaned up. Only Linux nodes leak them.
pub fn instance_to_clean(cninode: &CniNode) -> Option<&str> {
    let is_linux = cninode.labels().get(OS_LABELS[0]).is_some_and(|os| os == "linux");
    if !is_linux {
        return None;
    }
    cninode.tag(INSTANCE_TAG).filter(|instance| !instance.trim().is_empty())
}

/// Adds what is missing of the tags and the finalizer and, given a Node, of the OS label and the owner.
pub fn repaired(mut cninode: CniNode, node: Option<&NodeFacts>, tags: &Tags) -> CniNode {
    let spec = cninode.content.entry("spec").or_insert(Value::Null);
    json_patch::merge(spec, &json!({"tags": tags}));
    if !has_finalizer(&cninode) {
        cninode.finalizers_mut().push(FINALIZER.to_owned());
    }
    let Some(node) = node else { return cninode };
    if let Some(os) = &node.os {
        cninode.labels_mut().insert(OS_LABELS[0].to_owned(), os.clone());
    }
    make_owner(node, cninode.owner_references_mut());
    cninode
}

/// Puts `node` among `owners`, in place of any earlier Node.
fn make_owner(node: &NodeFacts, owners: &mut Vec<OwnerReference>) {
    if owners.iter().any(|owner| owner.uid == node.uid) {
        return;
    }
    owners.retain(|owner| owner.kind != "Node");
    // The API server refuses an object with two controllers.
    let has_controller = owners.iter().any(|owner| owner.controller == Some(true));
    owners.push(OwnerReference {
        api_version: "v1".into(),
        kind: "Node".into(),
        name: node.name.clone(),
        uid: node.uid.clone(),
        controller: if has_controller { None } else { Some(true) },
        block_owner_deletion: None,
    });
}

/// Makes the stored object equal to `repaired`, unless it has changed since it was read.
pub fn repair_patch(repaired: &CniNode) -> Patch<Value> {
    let ObjectMeta { resource_version, labels, finalizers, owner_references, .. } = repaired.metadata.clone();
    let mut metadata =
        ObjectMeta { resource_version, labels, finalizers, owner_references, ..ObjectMeta::default() };
    if let Some(seal) = repaired.annotations().get(SEAL) {
        metadata.annotations = Some([(SEAL.to_owned(), seal.clone())].into());
    }
    Patch::Merge(json!({"metadata": metadata, "spec": {"tags": repaired.content["spec"]["tags"]}}))
}

/// A new, unsealed CNINode, with the spec, labels and annotations of `saved` if there is one.
///
/// The Node is its only owner. Another would keep the garbage collector from deleting it with the Node.
pub fn fresh(node: &NodeFacts, saved: Option<CniNode>, tags: &Tags) -> CniNode {
    let mut saved = saved.unwrap_or_default();
    if let Some(annotations) = &mut saved.metadata.annotations {
        annotations.remove(SEAL);
    }
    let metadata = ObjectMeta {
        name: Some(node.name.clone()),
        labels: saved.metadata.labels,
        annotations: saved.metadata.annotations,
        ..ObjectMeta::default()
    };
    let mut content = saved.content;
    content.insert("apiVersion".to_owned(), json!("vpcresources.k8s.aws/v1alpha1"));
    content.insert("kind".to_owned(), json!("CNINode"));
    repaired(CniNode { metadata, content }, Some(node), tags)
}

#[cfg(test)]
mod tests {
    use berth_objects::names::CLUSTER_TAG;

    use super::*;
    use crate::fixtures::{
        INSTANCE, cninode, cninode_with, node, rejoined_node, sealed, successor, tags, unplaced_node,
    };

    fn with_instance_tag(instance: Value) -> CniNode {
        cninode_with(json!({"spec": {"tags": {INSTANCE_TAG: instance}}}))
    }

    fn with_owners(owners: Value) -> CniNode {
        cninode_with(json!({"metadata": {"ownerReferences": owners}}))
    }

    fn foreign_owner(is_controller: bool) -> Value {
        json!({"apiVersion": "x/v1", "kind": "Set", "name": "a", "uid": "set", "controller": is_controller})
    }

    #[test]
    fn removing_the_finalizer_keeps_the_others_and_applies_only_to_the_version_read() {
        let held = cninode_with(json!({"metadata": {"finalizers": ["a/b", FINALIZER, "c/d"]}}));
        let expected = json!({"metadata": {"resourceVersion": "7", "finalizers": ["a/b", "c/d"]}});
        assert_eq!(without_finalizer(&held), Patch::Merge(expected));
    }

    #[test]
    fn a_predecessor_is_an_earlier_node_on_another_instance() {
        assert!(is_of_predecessor(&cninode(), &successor()));
        assert!(!is_of_predecessor(&cninode(), &node()));
        assert!(!is_of_predecessor(&cninode(), &rejoined_node()));
        assert!(!is_of_predecessor(&with_instance_tag(json!("i-0wrong")), &node()));
    }

    #[test]
    fn a_predecessor_is_not_assumed_without_an_owning_node_and_both_instances() {
        assert!(!is_of_predecessor(&with_owners(Value::Null), &successor()));
        assert!(!is_of_predecessor(&with_owners(json!([foreign_owner(true)])), &successor()));
        assert!(!is_of_predecessor(&with_instance_tag(Value::Null), &successor()));
        assert!(!is_of_predecessor(&cninode(), &unplaced_node()));
    }

    #[test]
    fn only_a_later_node_with_no_provider_id_leaves_a_predecessor_in_doubt() {
        let same_node = NodeFacts { uid: node().uid, ..unplaced_node() };
        let outside_ec2 = NodeFacts { provider_id: "kind://docker".to_owned(), ..unplaced_node() };
        assert!(may_be_of_predecessor(&cninode(), &unplaced_node()));
        assert!(!may_be_of_predecessor(&cninode(), &same_node));
        assert!(!may_be_of_predecessor(&cninode(), &outside_ec2));
        assert!(!may_be_of_predecessor(&with_instance_tag(Value::Null), &unplaced_node()));
    }

    #[test]
    fn only_a_linux_node_with_an_instance_tag_is_cleaned_up() {
        let windows = cninode_with(json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}}));
        let unlabelled = cninode_with(json!({"metadata": {"labels": null}}));
        assert_eq!(instance_to_clean(&cninode()), Some(INSTANCE));
        for other in [windows, unlabelled, with_instance_tag(Value::Null), with_instance_tag(json!(" "))] {
            assert_eq!(instance_to_clean(&other), None, "{other:?}");
        }
    }

    #[test]
    fn repair_restores_the_tags_the_label_the_finalizer_and_the_owner() {
        let drifted = cninode_with(json!({
            "metadata": {"labels": null, "finalizers": null, "ownerReferences": null},
            "spec": {"tags": {CLUSTER_TAG: "other", INSTANCE_TAG: null}},
        }));
        assert_eq!(repaired(drifted, Some(&node()), &tags()), cninode());
    }

    #[test]
    fn repair_makes_a_spec_that_is_missing_or_no_object() {
        for spec in [Value::Null, json!("banana"), json!({"tags": [1]})] {
            let odd = cninode_with(json!({"spec": spec}));
            assert_eq!(repaired(odd, Some(&node()), &tags()), cninode(), "{spec}");
        }
    }

    #[test]
    fn repair_keeps_what_others_wrote() {
        let shared = cninode_with(json!({
            "metadata": {"labels": {"mine": "yes"}, "finalizers": [FINALIZER, "a/b"]},
            "spec": {"features": "banana", "newer": [1], "tags": {"team": "blue"}},
        }));
        assert_eq!(repaired(shared.clone(), Some(&node()), &tags()), shared);
    }

    #[test]
    fn with_no_node_repair_restores_only_the_tags_and_the_finalizer() {
        let bare =
            json!({"metadata": {"labels": null, "finalizers": null, "ownerReferences": null}, "spec": null});
        let expected = json!({"metadata": {"labels": null, "ownerReferences": null}});
        assert_eq!(repaired(cninode_with(bare), None, &tags()), cninode_with(expected));
    }

    #[test]
    fn a_node_that_rejoins_replaces_the_earlier_one_as_owner() {
        let owner = json!({
            "apiVersion": "v1", "kind": "Node", "name": "node", "uid": "later-uid", "controller": true,
        });
        assert_eq!(repaired(cninode(), Some(&rejoined_node()), &tags()), with_owners(json!([owner])));
    }

    #[test]
    fn the_node_becomes_the_controller_only_if_no_other_owner_is() {
        let controller_flags_beside = |owner: Value| -> Vec<Option<bool>> {
            let owned = repaired(with_owners(json!([owner])), Some(&node()), &tags());
            owned.owner_references().iter().map(|owner| owner.controller).collect()
        };
        assert_eq!(controller_flags_beside(foreign_owner(true)), [Some(true), None]);
        assert_eq!(controller_flags_beside(foreign_owner(false)), [Some(false), Some(true)]);
    }

    #[test]
    fn a_repair_patch_names_the_version_read_and_only_the_fields_that_berth_repairs() {
        let shared = cninode_with(json!({"metadata": {"annotations": {"a": "b"}}, "spec": {"features": []}}));
        let metadata = json!({
            "resourceVersion": "7",
            "labels": {"kubernetes.io/os": "linux"},
            "finalizers": [FINALIZER],
            "ownerReferences": shared.owner_references(),
        });
        let expected = json!({"metadata": metadata, "spec": {"tags": tags()}});
        assert_eq!(repair_patch(&shared), Patch::Merge(expected));
    }

    #[test]
    fn a_fresh_one_needs_no_repair() {
        let unstored = cninode_with(json!({"metadata": {"uid": null, "resourceVersion": null}}));
        assert_eq!(fresh(&node(), None, &tags()), unstored);
    }

    #[test]
    fn a_fresh_one_inherits_no_seal() {
        let recreated = fresh(&node(), Some(sealed(cninode())), &tags());
        assert_eq!(recreated.annotations().get(SEAL), None);
    }

    #[test]
    fn a_fresh_one_is_owned_by_its_node_alone() {
        let recreated = fresh(&node(), Some(with_owners(json!([foreign_owner(true)]))), &tags());
        assert_eq!(recreated.owner_references(), cninode().owner_references());
    }
}
