//! Decides what needs another look after a Node or a pool has changed.

use std::sync::Arc;

use berth_objects::node::NodeFacts;
use berth_proto::v1::Pool;
use berth_runtime::queue::Queue;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// Manage the Node of this name.
    Node(String),
    /// Prune the pool of this instance.
    Pool(String),
}

#[derive(Clone)]
pub struct Queues {
    pub work: Arc<Queue<Work>>,
    /// Of Node names.
    pub taints: Arc<Queue<String>>,
}

impl Queues {
    pub fn new() -> Self {
        Self { work: Queue::new(), taints: Queue::new() }
    }

    /// Whatever calls for a look at a Node calls for one at its taint too.
    pub fn push_all(&self, batch: Vec<Work>) {
        for work in batch {
            if let Work::Node(name) = &work {
                self.taints.push(name.clone());
            }
            self.work.push(work);
        }
    }
}

pub fn after_node_change(node: &NodeFacts) -> Vec<Work> {
    let mut work = vec![Work::Node(node.name.clone())];
    if let Some(instance) = &node.instance_id {
        work.push(Work::Pool(instance.clone()));
    }
    work
}

pub fn after_pool_change(instance: String, old: Option<&Pool>, new: Option<&Pool>) -> Vec<Work> {
    if !matters(old, new) {
        return Vec::new();
    }
    let mut work = Vec::new();
    for pool in old.into_iter().chain(new) {
        for node in &pool.nodes {
            work.push(Work::Node(node.name.clone()));
        }
    }
    work.push(Work::Pool(instance));
    work
}

/// Of a pool's counts, only the capacity matters. The others change with every pod, and a busy node must
/// cause no work here.
fn matters(old: Option<&Pool>, new: Option<&Pool>) -> bool {
    let Some(old) = old else { return new.is_some() };
    let Some(new) = new else { return true };
    old.nodes != new.nodes
        || old.settings != new.settings
        || old.policy != new.policy
        || old.phase != new.phase
        || old.starved != new.starved
        || old.mode != new.mode
        || old.instance_type != new.instance_type
        || old.out_of_addresses != new.out_of_addresses
        || old.limit() != new.limit()
        || old.node_capacity() != new.node_capacity()
        || awaits_first_sync(old) != awaits_first_sync(new)
}

fn awaits_first_sync(pool: &Pool) -> bool {
    pool.demand.is_none() && !pool.sync_token.is_empty()
}

#[cfg(test)]
mod tests {
    use berth_proto::v1::{self, Counts, Mode, Phase, Reason};

    use super::*;
    use crate::fixtures::{INSTANCE, identity, node, pool, pool_in, settings, starved_pool};

    fn node_work(name: &str) -> Work {
        Work::Node(name.to_owned())
    }

    fn pool_work() -> Work {
        Work::Pool(INSTANCE.to_owned())
    }

    fn after_change_to(new: &Pool) -> Vec<Work> {
        after_pool_change(INSTANCE.to_owned(), Some(&pool()), Some(new))
    }

    #[test]
    fn a_changed_node_wakes_itself_and_the_pool_of_its_instance() {
        assert_eq!(after_node_change(&node()), [node_work("node"), pool_work()]);
        assert_eq!(after_node_change(&NodeFacts { instance_id: None, ..node() }), [node_work("node")]);
    }

    #[test]
    fn a_pool_that_appears_or_goes_wakes_its_node_and_itself() {
        let expected = [node_work("node"), pool_work()];
        assert_eq!(after_pool_change(INSTANCE.to_owned(), None, Some(&pool())), expected);
        assert_eq!(after_pool_change(INSTANCE.to_owned(), Some(&pool()), None), expected);
    }

    #[test]
    fn a_change_of_settings_phase_or_starvation_wakes_the_node_and_the_pool() {
        let with_prefixes = Pool { settings: Some(settings(Mode::Prefix)), ..pool() };
        for changed in [with_prefixes, pool_in(Phase::Draining), starved_pool(Reason::SubnetFull)] {
            let work = after_change_to(&changed);
            assert!(work.contains(&node_work("node")), "{changed:?}");
            assert!(work.contains(&pool_work()), "{changed:?}");
        }
    }

    #[test]
    fn a_resized_instance_wakes_its_node() {
        let roomier = Pool { counts: Some(Counts { capacity: 14, ..Counts::default() }), ..pool() };
        let with_prefixes = Pool { mode: Mode::Prefix.into(), ..pool() };
        let retyped = Pool { instance_type: "c4.large".to_owned(), ..pool() };
        for changed in [roomier, with_prefixes, retyped] {
            assert!(after_change_to(&changed).contains(&node_work("node")), "{changed:?}");
        }
    }

    #[test]
    fn a_change_of_nodes_wakes_the_old_and_the_new() {
        let renamed = v1::Node { name: "renamed".to_owned(), ..identity() };
        let changed = Pool { nodes: vec![renamed], ..pool() };
        assert_eq!(after_change_to(&changed), [node_work("node"), node_work("renamed"), pool_work()]);
    }

    #[test]
    fn pods_that_come_and_go_cause_no_work() {
        let counts = Counts { capacity: 9, used: 4, waiting: 2, ..Counts::default() };
        let busy = Pool { counts: Some(counts), sync_token: "token".to_owned(), ..asked_for(6, 0) };
        assert!(after_pool_change(INSTANCE.to_owned(), Some(&asked_for(0, 0)), Some(&busy)).is_empty());
    }

    fn asked_for(requested: u32, unrequested: u32) -> Pool {
        Pool { demand: Some(v1::Demand { requested, unrequested }), ..pool() }
    }

    #[test]
    fn demand_that_changes_the_capacity_and_running_out_of_addresses_wake_the_node() {
        let out = Pool { out_of_addresses: starved_pool(Reason::SubnetFull).starved, ..asked_for(0, 0) };
        for changed in [asked_for(10, 0), asked_for(0, 1), out] {
            let work = after_pool_change(INSTANCE.to_owned(), Some(&asked_for(0, 0)), Some(&changed));
            assert!(work.contains(&node_work("node")), "{changed:?}");
        }
    }
}
