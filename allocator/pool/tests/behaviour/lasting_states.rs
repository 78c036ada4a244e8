//! What states that may never end cost in EC2 calls, and how soon their end is noticed.

use std::time::Duration;

use berth_pool::Mode::{Prefix, Secondary};
use berth_pool::*;

use crate::fixtures::*;
use crate::harness::*;

/// Also how long an EC2 call takes.
const STEP: Duration = Duration::from_millis(500);
const MINUTE: Duration = Duration::from_secs(60);

/// Fifty nodes of one subnet, each with a pod that waits.
struct Starved {
    pools: Vec<Harness>,
    subnet: Subnet,
    now: Moment,
}

impl Starved {
    fn new(mode: Mode) -> Self {
        let pool = |_| {
            let mut harness = Harness::holding(Holdings::default());
            harness.machine.register(node(), settings(mode, 1, 0), harness.now);
            harness.request("web");
            harness
        };
        Self { pools: (0..50).map(pool).collect(), subnet: Subnet::of(&interface()), now: Moment::START }
    }

    /// Returns how many Assign calls were made. The subnet's count says that there is room all along.
    fn run(&mut self, time: Duration, failure: Option<Failure>) -> usize {
        let mut calls = 0;
        for _ in 0..time.as_millis() / STEP.as_millis() {
            self.now = self.now + STEP;
            let mut sent = Vec::new();
            for (index, pool) in self.pools.iter_mut().enumerate() {
                pool.wait(STEP);
                let Some((_, probe)) = pool.token else { continue };
                if probe.is_none_or(|probe| self.subnet.take_turn(probe, self.now).is_ok()) {
                    sent.extend(pool.grant().map(|assign| (index, assign)));
                }
            }
            calls += sent.len();
            for (index, assign) in sent {
                let Mutation::Assign { kind, count } = assign else { panic!("{assign:?}") };
                self.subnet.mutation_ended(&assign, failure, self.now);
                let slots = (0..count).map(|index| slot(kind, index)).collect();
                self.pools[index].reply(failure.map_or(Ok(slots), Err));
            }
            self.advise();
        }
        calls
    }

    fn advise(&mut self) {
        self.subnet.counted(500, self.now);
        let demands: Vec<_> = self.pools.iter().map(|pool| pool.pool().demand()).collect();
        for (pool, advice) in self.pools.iter_mut().zip(self.subnet.advise(&demands, RELEASE_DELAY, self.now))
        {
            pool.machine.advise(advice);
        }
    }
}

#[test]
fn fifty_starved_pools_share_one_probe_and_are_all_served_soon_after_supply_returns() {
    for (mode, failure) in
        [(Secondary, Failure::SubnetFull), (Prefix, Failure::SubnetFull), (Secondary, Failure::Denied)]
    {
        let mut starved = Starved::new(mode);
        starved.run(MINUTE, Some(failure));
        let calls = starved.run(MINUTE, Some(failure));
        assert!(calls < 30, "{calls} calls a minute in {mode:?} after {failure:?}");
        starved.run(Duration::from_secs(15), None);
        let served = starved.pools.iter().filter(|pool| pool.pool().counts().used == 1).count();
        assert_eq!(served, 50, "{mode:?} after {failure:?}");
    }
}

#[test]
fn each_lasting_refusal_has_its_own_probe_and_a_passing_failure_has_none() {
    let probe_after = |mode, holdings, failure| {
        let mut harness = Harness::holding(holdings);
        harness.machine.register(node(), settings(mode, 1, 0), harness.now);
        harness.settle();
        assert!(harness.grant().is_some());
        harness.reply(Err(failure));
        harness.wait(Duration::from_secs(1));
        harness.token.unwrap().1
    };
    let releasing = Holdings { releasing: vec![single(1)], ..singles(0, 1, 0) };
    assert_eq!(probe_after(Secondary, Holdings::default(), Failure::SubnetFull), Some(Probe::Addresses));
    assert_eq!(probe_after(Prefix, singles(0, 3, 0), Failure::NoFreePrefix), Some(Probe::Prefixes));
    assert_eq!(probe_after(Secondary, releasing, Failure::Denied), Some(Probe::UnassignAccess));
    assert_eq!(probe_after(Secondary, Holdings::default(), Failure::Throttled), None);
}

#[test]
fn a_refused_pool_tries_again_at_once_only_if_its_share_of_the_subnet_has_grown() {
    for (share, tries_again) in [(0, false), (1, false), (2, true)] {
        let mut harness = Harness::holding(Holdings::default());
        harness.machine.advise(Advice { share: Some(1), ..Advice::default() });
        assert!(harness.grant().is_some());
        harness.reply(Err(Failure::SubnetFull));
        harness.machine.advise(Advice { share: Some(share), ..Advice::default() });
        assert_eq!(harness.wanted_action().is_some(), tries_again, "a share of {share}");
    }
}

#[test]
fn a_pool_whose_pod_waits_wakes_to_try_again_within_five_seconds() {
    let mut harness = Harness::holding(Holdings::default());
    harness.request("web");
    for _ in 0..10 {
        assert!(harness.grant().is_some());
        harness.reply(Err(Failure::Throttled));
        let failed_at = harness.now;
        while harness.wanted_action().is_none() {
            harness.wait(harness.pool().next_deadline(harness.now).unwrap() - harness.now);
        }
        assert!(harness.now - failed_at <= Duration::from_secs(5));
    }
}

#[test]
fn a_pod_that_has_waited_a_second_for_a_token_is_told_of_the_rate_limit() {
    let mut harness = Harness::holding(Holdings::default());
    harness.request("web");
    harness.wait(Duration::from_secs(1) - TICK);
    assert_eq!(harness.pool().cause(harness.now), Cause::Filling);
    harness.wait(TICK);
    assert_eq!(harness.pool().cause(harness.now), Cause::Throttled);
    assert!(harness.grant().is_some());
    assert_eq!(harness.pool().cause(harness.now), Cause::Filling);
}

#[test]
fn advice_to_give_back_reaches_the_pool() {
    let mut harness = Harness::holding(singles(0, 1, 0));
    let advice = Advice { share: Some(0), holds_top_ups: true, give_back: 1 };
    harness.machine.advise(advice);
    assert_eq!(harness.pool().advice(), advice);
    harness.settle();
    assert_eq!(harness.grant(), Some(Mutation::Unassign(vec![single(0)])));
}

#[test]
fn a_few_free_addresses_wake_only_as_many_pools() {
    let mut subnet = Subnet::new(256);
    subnet.mutation_ended(
        &Mutation::Assign { kind: Secondary, count: 3 },
        Some(Failure::SubnetFull),
        Moment::START,
    );
    let demands = [1, 4, 2].map(|needs| PoolDemand { needs, ..PoolDemand::default() });
    let advice = subnet.advise(&demands, RELEASE_DELAY, Moment::START);
    assert_eq!(advice.iter().map(|advice| advice.share).collect::<Vec<_>>(), [Some(0), Some(1), Some(1)]);
}

#[test]
fn a_pool_whose_interface_stays_missing_soon_leaves_it_to_the_periodic_describe() {
    let mut harness = Harness::without_ledger();
    let mut reads = 0;
    while harness.now < Moment::START + MINUTE * 10 {
        if harness.pool().wants_describe(harness.now) {
            assert!(harness.now < Moment::START + MINUTE);
            harness.fail_describe(Failure::NotFound);
            reads += 1;
        }
        harness.wait(STEP);
    }
    assert_eq!(reads, 8);
    assert_eq!(harness.pool().starved(harness.now), Some(Cause::InterfaceMissing));
}

#[test]
fn a_resized_instance_gets_its_new_limits_at_once() {
    let mut harness = Harness::holding(singles(9, 0, 0));
    harness.request("tenth");
    assert_eq!(harness.token, None);
    let larger = Interface { instance_type: "m5.xlarge".into(), slots: 14, ..interface() };
    harness.machine.instance_described(Interface { eni: "eni-2".parse().unwrap(), ..larger.clone() });
    assert_eq!(*harness.pool().interface(), interface(), "that is not this pool's interface");
    harness.machine.instance_described(larger.clone());
    harness.settle();
    assert!(harness.grant().is_some());
    assert_eq!(harness.ledger.unwrap().stored.record.interface, larger);
}

#[test]
fn an_unchanged_instance_restarts_no_backoff() {
    let mut harness = Harness::holding(Holdings::default());
    assert!(harness.grant().is_some());
    harness.reply(Err(Failure::Throttled));
    harness.machine.instance_described(interface());
    harness.settle();
    assert_eq!(harness.token, None);
}
