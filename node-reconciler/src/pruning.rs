//! Decides what to undo for a Node that a pool lists, once the Node is gone or no longer managed.

use berth_objects::management::{Candidate, Management};
use berth_proto::v1::{self, Phase, Pool};

#[derive(Debug, PartialEq, Eq)]
pub struct Pruning {
    pub remove_capacity: bool,
    /// Whether to call RemoveNode.
    pub remove_from_pool: bool,
}

/// `namesake` is the cluster's Node of the name in `listed`, which may be a later one.
pub fn plan(pool: &Pool, listed: &v1::Node, namesake: Option<Candidate<'_>>, is_enabled: bool) -> Pruning {
    let remove_from_pool = pool.phase() != Phase::Draining;
    let Some(candidate) = namesake.filter(|candidate| candidate.node.uid == listed.uid) else {
        return Pruning { remove_capacity: false, remove_from_pool };
    };
    let managed_here = Management::Managed { instance: &pool.instance_id };
    if candidate.management(is_enabled) == managed_here {
        return Pruning { remove_capacity: false, remove_from_pool: false };
    }
    // This applies to a draining pool too: a patch that set the capacity may land after its removal.
    let remove_capacity = !candidate.is_kept_by_reference();
    Pruning { remove_capacity, remove_from_pool }
}

#[cfg(test)]
mod tests {
    use berth_objects::node::NodeFacts;

    use super::*;
    use crate::fixtures::{identity, node, pool, pool_in};

    const NOTHING: Pruning = Pruning { remove_capacity: false, remove_from_pool: false };
    const ONLY_CAPACITY: Pruning = Pruning { remove_capacity: true, remove_from_pool: false };
    const ONLY_FROM_POOL: Pruning = Pruning { remove_capacity: false, remove_from_pool: true };
    const BOTH: Pruning = Pruning { remove_capacity: true, remove_from_pool: true };

    fn plan_for(pool: &Pool, node: &NodeFacts, is_enabled: bool) -> Pruning {
        let candidate = Candidate {
            node,
            is_reference_present: true,
            uses_pod_security_groups: false,
            is_left_alone: false,
        };
        plan(pool, &identity(), Some(candidate), is_enabled)
    }

    #[test]
    fn a_managed_node_is_left_alone_in_every_phase() {
        for phase in [Phase::Adopting, Phase::Serving, Phase::Draining] {
            assert_eq!(plan_for(&pool_in(phase), &node(), true), NOTHING, "{phase:?}");
        }
    }

    #[test]
    fn a_deleted_node_leaves_its_pool() {
        assert_eq!(plan(&pool(), &identity(), None, true), ONLY_FROM_POOL);
        assert_eq!(plan(&pool_in(Phase::Adopting), &identity(), None, true), ONLY_FROM_POOL);
    }

    #[test]
    fn a_replaced_node_leaves_its_pool_and_its_successor_keeps_its_capacity() {
        let successor = NodeFacts { uid: "later-uid".to_owned(), ..node() };
        assert_eq!(plan_for(&pool(), &successor, true), ONLY_FROM_POOL);
    }

    #[test]
    fn a_node_that_is_no_longer_managed_loses_its_capacity_and_its_pool() {
        let linux = NodeFacts { os: Some("linux".to_owned()), ..node() };
        let without_instance = NodeFacts { instance_id: None, ..node() };
        assert_eq!(plan_for(&pool(), &node(), false), BOTH);
        assert_eq!(plan_for(&pool(), &linux, true), BOTH);
        assert_eq!(plan_for(&pool(), &without_instance, true), BOTH);
    }

    #[test]
    fn a_node_on_another_instance_leaves_this_pool() {
        let moved = NodeFacts { instance_id: Some("i-0other".to_owned()), ..node() };
        assert_eq!(plan_for(&pool(), &moved, true), BOTH);
    }

    #[test]
    fn the_capacity_of_a_node_that_the_reference_keeps_is_left_alone() {
        let trunked = NodeFacts { has_trunk: true, ..node() };
        assert_eq!(plan_for(&pool(), &trunked, true), ONLY_FROM_POOL);
        assert_eq!(plan_for(&pool(), &trunked, false), ONLY_FROM_POOL);
    }

    #[test]
    fn a_draining_pool_gets_no_call_but_its_node_still_loses_its_capacity() {
        let draining = pool_in(Phase::Draining);
        assert_eq!(plan_for(&draining, &node(), false), ONLY_CAPACITY);
        assert_eq!(plan(&draining, &identity(), None, true), NOTHING);
    }
}
