//! The guarantees. G1 to G3 are judged from the pods and the ENIs alone.
//!
//! An address is excused only where it met one of the known limits: an outsider or a frozen
//! leader unassigned it, or its ledger's newest state was lost and an allocator that had never seen
//! that state went on from the older one. Its pod must then have been warned. So must a pod that a
//! restore brought back after its address had gone.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use berth_pool::{Cause, Claim, Failure, Holdings, Ledger, Mode, Pool, Record, Slot, Waiter};

use crate::world::{
    COOLDOWN, Count, ENDS_AT, Loss, Millis, Node, Pod, SETTLED_AT, SKEW_PERCENT, World, serial_of,
};

/// The cool-down as the fastest clock measures it.
const SHORTEST_COOLDOWN: Millis = COOLDOWN * 100 / (100 + SKEW_PERCENT) - 1;
const WARM_IN_FALLBACK: usize = 3;

/// The slots of the node's ENI in which its ledger has no claim, and which it does not leave alone.
fn idle_slots(node: &Node) -> Vec<Slot> {
    let claims = || node.record().into_iter().flat_map(|record| &record.holdings.claims);
    let is_idle = |slot: &Slot| !claims().any(|claim| slot.addresses().contains(&claim.address));
    let is_left_alone =
        |slot: &Slot| node.record().is_some_and(|it| it.holdings.left_alone().any(|it| it == *slot));
    node.eni.slots().iter().copied().filter(|slot| is_idle(slot) && !is_left_alone(slot)).collect()
}

fn claims_of(pod: &Pod, ledger: &Ledger) -> impl Iterator<Item = Ipv4Addr> {
    let claims = ledger.stored.record.holdings.claims.iter();
    claims.filter(|claim| claim.pod == pod.identity).map(|claim| claim.address)
}

fn newest_sealed(node: &Node) -> Option<&Ledger> {
    let history = node.ledger_history.iter().filter_map(|state| state.ledger.as_ref());
    history.rev().find(|ledger| ledger.serial().is_some())
}

/// What must hold at every moment.
impl World {
    pub fn note_end(&mut self, serial: usize, pod: &Pod) {
        self.evidence.erased_annotations.remove(&serial);
        let Some(address) = pod.annotation else { return };
        let mut claims = self.nodes[pod.node].record().into_iter().flat_map(|record| &record.holdings.claims);
        let is_adopted = claims.any(|claim| claim.pod == pod.identity && claim.address == address);
        // Berth cannot cool an address for a pod that came and went behind its back.
        let is_known = is_adopted || !self.evidence.foreign_pods.contains(&serial);
        if is_known && !self.evidence.stranded.contains(&serial) {
            self.evidence.freed_at.insert(address, self.now);
        }
    }

    /// The ledger is about to be deleted or rolled back. It takes with it its tombstones and the
    /// claims that no annotation shows.
    pub fn note_loss(&mut self, index: usize) {
        let node = &self.nodes[index];
        let mut slots = node.eni.ghosts(self.now);
        if let Some(Record { holdings, .. }) = node.record() {
            slots.extend(holdings.releasing.iter().chain(&holdings.released));
            let is_shown = |claim: &&Claim| self.holder(claim.address) == Some(serial_of(&claim.pod));
            let unannounced = holdings.claims.iter().filter(|claim| !is_shown(claim));
            slots.extend(unannounced.map(|claim| Slot::single(claim.address)));
        }
        let erased = self.evidence.erased_annotations.iter();
        let on_this_node =
            erased.filter(|(serial, _)| self.pods.get(serial).is_some_and(|pod| pod.node == index));
        slots.extend(on_this_node.map(|(_, address)| Slot::single(*address)));
        let newest = newest_sealed(node);
        let has_seen_newest = |allocator: &usize| {
            let was_shown = |ledger: &Ledger| {
                self.evidence.shown.contains(&(*allocator, ledger.stored.version.0.clone()))
            };
            newest.is_none_or(was_shown) && !self.evidence.forked.contains(&(*allocator, index))
        };
        let informed = self.allocators.keys().copied().filter(has_seen_newest).collect();
        self.evidence.losses.push(Loss { node: index, informed, slots });
    }

    pub fn note_work_on_ledger(&mut self, allocator: usize, node: usize) {
        let is_unseen = |loss: &mut Loss| loss.node == node && !loss.informed.contains(&allocator);
        let unseen: Vec<_> = self.evidence.losses.extract_if(.., is_unseen).collect();
        for loss in unseen {
            self.totals.add(Count::LossesExcused);
            let others = self.allocators.keys().filter(|other| **other != allocator);
            self.evidence.forked.extend(others.map(|other| (*other, node)));
            for slot in loss.slots {
                self.evidence.excuse(slot);
            }
        }
    }

    /// The writer had seen whatever is still lost, so the ledger must be whole again.
    pub fn note_sealed_write(&mut self, node: usize) {
        for _ in self.evidence.losses.extract_if(.., |loss| loss.node == node) {
            self.totals.add(Count::LossesMadeGood);
        }
    }

    /// The pods are about to go back to how they are in `snapshot`.
    pub fn note_erased_annotations(&mut self, snapshot: &BTreeMap<usize, Pod>, ledgers: &[Option<Ledger>]) {
        for (serial, restored) in snapshot {
            let address = self.pods.get(serial).and_then(|pod| pod.annotation);
            let Some(address) = address.filter(|_| restored.annotation.is_none()) else { continue };
            // If the address's last holder comes back with its annotation or its claim, that is a known limit.
            let has_claim =
                |pod| ledgers.iter().flatten().any(|it| claims_of(pod, it).any(|it| it == address));
            let mut others = snapshot.values().filter(|pod| pod.identity != restored.identity);
            if !others.any(|pod| pod.annotation == Some(address) || has_claim(pod)) {
                self.evidence.erased_annotations.insert(*serial, address);
            }
            let node = &self.nodes[restored.node];
            let is_claimed =
                newest_sealed(node).is_some_and(|it| claims_of(restored, it).any(|it| it == address));
            let history = node.ledger_history.iter().flat_map(|state| &state.ledger);
            let had_another = history.flat_map(|it| claims_of(restored, it)).any(|other| other != address);
            if !is_claimed || had_another {
                self.evidence.lost_claims.insert(*serial);
            }
        }
    }

    /// The node's ledger is about to become `backup`. If that is of another history, nobody can tell which
    /// came first. Its tombstones then stand against the claims on their addresses.
    pub fn note_backup(&mut self, node: usize, backup: &Ledger) {
        let history = |ledger: &Ledger| ledger.seal.as_ref().map(|seal| seal.history.clone());
        let Some(newest) = newest_sealed(&self.nodes[node]).filter(|it| history(it) != history(backup))
        else {
            return;
        };
        let Holdings { releasing, released, .. } = &backup.stored.record.holdings;
        let has_tombstone = |claim: &&Claim| {
            releasing.iter().chain(released).any(|it| it.addresses().contains(&claim.address))
        };
        let overruled = newest.stored.record.holdings.claims.iter().filter(has_tombstone);
        self.evidence.lost_claims.extend(overruled.map(|claim| serial_of(&claim.pod)));
    }

    /// Another controller cannot see claims, so it may give one away. That claim's pod needs another address.
    pub fn note_foreign_annotation(&mut self, pod: usize, address: Ipv4Addr) {
        self.evidence.foreign_pods.insert(pod);
        let ledgers = self.nodes[self.pods[&pod].node].ledger_history.iter().flat_map(|state| &state.ledger);
        let claims = ledgers.flat_map(|ledger| &ledger.stored.record.holdings.claims);
        let overruled = claims.filter(|claim| claim.address == address).map(|claim| serial_of(&claim.pod));
        self.evidence.lost_claims.extend(overruled);
    }

    /// A pod that lost only its annotation must be told the address that it runs with.
    pub fn check_annotation_is_the_same(&mut self, pod: usize, address: Ipv4Addr) {
        let Some(erased) = self.evidence.erased_annotations.remove(&pod) else { return };
        let is_unknowable =
            self.evidence.foreign_pods.contains(&pod) || self.evidence.lost_claims.contains(&pod);
        if !self.is_excused(erased) && !is_unknowable {
            assert_eq!(address, erased, "G7: pod {pod} runs with another address");
            self.totals.add(Count::AnnotationsWrittenAgain);
        }
    }

    pub fn note_stranded_pods(&mut self) {
        for (&serial, pod) in &self.pods {
            if pod.annotation.is_some_and(|address| !self.nodes[pod.node].eni.holds(address)) {
                self.evidence.stranded.insert(serial);
            }
        }
    }

    /// The pods whose annotations the guarantees cover.
    fn running_pods(&self) -> impl Iterator<Item = (usize, &Pod)> {
        let pods = self.pods.iter().map(|(serial, pod)| (*serial, pod));
        pods.filter(|(serial, _)| !self.evidence.stranded.contains(serial))
    }

    fn holder(&self, address: Ipv4Addr) -> Option<usize> {
        self.running_pods().find(|(_, pod)| pod.annotation == Some(address)).map(|(serial, _)| serial)
    }

    fn has_cooled(&self, address: Ipv4Addr) -> bool {
        self.evidence.freed_at.get(&address).is_none_or(|freed| self.now - freed >= SHORTEST_COOLDOWN)
    }

    fn is_excused(&self, address: Ipv4Addr) -> bool {
        self.evidence.excused.contains(&address)
    }

    pub fn is_reusable(&self, address: Ipv4Addr) -> bool {
        self.holder(address).is_none() && self.has_cooled(address)
    }

    pub fn check_reuse(&self, pod: usize, address: Ipv4Addr) {
        let may_reuse = self.is_excused(address) || self.has_cooled(address);
        assert!(may_reuse, "G3: pod {pod} got {address} while it cooled");
    }

    pub fn check_release(&self, slot: Slot) {
        for address in slot.addresses().filter(|address| !self.is_excused(*address)) {
            assert_eq!(self.holder(address), None, "G2: {address} was given back under a pod");
            assert!(self.has_cooled(address), "G3: {address} was given back while it cooled");
        }
    }

    pub fn check_safety(&self) {
        for (serial, pod) in self.running_pods() {
            if let Some(address) = pod.annotation.filter(|address| !self.is_excused(*address)) {
                assert_eq!(self.holder(address), Some(serial), "G1: two pods hold {address}");
                let is_on_eni = self.nodes[pod.node].eni.holds(address);
                assert!(is_on_eni, "G2: pod {serial} holds {address}, which its ENI does not");
            }
        }
    }

    /// A pod that did not request an address is never served while one that did is left waiting.
    pub fn check_order_of_service(&self, waiters_before: &[Waiter], pool: &Pool) {
        let unrequested = |waiter: &Waiter| self.pods.get(&serial_of(&waiter.pod)).map(|pod| pod.unrequested);
        let still_waits = |before: &Waiter| pool.waiters().iter().any(|waiter| waiter.pod == before.pod);
        let mut served = waiters_before.iter().filter(|waiter| waiter.is_present() && !still_waits(waiter));
        if served.any(|waiter| unrequested(waiter) == Some(true)) {
            let mut left = pool.waiters().iter().filter(|waiter| waiter.is_present());
            assert!(!left.any(|waiter| unrequested(waiter) == Some(false)), "an unrequested pod went first");
        }
    }

    /// Once all has settled, the only mutation left is the probe of a subnet that is short.
    pub fn check_mutation_is_needed(&self, node: usize, failure: Option<Failure>) {
        let is_probe = matches!(failure, Some(Failure::SubnetFull | Failure::NoFreePrefix));
        assert!(!(SETTLED_AT..=ENDS_AT).contains(&self.now) || is_probe, "node {node} still changes its ENI");
    }

    /// Once all has settled there is one writer, so a read shows that it took its own write for another's.
    pub fn check_read_is_needed(&self, node: usize) {
        assert!(
            !(SETTLED_AT..=ENDS_AT).contains(&self.now),
            "the ledger of node {node} is read for no reason"
        );
    }
}

/// What must hold at the end.
impl World {
    pub fn check_convergence(&mut self) {
        assert_eq!(self.allocators.len(), 1);
        for node in 0..self.nodes.len() {
            self.check_nothing_leaks(node);
            self.check_shortage_is_true(node);
            self.check_reserve_is_restored(node);
        }
        for (serial, pod) in &self.pods {
            if pod.annotation.is_none() && self.nodes[pod.node].managed {
                self.check_wait_is_explained(*serial, pod);
            } else if self.has_drifted(pod) {
                assert!(self.evidence.warned.contains(serial), "pod {serial} was not warned");
                self.totals.add(Count::DriftReportsRequired);
            }
        }
    }

    fn has_pool(&self, node: usize) -> bool {
        self.allocators.values().any(|allocator| allocator.drivers.contains_key(&node))
    }

    fn has_drifted(&self, pod: &Pod) -> bool {
        let Some(address) = pod.annotation else { return false };
        let node = &self.nodes[pod.node];
        let holders =
            self.pods.values().filter(|other| other.node == pod.node && other.annotation == pod.annotation);
        self.has_pool(pod.node) && (holders.count() > 1 || !node.eni.holds(address))
    }

    fn check_wait_is_explained(&self, serial: usize, pod: &Pod) {
        let node = &self.nodes[pod.node];
        let allocator = self.allocators.values().next().unwrap();
        let pool = allocator.drivers[&pod.node].machine.pool();
        let cause = pool.cause(allocator.clock.at(self.now));
        assert_eq!(pool.counts().warm, 0, "G5: pod {serial} waits though an address is warm");
        if node.eni.slots().len() == node.interface.slots {
            return assert_eq!(cause, Cause::NodeFull, "G5: pod {serial}");
        }
        assert_eq!(self.free_addresses(), 0, "G5: pod {serial} waits though a slot is free");
        let pooled = (0..self.nodes.len()).filter(|index| self.has_pool(*index));
        let spare: Vec<_> = pooled.flat_map(|index| idle_slots(&self.nodes[index])).collect();
        assert_eq!(spare, [], "G5: pod {serial} waits though another node has addresses to spare");
        assert_eq!(cause, Cause::SubnetFull, "G5: pod {serial}");
    }

    /// A node is out of addresses if its pod waits for the subnet, and is not while the subnet has any.
    fn check_shortage_is_true(&mut self, node: usize) {
        let allocator = self.allocators.values().next().unwrap();
        let Some(driver) = allocator.drivers.get(&node) else { return };
        let pool = driver.machine.pool();
        let waits_for_subnet =
            !pool.waiters().is_empty() && pool.cause(allocator.clock.at(self.now)) == Cause::SubnetFull;
        match pool.out_of_addresses() {
            None => assert!(!waits_for_subnet, "node {node} hides that it is out of addresses"),
            Some(Cause::SubnetFull) => {
                assert_eq!(self.free_addresses(), 0, "node {node} is not out of addresses");
                self.totals.add(Count::NodesOutOfAddresses);
            }
            Some(_) => assert_eq!(pool.mode(), Mode::Prefix, "node {node} is not out of addresses"),
        }
    }

    /// Prefixes are left out, since faults can make them look as if EC2 did not count them.
    fn check_reserve_is_restored(&mut self, node: usize) {
        if self.has_pool(node) && self.free_addresses() < self.subnet_reserve {
            let mut idle = idle_slots(&self.nodes[node]);
            idle.retain(|slot| slot.kind() == Mode::Secondary);
            assert!(idle.is_empty(), "node {node} keeps {idle:?} from the reserve");
            self.totals.add(Count::PoolsEmptiedForTheReserve);
        }
    }

    fn check_nothing_leaks(&self, index: usize) {
        let node = &self.nodes[index];
        let Some(Record { holdings, .. }) = node.record() else {
            return assert!(!node.managed, "G5: node {index} has no ledger");
        };
        if !self.has_pool(index) {
            let is_unproven = node.ledger().is_some_and(|ledger| ledger.serial().is_none());
            return assert!(is_unproven && !node.managed, "G4: the ledger of node {index} has no pool");
        }
        assert_eq!(holdings.releasing.iter().find(|slot| !node.eni.slots().contains(slot)), None, "G4");
        for claim in &holdings.claims {
            let is_live = self.pods.values().any(|pod| pod.identity == claim.pod && pod.node == index);
            assert!(is_live, "G4: {claim:?} outlives its pod");
        }
        let mode = node.interface.mode(self.settings_of(index).mode);
        let (idle, of_other_kind): (Vec<Slot>, Vec<Slot>) =
            idle_slots(node).iter().partition(|slot| slot.kind() == mode);
        assert!(
            of_other_kind.len() <= self.most_stand_ins(node, mode),
            "G4: node {index} keeps {of_other_kind:?}"
        );
        let in_use = holdings.held.iter().filter(|slot| slot.kind() == mode && !idle.contains(slot)).count();
        let most = if node.managed { self.most_idle_slots(index, mode, in_use) } else { 0 };
        assert!(idle.len() <= most, "G4: node {index} keeps {idle:?}");
        assert!(node.managed || !holdings.claims.is_empty(), "G4: the ledger of node {index} stays");
        assert!(!node.eni.terminated, "G4: the ledger of node {index} outlives its instance");
    }

    /// Single addresses go on standing in for a prefix that the reserve leaves no room for.
    fn most_stand_ins(&self, node: &Node, mode: Mode) -> usize {
        let fits_prefix = self.free_addresses() >= self.subnet_reserve + Mode::Prefix.addresses_per_slot();
        if node.managed && mode == Mode::Prefix && !fits_prefix { WARM_IN_FALLBACK } else { 0 }
    }

    fn most_idle_slots(&self, node: usize, mode: Mode, in_use: usize) -> usize {
        let settings = self.settings_of(node);
        if mode == Mode::Prefix {
            return settings.warm_prefixes.unwrap_or(1).max(1) as usize;
        }
        let minimum = settings.minimum_addresses.unwrap_or(3) as usize;
        let warm = settings.warm_addresses.unwrap_or(3).max(1) as usize;
        warm.max(minimum.saturating_sub(in_use))
    }
}
