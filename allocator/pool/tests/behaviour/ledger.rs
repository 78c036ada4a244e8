//! What the pool makes of its ledger's replies.

use std::time::Duration;

use berth_pool::Mode::Secondary;
use berth_pool::*;

use crate::fixtures::*;
use crate::harness::*;

const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// An Assign may land a cool-down late, and a Describe may then lag behind it.
const SETTLING: Duration = COOLDOWN.saturating_add(STALENESS);

impl Harness {
    fn fail_call(&mut self) {
        self.machine.ledger_replied(LedgerOutcome::Failed, self.now);
    }

    /// Waits for the read that must come next.
    fn next_read(&mut self) -> Call {
        self.now = self.now + LONGEST_RETRY;
        let call = self.poll().unwrap();
        assert!(matches!(call.0, LedgerCall::Read));
        call
    }

    fn finish_read(&mut self) {
        let read = self.next_read();
        self.finish(read);
    }
}

fn with_one_pod() -> Holdings {
    Holdings { claims: vec![claim(0, "old")], ..singles(0, 3, 0) }
}

#[test]
fn a_take_over_within_an_epoch_writes_nothing() {
    assert!(Harness::taking_over(record(with_one_pod())).poll().is_none());
}

#[test]
fn every_other_difference_is_written() {
    let changes: [fn(&mut Record); 7] = [
        |record| record.interface.slots += 1,
        |record| record.nodes[0].uid = "another".into(),
        |record| record.draining = true,
        |record| record.settings.warm_prefixes = Some(1),
        |record| record.epoch = None,
        |record| record.holdings.claims.clear(),
        |record| record.starved = Some(Cause::NodeFull),
    ];
    for (row, change) in changes.into_iter().enumerate() {
        let mut harness = Harness::holding(with_one_pod());
        let ours = harness.pool().record(harness.now);
        let mut changed = ours.clone();
        change(&mut changed);
        harness.replace_ledger(harness.next_ledger(changed));
        assert_eq!(*harness.ledger.unwrap().stored.record, ours, "row {row}");
    }
}

#[test]
fn one_call_is_in_flight_and_it_withholds_only_what_it_would_overwrite() {
    let mut harness = Harness::holding(with_one_pod());
    let first = harness.begin_claim("first");
    harness.machine.request(pod("second"), false, harness.now).unwrap();
    assert!(harness.poll().is_none());
    assert!(harness.address_of("old").is_some());
    harness.finish(first);
    assert!(harness.address_of("first").is_some());
    assert_eq!(harness.address_of("second"), None);

    harness.machine.register(node(), settings(Secondary, 2, 0), harness.now);
    assert!(!harness.pool().has_stored(&node()));
    assert!(harness.poll().is_some());
    harness.machine.register(node(), settings(Secondary, 1, 0), harness.now);
    assert!(!harness.pool().has_stored(&node()), "the write in flight has other settings");
}

#[test]
fn a_node_is_stored_only_under_its_own_uid_and_while_it_is_managed() {
    assert!(Harness::taking_over(record(Holdings::default())).pool().has_stored(&node()));
    assert!(
        !Harness::taking_over(record(Holdings::default()))
            .pool()
            .has_stored(&NodeRef { uid: "2".into(), ..node() })
    );
    assert!(
        !Harness::taking_over(Record { draining: true, ..record(Holdings::default()) })
            .pool()
            .has_stored(&node())
    );
}

#[test]
fn a_stored_claim_counts_only_for_its_own_pod_and_its_own_address() {
    let mut harness = Harness::holding(with_one_pod());
    harness.machine.free(&"old".into(), harness.now);
    harness.now = harness.now + COOLDOWN;
    for name in ["new", "old"] {
        harness.machine.request(pod(name), false, harness.now).unwrap();
        harness.poll();
        assert!(harness.pool().has_claim(&name.into()));
        assert_eq!(harness.address_of(name), None);
    }
}

#[test]
fn after_a_write_that_may_yet_land_nothing_is_guaranteed_until_another_succeeds() {
    let mut harness = Harness::holding(with_one_pod());
    harness.begin_claim("web");
    harness.fail_call();
    assert!(harness.poll().is_none(), "it backs off");
    assert_eq!(harness.pool().cause(harness.now), Cause::LedgerUnwritable);
    harness.finish_read();
    assert_eq!(harness.address_of("old"), None);
    harness.settle();
    assert!(harness.address_of("old").is_some() && harness.address_of("web").is_some());
    assert_ne!(harness.pool().cause(harness.now), Cause::LedgerUnwritable);
}

#[test]
fn a_read_shows_that_a_write_whose_reply_was_lost_has_landed() {
    let mut harness = Harness::holding(with_one_pod());
    let (write, seal) = harness.begin_claim("web");
    harness.serve(write, seal);
    harness.fail_call();
    harness.finish_read();
    assert!(harness.address_of("web").is_some());
    assert_eq!(harness.pool().sync_token(), None, "memory was kept");
    assert!(harness.poll().is_none());
    assert_ne!(harness.pool().cause(harness.now), Cause::LedgerUnwritable);
}

#[test]
fn a_failed_read_takes_nothing_away() {
    let mut harness = Harness::holding(with_one_pod());
    harness.machine.ledger_seen(None);
    harness.next_read();
    harness.fail_call();
    assert!(harness.address_of("old").is_some());
    assert!(
        harness.pool().next_deadline(harness.now).is_some_and(|retry| retry < harness.now + LONGEST_RETRY)
    );
    harness.now = harness.pool().next_deadline(harness.now).unwrap();
    assert!(matches!(harness.poll(), Some((LedgerCall::Read, _))));
}

#[test]
fn a_conflict_is_followed_at_once_by_a_read_and_the_winner_replaces_memory() {
    let mut harness = Harness::holding(singles(0, 1, 0));
    let ours = harness.begin_claim("ours");
    harness.machine.request(pod("theirs"), false, harness.now).unwrap();
    let winner = Holdings { claims: vec![claim(0, "theirs")], ..singles(0, 1, 0) };
    harness.ledger = harness.next_ledger(record(winner.clone()));
    harness.finish(ours);
    let read = harness.poll().unwrap();
    assert!(matches!(read.0, LedgerCall::Read));
    harness.finish(read);
    assert_eq!(harness.holdings(), winner);
    assert!(harness.pool().waiters().is_empty());
    assert!(harness.pool().sync_token().is_some());
}

#[test]
fn an_absent_ledger_is_created_and_vouches_for_nothing_at_first() {
    let mut harness = Harness::without_ledger();
    harness.machine.described(Ok(Shown::default()), harness.now, harness.now);
    harness.machine.sync(harness.pool().sync_token(), &[], harness.now);
    let Some((LedgerCall::Write { record, replaces: None }, _)) = harness.poll() else {
        panic!("no creation")
    };
    assert_eq!(harness.wanted_action(), None, "EC2 is not changed without a ledger");
    assert_eq!(record.epoch, None, "a creation vouches for nothing");
    harness.fail_call();
    harness.finish_read();
    harness.settle();
    assert!(harness.ledger.unwrap().is_sealed());
}

#[test]
fn a_draining_ledger_goes_when_nothing_is_left_and_nothing_can_still_appear() {
    let is_deleted = |draining, holdings: Holdings, described_after| {
        let mut harness = Harness::taking_over(Record { draining, ..record(holdings.clone()) });
        harness.wait(described_after);
        harness.describe(&holdings.held);
        harness.ledger.is_none()
    };
    assert!(is_deleted(true, Holdings::default(), SETTLING + TICK));
    assert!(!is_deleted(true, Holdings::default(), SETTLING));
    assert!(!is_deleted(false, Holdings::default(), SETTLING + TICK));
    assert!(!is_deleted(true, singles(0, 1, 0), SETTLING + TICK));
    assert!(!is_deleted(
        true,
        Holdings { claims: vec![claim(0, "web")], ..Holdings::default() },
        SETTLING + TICK
    ));
}

#[test]
fn a_draining_ledger_waits_for_an_assign_in_flight_and_for_what_a_failed_one_may_have_added() {
    let mut harness = Harness::holding(Holdings::default());
    harness.wait(SETTLING + TICK);
    assert!(harness.grant().is_some());
    harness.machine.deregister(&node().uid, harness.now);
    harness.describe(&[]);
    assert!(harness.ledger.is_some());
    harness.reply(Err(Failure::Unknown));
    harness.wait(SETTLING);
    harness.describe(&[]);
    assert!(harness.ledger.is_some());
    harness.wait(TICK);
    harness.describe(&[]);
    assert!(harness.ledger.is_none());
}

#[test]
fn a_draining_ledger_goes_with_its_instance_once_two_reads_agree() {
    let mut harness = Harness::taking_over(Record { draining: true, ..record(with_one_pod()) });
    harness.fail_describe(Failure::NotFound);
    assert!(harness.ledger.is_some());
    harness.fail_describe(Failure::NotFound);
    assert!(harness.ledger.is_none());
}

#[test]
fn a_record_that_no_allocator_would_write_is_refused() {
    let primary = Slot::single(interface().primary_address);
    let outside: Slot = "10.1.0.0/28".parse().unwrap();
    let rows = [
        (Holdings { held: vec![primary], ..Holdings::default() }, Contradiction::Foreign(primary)),
        (Holdings { missing: vec![outside], ..Holdings::default() }, Contradiction::Foreign(outside)),
        (Holdings { released: vec![single(0)], ..singles(0, 1, 0) }, Contradiction::ListedTwice(single(0))),
        (
            Holdings { quarantined: vec![address(0)], ..singles(1, 0, 0) },
            Contradiction::ListedTwice(single(0)),
        ),
    ];
    for (holdings, contradiction) in rows {
        assert_eq!(record(holdings).check(), Err(contradiction));
    }
    assert_eq!(
        Record { nodes: Vec::new(), ..record(Holdings::default()) }.check(),
        Err(Contradiction::NoNode)
    );
    let sound = record(Holdings { quarantined: vec![address(1)], ..singles(1, 2, 1) });
    assert_eq!(sound.check(), Ok(()));
    assert_eq!(sound.counts(), Counts { used: 1, warm: 1, cooling: 2, releasing: 0, foreign: 0 });
    assert_eq!(sound.warm_addresses(), [address(2)]);
}

#[test]
fn a_driver_can_have_an_unchanged_record_written_once_more() {
    let mut harness = Harness::holding(singles(0, 1, 0));
    harness.machine.rewrite_ledger();
    harness.settle();
    assert_eq!(harness.ledger.unwrap().edition.generation, 6);
}

#[test]
fn such_a_write_is_made_again_after_a_conflict() {
    let mut harness = Harness::holding(singles(0, 1, 0));
    harness.request("web");
    harness.describe(&[single(0)]);
    let labelled = harness.ledger.as_mut().unwrap();
    labelled.stored.version = Version("labelled".to_owned());
    let generation = labelled.edition.generation;
    harness.machine.rewrite_ledger();
    harness.settle();
    assert_eq!(harness.ledger.unwrap().edition.generation, generation + 1);
}

#[test]
fn a_registration_outlasts_a_conflict_just_after_a_take_over() {
    let mut harness = Harness::taking_over(record(with_one_pod()));
    harness.ledger = harness.next_ledger(record(singles(0, 3, 0)));
    let caller = harness.machine.register(node(), settings(Secondary, 2, 0), harness.now);
    harness.settle();
    assert_eq!(harness.answer_to(caller), Some(Answer::Registered));
    assert_eq!(harness.ledger.unwrap().stored.record.settings, settings(Secondary, 2, 0));
}

#[test]
fn a_free_rides_with_the_next_claim_or_is_stored_a_little_later() {
    let mut harness = Harness::holding(with_one_pod());
    harness.free("old");
    assert_eq!(*harness.stored(), with_one_pod());
    harness.request("new");
    assert_eq!(
        (&harness.stored().claims, &harness.stored().cooling),
        (&vec![claim(1, "new")], &vec![address(0)])
    );

    harness.free("new");
    assert_eq!(harness.machine.next_deadline(harness.now), Some(harness.now + TIMING.ledger_lag()));
    harness.wait(TIMING.ledger_lag());
    assert_eq!(harness.stored().claims, []);
}

#[test]
fn whoever_inherits_a_ledger_that_lacks_a_free_keeps_the_address_from_other_pods() {
    let mut harness = Harness::holding(singles(1, 0, 0));
    let ended = harness.stored().claims[0].clone();
    harness.machine.free(&ended.pod.uid, harness.now);
    harness.settle();
    let mut next = Harness::inheriting(harness.ledger.as_ref().unwrap()).unwrap();
    assert_eq!(next.sync(&[]).unexplained, [ended]);
    let caller = next.request("new");
    assert_eq!(next.answer_to(caller), None);
}

#[test]
fn the_end_of_a_cool_down_is_stored_at_once_only_if_the_ledger_has_no_warm_address() {
    for (warm, still_stored) in [(0, 0), (1, 1)] {
        let mut harness = Harness::holding(singles(0, warm, 1));
        harness.wait(COOLDOWN);
        assert_eq!(harness.stored().cooling.len(), still_stored);
    }
}
