//! The last addresses of a subnet, which warm targets leave to others.

use std::time::Duration;

use berth_pool::Mode::{Prefix, Secondary};
use berth_pool::*;

use crate::fixtures::*;
use crate::neighbours::*;

fn with_reserve(reserve: usize, mut neighbours: Neighbours) -> Neighbours {
    neighbours.subnet.set_reserve(reserve);
    neighbours
}

fn assert_rests(neighbours: &mut Neighbours) {
    neighbours.run(MINUTE);
    let calls = (neighbours.assigns, neighbours.unassigns);
    neighbours.run(MINUTE * 5);
    assert_eq!((neighbours.assigns, neighbours.unassigns), calls);
}

#[test]
fn pools_that_fill_together_stop_at_the_reserve_even_if_the_count_lags() {
    for count_lag in [0, 16] {
        let mut neighbours = with_reserve(8, Neighbours::new(Secondary, 9, vec![Holdings::default(); 10]));
        neighbours.free_singles = 50;
        neighbours.count_lag = count_lag;
        neighbours.run_checking(MINUTE, |it| assert!(it.free_singles >= 8));
        assert_rests(&mut neighbours);
        assert_eq!((neighbours.free_singles, neighbours.unassigns), (8, 0));
    }
}

#[test]
fn the_fullest_pools_give_back_just_what_an_outsider_took() {
    for count_lag in [0, 16] {
        let holdings = [singles(7, 2, 0), singles(0, 9, 0), singles(4, 5, 0)];
        let mut neighbours = with_reserve(20, Neighbours::new(Secondary, 9, holdings));
        neighbours.free_singles = 9;
        neighbours.count_lag = count_lag;
        assert_rests(&mut neighbours);
        assert_eq!(neighbours.warm(), [2, 0, 3]);
        assert_eq!((neighbours.free_singles, neighbours.assigns), (20, 0));
    }
}

#[test]
fn a_waiting_pod_takes_from_the_reserve_and_nothing_more() {
    let mut neighbours = with_reserve(8, Neighbours::new(Secondary, 3, [Holdings::default()]));
    neighbours.free_singles = 8;
    let callers = ["a", "b", "c", "d"].map(|name| neighbours.pools[0].request(name));
    neighbours.run(Duration::from_secs(1));
    assert!(callers.iter().all(|caller| neighbours.pools[0].answer_to(*caller).is_some()));
    assert_rests(&mut neighbours);
    assert_eq!((neighbours.free_singles, neighbours.count_out()), (4, 0));
}

#[test]
fn prefixes_stop_at_the_reserve_and_go_back_for_it() {
    let mut neighbours = with_reserve(20, Neighbours::empty(5, Prefix));
    neighbours.free_singles = 10;
    neighbours.free_prefixes = 4;
    assert_rests(&mut neighbours);
    assert_eq!(neighbours.free_prefixes, 1);
    neighbours.free_singles = 0;
    assert_rests(&mut neighbours);
    assert_eq!((neighbours.free_prefixes, neighbours.unassigns), (2, 1));
}

#[test]
fn prefixes_from_space_that_ec2_does_not_count_are_no_part_of_the_reserve() {
    let mut neighbours = with_reserve(20, Neighbours::empty(5, Prefix));
    neighbours.counts_prefixes = false;
    neighbours.free_singles = 40;
    neighbours.free_prefixes = 10;
    assert_rests(&mut neighbours);
    assert_eq!(neighbours.warm(), [16; 5]);
    neighbours.free_singles = 0;
    assert_rests(&mut neighbours);
    assert_eq!(neighbours.warm(), [16; 5]);
}

#[test]
fn single_addresses_that_stand_in_for_a_prefix_stay_at_the_edge_of_the_reserve() {
    let mut neighbours = with_reserve(100, Neighbours::empty(1, Prefix));
    neighbours.free_singles = 117;
    assert_rests(&mut neighbours);
    assert_eq!(neighbours.warm(), [3]);
}

#[test]
fn nodes_that_were_out_of_addresses_come_back_while_only_the_reserve_is_free() {
    let mut neighbours = with_reserve(8, Neighbours::empty(5, Secondary));
    neighbours.evict_a_pod();
    assert_eq!(neighbours.count_out(), 5);
    neighbours.free_singles = 2;
    assert_rests(&mut neighbours);
    assert_eq!((neighbours.count_out(), neighbours.free_singles), (0, 2));
}

#[test]
fn nodes_that_were_out_of_prefixes_do_not_pass_the_last_one_around() {
    let mut neighbours = with_reserve(8, Neighbours::new(Prefix, 1, vec![singles(8, 0, 0); 4]));
    neighbours.free_singles = 4;
    neighbours.evict_a_pod();
    neighbours.run(MINUTE);
    assert_eq!(neighbours.count_out(), 4);
    neighbours.free_prefixes = 1;
    assert_rests(&mut neighbours);
    assert_eq!((neighbours.count_out(), neighbours.free_prefixes), (0, 1));
}

#[test]
fn prefixes_count_again_as_soon_as_the_count_falls_by_one() {
    let mut subnet = Subnet::new(4096);
    subnet.set_reserve(8);
    let assign = Mutation::Assign { kind: Prefix, count: 1 };
    let at = |minutes| Moment::START + MINUTE * minutes;
    let headroom_after_prefix = |subnet: &mut Subnet, assigned_at, count, counted_at| {
        subnet.mutation_ended(&assign, None, assigned_at);
        subnet.counted(count, counted_at);
        subnet.headroom()
    };
    subnet.counted(20, at(0));
    let uncounted = headroom_after_prefix(&mut subnet, at(1), 20, at(2));
    // The reservation has run out, in a subnet that is too busy for a quiet count.
    let counted = headroom_after_prefix(&mut subnet, at(3), 4, at(3));
    let wants_a_prefix = |headroom| {
        let mut pool = Neighbours::empty(1, Prefix).pools.remove(0);
        pool.machine.limit_growth(headroom);
        pool.wait(MINUTE);
        pool.token.is_some()
    };
    assert!(wants_a_prefix(uncounted) && !wants_a_prefix(counted));
}

#[test]
fn an_assign_that_may_have_taken_effect_uses_its_headroom_up_and_makes_no_subnet_look_fuller() {
    let mut subnet = Subnet::new(256);
    subnet.set_reserve(8);
    subnet.counted(10, Moment::START);
    subnet.mutation_ended(
        &Mutation::Assign { kind: Secondary, count: 3 },
        Some(Failure::Unknown),
        Moment::START,
    );
    let mut at_the_reserve = Subnet::new(256);
    at_the_reserve.set_reserve(8);
    assert_eq!((subnet.headroom(), subnet.free()), (at_the_reserve.headroom(), Some(10)));
    subnet.counted(10, Moment::START + MINUTE);
    assert_ne!(subnet.headroom(), at_the_reserve.headroom());
}
