//! What Describes, which may be stale, and Assign replies do to slots.

use std::time::Duration;

use berth_pool::Mode::{Prefix, Secondary};
use berth_pool::*;

use crate::fixtures::*;
use crate::harness::*;

/// A pool whose slots a Describe has shown.
fn seen(holdings: Holdings) -> Harness {
    let mut harness = Harness::holding(holdings.clone());
    harness.describe(&holdings.held);
    harness
}

fn tombstone() -> Holdings {
    Holdings { released: vec![single(0)], ..Holdings::default() }
}

#[test]
fn a_slot_that_was_just_assigned_or_taken_over_outlasts_stale_describes() {
    let mut assigned = Harness::holding(Holdings::default());
    assert!(assigned.grant().is_some());
    assigned.reply(Ok(vec![single(0)]));
    for mut harness in [assigned, Harness::holding(singles(0, 1, 0))] {
        harness.wait(STALENESS);
        harness.describe(&[]);
        assert_eq!(harness.holdings(), singles(0, 1, 0));
        harness.wait(TICK);
        harness.describe(&[]);
        assert_eq!(harness.holdings(), tombstone());
    }
}

#[test]
fn a_slot_that_was_shown_and_is_then_omitted_is_withheld_at_once() {
    let mut harness = seen(Holdings { claims: vec![claim(1, "web")], ..singles(0, 2, 0) });
    harness.describe(&[]);
    assert_eq!(
        harness.holdings(),
        Holdings { missing: vec![single(1)], claims: vec![claim(1, "web")], ..tombstone() }
    );
    assert!(!harness.pool().has_claim(&"web".into()));
}

#[test]
fn a_missing_prefix_returns_in_quarantine_if_it_has_a_pod_and_is_given_up_if_not() {
    let missing = |claims| Holdings {
        missing: vec![slot(Prefix, 0)],
        held: Vec::new(),
        ..holdings(Prefix, &[(claims, 0)])
    };
    let mut harness = Harness::holding(missing(1));
    harness.describe(&[slot(Prefix, 0)]);
    assert_eq!(harness.pool().counts(), Counts { used: 1, warm: 0, cooling: 15, releasing: 0, foreign: 0 });
    assert_eq!(harness.holdings().held, [slot(Prefix, 0)]);
    let mut harness = Harness::holding(missing(0));
    harness.describe(&[slot(Prefix, 0)]);
    assert_eq!(harness.holdings().releasing, [slot(Prefix, 0)]);
}

#[test]
fn a_released_slot_that_a_later_describe_shows_is_released_again() {
    let mut harness = Harness::holding(tombstone());
    harness.describe(&[single(0)]);
    assert_eq!(harness.holdings(), tombstone());
    harness.wait(TICK);
    harness.describe(&[single(0)]);
    assert_eq!(harness.holdings(), Holdings { releasing: vec![single(0)], ..Holdings::default() });
}

#[test]
fn a_tombstone_lasts_while_a_describe_can_be_stale() {
    let mut harness = Harness::holding(tombstone());
    harness.wait(STALENESS);
    harness.describe(&[]);
    assert_eq!(harness.holdings(), tombstone());
    harness.wait(TICK);
    harness.describe(&[]);
    assert_eq!(harness.holdings(), Holdings::default());
}

#[test]
fn a_tombstone_also_lasts_while_an_unassign_can_be_late() {
    let timing = Timing { staleness: Duration::ZERO, ..TIMING };
    let mut harness = Harness::taking_over_with(timing, record(tombstone()), Moment::START);
    for (later, holdings) in [(COOLDOWN - TICK, tombstone()), (TICK, Holdings::default())] {
        harness.wait(later);
        harness.describe(&[]);
        assert_eq!(harness.holdings(), holdings);
    }
}

#[test]
fn a_describe_settles_a_releasing_slot_only_if_no_unassign_will() {
    let releasing = vec![single(0), single(1)];
    let mut harness =
        Harness::holding(Holdings { releasing, claims: vec![claim(0, "web")], ..Holdings::default() });
    harness.wait(COOLDOWN);
    harness.describe(&[]);
    assert_eq!(harness.holdings().released, [single(0)]);
    assert_eq!(harness.holdings().releasing, [single(1)]);
}

#[test]
fn a_describe_leaves_new_slots_to_the_assign_in_flight() {
    let mut harness = Harness::holding(Holdings::default());
    assert!(harness.grant().is_some());
    harness.describe(&[single(0)]);
    harness.reply(Ok(vec![single(0)]));
    assert_eq!(harness.holdings(), singles(0, 1, 0));
}

#[test]
fn a_reply_that_lists_more_new_slots_than_were_asked_for_is_quarantined() {
    let rows = [(2, vec![]), (3, vec![address(1), address(2)])];
    for (listed, quarantined) in rows {
        let mut harness = Harness::holding(singles(1, 0, 0));
        assert_eq!(harness.grant(), Some(Mutation::Assign { kind: Secondary, count: 1 }));
        harness.reply(Ok((0..listed).map(single).collect()));
        assert_eq!(harness.holdings().quarantined, quarantined);
        assert_eq!(harness.pool().wants_describe(harness.now), !quarantined.is_empty());
    }
}

#[test]
fn a_reply_with_nothing_new_is_an_unknown_outcome() {
    let mut harness = Harness::holding(singles(1, 0, 0));
    assert!(harness.grant().is_some());
    harness.reply(Ok(vec![single(0)]));
    assert!(harness.pool().wants_describe(harness.now));
}

#[test]
fn a_slot_that_ec2_assigns_while_its_unassign_may_be_late_is_never_used() {
    for (asked_after, is_used) in [(COOLDOWN - TICK, false), (COOLDOWN, true)] {
        let mut harness = Harness::holding(tombstone());
        harness.wait(asked_after);
        assert!(harness.grant().is_some());
        harness.wait(TICK);
        harness.reply(Ok(vec![single(0)]));
        assert_eq!(harness.holdings().held.len(), usize::from(is_used));
        assert_eq!(harness.holdings().releasing.len(), usize::from(!is_used));
    }
}

#[test]
fn the_reply_to_a_call_from_a_replaced_memory_is_not_believed() {
    let mut harness = Harness::holding(Holdings::default());
    assert!(harness.grant().is_some());
    for _ in 0..2 {
        harness.replace_ledger(harness.next_ledger(record(Holdings::default())));
        assert_eq!(harness.wanted_action(), None, "the call is still in flight");
    }
    harness.reply(Ok(vec![single(0)]));
    assert_eq!(harness.holdings(), Holdings::default());
    assert!(harness.pool().wants_describe(harness.now));
}

#[test]
fn one_bad_read_raises_no_warning_and_a_second_is_asked_for() {
    let pods = [live("web", 0)];
    let lost = [Drift { claim: claim(0, "web"), kind: DriftKind::NotOnInterface }];
    for (second_read, drift) in [(vec![single(0)], &[][..]), (vec![], &lost)] {
        let mut harness = seen(Holdings { claims: vec![claim(0, "web")], ..singles(0, 1, 0) });
        harness.describe(&[]);
        assert_eq!(harness.sync(&pods).drift, []);
        assert_eq!(harness.pool().unsound_claims(), 0);
        assert!(!harness.pool().wants_describe(harness.now));
        harness.wait(Duration::from_secs(1));
        assert!(harness.pool().wants_describe(harness.now));
        harness.describe(&second_read);
        assert_eq!(harness.sync(&pods).drift, drift);
        assert_eq!(harness.pool().unsound_claims(), drift.len());
        harness.wait(COOLDOWN);
        assert!(!harness.pool().wants_describe(harness.now));
    }
}

#[test]
fn a_lost_address_that_an_assign_brings_back_is_sound_again() {
    let mut harness = seen(Holdings { claims: vec![claim(0, "web")], ..singles(0, 1, 0) });
    harness.describe(&[]);
    harness.describe(&[]);
    assert!(harness.grant().is_some());
    harness.reply(Ok(vec![single(0)]));
    assert_eq!(harness.pool().unsound_claims(), 0);
}

#[test]
fn one_describe_without_the_interface_changes_nothing_and_a_second_withholds_its_slots() {
    let mut harness = seen(singles(1, 1, 0));
    harness.fail_describe(Failure::NotFound);
    harness.describe(&[single(0), single(1)]);
    harness.fail_describe(Failure::NotFound);
    assert_eq!(harness.holdings(), singles(1, 1, 0));
    harness.fail_describe(Failure::NotFound);
    assert_eq!(harness.holdings().held, []);
    harness.fail_describe(Failure::Throttled);
    assert_eq!(harness.pool().unsound_claims(), 0, "a read that failed agrees with nothing");
    harness.fail_describe(Failure::NotFound);
    assert_eq!(harness.pool().unsound_claims(), 1);
}
