//! Hundreds of pools that share AWS's budget for Assign calls.

use std::time::Duration;

use berth_pool::Mode::Secondary;
use berth_pool::{Budget, Holdings, Interface, Moment, Mutation, Record, Rush, Timing};

use crate::fixtures::*;
use crate::harness::*;

const NODES: usize = 400;
const PODS_PER_NODE: usize = 12;
const WARM_TARGET: usize = 3;
const STEP: Duration = Duration::from_millis(100);
const ASSIGN_LATENCY: Duration = Duration::from_millis(500);
/// A tenth more than one call for each node takes: 100 at once, then 5 a second, then the last one's latency.
const NEAR_EC2_LIMIT: Duration = Duration::from_millis(66_550);

struct Node {
    harness: Harness,
    /// When EC2 answers the Assign in flight, and its count.
    assign: Option<(Moment, usize)>,
}

struct Cluster {
    nodes: Vec<Node>,
    budget: Budget,
    rush: Rush,
    now: Moment,
    assigns: usize,
    pods: usize,
}

impl Cluster {
    fn new() -> Self {
        let now = Moment::START;
        Self {
            nodes: Vec::new(),
            budget: Budget::new(100, 5.0, now),
            rush: Rush::new(5.0),
            now,
            assigns: 0,
            pods: 0,
        }
    }

    fn with_warm_nodes() -> Self {
        let mut cluster = Self::new();
        for _ in 0..NODES {
            cluster.add_node(singles(0, WARM_TARGET, 0));
        }
        cluster
    }

    fn add_node(&mut self, holdings: Holdings) -> &mut Harness {
        let instance = format!("i-{}", self.nodes.len()).parse().unwrap();
        let interface = Interface { instance, slots: 29, ..interface() };
        let record = Record { interface, settings: settings(Secondary, 3, 3), ..record(holdings) };
        // Longer than any of these runs, so that no pool gives anything back.
        let timing = Timing { release_delay: Duration::from_secs(600), ..TIMING };
        let mut harness = Harness::taking_over_with(timing, record, self.now);
        harness.sync(&[]);
        &mut self.nodes.push_mut(Node { harness, assign: None }).harness
    }

    fn join(&mut self) {
        let until = self.rush.pool_adopted(self.now);
        self.add_node(Holdings::default()).machine.hold_top_ups(until);
    }

    fn add_pod(&mut self, node: usize) {
        self.pods += 1;
        let harness = &mut self.nodes[node].harness;
        harness.request(&format!("pod-{}", self.pods));
        self.rush.observe(harness.pool(), self.now);
    }

    /// Spends the tokens that there are, and lets a moment pass.
    fn step(&mut self) {
        let wants = self.nodes.iter().map(|node| node.harness.pool().want(self.now)).enumerate();
        let mut queue: Vec<_> = wants.filter_map(|(index, want)| Some((want?.priority, index))).collect();
        queue.sort();
        for (priority, index) in queue {
            if self.budget.take(priority, self.now).is_err() {
                break;
            }
            let node = &mut self.nodes[index];
            node.harness.machine.expect_pods(self.rush.pods_to_expect(self.now));
            let Some(Mutation::Assign { count, .. }) = node.harness.grant() else {
                panic!("it wants no Assign")
            };
            node.assign = Some((self.now + ASSIGN_LATENCY, count));
            self.assigns += 1;
        }
        self.now = self.now + STEP;
        for node in &mut self.nodes {
            node.harness.wait(STEP);
            if let Some((_, count)) = node.assign.take_if(|(answered, _)| *answered <= self.now) {
                let held = node.harness.holdings().held.len();
                node.harness.reply(Ok(Vec::from_iter((held..held + count).map(single))));
            }
        }
    }

    fn run_until_served(&mut self) {
        while self.nodes.iter().any(|node| !node.harness.pool().waiters().is_empty()) {
            self.step();
        }
    }

    fn most_warm(&self) -> usize {
        self.nodes.iter().map(|node| node.harness.pool().counts().warm).max().unwrap()
    }
}

fn assert_near_limit(cluster: &Cluster, first_pod: Moment) {
    let took = cluster.now - first_pod;
    assert!(took <= NEAR_EC2_LIMIT, "{took:?}, with {} calls", cluster.assigns);
}

#[test]
fn a_wide_burst_takes_one_call_a_node() {
    let mut cluster = Cluster::with_warm_nodes();
    let mut places = Vec::from_iter(0..NODES).repeat(PODS_PER_NODE);
    fastrand::Rng::with_seed(0).shuffle(&mut places);
    for arrivals in places.chunks(10) {
        for &node in arrivals {
            cluster.add_pod(node);
        }
        cluster.step();
    }
    cluster.run_until_served();
    assert_near_limit(&cluster, Moment::START);
}

#[test]
fn new_nodes_keep_the_tokens_for_their_pods() {
    const JOINS_PER_STEP: usize = 2;
    const STEPS_UNTIL_PODS: usize = 20;
    let mut cluster = Cluster::new();
    let lag = JOINS_PER_STEP * STEPS_UNTIL_PODS;
    for serial in 0..NODES + lag {
        if serial < NODES {
            cluster.join();
        }
        if let Some(node) = serial.checked_sub(lag) {
            for _ in 0..PODS_PER_NODE {
                cluster.add_pod(node);
            }
        }
        if (serial + 1) % JOINS_PER_STEP == 0 {
            cluster.step();
        }
    }
    cluster.run_until_served();
    assert_near_limit(&cluster, Moment::START + STEP * STEPS_UNTIL_PODS as u32);
}

#[test]
fn pods_that_the_budget_keeps_up_with_buy_no_extra_addresses() {
    let mut cluster = Cluster::with_warm_nodes();
    for node in 0..50 {
        cluster.add_pod(node);
        cluster.step();
        cluster.step();
    }
    assert!(cluster.assigns > 40);
    assert_eq!(cluster.most_warm(), WARM_TARGET);
}

#[test]
fn a_wave_of_nodes_without_pods_gets_its_warm_targets_and_no_more() {
    let mut cluster = Cluster::new();
    for _ in 0..50 {
        cluster.join();
    }
    cluster.step();
    assert_eq!(cluster.assigns, 20);
    for _ in 0..60 {
        cluster.step();
    }
    assert_eq!(cluster.assigns, 50);
    assert_eq!(cluster.most_warm(), WARM_TARGET);
}
