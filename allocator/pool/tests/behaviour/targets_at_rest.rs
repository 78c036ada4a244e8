//! Where a pool settles once no pod waits and the release delay has passed.

use berth_pool::Mode::{Prefix, Secondary};
use berth_pool::{Holdings, Mutation, Settings};

use crate::fixtures::*;
use crate::harness::*;
use Change::{Create, Nothing, Release};

#[derive(Debug, PartialEq)]
enum Change {
    Create(usize),
    Release(usize),
    Nothing,
}

fn change(harness: &mut Harness) -> Change {
    harness.wait(RELEASE_DELAY);
    match harness.grant() {
        Some(Mutation::Assign { count, .. }) => Create(count),
        Some(Mutation::Unassign(slots)) => Release(slots.len()),
        None => Nothing,
    }
}

fn prefixes(used: &[usize]) -> Holdings {
    holdings(Prefix, &used.iter().map(|used| (*used, 0)).collect::<Vec<_>>())
}

fn whole_prefixes(warm: u32) -> Settings {
    Settings { mode: Prefix, warm_prefixes: Some(warm), ..Settings::default() }
}

#[test]
fn each_state_leads_to_the_documented_change() {
    let rows = [
        (settings(Secondary, 3, 3), 9, singles(0, 0, 0), Create(3)),
        (settings(Secondary, 3, 3), 9, singles(1, 2, 0), Create(1)),
        (settings(Secondary, 3, 3), 9, singles(7, 1, 0), Create(1)),
        (settings(Secondary, 1, 5), 9, singles(2, 6, 0), Release(3)),
        (settings(Secondary, 5, 10), 29, singles(0, 0, 0), Create(10)),
        (settings(Secondary, 15, 10), 29, singles(10, 10, 0), Create(5)),
        (settings(Prefix, 1, 3), 9, prefixes(&[]), Create(1)),
        (settings(Prefix, 1, 3), 9, prefixes(&[15]), Nothing),
        (settings(Prefix, 1, 3), 9, prefixes(&[16]), Create(1)),
        (settings(Prefix, 5, 3), 9, prefixes(&[12]), Create(1)),
        (settings(Prefix, 7, 20), 9, prefixes(&[]), Create(2)),
        (settings(Prefix, 7, 20), 9, prefixes(&[16, 10]), Create(1)),
        (whole_prefixes(2), 9, prefixes(&[1, 0]), Create(1)),
        (whole_prefixes(20), 9, prefixes(&[]), Create(9)),
        (settings(Prefix, 1, 3), 9, prefixes(&[2, 0, 0]), Release(2)),
        (settings(Prefix, 1, 3), 9, prefixes(&[1, 1, 1]), Nothing),
    ];
    for (row, (settings, slots, holdings, expected)) in rows.into_iter().enumerate() {
        assert_eq!(change(&mut Harness::new(settings, slots, holdings)), expected, "row {row}");
    }
}

#[test]
fn cooling_addresses_are_released_once_cooled() {
    let mut harness = Harness::new(settings(Secondary, 3, 3), 9, singles(0, 3, 2));
    assert_eq!(change(&mut harness), Nothing);
    harness.wait(COOLDOWN);
    assert_eq!(harness.grant(), None, "surplus is kept for the release delay");
    assert_eq!(change(&mut harness), Release(2));
}

#[test]
fn on_a_full_interface_a_pod_waits_for_the_first_cool_down() {
    let mut harness = Harness::new(settings(Secondary, 3, 3), 9, singles(6, 0, 3));
    harness.request("new");
    assert_eq!(change(&mut harness), Nothing);
    assert_eq!(harness.pool().cause(harness.now), berth_pool::Cause::Cooling);
    assert_eq!(harness.address_of("new"), None);
    harness.wait(COOLDOWN - RELEASE_DELAY);
    harness.settle();
    assert_eq!(harness.address_of("new").unwrap(), "10.0.1.6/19");
}

#[test]
fn a_draining_pool_releases_what_is_idle() {
    let rows = [
        (settings(Secondary, 3, 3), singles(2, 3, 1), Release(3)),
        (settings(Prefix, 1, 3), prefixes(&[1, 0]), Release(1)),
    ];
    for (settings, holdings, expected) in rows {
        let held = holdings.held.clone();
        let mut harness = Harness::new(settings, 9, holdings);
        assert!(harness.machine.deregister(&node().uid, harness.now));
        harness.describe(&held);
        assert_eq!(change(&mut harness), expected);
    }
}
