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

/// Neither a stale Describe nor a pod whose annotation is late may make the pool reuse an address.
fn assert_only_the_third_address_is_served(mut harness: Harness) {
    let caller = harness.request("new");
    let other = harness.request("other");
    harness.describe(&[single(0), single(1), single(2)]);
    harness.sync(&[]);
    harness.wait(COOLDOWN - TICK);
    harness.sync(&[]);
    assert_eq!(harness.answers, [], "nothing is served before a cool-down has passed");
    harness.wait(TICK);
    harness.sync(&[]);
    assert_eq!(harness.answer_to(caller), given(2));
    assert_eq!(harness.answer_to(other), None);
    assert_eq!(harness.stored().claims, [claim(0, "running"), claim(2, "new")]);
    assert!(harness.ledger.unwrap().serial() > Some(5), "the serial never goes back");
}

#[test]
fn a_leader_keeps_its_claims_and_tombstones_through_every_kind_of_restore() {
    let with_the_whole_store = backup();
    for restored in [restored_in_place(&backup(), 6), recreated(&backup()), with_the_whole_store] {
        let mut harness = Harness::holding(newer());
        harness.replace_ledger(Some(restored));
        assert_eq!(harness.outside_changes, 1);
        assert_only_the_third_address_is_served(harness);
    }
}

#[test]
fn a_restore_is_found_by_the_next_write_if_the_watch_is_silent() {
    let mut harness = Harness::holding(newer());
    harness.ledger = Some(backup());
    let caller = harness.request("new");
    assert_eq!(harness.outside_changes, 1);
    assert_eq!(harness.answer_to(caller), None);
}

#[test]
fn a_standby_that_saw_the_newer_ledger_takes_over_with_it() {
    for restored in [restored_in_place(&backup(), 6), backup()] {
        let witness = witness_of(&[&backup(), &sealed(5, record(newer())), &restored]);
        let mut harness = Harness::inheriting(&restored, &witness).unwrap();
        harness.settle();
        assert_eq!(harness.outside_changes, 1);
        assert_only_the_third_address_is_served(harness);
    }
}

#[test]
fn a_newer_ledger_that_only_the_watch_showed_is_not_lost() {
    let mut harness = Harness::inheriting(&backup(), &witness_of(&[&backup()])).unwrap();
    harness.machine.ledger_seen(Some(&sealed(5, record(newer()))));
    harness.replace_ledger(Some(restored_in_place(&backup(), 6)));
    assert_only_the_third_address_is_served(harness);
}

#[test]
fn a_deleted_ledger_is_adopted_anew_with_what_was_last_seen_of_it() {
    for found in [None, Some(recreated(&backup()))] {
        let mut harness = Harness::adopting(found, &witness_of(&[&sealed(5, record(newer()))]));
        harness.settle();
        assert_only_the_third_address_is_served(harness);
    }
}

#[test]
fn a_ledger_that_nobody_here_saw_sealed_gets_no_pool() {
    let unsealed = Ledger { seal: None, ..backup() };
    for ledger in [recreated(&backup()), restored_in_place(&backup(), 6), unsealed] {
        assert!(Harness::inheriting(&ledger, &witness_of(&[&ledger])).is_none());
    }
    let copy = recreated(&backup());
    assert!(Harness::inheriting(&copy, &witness_of(&[&backup(), &copy])).is_none());
}

#[test]
fn an_unsealed_ledger_gives_its_node_claims_and_cool_downs_but_no_warm_address() {
    let holdings = Holdings {
        held: (0..4).map(single).collect(),
        releasing: vec![single(4), Slot::single(interface().primary_address)],
        claims: vec![claim(0, "running")],
        cooling: vec![address(1)],
        quarantined: vec![address(2)],
        ..Holdings::default()
    };
    let unsealed = Ledger { seal: None, ..sealed(2, record(holdings)) };
    let mut harness = Harness::adopting(Some(unsealed), &witness_of(&[]));
    harness.settle();
    let expected = Holdings {
        released: vec![single(4)],
        claims: vec![claim(0, "running")],
        cooling: vec![address(0)],
        quarantined: [1, 2, 4].map(address).into(),
        ..Holdings::default()
    };
    assert_eq!(*harness.stored(), expected);
    assert_eq!(harness.outside_changes, 0, "the last release seals nothing");
    assert_eq!(harness.ledger.unwrap().serial(), Some(1));
}

#[test]
fn a_seal_that_is_broken_or_was_removed_is_reported() {
    let mut adopter = Harness::adopting(Some(recreated(&backup())), &witness_of(&[]));
    adopter.settle();
    assert_eq!(adopter.outside_changes, 1);
    let mut leader = Harness::holding(newer());
    leader.replace_ledger(Some(Ledger { seal: None, ..sealed(6, record(newer())) }));
    assert_eq!(leader.outside_changes, 1);
    let another_creation = Ledger { seal: None, ..recreated(&backup()) };
    let mut rival = Harness::adopting(Some(another_creation), &witness_of(&[&backup()]));
    rival.settle();
    assert_eq!(rival.outside_changes, 0);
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
fn a_sealed_ledger_that_does_not_continue_the_known_history_is_not_believed() {
    for (history, serial) in [("object", 5), ("an earlier object", 70)] {
        let mut harness = Harness::holding(newer());
        let mut other = sealed(7, record(singles(0, 3, 0)));
        other.seal = Some(Seal { edition: other.edition.clone(), history: history.into(), serial });
        harness.replace_ledger(Some(other));
        assert_only_the_third_address_is_served(harness);
    }
}

#[test]
fn two_allocators_that_know_no_history_never_start_the_same_one() {
    let history_after = |generation| {
        let mut harness = Harness::adopting(Some(restored_in_place(&backup(), generation)), &witness_of(&[]));
        harness.settle();
        harness.ledger.unwrap().seal.unwrap().history
    };
    assert_ne!(history_after(6), history_after(9));
}

#[test]
fn nothing_rests_on_a_new_ledger_until_it_is_sealed() {
    let mut harness = Harness::adopting(None, &witness_of(&[]));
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
    assert_eq!(harness.ledger.unwrap().serial(), Some(1));
}

#[test]
fn a_lost_ledger_is_remembered_while_a_describe_could_show_its_past() {
    let instance = interface().instance;
    let lost_at = Moment::START + COOLDOWN;
    let mut of_another_history = sealed(9, record(newer()));
    of_another_history.seal.as_mut().unwrap().history = "another".into();
    let rows = [(None, None), (Some(recreated(&backup())), None), (Some(of_another_history), Some(9))];
    for (shown_instead, serial_afterwards) in rows {
        let mut witness = witness_of(&[&backup()]);
        for now in [lost_at, lost_at + STALENESS] {
            match &shown_instead {
                Some(ledger) => witness.saw(ledger, now),
                None => witness.saw_deletion(&instance, now),
            }
        }
        let serial_at = |witness: &Witness, now| witness.newest(&instance, now).and_then(Ledger::serial);
        let later = lost_at + STALENESS + TICK;
        assert_eq!(serial_at(&witness, lost_at + STALENESS), Some(2));
        assert_eq!(serial_at(&witness, later), serial_afterwards);
        witness.saw_deletion(&instance, later);
        assert_eq!(
            serial_at(&witness, later + STALENESS),
            serial_afterwards,
            "a second loss is timed afresh"
        );
    }
}

#[test]
fn a_watch_that_lags_behind_our_writes_is_no_loss_once_it_has_caught_up() {
    let written = sealed(5, record(newer()));
    let witness = witness_of(&[&written, &backup(), &written]);
    assert_eq!(
        witness.newest(&interface().instance, Moment::START + STALENESS * 2).unwrap().serial(),
        Some(5)
    );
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
fn after_an_abrupt_start_only_ledgers_of_this_epoch_keep_their_warm_addresses() {
    let rows = [(Start::Abrupt, "earlier", 0), (Start::Abrupt, "epoch", 1), (Start::Orderly, "earlier", 1)];
    for (start, epoch, warm) in rows {
        let ledger = sealed(5, Record { epoch: Some(epoch.into()), ..record(singles(1, 1, 0)) });
        let inheritor = Harness::inheriting_after(start, &ledger, &witness_of(&[&ledger])).unwrap();
        let mut adopter = Harness::adopting(Some(ledger), &witness_of(&[]));
        adopter.machine = self::adopter(&witness_of(&[]), start, adopter.now);
        for mut harness in [inheritor, adopter] {
            harness.settle();
            harness.describe(&[single(0), single(1)]);
            harness.sync(&[]);
            assert_eq!(
                harness.pool().counts(),
                Counts { used: 1, warm, cooling: 1 - warm, releasing: 0, foreign: 0 }
            );
            assert_eq!(harness.outside_changes, 0);
        }
    }
}

#[test]
fn after_an_abrupt_start_a_pod_with_a_claim_waits_for_that_address_and_gets_no_other() {
    let holdings = Holdings { claims: vec![claim(1, "web")], ..singles(0, 2, 0) };
    let ledger = sealed(5, Record { epoch: Some("earlier".into()), ..record(holdings) });
    let mut harness = Harness::inheriting_after(Start::Abrupt, &ledger, &witness_of(&[&ledger])).unwrap();
    let caller = harness.request("web");
    harness.describe(&[single(0), single(1)]);
    harness.sync(&[]);
    harness.wait(COOLDOWN - TICK);
    assert_eq!(harness.answers, []);
    harness.wait(TICK);
    harness.sync(&[]);
    assert_eq!(harness.answer_to(caller), given(1));
    assert_eq!(harness.stored().claims, [claim(1, "web")]);
}

#[test]
fn the_cool_down_under_a_claim_counts_from_the_first_sync_after_a_restore() {
    for sync_comes_after in [COOLDOWN / 2, COOLDOWN * 2] {
        let mut harness = Harness::holding(newer());
        harness.replace_ledger(Some(backup()));
        let caller = harness.request("running");
        harness.describe(&[single(0), single(2)]);
        // Meanwhile a pod that the restore brought back may hold the address, and end unseen.
        harness.wait(sync_comes_after);
        harness.sync(&[]);
        harness.wait(COOLDOWN - TICK);
        assert_eq!(harness.answers, [], "{sync_comes_after:?}");
        harness.wait(TICK);
        assert_eq!(harness.answer_to(caller), given(0));
    }
}

#[test]
fn a_claim_that_is_freed_between_a_restore_and_the_first_sync_leaves_its_address_in_quarantine() {
    let mut harness = Harness::holding(newer());
    harness.replace_ledger(Some(backup()));
    harness.machine.free(&pod("running").uid, harness.now);
    harness.settle();
    assert!(harness.stored().cooling.is_empty());
    assert!(harness.stored().quarantined.contains(&address(0)));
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
    assert!(harness.ledger.unwrap().serial().is_some(), "a caller shortens the backoff");
}

/// A pool that has just found the store restored, with one warm address that EC2 has just assigned.
/// The pod `running` has lost its annotation, and EC2's Describes do not show its address yet.
fn with_an_erased_annotation(restored: Ledger) -> (Harness, CallerId) {
    let mut harness = Harness::holding(newer());
    harness.replace_ledger(Some(restored));
    let caller = harness.request("running");
    harness.describe(&[]);
    harness.sync(&[]);
    harness.wait(Duration::from_secs(1));
    harness.grant().unwrap();
    harness.reply(Ok(vec![single(5)]));
    (harness, caller)
}

#[test]
fn a_pod_whose_annotation_a_restore_erased_waits_for_the_address_that_it_runs_with() {
    let given_back_once = Holdings { released: vec![single(0)], ..Holdings::default() };
    let another_pods_once = Holdings { claims: vec![claim(0, "ended")], ..singles(0, 1, 0) };
    for restored in [backup(), sealed(2, record(given_back_once)), sealed(2, record(another_pods_once))] {
        let (mut harness, caller) = with_an_erased_annotation(restored);
        // Describes lag by different amounts, so one may omit what the last one showed.
        for shown in [&[single(0), single(5)][..], &[single(5)], &[single(0), single(5)]] {
            assert_eq!(harness.answers, []);
            harness.describe(shown);
        }
        harness.wait(COOLDOWN);
        assert_eq!(harness.answer_to(caller), given(0));
        assert_eq!(harness.stored().claims, [claim(0, "running")]);
    }
}

#[test]
fn such_a_pod_gets_another_address_once_no_describe_can_be_stale() {
    let (mut harness, caller) = with_an_erased_annotation(backup());
    harness.wait(Moment::START + STALENESS - harness.now);
    harness.describe(&[single(5)]);
    assert_eq!(harness.answers, []);
    harness.wait(TICK);
    harness.describe(&[single(5)]);
    assert_eq!(harness.answer_to(caller), given(5));
}

#[test]
fn only_an_earlier_state_of_the_known_history_loses_its_tombstone_to_a_claim() {
    let tombstones = Holdings { released: vec![single(0), single(7)], ..Holdings::default() };
    let earlier = sealed(2, record(tombstones));
    let with_seal = |history: &str, serial| {
        let seal = Seal { edition: earlier.edition.clone(), history: history.into(), serial };
        Ledger { seal: Some(seal), ..earlier.clone() }
    };
    let rows = [
        (earlier.clone(), vec![1, 7]),
        (with_seal("object", 5), vec![0, 1, 7]),
        (with_seal("another", 2), vec![0, 1, 7]),
        (restored_in_place(&earlier, 6), vec![1, 7]),
        (Ledger { seal: None, ..earlier.clone() }, vec![0, 1, 7]),
    ];
    for (found, kept) in rows {
        let mut harness = Harness::holding(newer());
        harness.replace_ledger(Some(found));
        assert_eq!(harness.stored().released, kept.into_iter().map(single).collect::<Vec<_>>());
    }
}

#[test]
fn a_tombstone_of_this_epoch_outlasts_a_claim_from_before_the_restore() {
    let of_epoch = |epoch: &str, holdings| Record { epoch: Some(epoch.into()), ..record(holdings) };
    let before_the_restore = sealed(5, of_epoch("earlier", newer()));
    // A leader that never saw that state went on from the snapshot, and gave the address back.
    let tombstone = Holdings { released: vec![single(0)], ..Holdings::default() };
    let since_the_restore = sealed(3, of_epoch("epoch", tombstone));
    let mut harness = Harness::adopting(Some(since_the_restore), &witness_of(&[&before_the_restore]));
    harness.settle();
    assert_eq!(harness.stored().released, [single(0), single(1)]);
}
