//! Decides what a name needs, given its Node, its CNINode and its backup.
//!
//! [`Facts::need`] chooses from the mirrors alone. [`repair`] and [`creation`] then settle the
//! details, with what had to be fetched.

use std::sync::Arc;

use berth_objects::cninode::CniNode;
use berth_objects::names::INSTANCE_TAG;
use berth_objects::node::NodeFacts;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::Value;

use crate::backup::Summary;
use crate::seal::{Sealer, owning_node};
use crate::shape::{self, Tags};

/// What the mirrors hold under one name.
pub struct Facts {
    pub cninode: Option<Arc<CniNode>>,
    pub node: Option<Arc<NodeFacts>>,
    pub backup: Option<Arc<Summary>>,
}

#[derive(Debug, PartialEq)]
pub enum Need<'a> {
    Nothing,
    /// The CNINode is being deleted.
    Finalizing(&'a CniNode),
    /// There is no CNINode, but a Node that should have one or a backup of one.
    Creation,
    Upkeep(Upkeep<'a>),
}

/// A CNINode to repair if it has drifted, and what else is due for it.
#[derive(Debug, PartialEq)]
pub struct Upkeep<'a> {
    pub cninode: &'a CniNode,
    /// The backup is of an earlier CNINode, so it has served its purpose.
    pub has_stale_backup: bool,
    /// It has neither a Node nor an owner, so the garbage collector will never delete it.
    pub is_orphan: bool,
}

/// EKS Auto Mode looks after the CNINodes of its own nodes.
pub fn wants_cninode(node: &NodeFacts) -> bool {
    !node.is_auto_mode
}

impl Facts {
    pub fn need(&self) -> Need<'_> {
        let node = self.node.as_deref();
        let Some(cninode) = self.cninode.as_deref() else {
            if node.is_some_and(wants_cninode) || self.backup.is_some() {
                return Need::Creation;
            }
            return Need::Nothing;
        };
        if cninode.metadata.deletion_timestamp.is_some() {
            return Need::Finalizing(cninode);
        }
        if node.is_some_and(|node| !wants_cninode(node)) {
            return Need::Nothing;
        }
        let has_stale_backup = self.backup.as_ref().is_some_and(|backup| backup.source_uid != cninode.uid());
        let is_orphan = node.is_none() && cninode.owner_references().is_empty();
        Need::Upkeep(Upkeep { cninode, has_stale_backup, is_orphan })
    }
}

impl Need<'_> {
    /// Whether the CNINode's time counts towards the clean-up deadline.
    pub fn is_timed(&self) -> bool {
        match self {
            Self::Finalizing(_) => true,
            Self::Upkeep(upkeep) => upkeep.is_orphan,
            Self::Nothing | Self::Creation => false,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Repair {
    Nothing,
    /// It belongs to an earlier instance. Deleting it has that instance cleaned up, and makes way
    /// for a new CNINode.
    Delete,
    Patch(Patch<Value>),
}

pub fn repair(cninode: &CniNode, node: Option<&NodeFacts>, tags: &Tags, sealer: &Sealer) -> Repair {
    if let Some(node) = node {
        // A repair would make the new Node its owner, and the earlier instance would never be cleaned up.
        if shape::may_be_of_predecessor(cninode, node) {
            return Repair::Nothing;
        }
        if shape::is_of_predecessor(cninode, node) {
            return Repair::Delete;
        }
    }
    let mut repaired = shape::repaired(cninode.clone(), node, tags);
    if let Some(node) = node {
        sealer.seal(&mut repaired, node);
    }
    if repaired == *cninode {
        return Repair::Nothing;
    }
    Repair::Patch(shape::repair_patch(&repaired))
}

#[derive(Debug, PartialEq)]
pub enum Creation<'a> {
    Nothing,
    /// No Node wants the saved CNINode back.
    DiscardBackup,
    Create {
        node: &'a NodeFacts,
        saved: Option<&'a CniNode>,
    },
}

/// `mirrored` is the Node that the tags were fetched for, and `live` is the Node as it is now.
pub fn creation<'a>(
    mirrored: Option<&NodeFacts>,
    live: Option<&'a NodeFacts>,
    saved: Option<&'a CniNode>,
    sealer: &Sealer,
) -> Creation<'a> {
    let Some(node) = live.filter(|node| wants_cninode(node)) else {
        return if saved.is_some() { Creation::DiscardBackup } else { Creation::Nothing };
    };
    // The mirror is behind, so the tags are another instance's. The name is queued again when it catches up.
    let instance_of_tags = mirrored.and_then(|mirrored| mirrored.instance_id.as_ref());
    if instance_of_tags != node.instance_id.as_ref() {
        return Creation::Nothing;
    }
    let saved = saved.filter(|saved| was_saved_for(saved, node, sealer));
    Creation::Create { node, saved }
}

/// A backup may have been restored from any time or cluster, so its name proves nothing. It must be of
/// this very Node, or of an earlier Node of this cluster on the same instance.
fn was_saved_for(saved: &CniNode, node: &NodeFacts, sealer: &Sealer) -> bool {
    if owning_node(saved) == Some(node.uid.as_str()) {
        return true;
    }
    let Some(instance) = node.instance_id.as_deref() else { return false };
    saved.tag(INSTANCE_TAG) == Some(instance) && !sealer.is_foreign(saved)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{
        cninode, cninode_with, node, rejoined_node, sealed, sealer, successor, tags, unplaced_node,
    };
    use crate::seal::SEAL;

    fn facts(cninode: Option<CniNode>, node: Option<NodeFacts>) -> Facts {
        Facts { cninode: cninode.map(Arc::new), node: node.map(Arc::new), backup: None }
    }

    fn backup_of(source_uid: Option<&str>) -> Option<Arc<Summary>> {
        Some(Arc::new(Summary { source_uid: source_uid.map(str::to_owned) }))
    }

    fn auto_mode() -> NodeFacts {
        NodeFacts { is_auto_mode: true, ..node() }
    }

    fn deleting() -> CniNode {
        cninode_with(json!({"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}}))
    }

    fn ownerless() -> CniNode {
        cninode_with(json!({"metadata": {"ownerReferences": null}}))
    }

    fn upkeep(facts: &Facts) -> Upkeep<'_> {
        match facts.need() {
            Need::Upkeep(upkeep) => upkeep,
            other => panic!("expected upkeep, not {other:?}"),
        }
    }

    #[test]
    fn only_a_node_outside_auto_mode_needs_a_cninode_created() {
        assert_eq!(facts(None, Some(node())).need(), Need::Creation);
        assert_eq!(facts(None, Some(auto_mode())).need(), Need::Nothing);
        assert_eq!(facts(None, None).need(), Need::Nothing);
    }

    #[test]
    fn a_backup_with_no_cninode_is_dealt_with_whatever_the_node() {
        for node in [None, Some(node()), Some(auto_mode())] {
            let facts = Facts { backup: backup_of(Some("cninode-uid")), ..facts(None, node) };
            assert_eq!(facts.need(), Need::Creation);
        }
    }

    #[test]
    fn a_deleted_cninode_is_finalized_whatever_the_node() {
        for node in [None, Some(node()), Some(auto_mode())] {
            assert_eq!(facts(Some(deleting()), node).need(), Need::Finalizing(&deleting()));
        }
    }

    #[test]
    fn the_cninode_of_an_auto_mode_node_is_left_alone() {
        let facts =
            Facts { backup: backup_of(Some("earlier-uid")), ..facts(Some(cninode()), Some(auto_mode())) };
        assert_eq!(facts.need(), Need::Nothing);
    }

    #[test]
    fn a_backup_is_stale_unless_it_is_of_the_present_cninode() {
        let is_stale = |backup: Option<Arc<Summary>>| {
            let facts = Facts { backup, ..facts(Some(cninode()), Some(node())) };
            upkeep(&facts).has_stale_backup
        };
        assert!(is_stale(backup_of(Some("earlier-uid"))));
        assert!(is_stale(backup_of(None)));
        assert!(!is_stale(backup_of(Some("cninode-uid"))));
        assert!(!is_stale(None));
    }

    #[test]
    fn an_orphan_has_neither_a_node_nor_an_owner() {
        assert!(upkeep(&facts(Some(ownerless()), None)).is_orphan);
        assert!(!upkeep(&facts(Some(ownerless()), Some(node()))).is_orphan);
        assert!(!upkeep(&facts(Some(cninode()), None)).is_orphan);
    }

    #[test]
    fn only_deletions_and_orphans_run_towards_the_deadline() {
        assert!(facts(Some(deleting()), None).need().is_timed());
        assert!(facts(Some(ownerless()), None).need().is_timed());
        assert!(!facts(Some(cninode()), Some(node())).need().is_timed());
        assert!(!facts(None, Some(node())).need().is_timed());
        assert!(!facts(None, None).need().is_timed());
    }

    #[test]
    fn only_a_cninode_that_has_drifted_is_patched() {
        let whole = sealed(cninode());
        let drifted = sealed(cninode_with(json!({"metadata": {"finalizers": null}})));
        for node in [Some(node()), None] {
            let back_in_shape = Repair::Patch(shape::repair_patch(&whole));
            assert_eq!(repair(&drifted, node.as_ref(), &tags(), &sealer()), back_in_shape);
            assert_eq!(repair(&whole, node.as_ref(), &tags(), &sealer()), Repair::Nothing);
        }
    }

    #[test]
    fn repair_seals_a_cninode_only_under_its_node() {
        let Repair::Patch(Patch::Merge(patch)) = repair(&cninode(), Some(&node()), &tags(), &sealer()) else {
            panic!("expected a merge patch");
        };
        assert_eq!(patch["metadata"]["annotations"], json!({SEAL: "lease-uid/node-uid/i-0abc"}));
        assert_eq!(repair(&cninode(), None, &tags(), &sealer()), Repair::Nothing);
    }

    #[test]
    fn a_later_node_takes_over_a_cninode_only_on_the_same_instance() {
        assert!(matches!(repair(&cninode(), Some(&rejoined_node()), &tags(), &sealer()), Repair::Patch(_)));
        assert_eq!(repair(&cninode(), Some(&successor()), &tags(), &sealer()), Repair::Delete);
    }

    #[test]
    fn a_cninode_is_not_touched_until_the_instance_of_a_later_node_is_known() {
        assert_eq!(repair(&cninode(), Some(&unplaced_node()), &tags(), &sealer()), Repair::Nothing);
    }

    #[test]
    fn a_cninode_is_created_from_its_backup_if_there_is_one() {
        let backup = cninode();
        for node in [node(), rejoined_node()] {
            for saved in [None, Some(&backup)] {
                assert_eq!(
                    creation(Some(&node), Some(&node), saved, &sealer()),
                    Creation::Create { node: &node, saved }
                );
            }
        }
    }

    #[test]
    fn the_backup_of_an_earlier_instance_is_not_used() {
        let node = successor();
        let from_nothing = Creation::Create { node: &node, saved: None };
        assert_eq!(creation(Some(&node), Some(&node), Some(&cninode()), &sealer()), from_nothing);
    }

    fn is_used(backup: &CniNode, node: &NodeFacts, sealer: &Sealer) -> bool {
        let outcome = creation(Some(node), Some(node), Some(backup), sealer);
        outcome == Creation::Create { node, saved: Some(backup) }
    }

    #[test]
    fn a_backup_that_may_be_another_instances_is_not_used() {
        assert!(!is_used(&cninode(), &unplaced_node(), &sealer()));
        assert!(!is_used(&ownerless(), &successor(), &sealer()));
        assert!(!is_used(&CniNode::default(), &node(), &sealer()));
    }

    #[test]
    fn a_backup_sealed_under_another_lease_is_used_only_for_its_very_node() {
        let backup = sealed(cninode());
        let elsewhere = Sealer::new("other-lease-uid");
        assert!(is_used(&backup, &rejoined_node(), &sealer()));
        assert!(!is_used(&backup, &rejoined_node(), &elsewhere));
        assert!(is_used(&backup, &node(), &elsewhere));
    }

    #[test]
    fn with_no_live_node_that_wants_one_nothing_is_created_and_the_backup_goes() {
        for live in [None, Some(auto_mode())] {
            assert_eq!(
                creation(Some(&node()), live.as_ref(), Some(&cninode()), &sealer()),
                Creation::DiscardBackup
            );
            assert_eq!(creation(Some(&node()), live.as_ref(), None, &sealer()), Creation::Nothing);
        }
    }

    #[test]
    fn creation_waits_until_the_mirror_shows_the_live_instance() {
        assert_eq!(creation(Some(&node()), Some(&successor()), None, &sealer()), Creation::Nothing);
        assert_eq!(creation(None, Some(&node()), Some(&cninode()), &sealer()), Creation::Nothing);
    }
}
