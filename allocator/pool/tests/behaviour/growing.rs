//! Bursts, churn and subnets that are short of room.

use std::time::Duration;

use berth_pool::Mode::{Prefix, Secondary};
use berth_pool::{Advice, Cause, Failure, Holdings, Mode, Mutation, Priority};

use crate::fixtures::*;
use crate::harness::*;

const LULL: Duration = Duration::from_secs(1);

fn assign(kind: Mode, count: usize) -> Option<Mutation> {
    Some(Mutation::Assign { kind, count })
}

fn arrive(harness: &mut Harness, count: usize) {
    for index in 0..count {
        harness.request(&format!("pod-{index}"));
    }
}

#[test]
fn a_top_up_waits_for_a_lull_and_a_lone_pod_is_no_burst() {
    let mut harness = Harness::new(settings(Secondary, 3, 3), 29, singles(0, 3, 0));
    arrive(&mut harness, 1);
    assert_eq!(
        (harness.grant(), harness.pool().next_deadline(harness.now)),
        (None, Some(harness.now + LULL))
    );
    harness.wait(LULL);
    assert_eq!(harness.grant(), assign(Secondary, 1));
}

#[test]
fn a_waiting_pod_is_not_held_and_its_call_looks_ahead_unless_the_subnet_is_tight() {
    for (share, expected) in [(None, 1 + 3 + 8), (Some(20), 1 + 3), (Some(2), 2)] {
        let mut harness = Harness::new(settings(Secondary, 3, 3), 29, singles(0, 3, 0));
        harness.machine.advise(Advice { share, ..Advice::default() });
        arrive(&mut harness, 4);
        assert_eq!(harness.grant(), assign(Secondary, expected));
    }
}

#[test]
fn a_rush_buys_more_single_addresses_but_no_more_prefixes() {
    for (mode, count) in [(Secondary, 12 + 5), (Prefix, 1)] {
        let mut harness = Harness::new(settings(mode, 5, 0), 29, Holdings::default());
        harness.machine.expect_pods(12);
        assert_eq!(harness.grant(), assign(mode, count));
    }
}

#[test]
fn a_node_in_use_cuts_its_surplus_to_what_it_lately_needed_once_it_has_more_than_twice_that() {
    let release = |harness: &mut Harness| {
        harness.wait(RELEASE_DELAY / 2);
        let Mutation::Unassign(slots) = harness.grant()? else { panic!("it grows") };
        harness.reply(Ok(Vec::new()));
        Some(slots.len())
    };
    for (surplus, while_in_use, at_rest) in [(4, None, 4), (5, Some(3), 2)] {
        let mut harness = Harness::new(settings(Secondary, 1, 1), 29, singles(0, 1 + 2 + surplus, 0));
        harness.wait(RELEASE_DELAY / 2);
        arrive(&mut harness, 2);
        assert_eq!([release(&mut harness), release(&mut harness)], [while_in_use, Some(at_rest)]);
    }
}

#[test]
fn a_pool_gives_back_below_its_target_and_does_not_top_up_again() {
    let mut harness = Harness::new(settings(Secondary, 3, 3), 9, singles(1, 3, 1));
    assert_eq!(harness.pool().demand().spare, 3);
    harness.machine.advise(Advice { share: Some(0), holds_top_ups: true, give_back: 2 });
    assert!(matches!(harness.grant(), Some(Mutation::Unassign(slots)) if slots.len() == 2));
    harness.reply(Ok(Vec::new()));
    harness.wait(RELEASE_DELAY);
    assert_eq!((harness.grant(), harness.pool().counts().warm), (None, 1));
}

#[test]
fn with_no_free_prefix_singles_stand_in_but_leave_a_slot_and_go_once_a_prefix_comes() {
    let mut harness = Harness::new(settings(Prefix, 1, 3), 4, Holdings::default());
    arrive(&mut harness, 2);
    assert_eq!(harness.grant(), assign(Prefix, 1));
    harness.reply(Err(Failure::NoFreePrefix));
    assert_eq!(harness.grant(), assign(Secondary, 3));
    harness.reply(Ok([0, 1, 2].map(|index| slot(Secondary, index)).into()));
    assert_eq!(harness.address_of("pod-1").unwrap(), "10.0.1.1/19");
    assert_eq!((harness.grant(), harness.pool().starved(harness.now)), (None, Some(Cause::NoFreePrefix)));
    harness.wait(Duration::from_secs(5));
    assert_eq!(harness.grant(), assign(Prefix, 1));
    harness.reply(Ok(vec![slot(Prefix, 0)]));
    assert_eq!(harness.grant(), Some(Mutation::Unassign(vec![slot(Secondary, 2)])));
}

#[test]
fn a_pool_that_keeps_being_refused_yields_its_tokens_to_other_pools() {
    let refusals = [
        (Failure::SubnetFull, Priority::Housekeeping),
        (Failure::Denied, Priority::Housekeeping),
        (Failure::Throttled, Priority::WaitingPods),
    ];
    for (failure, priority) in refusals {
        let mut harness = Harness::new(settings(Secondary, 1, 1), 1, Holdings::default());
        arrive(&mut harness, 1);
        assert_eq!(harness.grant(), assign(Secondary, 1));
        harness.reply(Err(failure));
        harness.wait(Duration::from_secs(1));
        assert_eq!(harness.pool().want(harness.now).map(|want| want.priority), Some(priority));
    }
}
