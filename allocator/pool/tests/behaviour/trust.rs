//! When a pool may serve, assign and release.

use berth_pool::Mode::{Prefix, Secondary};
use berth_pool::*;

use crate::rig::*;

fn of_another_epoch(holdings: Holdings) -> Record {
    Record { epoch: Some("earlier".into()), ..record(holdings) }
}

#[test]
fn a_ledger_of_this_epoch_serves_at_once_but_releases_only_after_a_sync() {
    let mut rig = Rig::inheriting(record(singles(0, 9, 0)));
    rig.request("web");
    assert!(rig.address_of("web").is_some());
    assert!(!rig.pool.wants_describe(rig.now));
    rig.wait(RELEASE_DELAY);
    assert_eq!(rig.wanted_action(), None);
    assert_eq!(rig.pool.standing(), Standing::default());
    rig.sync(&[]);
    assert_eq!(rig.wanted_action(), Some(Action::Unassign));
}

#[test]
fn a_ledger_of_another_epoch_needs_both_its_pods_and_ec2() {
    for describes_first in [false, true] {
        let mut rig =
            Rig::inheriting(of_another_epoch(Holdings { claims: vec![claim(0, "old")], ..singles(0, 2, 0) }));
        rig.request("web");
        for describes in [describes_first, !describes_first] {
            assert!(!rig.pool.is_verified());
            assert_eq!(rig.address_of("old"), None);
            assert!(!rig.pool.has_claim(&"web".into()));
            assert_eq!(rig.wanted_action(), None);
            assert_eq!(rig.pool.record(rig.now).epoch, None);
            if describes {
                rig.describe(&[single(0), single(1)]);
            } else {
                rig.sync(&[]);
            }
        }
        rig.store();
        assert!(rig.pool.is_verified() && rig.address_of("web").is_some());
        assert_eq!(rig.pool.record(rig.now).epoch.as_deref(), Some("epoch"));
    }
}

#[test]
fn only_the_latest_sync_token_counts() {
    let mut rig = Rig::adopting();
    rig.describe(&[]);
    let first = rig.pool.sync_token();
    rig.pool.register(NodeRef { name: "second name".into(), uid: "2".into() }, rig.pool.settings(), rig.now);
    rig.describe(&[]);
    for token in [None, first] {
        rig.pool.sync(token, &[], rig.now);
        rig.pool.advance(rig.now);
        assert!(!rig.pool.is_verified());
    }
    rig.sync(&[]);
    assert!(rig.pool.is_verified());
    assert_eq!(rig.pool.sync_token(), None);
}

#[test]
fn a_describe_that_was_sent_before_the_doubt_does_not_end_it() {
    let mut rig = Rig::holding(Holdings::default());
    let sent = rig.now;
    rig.wait(TICK);
    assert!(rig.mutation().is_some());
    rig.reply(Err(Failure::Unknown));
    rig.wait(RELEASE_DELAY);
    rig.pool.described(Ok(Shown::default()), sent, rig.now);
    assert!(rig.pool.wants_describe(rig.now));
    assert_eq!(rig.wanted_action(), None);
    rig.describe(&[]);
    assert_eq!(rig.wanted_action(), Some(Action::Assign));
}

#[test]
fn only_failures_that_cast_doubt_on_the_interface_call_for_a_read() {
    use Failure::*;
    let rows = [
        (Unknown, true),
        (Rejected, true),
        (NoFreeSlot, true),
        (NotFound, true),
        (Throttled, false),
        (Denied, false),
    ];
    for (failure, calls_for_a_read) in rows {
        let mut rig = Rig::holding(Holdings::default());
        assert!(rig.mutation().is_some());
        rig.reply(Err(failure));
        assert_eq!(rig.pool.wants_describe(rig.now), calls_for_a_read, "{failure:?}");
    }
}

#[test]
fn a_failed_describe_is_a_cause_only_if_the_read_was_required() {
    let mut rig = Rig::holding(singles(0, 1, 0));
    rig.fail_describe(Failure::Denied);
    assert_eq!(rig.pool.starved(rig.now), None);
    let mut rig = Rig::adopting();
    rig.fail_describe(Failure::Denied);
    assert_eq!(rig.pool.starved(rig.now), Some(Cause::DescribeDenied));
    assert!(!rig.pool.wants_describe(rig.now));
    rig.wait(rig.pool.next_deadline(rig.now).unwrap() - rig.now);
    assert!(rig.pool.wants_describe(rig.now));
}

#[test]
fn a_node_under_a_new_name_or_back_from_draining_is_checked_again() {
    let successor = NodeRef { uid: "successor".into(), ..node() };
    let second_name = NodeRef { name: "second name".into(), uid: "2".into() };
    let rows = [
        (false, node(), true, vec![node()]),
        (false, successor.clone(), true, vec![successor]),
        (false, second_name.clone(), false, vec![node(), second_name.clone()]),
        (true, node(), false, vec![node()]),
        (true, second_name.clone(), false, vec![second_name]),
    ];
    for (draining, registered, stays_verified, nodes) in rows {
        let mut rig = Rig::inheriting(Record { draining, ..record(singles(0, 1, 0)) });
        rig.pool.register(registered, rig.pool.settings(), rig.now);
        assert_eq!(rig.pool.is_verified(), stays_verified);
        assert_eq!(rig.pool.nodes(), nodes);
        assert!(!rig.pool.is_draining());
    }
}

#[test]
fn a_pool_drains_when_its_last_node_goes_and_reads_ec2_first() {
    let second = NodeRef { name: "second name".into(), uid: "2".into() };
    let mut rig = Rig::inheriting(Record { nodes: vec![second, node()], ..record(singles(0, 1, 0)) });
    assert!(rig.pool.deregister("2", rig.now));
    assert!(!rig.pool.is_draining() && !rig.pool.wants_describe(rig.now));
    assert!(rig.pool.deregister(&node().uid, rig.now));
    assert!(rig.pool.is_draining() && rig.pool.wants_describe(rig.now));
    assert_eq!(rig.pool.nodes(), [node()]);
    rig.request("web");
    assert!(!rig.pool.has_claim(&"web".into()));
    rig.describe(&[single(0)]);
    assert!(rig.pool.deregister(&node().uid, rig.now));
    assert!(!rig.pool.wants_describe(rig.now));
}

#[test]
fn a_lack_of_prefixes_is_forgotten_only_when_the_mode_changes() {
    for (mode, starved) in [(Prefix, Some(Cause::NoFreePrefix)), (Secondary, None)] {
        let mut rig = Rig::new(settings(Prefix, 1, 0), 9, Holdings::default());
        assert!(rig.mutation().is_some());
        rig.reply(Err(Failure::NoFreePrefix));
        rig.pool.register(node(), settings(mode, 2, 0), rig.now);
        assert_eq!(rig.pool.starved(rig.now), starved);
    }
}
