//! What pods that come and go at random cost in EC2 calls and ledger writes.

use std::collections::VecDeque;
use std::time::Duration;

use berth_pool::Mode::Secondary;
use berth_pool::{Interface, Moment, Mutation, PodUid, Record, Slot, Timing};

use crate::fixtures::*;
use crate::harness::*;

const DEFAULT_DELAY: Duration = Duration::from_secs(60);
const STEP: Duration = Duration::from_millis(500);
const STEPS_PER_DELAY: usize = (DEFAULT_DELAY.as_millis() / STEP.as_millis()) as usize;
const REPLACED_PER_DELAY: usize = 6;

struct Node {
    harness: Harness,
    pods: VecDeque<PodUid>,
    unassigned: Vec<Slot>,
    rng: fastrand::Rng,
}

impl Node {
    fn new() -> Self {
        let holdings = singles(14, 3, 0);
        let timing = Timing { release_delay: DEFAULT_DELAY, ..TIMING };
        let interface = Interface { slots: 29, ..interface() };
        let record = Record { settings: settings(Secondary, 3, 3), interface, ..record(holdings.clone()) };
        let mut harness = Harness::taking_over_with(timing, record, Moment::START);
        harness.sync(&[]);
        Self {
            pods: holdings.claims.iter().map(|claim| claim.pod.uid.clone()).collect(),
            unassigned: (holdings.held.len()..250).map(|index| slot(Secondary, index)).collect(),
            harness,
            rng: fastrand::Rng::with_seed(0),
        }
    }

    fn replace_oldest_pod(&mut self) {
        let name = self.rng.u64(..).to_string();
        self.harness.machine.free(&self.pods.pop_front().unwrap(), self.harness.now);
        self.harness.request(&name);
        self.pods.push_back(pod(&name).uid);
    }

    /// Returns how many pods were replaced, and how many calls were made.
    fn run(&mut self, delays: usize, replaced_per_delay: usize) -> (usize, usize) {
        let mut replaced = 0;
        let mut calls = 0;
        for _ in 0..delays * STEPS_PER_DELAY {
            self.harness.wait(STEP);
            if self.rng.usize(..STEPS_PER_DELAY) < replaced_per_delay {
                self.replace_oldest_pod();
                replaced += 1;
            }
            let assigned = match self.harness.grant() {
                Some(Mutation::Assign { count, .. }) => self.unassigned.drain(..count).collect(),
                Some(Mutation::Unassign(slots)) => {
                    self.unassigned.extend(slots);
                    Vec::new()
                }
                None => continue,
            };
            self.harness.reply(Ok(assigned));
            calls += 1;
        }
        (replaced, calls)
    }
}

#[test]
fn random_churn_costs_less_than_a_call_for_ten_pods_and_leaves_no_surplus() {
    let mut node = Node::new();
    node.run(2, REPLACED_PER_DELAY);
    let (replaced, calls) = node.run(200, REPLACED_PER_DELAY);
    assert!(calls * 10 < replaced, "{calls} calls for {replaced} pods");
    node.run(2, 0);
    assert_eq!((node.harness.pool().counts().used, node.harness.pool().counts().warm), (14, 3));
}

#[test]
fn random_churn_costs_at_most_one_and_a_half_ledger_writes_a_pod() {
    let mut node = Node::new();
    let writes = |node: &Node| node.harness.ledger.as_ref().unwrap().edition.generation as usize;
    node.run(2, REPLACED_PER_DELAY);
    let before = writes(&node);
    let (replaced, _) = node.run(200, REPLACED_PER_DELAY);
    let written = writes(&node) - before;
    assert!(written * 2 <= replaced * 3, "{written} writes for {replaced} pods");
}
