//! The seal, which proves that a CNINode's instance was this cluster's.
//!
//! Backup tools copy CNINodes, so an instance tag alone may name an instance that serves elsewhere.
//! The seal is an annotation, written only for a Node of this cluster. It holds three things:
//!
//! - the UID of this process's Lease, which differs in every other cluster;
//! - the Node's UID, which must be the CNINode's owner. A restore drops the owner from an object that
//!   it creates, and leaves the present owner on one that it overwrites;
//! - the instance, which must be the one in the tag.
//!
//! All three are known before the CNINode exists, so it is sealed from its creation. With the CNINode's
//! own UID, the seal would need a second write, and a Node that went before it would leave no proof.

use std::collections::HashMap;
use std::sync::Arc;

use berth_objects::cninode::CniNode;
use berth_objects::names::INSTANCE_TAG;
use berth_objects::node::NodeFacts;
use berth_runtime::process::Process;
use berth_runtime::{backoff, kubernetes};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;

pub const SEAL: &str = "berth.internal/seal";

/// Writes and checks the seals of this installation.
#[derive(Clone)]
pub struct Sealer {
    lease_uid: Arc<str>,
}

impl Sealer {
    pub fn new(lease_uid: &str) -> Self {
        Self { lease_uid: lease_uid.into() }
    }

    /// Tries until the Lease can be read. Call it in a term, when the Lease exists.
    pub async fn read(process: &Process) -> Self {
        let leases = Api::<Lease>::namespaced(process.client.clone(), &process.namespace);
        let lease =
            backoff::until_answered("cannot read the Lease", || kubernetes::get(&leases, process.name)).await;
        Self::new(&lease.uid().unwrap_or_default())
    }

    /// Does nothing while `node` names no instance.
    pub fn seal(&self, cninode: &mut CniNode, node: &NodeFacts) {
        if let Some(instance) = &node.instance_id {
            cninode.annotations_mut().insert(SEAL.to_owned(), self.text(&node.uid, instance));
        }
    }

    /// `former_owner` counts only if no Node owns the CNINode now.
    pub fn is_intact(&self, cninode: &CniNode, former_owner: Option<&str>) -> bool {
        let Some(owner) = owning_node(cninode).or(former_owner) else { return false };
        let Some(instance) = cninode.tag(INSTANCE_TAG) else { return false };
        cninode.annotations().get(SEAL) == Some(&self.text(owner, instance))
    }

    /// Whether it was sealed under another Lease, as in another cluster.
    pub fn is_foreign(&self, cninode: &CniNode) -> bool {
        let Some(seal) = cninode.annotations().get(SEAL) else { return false };
        seal.split('/').next() != Some(&*self.lease_uid)
    }

    fn text(&self, node_uid: &str, instance: &str) -> String {
        format!("{}/{node_uid}/{instance}", self.lease_uid)
    }
}

/// The UID of the Node that owns it.
pub fn owning_node(cninode: &CniNode) -> Option<&str> {
    let owner = cninode.owner_references().iter().find(|owner| owner.kind == "Node")?;
    Some(&owner.uid)
}

/// The Nodes that this process saw CNINodes lose as their owners, as after `kubectl delete node
/// --cascade=orphan`. Nothing else tells such a CNINode from one that a restore created with no owner.
#[derive(Default)]
pub struct FormerOwners {
    by_cninode_uid: Mutex<HashMap<String, String>>,
}

impl FormerOwners {
    /// Takes in a change to what is stored under one name.
    pub fn note(&self, before: Option<&CniNode>, after: Option<&CniNode>) {
        let Some(before) = before else { return };
        let uid = before.uid().unwrap_or_default();
        let Some(after) = after.filter(|after| after.uid() == before.uid()) else {
            self.by_cninode_uid.lock().remove(&uid);
            return;
        };
        if let Some(owner) = owning_node(before)
            && owning_node(after).is_none()
        {
            self.by_cninode_uid.lock().insert(uid, owner.to_owned());
        }
    }

    pub fn of(&self, cninode: &CniNode) -> Option<String> {
        let uid = cninode.uid()?;
        self.by_cninode_uid.lock().get(&uid).cloned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{cninode, cninode_with, sealed, sealer, successor, unplaced_node};

    fn ownerless(uid: &str) -> CniNode {
        sealed(cninode_with(json!({"metadata": {"uid": uid, "ownerReferences": null}})))
    }

    #[test]
    fn a_seal_holds_only_in_the_cluster_that_wrote_it() {
        let sealed = sealed(cninode());
        assert_eq!(sealed.annotations()[SEAL], "lease-uid/node-uid/i-0abc");
        assert!(sealer().is_intact(&sealed, None));
        assert!(!Sealer::new("other-lease-uid").is_intact(&sealed, None));
        assert!(!sealer().is_intact(&cninode(), None));
    }

    #[test]
    fn another_instance_tag_breaks_the_seal() {
        let retagged = sealed(cninode_with(json!({"spec": {"tags": {INSTANCE_TAG: "i-0old"}}})));
        assert!(!sealer().is_intact(&retagged, None));
    }

    #[test]
    fn the_tag_and_seal_of_another_node_prove_nothing_under_the_present_owner() {
        let mut overwritten = cninode_with(json!({"spec": {"tags": {INSTANCE_TAG: "i-0new"}}}));
        sealer().seal(&mut overwritten, &successor());
        assert!(!sealer().is_intact(&overwritten, None));
        assert!(!sealer().is_intact(&overwritten, Some(&successor().uid)));
    }

    #[test]
    fn a_node_with_no_instance_seals_nothing() {
        let mut unsealed = cninode();
        sealer().seal(&mut unsealed, &unplaced_node());
        assert_eq!(unsealed, cninode());
    }

    #[test]
    fn a_cninode_that_lost_its_owner_keeps_its_seal_but_a_restored_one_does_not() {
        let owners = FormerOwners::default();
        let is_intact = |cninode: &CniNode| sealer().is_intact(cninode, owners.of(cninode).as_deref());
        let orphaned = ownerless("cninode-uid");
        owners.note(Some(&cninode()), Some(&orphaned));
        assert!(is_intact(&orphaned));

        let restored = ownerless("restored-uid");
        owners.note(Some(&orphaned), Some(&restored));
        assert!(!is_intact(&restored));
        assert_eq!(owners.of(&orphaned), None);
    }
}
