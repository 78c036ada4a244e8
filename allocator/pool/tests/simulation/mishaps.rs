//! What befalls the cluster: crashes, rivals, changes of settings, and nodes that come and go.

use berth_pool::{Advice, Interface, Mode, NodeRef, Settings, Slot};

use crate::world::*;

const MOST_INSTANCES: usize = 5;
const RESYNC_EVERY: Millis = 7_000;

impl World {
    pub fn cause_mishap(&mut self) {
        if self.is_healed() {
            return;
        }
        let node = self.rng.usize(..self.nodes.len());
        let mishap = self.rng.u8(..if self.faults.restores { 24 } else { 15 });
        self.log(format_args!("mishap {mishap} on node {node}"));
        match mishap {
            0..=2 => self.crash(),
            3..=5 => self.split_leadership(),
            6 => self.hand_over_to_another_controller(),
            7 => self.change_settings(),
            8 => self.toggle_management(node),
            9 => self.replace_instance(node),
            10 => drop(self.assign_as_administrator(node)),
            11 | 12 if self.faults.outsiders => self.unassign_as_outsider(node),
            13 | 14 => self.advise_at_random(node),
            15 => self.delete_ledger(node),
            16 | 17 => self.restore_ledger_in_place(node),
            18 => self.delete_and_recreate_ledger(node),
            19 if self.nodes.len() < MOST_INSTANCES => {
                self.launch_instance();
                self.copy_in_ledger_of_newest_instance();
            }
            20..=23 => self.back_up_or_restore_store(),
            _ => {}
        }
        // These come beside the other mishaps, so that none of those gets rarer.
        match self.rng.u8(..16) {
            0 => self.nodes[node].policy = self.rng.bool().then(|| self.any_settings()),
            1 => self.change_reserve(),
            _ => {}
        }
        let pause = self.rng.u64(500..8_000);
        self.after(pause, Event::Mishap);
    }

    /// No advice about the subnet, however wrong, may cost a guarantee.
    fn advise_at_random(&mut self, node: usize) {
        let Some(allocator) = self.any_allocator() else { return };
        let share = self.rng.bool().then(|| self.rng.usize(..3));
        let advice = Advice { share, holds_top_ups: self.rng.bool(), give_back: self.rng.usize(..40) };
        self.soon(Input::Advise(advice).to(allocator, node));
        self.after(RESYNC_EVERY, Input::Advise(Advice::default()).to(allocator, node));
    }

    fn crash(&mut self) {
        let Some(victim) = self.any_allocator() else { return };
        self.allocators.remove(&victim);
        let delay = self.rng.u64(..3_000);
        let warm = self.rng.u8(..3) > 0;
        self.after(delay, Event::Start { warm });
    }

    /// A second leader starts while the first, frozen or not, has no idea.
    fn split_leadership(&mut self) {
        let Some(old) = self.any_allocator() else { return };
        let overlap = self.rng.u64(500..15_000);
        if self.rng.bool() {
            self.allocator(old).frozen_until = self.now + self.rng.u64(..overlap);
        }
        self.after(overlap, Event::Stop { allocator: old });
        let warm = self.rng.u8(..4) > 0;
        self.start_allocator(warm);
    }

    /// As the manual says to go back: stop Berth, wait out the cool-down, start the other controller.
    fn hand_over_to_another_controller(&mut self) {
        if !self.allocators.is_empty() {
            self.allocators.clear();
            self.lease_is_held = false;
            self.hand_over_at = Some(self.now + LATEST_EFFECT + COOLDOWN);
            self.after(LATEST_EFFECT + COOLDOWN, Event::OtherController);
        }
    }

    /// It serves some of the waiting pods, and then Berth returns.
    pub fn run_other_controller(&mut self) {
        if self.hand_over_at.is_none_or(|at| self.now < at) {
            return;
        }
        // The manual's wait is for the calls that were under way.
        self.drop_events(|event| matches!(event, Event::Bind { .. }));
        let waiting = self.pods.iter().filter(|(_, pod)| pod.annotation.is_none());
        let waiting: Vec<_> = waiting.map(|(serial, pod)| (*serial, pod.node)).collect();
        for (pod, node) in waiting {
            let on_eni = self.nodes[node].eni.slots().iter().flat_map(|slot| slot.addresses());
            let free: Vec<_> = on_eni
                .filter(|address| {
                    self.is_reusable(*address) && !self.others.contains_key(&Slot::single(*address))
                })
                .collect();
            if let Some(address) = self.rng.choice(free)
                && self.rng.bool()
            {
                self.note_foreign_annotation(pod, address);
                self.annotate(pod, address);
            }
        }
        self.start_allocator(false);
    }

    /// Mostly to about what is free, so that the pools are at the reserve's edge.
    fn change_reserve(&mut self) {
        let near_the_edge = (self.free_addresses() + self.rng.usize(..30)).saturating_sub(20);
        self.subnet_reserve = if self.rng.u8(..4) == 0 { 0 } else { near_the_edge };
        for allocator in self.allocators.values_mut() {
            allocator.subnet.set_reserve(self.subnet_reserve);
        }
    }

    pub fn change_settings(&mut self) {
        self.settings = self.any_settings();
    }

    fn any_settings(&mut self) -> Settings {
        let mut target = |most| self.rng.bool().then(|| self.rng.u32(..=most));
        Settings {
            warm_addresses: target(3),
            minimum_addresses: target(3),
            warm_prefixes: target(2),
            mode: if self.rng.u8(..3) == 0 { Mode::Prefix } else { Mode::Secondary },
        }
    }

    fn toggle_management(&mut self, node: usize) {
        let uid = self.next_serial().to_string().into();
        let node = &mut self.nodes[node];
        node.managed = !node.managed && !node.eni.terminated && !node.is_foreign;
        if node.managed {
            node.identity.uid = uid;
        }
    }

    pub fn launch_instance(&mut self) {
        let index = self.nodes.len();
        let name = format!("node-{index}");
        let interface = Interface {
            instance: format!("i-{index}").parse().unwrap(),
            instance_type: "simulated".into(),
            eni: format!("eni-{index}").parse().unwrap(),
            subnet: "subnet-0".parse().unwrap(),
            subnet_cidr: "10.0.0.0/23".parse().unwrap(),
            primary_address: address(4 + index as u16),
            slots: self.rng.usize(2..=5),
            supports_prefixes: self.rng.u8(..5) > 0,
        };
        self.nodes.push(Node {
            identity: NodeRef { uid: name.as_str().into(), name: name.into() },
            managed: true,
            policy: None,
            is_foreign: false,
            interface,
            eni: Eni::default(),
            ledger_history: vec![LedgerState::default()],
        });
    }

    fn replace_instance(&mut self, node: usize) {
        if self.nodes.len() < MOST_INSTANCES {
            self.pods.retain(|_, pod| pod.node != node);
            self.nodes[node].managed = false;
            self.terminate(node);
            self.launch_instance();
        }
    }

    /// From here on one allocator runs, and every call works. A subnet of single addresses may stay short.
    pub fn heal(&mut self) {
        self.faults = Faults { vague_errors: self.faults.vague_errors, ..Faults::default() };
        let wants_prefixes = (0..self.nodes.len()).any(|node| self.settings_of(node).mode == Mode::Prefix);
        if wants_prefixes || self.rng.bool() {
            self.subnet_room = ROOMY_SUBNET;
        }
        while self.allocators.len() > 1 {
            self.allocators.pop_first();
        }
    }

    /// The periodic work that finds what faults have left behind.
    pub fn resync(&mut self) {
        self.after(RESYNC_EVERY, Event::Resync);
        if self.is_healed() {
            self.start_allocator(false);
        }
        let mut events = Vec::new();
        for (&allocator, process) in &self.allocators {
            events.push(Event::Deliver { allocator, message: Message::SubnetCounted(self.free_addresses()) });
            events.push(Event::Deliver { allocator, message: Message::OpenLedgers });
            for (&node, driver) in &process.drivers {
                events.push(Input::Resync.to(allocator, node));
                events.push(Event::ListPods { allocator, node, token: driver.machine.pool().sync_token() });
            }
        }
        for event in events {
            self.soon(event);
        }
    }
}
