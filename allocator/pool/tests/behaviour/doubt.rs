//! What a doubted pool serves, and when.

use std::time::Duration;

use berth_pool::*;

use crate::fixtures::*;
use crate::harness::*;

fn singles_up_to(count: usize) -> Vec<Slot> {
    (0..count).map(single).collect()
}

/// A pool with no ledger, just after its first write, Describe and sync.
fn taking_over(shown: &[Slot], pods: &[LivePod]) -> Harness {
    let mut harness = Harness::without_ledger();
    harness.describe(shown);
    harness.sync(pods);
    harness
}

impl Harness {
    fn rest(&mut self, pods: &[LivePod]) {
        self.wait(COOLDOWN);
        self.sync(pods);
    }
}

#[test]
fn an_idle_address_is_warm_only_once_no_describe_can_be_stale_and_a_sync_has_followed() {
    let mut harness = taking_over(&[single(0)], &[]);
    harness.rest(&[]);
    harness.wait(STALENESS);
    harness.describe(&[single(0)]);
    assert_eq!(harness.stored().doubted, [single(0)]);
    assert_eq!(harness.wanted_action(), None, "an idle node costs no call");
    harness.wait(TICK);
    harness.describe(&[single(0)]);
    assert_eq!(harness.pool().counts().warm, 0);
    harness.sync(&[]);
    assert_eq!(harness.pool().counts().warm, 1);
}

#[test]
fn that_time_counts_from_the_first_write() {
    let mut harness = Harness::without_ledger();
    let first_write = harness.poll().unwrap();
    harness.now = harness.now + STALENESS;
    harness.finish(first_write);
    harness.wait(2 * COOLDOWN);
    harness.describe(&[single(0)]);
    assert_eq!(harness.stored().doubted, [single(0)]);
}

#[test]
fn no_pod_gets_an_address_that_another_controller_gave_back_just_before() {
    let mut harness = taking_over(&singles_up_to(9), &[]);
    let caller = harness.request("web");
    assert_eq!(harness.pool().cause(harness.now), Cause::Syncing);
    assert_eq!(harness.grant(), None, "nothing is given back before it has rested");
    harness.rest(&[]);
    assert_eq!(harness.answers, []);
    assert_eq!(harness.grant(), Some(Mutation::Unassign(singles_up_to(9))));
    harness.reply(Ok(Vec::new()));
    harness.grant().unwrap();
    harness.reply(Ok(vec![single(20)]));
    assert_eq!(harness.answer_to(caller), given(20));
}

#[test]
fn a_busy_node_needs_one_assign_and_then_gives_its_doubted_surplus_back() {
    let mut harness = taking_over(&singles_up_to(3), &[]);
    let caller = harness.request("web");
    assert_eq!(harness.grant(), Some(Mutation::Assign { kind: Mode::Secondary, count: 2 }));
    harness.reply(Ok(vec![single(5), single(6)]));
    assert_eq!(harness.answer_to(caller), given(5));
    harness.rest(&[live("web", 5)]);
    harness.wait(RELEASE_DELAY);
    assert_eq!(harness.grant(), Some(Mutation::Unassign(singles_up_to(3))));
}

#[test]
fn a_full_subnet_makes_a_waiting_pod_trade_a_doubted_address_in() {
    let mut harness = taking_over(&[single(0)], &[]);
    harness.rest(&[]);
    harness.request("web");
    while matches!(harness.grant(), Some(Mutation::Assign { .. })) {
        harness.reply(Err(Failure::SubnetFull));
    }
    assert_eq!(harness.stored().releasing, [single(0)]);
}

#[test]
fn a_reply_that_lists_the_whole_interface_proves_nothing_while_slots_are_doubted() {
    let mut harness = taking_over(&[single(0)], &[]);
    harness.request("web");
    harness.grant().unwrap();
    harness.reply(Ok(singles_up_to(3)));
    assert_eq!(harness.answers, []);
    assert_eq!(harness.stored().doubted, singles_up_to(3));
}

#[test]
fn after_such_a_reply_the_next_assign_waits_until_every_doubted_slot_has_gone() {
    let mut harness = taking_over(&[single(0)], &[]);
    let caller = harness.request("web");
    harness.grant().unwrap();
    harness.reply(Ok(singles_up_to(3)));
    harness.describe(&singles_up_to(3));
    assert_eq!(harness.grant(), None);
    harness.rest(&[]);
    assert_eq!(harness.grant(), Some(Mutation::Unassign(singles_up_to(3))));
    harness.reply(Ok(Vec::new()));
    harness.grant().unwrap();
    harness.reply(Ok(vec![single(20)]));
    assert_eq!(harness.answer_to(caller), given(20));
}

#[test]
fn a_prefix_that_a_live_pod_uses_needs_only_the_cool_down() {
    let prefixes = [slot(Mode::Prefix, 0), slot(Mode::Prefix, 1)];
    let pods = [LivePod { pod: pod("old"), address: prefixes[0].addresses().next(), reported: None }];
    let mut harness = taking_over(&prefixes, &pods);
    assert_eq!(harness.pool().counts().warm, 0);
    harness.rest(&pods);
    assert_eq!(harness.pool().counts().warm, 15);
    assert_eq!(harness.stored().doubted, [prefixes[1]]);
}

#[test]
fn a_pod_whose_annotation_a_restore_erased_is_told_the_address_that_its_kubelet_reports() {
    let pods = [LivePod { pod: pod("running"), address: None, reported: Some(address(1)) }];
    let mut harness = taking_over(&singles_up_to(2), &pods);
    let caller = harness.request("running");
    assert!(harness.pool().awaits_own_address(&"running".into()) && harness.pool().waiters().is_empty());
    harness.rest(&pods);
    assert_eq!(harness.answer_to(caller), given(1));
}

#[test]
fn it_is_told_no_other_though_the_restored_ledger_has_a_tombstone_or_a_describe_is_stale() {
    let pods = [LivePod { pod: pod("running"), address: None, reported: Some(address(1)) }];
    for released in [vec![single(1)], vec![]] {
        let holdings = Holdings { released, ..Holdings::default() };
        let mut harness = Harness::taking_over(Record { epoch: Some("earlier".into()), ..record(holdings) });
        harness.describe(&[]);
        harness.sync(&pods);
        let caller = harness.request("running");
        harness.rest(&pods);
        assert!(harness.pool().waiters().is_empty());
        harness.describe(&[single(1)]);
        harness.rest(&pods);
        assert_eq!(harness.answer_to(caller), given(1));
    }
}

#[test]
fn a_reply_that_lists_a_slot_which_a_doubted_pool_is_giving_back_proves_nothing_either() {
    let holdings = Holdings { released: vec![single(0)], ..Holdings::default() };
    let mut harness = Harness::taking_over(Record { epoch: Some("earlier".into()), ..record(holdings) });
    harness.wait(TICK);
    harness.describe(&[single(0)]);
    harness.sync(&[]);
    harness.request("web");
    assert_eq!(harness.grant(), Some(Mutation::Assign { kind: Mode::Secondary, count: 2 }));
    harness.reply(Ok(singles_up_to(3)));
    assert_eq!(harness.answers, []);
}

#[test]
fn a_claim_that_its_pod_never_got_ends_only_once_the_pod_has_another_address() {
    let holdings = Holdings { claims: vec![claim(0, "waiting"), claim(1, "served")], ..singles(0, 3, 0) };
    let mut harness = Harness::taking_over(Record { epoch: Some("earlier".into()), ..record(holdings) });
    let pods = [LivePod { pod: pod("waiting"), address: None, reported: None }, live("served", 2)];
    harness.describe(&singles_up_to(3));
    harness.sync(&pods);
    assert_eq!(harness.stored().claims.len(), 3);
    harness.rest(&pods);
    harness.wait(TIMING.ledger_lag());
    assert_eq!(harness.stored().claims, [claim(0, "waiting"), claim(2, "served")]);
}

#[test]
fn the_next_leader_of_the_epoch_serves_what_was_assigned_and_goes_on_doubting_the_rest() {
    let mut first = taking_over(&[single(0)], &[]);
    first.request("web");
    first.grant().unwrap();
    first.reply(Ok(vec![single(5), single(6)]));
    let mut next = Harness::taking_over(Record { writer: "first".into(), ..first.pool().record(first.now) });
    let caller = next.request("api");
    assert_eq!(next.answer_to(caller), given(6));
    next.describe(&[0, 1, 5, 6].map(single));
    assert_eq!(next.stored().doubted, singles_up_to(2));
}

#[test]
fn only_an_instance_that_is_known_to_be_new_serves_what_it_was_launched_with() {
    let began = tenure().began;
    for (launched, is_new) in
        [(Some(began + Duration::from_secs(1)), true), (Some(began), false), (None, false)]
    {
        let mut harness = Harness::adopting_launched(launched, None);
        let caller = harness.request("web");
        harness.describe(&singles_up_to(9));
        harness.sync(&[]);
        assert_eq!(harness.answer_to(caller), given(0).filter(|_| is_new));
        assert_eq!(harness.wanted_action(), None);
    }
}

#[test]
fn an_address_that_another_pool_claims_is_withheld_and_then_quarantined() {
    let mut harness = Harness::holding(singles(0, 1, 0));
    harness.machine.avoid(|claimed| claimed == address(0), harness.now);
    assert_eq!(harness.pool().capacity(), interface().slots - 1);
    let caller = harness.request("web");
    harness.wait(STALENESS);
    harness.machine.avoid(|_| false, harness.now);
    harness.wait(COOLDOWN - TICK);
    harness.sync(&[]);
    assert_eq!(harness.answers, []);
    harness.wait(TICK);
    harness.sync(&[]);
    assert_eq!(harness.answer_to(caller), given(0));
}

#[test]
fn a_new_instance_stays_new_when_the_reply_to_its_first_write_is_lost() {
    let mut harness = Harness::adopting_launched(Some(tenure().began + Duration::from_secs(1)), None);
    let (call, seal) = harness.poll().unwrap();
    harness.serve(call, seal);
    harness.machine.ledger_replied(LedgerOutcome::Failed, harness.now);
    harness.wait(COOLDOWN);
    harness.describe(&singles_up_to(9));
    harness.sync(&[]);
    assert_eq!(harness.pool().counts().warm, 9);
}
