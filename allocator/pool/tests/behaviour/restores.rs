//! Ledgers that were edited, restored, copied or rolled back with the whole store.

use std::time::Duration;

use berth_pool::*;

use crate::fixtures::*;
use crate::harness::*;

/// Three warm addresses.
fn backup() -> Ledger {
    sealed(2, record(singles(0, 3, 0)))
}

/// Since the backup, a pod has got the first address and the second has gone back to EC2.
fn newer() -> Holdings {
    Holdings {
        held: vec![single(0), single(2)],
        released: vec![single(1)],
        claims: vec![claim(0, "running")],
        ..Holdings::default()
    }
}

/// The pool keeps the claim and the tombstone of [`newer`], and serves nothing that a Describe merely shows.
fn assert_doubts(mut harness: Harness) {
    let caller = harness.request("new");
    harness.wait(TICK);
    harness.describe(&[single(0), single(1), single(2)]);
    harness.sync(&[]);
    harness.wait(COOLDOWN);
    harness.sync(&[]);
    assert_eq!(harness.answers, []);
    assert_eq!(harness.stored().claims, [claim(0, "running")]);
    assert_eq!(harness.stored().doubted, [single(0), single(2)]);
    assert_eq!(harness.stored().releasing, [single(1)]);
    assert!(matches!(harness.grant(), Some(Mutation::Assign { .. })));
    harness.reply(Ok(vec![single(5)]));
    assert_eq!(harness.answer_to(caller), given(5));
}

#[test]
fn a_running_pool_keeps_its_claims_and_tombstones_through_every_kind_of_restore() {
    let with_the_whole_store = backup();
    for restored in [restored_in_place(&backup(), 6), recreated(&backup()), with_the_whole_store] {
        let mut harness = Harness::holding(newer());
        harness.replace_ledger(Some(restored));
        assert_eq!(harness.outside_changes, 1);
        assert_doubts(harness);
    }
}

#[test]
fn a_running_pool_writes_a_deleted_ledger_again() {
    let mut harness = Harness::holding(newer());
    harness.replace_ledger(None);
    assert_eq!(harness.outside_changes, 1);
    assert_doubts(harness);
}

#[test]
fn a_draining_pool_does_so_only_if_the_ledger_was_its_own_work() {
    for has_written in [false, true] {
        let mut harness = Harness::taking_over(Record { draining: true, ..record(newer()) });
        if has_written {
            harness.free("running");
            harness.wait(TIMING.ledger_lag());
        }
        harness.replace_ledger(None);
        assert_eq!(harness.has_ended, !has_written);
    }
}

#[test]
fn a_ledger_of_another_epoch_and_an_unsealed_one_are_doubted_alike() {
    let of_another_epoch = sealed(5, Record { epoch: Some("earlier".into()), ..record(newer()) });
    let unsealed = Ledger { seal: None, ..sealed(5, record(newer())) };
    let pools = [
        Harness::inheriting(&of_another_epoch).unwrap(),
        Harness::adopting(Some(of_another_epoch)),
        Harness::adopting(Some(unsealed)),
    ];
    for mut harness in pools {
        harness.settle();
        assert_eq!(harness.outside_changes, 0);
        assert_doubts(harness);
    }
}

#[test]
fn a_ledger_without_an_intact_seal_gets_no_pool() {
    let unsealed = Ledger { seal: None, ..backup() };
    for ledger in [recreated(&backup()), restored_in_place(&backup(), 6), unsealed] {
        assert!(Harness::inheriting(&ledger).is_none());
    }
}

#[test]
fn a_seal_that_is_broken_or_was_removed_is_reported() {
    let mut adopter = Harness::adopting(Some(recreated(&backup())));
    adopter.settle();
    assert_eq!(adopter.outside_changes, 1);
    let mut leader = Harness::holding(newer());
    leader.replace_ledger(Some(Ledger { seal: None, ..sealed(6, record(newer())) }));
    assert_eq!(leader.outside_changes, 1);
}

#[test]
fn a_claim_that_no_ledger_has_does_not_spare_its_address_the_quarantine() {
    let mut harness = Harness::holding(Holdings { claims: vec![claim(1, "running")], ..singles(0, 2, 0) });
    let elsewhere = Holdings { claims: vec![claim(2, "new")], ..Holdings::default() };
    harness.ledger = Some(Ledger { seal: None, ..sealed(9, record(elsewhere)) });
    harness.request("new");
    assert_eq!(harness.stored().claims, [claim(1, "running"), claim(2, "new")]);
    assert_eq!(harness.stored().quarantined, [address(0)]);
}

#[test]
fn a_claim_that_is_freed_before_its_quarantine_ends_leaves_its_address_in_quarantine() {
    let mut harness = Harness::holding(newer());
    harness.replace_ledger(Some(backup()));
    harness.free("running");
    assert!(harness.stored().cooling.is_empty());
    assert!(harness.stored().quarantined.contains(&address(0)));
}

#[test]
fn a_new_label_is_no_change() {
    let mut harness = Harness::holding(newer());
    let mut labelled = harness.ledger.clone().unwrap();
    labelled.stored.version = Version("labelled".to_owned());
    harness.replace_ledger(Some(labelled));
    let caller = harness.request("new");
    assert_eq!(harness.answer_to(caller), given(2));
    assert_eq!(harness.outside_changes, 0);
}

#[test]
fn nothing_rests_on_a_new_ledger_until_it_is_sealed() {
    let mut harness = Harness::without_ledger();
    let caller = harness.machine.register(node(), harness.pool().settings(), harness.now);
    let (call, seal) = harness.poll().unwrap();
    let outcome = harness.serve(call, seal);
    harness.machine.ledger_replied(outcome, harness.now);
    let (call, seal) = harness.poll().unwrap();
    assert_eq!(harness.answers, []);
    let outcome = harness.serve(call, seal);
    harness.machine.ledger_replied(outcome, harness.now);
    assert!(harness.poll().is_none());
    assert_eq!(harness.answer_to(caller), Some(Answer::Registered));
    assert!(harness.ledger.unwrap().is_sealed());
}

#[test]
fn writes_that_keep_failing_over_a_restored_ledger_start_no_new_check_and_slow_down() {
    let mut harness = Harness::holding(newer());
    harness.ledger = Some(restored_in_place(&backup(), 6));
    harness.machine.ledger_seen(harness.ledger.as_ref());
    let mut sync_tokens = Vec::new();
    let mut writes = 0;
    for _ in 0..600 {
        harness.now = harness.now + Duration::from_secs(1);
        let outcome = match harness.poll() {
            Some((LedgerCall::Read, seal)) => harness.serve(LedgerCall::Read, seal),
            Some(_) => {
                writes += 1;
                LedgerOutcome::Failed
            }
            None => continue,
        };
        harness.machine.ledger_replied(outcome, harness.now);
        sync_tokens.push(harness.pool().sync_token());
    }
    assert!((20..50).contains(&writes), "{writes} writes in ten minutes");
    assert_eq!(sync_tokens[30], sync_tokens[sync_tokens.len() - 1]);
    assert_eq!(harness.outside_changes, 1);

    harness.machine.request(pod("new"), false, harness.now).unwrap();
    harness.wait(Duration::from_secs(2));
    assert!(harness.ledger.unwrap().is_sealed(), "a caller shortens the backoff");
}

#[test]
fn a_restore_is_found_by_the_next_write_if_the_watch_is_silent() {
    let mut harness = Harness::holding(newer());
    harness.ledger = Some(backup());
    let caller = harness.request("new");
    assert_eq!(harness.outside_changes, 1);
    assert_eq!(harness.answer_to(caller), None);
}
