//! One run: a phase of faults, in which safety is checked, and a healed one, in which all must settle.

use crate::world::{Count, ENDS_AT, EPILOGUE, Event, HEALS_AT, Millis, Totals, World};

pub fn run(seed: u64, trace: bool) -> Totals {
    let mut world = World::new(seed, trace);
    world.change_settings();
    for _ in 0..world.rng.usize(2..=3) {
        world.launch_instance();
    }
    world.start_allocator(false);
    for event in [Event::Churn, Event::Mishap, Event::Reconcile, Event::Resync] {
        world.after(0, event);
    }
    run_until(&mut world, HEALS_AT);
    world.heal();
    run_until(&mut world, ENDS_AT);
    world.check_convergence();
    let others_addresses = world.add_addresses_at_rest();
    run_until(&mut world, ENDS_AT + EPILOGUE);
    world.check_are_left_alone(&others_addresses);
    world.totals
}

fn run_until(world: &mut World, end: Millis) {
    while let Some(event) = world.next_event(end) {
        world.log(format_args!("{event:?}"));
        // Only these can change a pod's address or what an ENI holds.
        let is_visible = matches!(
            event,
            Event::Mishap
                | Event::Ec2 { .. }
                | Event::Patch { .. }
                | Event::Bind { .. }
                | Event::OtherController
                | Event::StoreRestored
        );
        step(world, event);
        world.totals.add(Count::Steps);
        if is_visible {
            world.check_safety();
        }
    }
}

fn step(world: &mut World, event: Event) {
    match event {
        _ if world.api_server_is_down && event.needs_api_server() => {}
        Event::Churn | Event::Mishap | Event::OtherController if world.api_server_is_down => {
            world.after(500, event)
        }
        Event::Recreate { node, backup } => world.recreate_ledger(node, backup),
        Event::StoreRestored => world.finish_restoring_store(),
        Event::Churn => world.churn(),
        Event::Mishap => world.cause_mishap(),
        Event::Reconcile => world.reconcile(),
        Event::Resync => world.resync(),
        Event::Deliver { allocator, message } => world.deliver(allocator, message),
        Event::Ledger { request, call, seal } => world.serve_ledger(request, call, seal),
        Event::Ec2 { request, call } => world.serve_ec2(request, call),
        Event::ListPods { allocator, node, token } => world.list_pods(allocator, node, token),
        Event::Patch { pod, address } => world.annotate(pod, address),
        Event::Schedule { pod } => world.schedule(pod),
        Event::Bind { pod, node, address } => world.bind(pod, node, address),
        Event::Stop { allocator } => drop(world.allocators.remove(&allocator)),
        Event::Start { warm } => world.start_allocator(warm),
        Event::OtherController => world.run_other_controller(),
    }
}
