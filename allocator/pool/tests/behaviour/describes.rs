//! What Describes, which may be stale, and Assign replies do to slots.

use std::time::Duration;

use berth_pool::Mode::{Prefix, Secondary};
use berth_pool::*;

use crate::rig::*;

/// A pool whose slots a Describe has shown.
fn seen(holdings: Holdings) -> Rig {
    let mut rig = Rig::holding(holdings.clone());
    rig.describe(&holdings.held);
    rig
}

fn tombstone() -> Holdings {
    Holdings { released: vec![single(0)], ..Holdings::default() }
}

#[test]
fn a_slot_that_was_just_assigned_or_taken_over_outlasts_stale_describes() {
    let mut assigned = Rig::holding(Holdings::default());
    assert!(assigned.mutation().is_some());
    assigned.reply(Ok(&[single(0)]));
    for mut rig in [assigned, Rig::holding(singles(0, 1, 0))] {
        rig.wait(STALENESS);
        rig.describe(&[]);
        assert_eq!(rig.holdings(), singles(0, 1, 0));
        rig.wait(TICK);
        rig.describe(&[]);
        assert_eq!(rig.holdings(), tombstone());
    }
}

#[test]
fn a_slot_that_was_shown_and_is_then_omitted_is_withheld_at_once() {
    let mut rig = seen(Holdings { claims: vec![claim(1, "web")], ..singles(0, 2, 0) });
    rig.describe(&[]);
    assert_eq!(
        rig.holdings(),
        Holdings { missing: vec![single(1)], claims: vec![claim(1, "web")], ..tombstone() }
    );
    assert!(!rig.pool.has_claim(&"web".into()));
}

#[test]
fn a_missing_prefix_returns_in_quarantine_if_it_has_a_pod_and_is_given_up_if_not() {
    let missing = |claims| Holdings {
        missing: vec![slot(Prefix, 0)],
        held: Vec::new(),
        ..holdings(Prefix, &[(claims, 0)])
    };
    let mut rig = Rig::holding(missing(1));
    rig.describe(&[slot(Prefix, 0)]);
    assert_eq!(rig.pool.counts(), Counts { used: 1, warm: 0, cooling: 15, releasing: 0, foreign: 0 });
    assert_eq!(rig.holdings().held, [slot(Prefix, 0)]);
    let mut rig = Rig::holding(missing(0));
    rig.describe(&[slot(Prefix, 0)]);
    assert_eq!(rig.holdings().releasing, [slot(Prefix, 0)]);
}

#[test]
fn a_released_slot_that_a_later_describe_shows_is_released_again() {
    let mut rig = Rig::holding(tombstone());
    rig.describe(&[single(0)]);
    assert_eq!(rig.holdings(), tombstone());
    rig.wait(TICK);
    rig.describe(&[single(0)]);
    assert_eq!(rig.holdings(), Holdings { releasing: vec![single(0)], ..Holdings::default() });
}

#[test]
fn a_tombstone_lasts_while_a_describe_can_be_stale() {
    let mut rig = Rig::holding(tombstone());
    rig.wait(STALENESS);
    rig.describe(&[]);
    assert_eq!(rig.holdings(), tombstone());
    rig.wait(TICK);
    rig.describe(&[]);
    assert_eq!(rig.holdings(), Holdings::default());
}

#[test]
fn a_tombstone_also_lasts_while_an_unassign_can_be_late() {
    let tenure = Tenure { timing: Timing { staleness: Duration::ZERO, ..TIMING }, ..tenure() };
    let mut pool = Pool::inherit(stored("0", record(tombstone())), tenure, 1, Moment::START);
    for (later, holdings) in [(COOLDOWN - TICK, tombstone()), (COOLDOWN, Holdings::default())] {
        let now = Moment::START + later;
        pool.described(Ok(Shown::default()), now, now);
        assert_eq!(pool.record(now).holdings, holdings);
    }
}

#[test]
fn a_describe_settles_a_releasing_slot_only_if_no_unassign_will() {
    let releasing = vec![single(0), single(1)];
    let mut rig = Rig::holding(Holdings { releasing, claims: vec![claim(0, "web")], ..Holdings::default() });
    rig.wait(COOLDOWN);
    rig.describe(&[]);
    assert_eq!(rig.holdings().released, [single(0)]);
    assert_eq!(rig.holdings().releasing, [single(1)]);
}

#[test]
fn a_describe_leaves_new_slots_to_the_assign_in_flight() {
    let mut rig = Rig::holding(Holdings::default());
    assert!(rig.mutation().is_some());
    rig.describe(&[single(0)]);
    rig.reply(Ok(&[single(0)]));
    assert_eq!(rig.holdings(), singles(0, 1, 0));
}

#[test]
fn a_reply_that_lists_more_new_slots_than_were_asked_for_is_quarantined() {
    let rows = [(2, vec![]), (3, vec![address(1), address(2)])];
    for (listed, quarantined) in rows {
        let mut rig = Rig::holding(singles(1, 0, 0));
        assert_eq!(rig.mutation(), Some(Mutation::Assign { kind: Secondary, count: 1 }));
        rig.reply(Ok(&(0..listed).map(single).collect::<Vec<_>>()));
        assert_eq!(rig.holdings().quarantined, quarantined);
        assert_eq!(rig.pool.wants_describe(rig.now), !quarantined.is_empty());
    }
}

#[test]
fn a_reply_with_nothing_new_is_an_unknown_outcome() {
    let mut rig = Rig::holding(singles(1, 0, 0));
    assert!(rig.mutation().is_some());
    rig.reply(Ok(&[single(0)]));
    assert!(rig.pool.wants_describe(rig.now));
}

#[test]
fn a_slot_that_ec2_assigns_while_its_unassign_may_be_late_is_never_used() {
    for (asked_after, is_used) in [(COOLDOWN - TICK, false), (COOLDOWN, true)] {
        let mut rig = Rig::holding(tombstone());
        rig.wait(asked_after);
        assert!(rig.mutation().is_some());
        rig.wait(TICK);
        rig.reply(Ok(&[single(0)]));
        assert_eq!(rig.holdings().held.len(), usize::from(is_used));
        assert_eq!(rig.holdings().releasing.len(), usize::from(!is_used));
    }
}

#[test]
fn the_reply_to_a_call_from_a_replaced_memory_is_not_believed() {
    let mut rig = Rig::holding(Holdings::default());
    assert!(rig.mutation().is_some());
    for version in ["1", "2"] {
        rig.pool.ledger_replied(LedgerReply::Found(stored(version, record(Holdings::default()))), rig.now);
        rig.pool.advance(rig.now);
        assert_eq!(rig.wanted_action(), None, "the call is still in flight");
    }
    rig.reply(Ok(&[single(0)]));
    assert_eq!(rig.holdings(), Holdings::default());
    assert!(rig.pool.wants_describe(rig.now));
}

#[test]
fn one_bad_read_raises_no_warning_and_a_second_is_asked_for() {
    let pods = [live("web", 0)];
    let lost = [Drift { claim: claim(0, "web"), kind: DriftKind::NotOnInterface }];
    for (second_read, drift) in [(vec![single(0)], &[][..]), (vec![], &lost)] {
        let mut rig = seen(Holdings { claims: vec![claim(0, "web")], ..singles(0, 1, 0) });
        rig.describe(&[]);
        assert_eq!(rig.sync(&pods).drift, []);
        assert_eq!(rig.pool.unsound_claims(), 0);
        assert!(!rig.pool.wants_describe(rig.now));
        rig.wait(Duration::from_secs(1));
        assert!(rig.pool.wants_describe(rig.now));
        rig.describe(&second_read);
        assert_eq!(rig.sync(&pods).drift, drift);
        assert_eq!(rig.pool.unsound_claims(), drift.len());
        rig.wait(COOLDOWN);
        assert!(!rig.pool.wants_describe(rig.now));
    }
}

#[test]
fn a_lost_address_that_an_assign_brings_back_is_sound_again() {
    let mut rig = seen(Holdings { claims: vec![claim(0, "web")], ..singles(0, 1, 0) });
    rig.describe(&[]);
    rig.describe(&[]);
    assert!(rig.mutation().is_some());
    rig.reply(Ok(&[single(0)]));
    assert_eq!(rig.pool.unsound_claims(), 0);
}

#[test]
fn one_describe_without_the_interface_changes_nothing_and_a_second_withholds_its_slots() {
    let mut rig = seen(singles(1, 1, 0));
    rig.fail_describe(Failure::NotFound);
    rig.describe(&[single(0), single(1)]);
    rig.fail_describe(Failure::NotFound);
    assert_eq!(rig.holdings(), singles(1, 1, 0));
    rig.fail_describe(Failure::NotFound);
    assert_eq!(rig.holdings().held, []);
    rig.fail_describe(Failure::Throttled);
    assert_eq!(rig.pool.unsound_claims(), 0, "a read that failed agrees with nothing");
    rig.fail_describe(Failure::NotFound);
    assert_eq!(rig.pool.unsound_claims(), 1);
}
