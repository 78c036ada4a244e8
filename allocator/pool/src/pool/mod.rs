//! One node's pool. It passes each event to the parts that own the rules.
//!
//! | Part | Answers |
//! |---|---|
//! | `Inventory` | Which slots are there, and what is each address used for? |
//! | `Trust` | Is the pool trusted or doubted? May it serve, assign and release? |
//! | `Omissions` | Which addresses in use has EC2 really lost? |
//! | `Commit` | What does the ledger say? |
//! | `Mutator` | How far has the one EC2 mutation come? |
//! | `Registration` | Which Nodes does it serve, with which settings? |
//! | `Waiters` | Which pod is next? |
//! | `Plan`, `Backoffs` | How much should it ask for or give back, and when? |
//! | `Shortage` | Should pods be sent elsewhere? |
//!
//! This file has the pool's life. Its other methods are in `pods`, `ledger`, `ec2` and `status`.
//! Only a [`crate::PoolMachine`] changes a pool. Others read it.

mod ec2;
mod ledger;
mod pods;
mod registration;
mod status;
mod symptoms;

use std::net::Ipv4Addr;

use crate::model::ec2::{Action, Failure};
use crate::model::holdings::Holdings;
use crate::model::ids::NodeRef;
use crate::model::interface::Interface;
use crate::model::slot::{Mode, Slot};
use crate::model::targets::{Settings, Targets};
use crate::model::tenure::Tenure;
use crate::model::time::Moment;
use crate::safety::commit::{Commit, Stored};
use crate::safety::inventory::Inventory;
use crate::safety::mutator::Mutator;
use crate::safety::omissions::Omissions;
use crate::safety::record::Record;
use crate::safety::trust::Trust;
use crate::sizing::backoffs::Backoffs;
use crate::sizing::next_call::NextCall;
use crate::sizing::plan::{Plan, PoolCounts};
use crate::sizing::shortage::Shortage;
use crate::waiters::Waiters;
use registration::{Registration, Removal};

#[derive(Debug)]
pub struct Pool {
    tenure: Tenure,
    rng: fastrand::Rng,
    interface: Interface,
    registration: Registration,
    inventory: Inventory,
    trust: Trust,
    omissions: Omissions,
    commit: Commit,
    mutator: Mutator,
    waiters: Waiters,
    plan: Plan,
    backoffs: Backoffs,
    shortage: Shortage,
    has_ended: bool,
}

impl Pool {
    /// A pool with no ledger.
    pub(crate) fn adopt(
        interface: Interface,
        node: NodeRef,
        settings: Settings,
        tenure: Tenure,
        seed: u64,
        now: Moment,
    ) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            interface,
            registration: Registration::new(node, settings),
            inventory: Inventory::default(),
            trust: Trust::doubted(tenure.timing, now, &mut rng),
            omissions: Omissions::default(),
            commit: Commit::default(),
            mutator: Mutator::new(tenure.timing),
            waiters: Waiters::default(),
            plan: Plan::new(tenure.timing.release_delay),
            backoffs: Backoffs::default(),
            shortage: Shortage::default(),
            has_ended: false,
            tenure,
            rng,
        }
    }

    /// For a pool that has just been adopted: nobody else can have used its instance.
    pub(crate) fn rule_out_a_past(&mut self, now: Moment) {
        self.trust = Trust::without_a_past(self.tenure.timing, now, &mut self.rng);
    }

    /// A pool from another allocator's ledger, whose record has passed [`Record::check`].
    pub(crate) fn inherit(stored: Stored, tenure: Tenure, seed: u64, now: Moment) -> Self {
        let Record { interface, nodes, settings, .. } = &*stored.record;
        let mut pool = Self::adopt(interface.clone(), nodes[0].clone(), *settings, tenure, seed, now);
        pool.load(stored, now);
        pool
    }

    /// Replaces memory with a sealed ledger. Pods that wait keep their places.
    fn load(&mut self, stored: Stored, now: Moment) {
        let record = stored.record.clone();
        self.interface = record.interface.clone();
        self.registration = Registration::restore(&record);
        self.inventory = Inventory::restore(&record.holdings, now, self.cooled(now));
        self.commit = Commit::at(stored);
        if record.epoch.as_ref() != Some(&self.tenure.epoch) {
            return self.doubt(None, now);
        }
        self.inventory.slots.presume_just_assigned(now);
        self.start_over();
        self.trust = Trust::inherited(record.is_complete, self.tenure.timing, now, &mut self.rng);
    }

    /// Keeps only what makes the pool more careful, of its last ledger and of one that it has `found` instead.
    fn doubt(&mut self, found: Option<&Holdings>, now: Moment) {
        let last_known = self.commit.last_known();
        let ledgers: Vec<_> = last_known.iter().map(|record| &record.holdings).chain(found).collect();
        self.inventory.doubt(&ledgers, &self.interface, now, self.cooled(now));
        self.start_over();
        self.trust = Trust::doubted(self.tenure.timing, now, &mut self.rng);
    }

    /// Drops what rested on the inventory as it was before.
    fn start_over(&mut self) {
        for claim in self.inventory.uses.claims() {
            self.waiters.leave(&claim.pod.uid);
        }
        self.plan.start_over();
        self.omissions = Omissions::default();
        self.backoffs = Backoffs::default();
        self.mutator.disown();
    }

    /// Takes in the limits that EC2 gives the instance now. They change when it is resized.
    pub(crate) fn resize(&mut self, interface: Interface) {
        if interface.eni == self.interface.eni && interface != self.interface {
            self.interface = interface;
            self.backoffs = Backoffs::default();
        }
    }

    pub(crate) fn register(&mut self, node: NodeRef, settings: Settings, now: Moment) {
        if settings.mode != self.settings().mode {
            self.backoffs.mode_changed();
        }
        // Pods under a new name, or from while the node was unmanaged, may hold addresses.
        if !self.registration.serves(&node.name) {
            self.trust.recheck(now, &mut self.rng);
        }
        self.registration.add(node, settings);
    }

    /// Says whether the pool knew this Node. Without its last one, the pool drains.
    pub(crate) fn deregister(&mut self, node_uid: &str, now: Moment) -> bool {
        let removal = self.registration.remove(node_uid);
        if removal == Removal::StartedDraining {
            // The instance is probably gone. If a read shows that, nothing needs unassigning.
            self.trust.reads.require(now);
        }
        removal != Removal::UnknownNode
    }

    /// Lets time pass, and serves whoever can be served.
    pub(crate) fn advance(&mut self, now: Moment) {
        let quarantine_ran_out = self.inventory.uses.cool(now);
        if quarantine_ran_out {
            self.trust.ask_for_sync(&mut self.rng);
        }
        self.trust.verify();
        self.trust.reads.want_second_look(self.omissions.needs_another_read(&self.inventory), now);
        self.waiters.expire(now);
        self.serve(now);
        if self.trust.may_serve() {
            self.shortage.take_stock(
                &self.stock(),
                self.backoffs.lacks_prefixes(),
                self.tenure.prefix_fallback,
            );
        }
        let stock = self.stock();
        self.plan.take_stock(&stock, now);
        if !self.plan.is_short() {
            self.backoffs.nothing_to_assign();
        }
        if [Mode::Secondary, Mode::Prefix].iter().all(|kind| self.plan.allowance(*kind, &stock) == 0) {
            self.backoffs.not_allowed_to_assign();
        }
        if stock.releasable == 0 {
            self.backoffs.nothing_to_unassign();
        }
    }

    /// When the pool next has something to do without further input.
    pub fn next_deadline(&self, now: Moment) -> Option<Moment> {
        let retries = self.backoffs.retries(&self.stock());
        let cooling = self.cooling().map(|(_, until)| until);
        cooling
            .chain(self.waiters.deadlines())
            .chain(self.commit.retry_at())
            .chain(self.commit.catch_up_at())
            .chain(self.trust.reads.due_at())
            .chain([retries.assign, retries.prefix, retries.unassign].into_iter().flatten())
            .chain(retries.unassign_is_overdue_at())
            .chain(self.plan.deadlines(now))
            .filter(|deadline| *deadline > now)
            .min()
    }

    /// The pool has drained, and its ledger is gone. It does nothing more, and should be dropped.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// When a cool-down that starts now ends.
    fn cooled(&self, now: Moment) -> Moment {
        now + self.tenure.timing.cooldown
    }

    /// Whether a slot that the inventory lacks cannot be Berth's, once any Assign in flight has been answered.
    fn knows_every_slot(&self) -> bool {
        self.trust.may_serve() && self.trust.is_settled()
    }

    fn is_lost(&self, address: Ipv4Addr) -> bool {
        self.omissions.is_confirmed(address, &self.inventory)
    }

    fn next_call(&self) -> NextCall<'_> {
        NextCall { stock: self.stock(), plan: &self.plan, backoffs: &self.backoffs, trust: &self.trust }
    }

    fn stock(&self) -> PoolCounts {
        let singles = self.inventory.census(Mode::Secondary);
        let prefixes = self.inventory.census(Mode::Prefix);
        let assign_is_futile =
            self.plan.has_had_unclear_reply && singles.doubted_slots + prefixes.doubted_slots > 0;
        let empty_slots = self.interface.slots.saturating_sub(self.inventory.slots.occupied());
        PoolCounts {
            mode: self.mode(),
            targets: Targets::new(self.settings(), self.mode()),
            singles,
            prefixes,
            free_slots: if assign_is_futile { 0 } else { empty_slots },
            releasable: self.inventory.releasable().map(Slot::size).sum(),
            waiting: self.waiters().len(),
            is_draining: self.is_draining(),
            is_cordoned: self.settings().is_cordoned,
            is_falling_back: self.tenure.prefix_fallback && self.backoffs.lacks_prefixes(),
            is_probing: self.shortage.calls_for_probing(),
            subnet_is_short: self.backoffs.lacks_prefixes()
                || self.backoffs.failure(Action::Assign) == Some(Failure::SubnetFull),
        }
    }
}
