//! What the pool makes of its ledger's replies.

use std::time::Duration;

use berth_pool::Mode::Secondary;
use berth_pool::*;

use crate::harness::{Harness, given, sealed, witness_of};
use crate::rig::*;

const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// An Assign may land a cool-down late, and a Describe may then lag behind it.
const SETTLING: Duration = COOLDOWN.saturating_add(STALENESS);

impl Rig {
    fn call(&mut self) -> Option<LedgerCall> {
        self.pool.advance(self.now);
        self.pool.next_ledger_call(self.now)
    }

    fn hear(&mut self, reply: LedgerReply) {
        self.pool.ledger_replied(reply, self.now);
    }

    /// Starts the write of a new pod's claim, and returns its record.
    fn begin_claim(&mut self, name: &str) -> Record {
        self.pool.request(pod(name), false, self.now).unwrap();
        let Some(LedgerCall::Write { record, .. }) = self.call() else { panic!("no write") };
        Record::clone(&record)
    }

    fn read(&mut self, reply: LedgerReply) {
        self.wait(LONGEST_RETRY);
        assert!(matches!(self.call(), Some(LedgerCall::Read)));
        self.hear(reply);
    }
}

fn with_one_pod() -> Holdings {
    Holdings { claims: vec![claim(0, "old")], ..singles(0, 3, 0) }
}

#[test]
fn a_take_over_alone_writes_nothing_in_any_epoch() {
    for epoch in [Some("epoch"), Some("earlier"), None] {
        let mut rig = Rig::inheriting(Record { epoch: epoch.map(Into::into), ..record(with_one_pod()) });
        assert!(rig.call().is_none(), "{epoch:?}");
    }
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
        let mut rig = Rig::holding(with_one_pod());
        let mut ours = rig.pool.record(rig.now);
        change(&mut ours);
        rig.pool.reread_ledger();
        rig.read(LedgerReply::Found(stored("1", ours)));
        let replaces_it =
            matches!(rig.call(), Some(LedgerCall::Write { replaces: Some(version), .. }) if version.0 == "1");
        assert!(replaces_it, "row {row}");
    }
}

#[test]
fn one_call_is_in_flight_and_it_withholds_only_what_it_would_overwrite() {
    let mut rig = Rig::holding(with_one_pod());
    rig.begin_claim("first");
    rig.pool.request(pod("second"), false, rig.now).unwrap();
    assert!(rig.call().is_none());
    assert!(rig.address_of("old").is_some());
    rig.hear(LedgerReply::Written(Version("1".to_owned())));
    assert!(rig.address_of("first").is_some());
    assert_eq!(rig.address_of("second"), None);

    rig.pool.register(node(), settings(Secondary, 2, 0), rig.now);
    assert!(!rig.pool.has_stored(&node()));
    assert!(rig.call().is_some());
    rig.pool.register(node(), settings(Secondary, 1, 0), rig.now);
    assert!(!rig.pool.has_stored(&node()), "the write in flight has other settings");
}

#[test]
fn a_node_is_stored_only_under_its_own_uid_and_while_it_is_managed() {
    assert!(Rig::inheriting(record(Holdings::default())).pool.has_stored(&node()));
    assert!(
        !Rig::inheriting(record(Holdings::default())).pool.has_stored(&NodeRef { uid: "2".into(), ..node() })
    );
    assert!(
        !Rig::inheriting(Record { draining: true, ..record(Holdings::default()) }).pool.has_stored(&node())
    );
}

#[test]
fn a_stored_claim_counts_only_for_its_own_pod_and_its_own_address() {
    let mut rig = Rig::holding(with_one_pod());
    rig.free("old");
    rig.wait(COOLDOWN);
    for name in ["new", "old"] {
        rig.pool.request(pod(name), false, rig.now).unwrap();
        rig.pool.advance(rig.now);
        assert!(rig.pool.has_claim(&name.into()));
        assert_eq!(rig.address_of(name), None);
    }
}

#[test]
fn after_a_write_that_may_yet_land_nothing_is_guaranteed_until_another_succeeds() {
    let mut rig = Rig::holding(with_one_pod());
    rig.begin_claim("web");
    rig.hear(LedgerReply::Failed);
    assert!(rig.call().is_none(), "it backs off");
    assert_eq!(rig.pool.cause(rig.now), Cause::LedgerUnwritable);
    rig.read(LedgerReply::Found(stored("0", record(with_one_pod()))));
    assert_eq!(rig.address_of("old"), None);
    rig.store();
    assert!(rig.address_of("old").is_some() && rig.address_of("web").is_some());
    assert_ne!(rig.pool.cause(rig.now), Cause::LedgerUnwritable);
}

#[test]
fn a_read_shows_that_a_write_whose_reply_was_lost_has_landed() {
    let mut rig = Rig::holding(with_one_pod());
    let written = rig.begin_claim("web");
    rig.hear(LedgerReply::Failed);
    rig.read(LedgerReply::Found(stored("1", written)));
    assert!(rig.address_of("web").is_some());
    assert_eq!(rig.pool.sync_token(), None, "memory was kept");
    assert!(rig.call().is_none());
    assert_ne!(rig.pool.cause(rig.now), Cause::LedgerUnwritable);
}

#[test]
fn a_failed_read_takes_nothing_away() {
    let mut rig = Rig::holding(with_one_pod());
    rig.pool.reread_ledger();
    rig.read(LedgerReply::Failed);
    assert!(rig.address_of("old").is_some());
    assert!(rig.pool.next_deadline(rig.now).is_some_and(|retry| retry < rig.now + LONGEST_RETRY));
    rig.wait(rig.pool.next_deadline(rig.now).unwrap() - rig.now);
    assert!(matches!(rig.call(), Some(LedgerCall::Read)));
}

#[test]
fn a_conflict_is_followed_at_once_by_a_read_and_the_winner_replaces_memory() {
    let mut rig = Rig::holding(singles(0, 1, 0));
    rig.begin_claim("ours");
    rig.pool.request(pod("theirs"), false, rig.now).unwrap();
    rig.hear(LedgerReply::Conflict);
    assert!(matches!(rig.call(), Some(LedgerCall::Read)));
    let winner = Holdings { claims: vec![claim(0, "theirs")], ..singles(0, 1, 0) };
    rig.hear(LedgerReply::Found(stored("1", record(winner.clone()))));
    assert_eq!(rig.holdings(), winner);
    assert!(rig.pool.waiters().is_empty());
    assert!(rig.pool.sync_token().is_some());
}

#[test]
fn an_absent_ledger_ends_a_pool_only_if_it_had_one() {
    let mut rig = Rig::adopting();
    rig.describe(&[]);
    rig.sync(&[]);
    assert_eq!(rig.wanted_action(), None, "EC2 is not changed without a ledger");
    let Some(LedgerCall::Write { record, replaces: None }) = rig.call() else { panic!("no creation") };
    assert_eq!(record.epoch, None, "a creation vouches for nothing");
    rig.hear(LedgerReply::Failed);
    rig.read(LedgerReply::Absent);
    assert!(!rig.pool.has_ended());
    rig.store();
    rig.pool.reread_ledger();
    rig.read(LedgerReply::Absent);
    assert!(rig.pool.has_ended() && rig.call().is_none());
    assert_eq!(rig.wanted_action(), None);
}

#[test]
fn a_draining_ledger_goes_when_nothing_is_left_and_nothing_can_still_appear() {
    let is_deleted = |draining, holdings: Holdings, described_after| {
        let mut rig = Rig::inheriting(Record { draining, ..record(holdings.clone()) });
        rig.wait(described_after);
        rig.describe(&holdings.held);
        matches!(rig.call(), Some(LedgerCall::Delete(_)))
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
    let mut rig = Rig::holding(Holdings::default());
    rig.wait(SETTLING + TICK);
    assert!(rig.mutation().is_some());
    rig.pool.deregister(&node().uid, rig.now);
    rig.describe(&[]);
    rig.store();
    rig.reply(Err(Failure::Unknown));
    rig.wait(SETTLING);
    rig.describe(&[]);
    rig.store();
    rig.wait(TICK);
    rig.describe(&[]);
    assert!(matches!(rig.call(), Some(LedgerCall::Delete(_))));
}

#[test]
fn a_draining_ledger_goes_with_its_instance_once_two_reads_agree() {
    let mut rig = Rig::inheriting(Record { draining: true, ..record(with_one_pod()) });
    rig.fail_describe(Failure::NotFound);
    rig.store();
    rig.fail_describe(Failure::NotFound);
    assert!(matches!(rig.call(), Some(LedgerCall::Delete(_))));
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
    assert_eq!(harness.ledger.unwrap().serial(), Some(6));
}

#[test]
fn such_a_write_is_made_again_after_a_conflict() {
    let mut harness = Harness::holding(singles(0, 1, 0));
    harness.request("web");
    harness.describe(&[single(0)]);
    let labelled = harness.ledger.as_mut().unwrap();
    labelled.stored.version = Version("labelled".to_owned());
    let serial = labelled.serial().unwrap();
    harness.machine.rewrite_ledger();
    harness.settle();
    assert_eq!(harness.ledger.unwrap().serial(), Some(serial + 1));
}

/// The watch may lag, so an inherited ledger may lack what another allocator of this epoch has learned.
#[test]
fn a_claim_of_an_earlier_epoch_is_told_only_after_a_write_in_this_one() {
    let ledger = sealed(5, Record { epoch: Some("earlier".into()), ..record(with_one_pod()) });
    let mut harness = Harness::inheriting(&ledger, &witness_of(&[&ledger])).unwrap();
    let caller = harness.request("old");
    harness.sync(&[]);
    harness.machine.described(Ok([0, 1, 2].map(single)[..].into()), harness.now, harness.now);
    let (write, seal) = harness.poll().unwrap();
    assert_eq!(harness.answer_to(caller), None);

    let written = harness.serve(write, seal);
    harness.machine.ledger_replied(written, harness.now);
    harness.settle();
    assert_eq!(harness.answer_to(caller), given(0));
}
