//! Decides whether Berth manages a Node, and if not, why.

use crate::node::NodeFacts;

/// A Node, with the facts outside it that say whether the VPC resource controller keeps it.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub node: &'a NodeFacts,
    /// Whether the VPC resource controller runs in this cluster.
    pub is_reference_present: bool,
    pub uses_pod_security_groups: bool,
    /// Whether its policy says `managed: false`.
    pub is_left_alone: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Management<'a> {
    /// The Node should have a pool on this instance.
    Managed { instance: &'a str },
    /// Address management is off, for all or by its policy, or the Node's pods get their addresses in another way.
    NotNeeded,
    /// The Node's pods need addresses, but Berth cannot give them any.
    Excluded(Exclusion),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Exclusion {
    KeptByReference,
    NoInstance,
}

impl Exclusion {
    pub fn explain(&self, node: &NodeFacts) -> String {
        match self {
            Self::KeptByReference => {
                "Berth does not manage this node: the VPC resource controller keeps any node that has a \
                 trunk interface or security groups for pods."
                    .to_owned()
            }
            Self::NoInstance => format!(
                "Berth does not manage this node: its providerID {:?} names no EC2 instance. It should look \
                 like aws:///us-west-2c/i-0abc123.",
                node.provider_id
            ),
        }
    }
}

impl<'a> Candidate<'a> {
    /// `is_enabled` says whether the ConfigMap turns address management on.
    pub fn management(&self, is_enabled: bool) -> Management<'a> {
        let node = self.node;
        if !is_enabled || self.is_left_alone || !node.needs_addresses() {
            return Management::NotNeeded;
        }
        if self.is_kept_by_reference() {
            return Management::Excluded(Exclusion::KeptByReference);
        }
        match node.instance_id.as_deref() {
            Some(instance) => Management::Managed { instance },
            None => Management::Excluded(Exclusion::NoInstance),
        }
    }

    /// The VPC resource controller keeps a node that has a trunk interface or security groups for
    /// pods, even with its Windows support off.
    pub fn is_kept_by_reference(&self) -> bool {
        self.is_reference_present && (self.node.has_trunk || self.uses_pod_security_groups)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INSTANCE: &str = "i-0abc";
    const MANAGED: Management<'static> = Management::Managed { instance: INSTANCE };
    const KEPT: Management<'static> = Management::Excluded(Exclusion::KeptByReference);

    fn node() -> NodeFacts {
        NodeFacts {
            name: "node".to_owned(),
            uid: "node-uid".to_owned(),
            os: Some("windows".to_owned()),
            provider_id: format!("aws:///us-west-2c/{INSTANCE}"),
            instance_id: Some(INSTANCE.to_owned()),
            is_auto_mode: false,
            has_trunk: false,
            capacity: None,
        }
    }

    fn alone(node: &NodeFacts) -> Candidate<'_> {
        Candidate { node, is_reference_present: false, uses_pod_security_groups: false, is_left_alone: false }
    }

    fn beside_reference(node: &NodeFacts) -> Candidate<'_> {
        Candidate { is_reference_present: true, ..alone(node) }
    }

    #[test]
    fn a_windows_node_is_managed_only_while_address_management_is_on() {
        let node = node();
        assert_eq!(alone(&node).management(true), MANAGED);
        assert_eq!(alone(&node).management(false), Management::NotNeeded);
        assert_eq!(Candidate { is_left_alone: true, ..alone(&node) }.management(true), Management::NotNeeded);
    }

    #[test]
    fn linux_unlabelled_and_auto_mode_nodes_need_no_management() {
        let linux = NodeFacts { os: Some("linux".to_owned()), ..node() };
        let unlabelled = NodeFacts { os: None, ..node() };
        let auto_mode = NodeFacts { is_auto_mode: true, ..node() };
        for node in [linux, unlabelled, auto_mode] {
            assert_eq!(alone(&node).management(true), Management::NotNeeded, "{node:?}");
        }
    }

    #[test]
    fn a_node_with_no_instance_is_excluded() {
        let node = NodeFacts { instance_id: None, ..node() };
        assert_eq!(alone(&node).management(true), Management::Excluded(Exclusion::NoInstance));
    }

    #[test]
    fn the_reference_keeps_only_nodes_with_a_trunk_or_pod_security_groups() {
        let plain = node();
        let trunked = NodeFacts { has_trunk: true, ..node() };
        let with_groups = Candidate { uses_pod_security_groups: true, ..beside_reference(&plain) };
        assert_eq!(beside_reference(&plain).management(true), MANAGED);
        assert_eq!(beside_reference(&trunked).management(true), KEPT);
        assert_eq!(with_groups.management(true), KEPT);
    }

    #[test]
    fn an_absent_reference_keeps_nothing() {
        let trunked = NodeFacts { has_trunk: true, ..node() };
        let candidate = Candidate { uses_pod_security_groups: true, ..alone(&trunked) };
        assert_eq!(candidate.management(true), MANAGED);
    }

    #[test]
    fn a_node_that_needs_no_management_is_not_reported_as_excluded() {
        let node = NodeFacts { has_trunk: true, instance_id: None, ..node() };
        assert_eq!(beside_reference(&node).management(true), KEPT);
        assert_eq!(beside_reference(&node).management(false), Management::NotNeeded);
    }
}
