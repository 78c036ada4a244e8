use std::time::Duration;

use berth_pool::Mode::{Prefix, Secondary};
use berth_pool::*;

use crate::fixtures::*;
use crate::harness::*;

fn assign(kind: Mode, count: usize) -> Option<Mutation> {
    Some(Mutation::Assign { kind, count })
}

#[test]
fn a_pod_is_told_its_address_only_once_the_ledger_has_the_claim() {
    let mut harness = Harness::new(settings(Secondary, 3, 3), 9, singles(0, 3, 0));
    harness.begin_claim("web");
    harness.machine.ledger_replied(LedgerOutcome::Failed, harness.now);
    assert!(harness.poll().is_none());
    harness.now = harness.now + Duration::from_secs(1);
    assert!(matches!(harness.poll(), Some((LedgerCall::Read, _))));
    assert_eq!((harness.address_of("web"), harness.answers), (None, vec![]));
}

#[test]
fn pods_fill_the_fullest_prefix_first() {
    let mut harness = Harness::new(settings(Prefix, 1, 3), 9, holdings(Prefix, &[(1, 0), (9, 0), (0, 0)]));
    harness.request("web");
    assert_eq!(harness.address_of("web").unwrap(), "10.0.2.25/32");
}

#[test]
fn cooling_addresses_are_no_supply_while_a_slot_is_free() {
    let mut harness = Harness::new(settings(Prefix, 1, 3), 9, holdings(Prefix, &[(0, 16)]));
    harness.request("web");
    assert_eq!(harness.grant(), assign(Prefix, 1));
}

#[test]
fn the_count_is_fixed_when_the_token_is_granted() {
    let mut harness = Harness::new(settings(Secondary, 3, 3), 29, singles(0, 0, 0));
    assert_eq!(harness.pool().want(harness.now).unwrap().priority, Priority::TopUp);
    harness.request("a");
    harness.request("b");
    assert_eq!(harness.pool().want(harness.now).unwrap().priority, Priority::WaitingPods);
    assert_eq!(harness.grant(), assign(Secondary, 5));
}

#[test]
fn a_refused_count_is_halved_before_the_subnet_is_called_full() {
    let mut harness = Harness::new(settings(Secondary, 3, 3), 9, singles(0, 0, 0));
    harness.request("web");
    for count in [4, 2, 1] {
        assert_eq!(harness.grant(), assign(Secondary, count));
        harness.reply(Err(Failure::SubnetFull));
    }
    assert_eq!(harness.grant(), None);
    assert_eq!(harness.pool().cause(harness.now), Cause::SubnetFull);
}

#[test]
fn a_pod_that_did_not_request_the_resource_yields_to_one_that_did() {
    let mut harness = Harness::new(settings(Secondary, 3, 3), 1, singles(0, 0, 1));
    harness.machine.request(pod("unrequested"), true, harness.now).unwrap();
    harness.request("requested");
    harness.wait(COOLDOWN);
    harness.settle();
    assert!(harness.address_of("requested").is_some());
    assert_eq!(harness.pool().cause(harness.now), Cause::NodeFull);
}

#[test]
fn the_old_kind_serves_when_it_pins_every_slot() {
    let mut harness = Harness::new(settings(Secondary, 3, 3), 2, holdings(Prefix, &[(1, 0), (1, 0)]));
    harness.request("web");
    assert_eq!(harness.address_of("web").unwrap(), "10.0.2.1/32");
}

#[test]
fn a_batch_that_fails_over_one_member_is_retried_singly() {
    let mut harness = Harness::new(settings(Secondary, 1, 0), 9, singles(0, 3, 0));
    harness.wait(RELEASE_DELAY);
    let first = slot(Secondary, 1);
    let second = slot(Secondary, 2);
    for batch in [vec![first, second], vec![first], vec![second]] {
        assert_eq!(harness.grant(), Some(Mutation::Unassign(batch)));
        harness.reply(Err(Failure::NotAssigned));
    }
    assert_eq!(harness.pool().record(harness.now).holdings.released, [first, second]);
}

#[test]
fn waiters_are_bounded() {
    let mut harness = Harness::new(settings(Secondary, 3, 3), 1, singles(1, 0, 0));
    let mut ask = |name: &str| harness.machine.request(pod(name), false, harness.now);
    let callers: Vec<_> = (0..MAX_WAITERS).map(|index| ask(&index.to_string()).unwrap()).collect();
    harness.machine.caller_left(callers[0], harness.now);
    assert_eq!(harness.machine.request(pod("one more"), false, harness.now), Err(Rejection::TooManyWaiters));
    assert!(harness.machine.request(pod("0"), false, harness.now).is_ok());
}
