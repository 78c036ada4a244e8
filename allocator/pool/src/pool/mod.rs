//! One node's pool. It passes each event to the parts that own the rules.
//!
//! | Part | Answers |
//! |---|---|
//! | `Inventory` | Which slots are there, and what is each address used for? |
//! | `Trust` | May the pool serve, assign and release? |
//! | `Omissions` | Which addresses in use has EC2 really lost? |
//! | `Commit` | What does the ledger say? |
//! | `Mutator` | How far has the one EC2 mutation come? |
//! | `Registration` | Which Nodes does it serve, with which settings? |
//! | `Waiters` | Which pod is next? |
//! | `Plan`, `Backoffs` | How much should it ask for or give back, and when? |
//! | `Shortage` | Should pods be sent elsewhere? |
//!
//! A [`crate::PoolMachine`] calls these methods in the right order. Drivers use that.

mod backoffs;
mod mutator;
mod omissions;
mod outlook;
mod plan;
mod reads;
mod registration;
mod shortage;
mod symptoms;
mod trust;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::cause::Cause;
use crate::commit::{Commit, LedgerCall, LedgerReply, Stored, Verdict, Version};
use crate::ec2::{Action, Failure, Mutation, Want};
use crate::holdings::Holdings;
use crate::ids::{NodeRef, PodRef, PodUid};
use crate::interface::Interface;
use crate::inventory::{Counts, Exchange, Inventory};
use crate::probes::Probe;
use crate::record::Record;
use crate::reserve::Headroom;
use crate::slot::{Mode, Slot};
use crate::subnet::{Advice, Standing};
use crate::supply::Supply;
use crate::sync::{self, LivePod, SyncReport, SyncToken};
use crate::targets::{Settings, Targets};
use crate::tenure::Tenure;
use crate::time::Moment;
use crate::waiters::{TooManyWaiters, Waiter, Waiters};
use backoffs::Backoffs;
use mutator::Mutator;
use omissions::Omissions;
use outlook::Outlook;
use plan::{Plan, Stock};
use registration::{Registration, Removal};
use shortage::Shortage;
use symptoms::{SLOW_TOKEN, Symptoms};
use trust::{SyncProof, Trust};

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

/// Its life.
impl Pool {
    /// A pool with no ledger. It adopts whatever the ENI and the node's pods turn out to hold.
    pub fn adopt(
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
            trust: Trust::unverified(tenure.timing, now, &mut rng),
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

    /// A pool from another allocator's ledger, whose record has passed [`Record::check`].
    pub fn inherit(stored: Stored, tenure: Tenure, seed: u64, now: Moment) -> Self {
        let Record { interface, nodes, settings, .. } = &*stored.record;
        let mut pool = Self::adopt(interface.clone(), nodes[0].clone(), *settings, tenure, seed, now);
        pool.load(stored, now);
        pool
    }

    /// Replaces memory with the ledger. Pods that wait keep their places.
    fn load(&mut self, stored: Stored, now: Moment) {
        let record = &stored.record;
        self.interface = record.interface.clone();
        self.registration = Registration::restore(record);
        self.inventory = Inventory::restore(&record.holdings, now, self.cooled(now));
        self.start_over();
        if record.epoch.as_ref() == Some(&self.tenure.epoch) {
            self.trust = Trust::verified(self.tenure.timing, now, &mut self.rng);
            self.inventory.slots.presume_just_assigned(now);
        } else {
            self.trust = Trust::unverified(self.tenure.timing, now, &mut self.rng);
        }
        self.commit = Commit::at(stored);
    }

    /// Takes from ledgers that cannot be believed only what makes the pool more careful. It then
    /// neither serves nor releases until it has been checked against the pods and EC2.
    pub(crate) fn salvage(&mut self, ledgers: &[&Holdings], now: Moment) {
        self.inventory.salvage(ledgers, &self.interface, now, self.cooled(now));
        self.start_over();
        self.trust = Trust::unverified(self.tenure.timing, now, &mut self.rng);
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

    pub fn register(&mut self, node: NodeRef, settings: Settings, now: Moment) {
        if settings.mode != self.settings().mode {
            self.backoffs.mode_changed();
        }
        // Pods under a new name, or from while the node was unmanaged, may hold addresses.
        if !self.registration.serves(&node.name) {
            self.trust.doubt(now, &mut self.rng);
        }
        self.registration.add(node, settings);
    }

    /// Says whether the pool knew this Node. Without its last one, the pool drains.
    pub fn deregister(&mut self, node_uid: &str, now: Moment) -> bool {
        let removal = self.registration.remove(node_uid);
        if removal == Removal::StartedDraining {
            // The instance is probably gone. If a read shows that, nothing needs unassigning.
            self.trust.reads.require(now);
        }
        removal != Removal::UnknownNode
    }

    /// Lets time pass, and serves whoever can be served.
    pub fn advance(&mut self, now: Moment) {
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
            .chain(self.trust.reads.due_at())
            .chain([retries.assign, retries.prefix, retries.unassign].into_iter().flatten())
            .chain(self.plan.deadlines(now))
            .filter(|deadline| *deadline > now)
            .min()
    }

    /// The ledger is gone, whoever deleted it. The pool does nothing more, and should be dropped.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// When a cool-down that starts now ends.
    fn cooled(&self, now: Moment) -> Moment {
        now + self.tenure.timing.cooldown
    }
}

/// Pods.
impl Pool {
    /// Queues the pod, unless it has a claim already.
    pub fn request(&mut self, pod: PodRef, unrequested: bool, now: Moment) -> Result<(), TooManyWaiters> {
        if self.has_claim(&pod.uid) || self.awaits_own_address(&pod.uid) {
            return Ok(());
        }
        let is_new = self.waiters.join(pod, unrequested, now)?;
        if is_new {
            self.plan.pod_arrived(now);
        }
        Ok(())
    }

    /// Nobody is asking for this pod just now. It keeps its place for a moment.
    pub fn step_away(&mut self, uid: &PodUid, now: Moment) {
        self.waiters.step_away(uid, now);
    }

    fn serve(&mut self, now: Moment) {
        if !self.trust.may_serve() || self.is_draining() || self.waiters().is_empty() {
            return;
        }
        // A Describe may have made a pod's own claim good again.
        self.waiters.leave_if(|uid| self.inventory.address_of(uid).is_some());
        let mut warm = self.inventory.warm(self.mode());
        // The other kind is left to drain, unless pods would otherwise wait for long.
        if !self.outlook().can_grow(now) {
            warm.extend(self.inventory.warm(self.mode().other()));
        }
        let pods = self.waiters.take_front(warm.len());
        for (pod, address) in pods.into_iter().zip(warm) {
            self.inventory.uses.claim(address, pod);
        }
    }

    pub fn has_claim(&self, uid: &PodUid) -> bool {
        self.inventory.address_of(uid).is_some()
    }

    /// Whether the pod has a claim that only stale Describes may have omitted. A restore may have
    /// erased its annotation while it runs with that address, so it must not be given another.
    pub fn awaits_own_address(&self, uid: &PodUid) -> bool {
        self.trust.reads.may_lag() && !self.has_claim(uid) && self.inventory.has_sole_claim(uid)
    }

    /// Whether the pod has a good claim, but must wait for a cool-down under it.
    pub fn awaits_cool_down(&self, uid: &PodUid) -> bool {
        self.inventory.address_of(uid).is_some_and(|address| self.inventory.uses.is_cooling(address))
    }

    /// The pod's annotation value, but only once the ledger has its claim and the address has cooled.
    pub fn address_of(&self, uid: &PodUid) -> Option<Ipv4Net> {
        if !self.trust.may_serve() || self.awaits_cool_down(uid) {
            return None;
        }
        let address = self.inventory.address_of(uid)?;
        let is_stored = self.commit.guarantees(|record| {
            // An inherited record may be out of date. The first write of this epoch would then conflict.
            let is_of_this_epoch = record.epoch.as_ref() == Some(&self.tenure.epoch);
            let mut claims = record.holdings.claims.iter();
            is_of_this_epoch && claims.any(|claim| claim.address == address && claim.pod.uid == *uid)
        });
        is_stored.then(|| self.interface.annotation(address, self.inventory.slots.kind_of(address)))
    }

    /// Call only with proof that the pod has ended. Says whether it held an address.
    pub fn free(&mut self, uid: &PodUid, now: Moment) -> bool {
        self.waiters.leave(uid);
        self.inventory.uses.free(uid, self.cooled(now))
    }

    /// Set while the pool asks for a sync.
    pub fn sync_token(&self) -> Option<SyncToken> {
        self.trust.sync_token()
    }

    /// Takes in the node's live pods. Each annotation becomes a claim, whatever EC2 showed.
    pub fn sync(&mut self, token: Option<SyncToken>, pods: &[LivePod], now: Moment) -> SyncReport {
        for claim in sync::annotations(pods) {
            self.waiters.leave(&claim.pod.uid);
            self.inventory.uses.claim(claim.address, claim.pod);
        }
        match self.trust.sync_arrived(token) {
            SyncProof::None => {}
            // A pod that no sync ever listed may have held one of these until just now.
            SyncProof::First => self.inventory.uses.restart_quarantines(self.cooled(now)),
            SyncProof::Repeated => self.inventory.uses.vet(),
        }
        SyncReport::new(pods, &self.inventory, |address| self.is_lost(address))
    }

    fn is_lost(&self, address: Ipv4Addr) -> bool {
        self.omissions.is_confirmed(address, &self.inventory)
    }
}

/// The ledger.
impl Pool {
    pub fn record(&self, now: Moment) -> Record {
        // A creation has no version to conflict with, so it can land after the ledger has been
        // created and deleted again. It must then vouch for nothing.
        let vouches = self.trust.may_serve() && self.commit.exists();
        Record {
            interface: self.interface.clone(),
            nodes: self.nodes().to_vec(),
            draining: self.is_draining(),
            settings: self.settings(),
            writer: self.tenure.writer.clone(),
            epoch: vouches.then(|| self.tenure.epoch.clone()),
            holdings: self.inventory.holdings(),
            starved: self.starved(now),
        }
    }

    /// One call is in flight at a time. Whatever changes meanwhile shares the next one.
    pub fn next_ledger_call(&mut self, now: Moment) -> Option<LedgerCall> {
        if self.has_ended || !self.commit.is_ready(now) {
            return None;
        }
        let wanted = if self.may_retire() { None } else { Some(self.record(now)) };
        self.commit.begin(wanted, self.mutator.fence(), &self.tenure.epoch)
    }

    fn may_retire(&self) -> bool {
        let reads = &self.trust.reads;
        let is_spent = self.inventory.is_empty() && reads.is_settled() && self.mutator.is_idle();
        self.is_draining() && self.commit.exists() && (is_spent || reads.interface_is_missing())
    }

    pub fn ledger_replied(&mut self, reply: LedgerReply, now: Moment) {
        match self.commit.finish(reply, &self.tenure.writer, now, &mut self.rng) {
            Verdict::Stands => {}
            Verdict::Superseded(stored) => self.load(stored, now),
            Verdict::Vanished => self.has_ended = true,
        }
    }

    /// Someone else may have changed the ledger, so the next call reads it.
    pub fn reread_ledger(&mut self) {
        self.commit.reread();
    }

    pub(crate) fn rewrite_ledger(&mut self) {
        self.commit.rewrite();
    }

    /// Ends the call in flight. The ledger has this version, and no seal that can be believed.
    pub(crate) fn overwrite_ledger(&mut self, version: Version) {
        self.commit.overwrite(version);
    }

    pub(crate) fn set_awaited(&mut self, is_awaited: bool) {
        self.commit.is_unawaited = !is_awaited;
    }

    /// Whether another tenure wrote the record, and nobody has checked it in this epoch.
    pub(crate) fn is_of_earlier_epoch(&self, record: &Record) -> bool {
        record.writer != self.tenure.writer && record.epoch.as_ref() != Some(&self.tenure.epoch)
    }

    pub(crate) fn is_calling_ledger(&self) -> bool {
        self.commit.is_calling()
    }

    /// Whether the ledger has this Node registered, with the settings now in force.
    pub fn has_stored(&self, node: &NodeRef) -> bool {
        self.commit.guarantees(|record| {
            !record.draining && record.settings == self.settings() && record.nodes.contains(node)
        })
    }
}

/// EC2.
impl Pool {
    /// Whether a Describe is needed now, beside the periodic ones.
    pub fn wants_describe(&self, now: Moment) -> bool {
        self.trust.reads.due_at().is_some_and(|due| due <= now)
    }

    /// Takes in the ENI's slots, from a Describe that was sent at `asked`.
    pub fn described(&mut self, reply: Result<&[Slot], Failure>, asked: Moment, now: Moment) {
        let listing = match reply {
            Ok(listing) => listing,
            Err(failure) => return self.describe_failed(failure, now),
        };
        let shown = self.interface.slots_in(listing).collect();
        let describe = self.exchange(asked, now);
        self.inventory.compare(&shown, describe);
        // New slots may be those of the Assign in flight, whose reply spares them the quarantine.
        if !self.mutator.is_assigning() {
            self.inventory.discover(&shown, describe);
        }
        // EC2's words for a slot that is already gone are not documented, so the Describe decides.
        if self.mutator.is_idle() && self.backoffs.failure(Action::Unassign) == Some(Failure::Rejected) {
            self.inventory.slots.settle_releasing(&shown, now);
        }
        self.omissions.read(&self.inventory);
        self.trust.reads.describe_succeeded(asked);
    }

    fn describe_failed(&mut self, failure: Failure, now: Moment) {
        self.trust.reads.describe_failed(failure, now, &mut self.rng);
        if failure == Failure::NotFound && self.trust.reads.interface_is_missing() {
            // The ENI is gone, or not visible yet. Either way its slots are withheld.
            self.inventory.compare(&BTreeSet::new(), self.exchange(now, now));
            self.omissions.read(&self.inventory);
        }
    }

    /// The token that the pool needs next.
    pub fn want(&self, now: Moment) -> Option<Want> {
        let can_begin = !self.has_ended && self.commit.exists() && self.mutator.is_idle();
        if can_begin { self.outlook().want(now) } else { None }
    }

    pub(crate) fn probe(&self, action: Action) -> Option<Probe> {
        self.outlook().probe(action)
    }

    /// Spends a token on whatever is needed by now, which may be nothing.
    pub fn grant(&mut self, action: Action, now: Moment) {
        if self.want(now).is_none_or(|want| want.action != action) {
            return;
        }
        if action == Action::Assign
            && let Some(assign) = self.outlook().assign(now)
        {
            self.mutator.begin_assign(assign, now);
            return;
        }
        let stock = self.stock();
        for kind in [stock.mode.other(), stock.mode] {
            let count = self.plan.take_surplus(kind, &stock, now);
            self.inventory.start_releasing(kind, count);
        }
        self.mutator.begin_unassign(&self.commit, now);
    }

    /// The call to send now. The driver checks its Lease first, and never resends.
    pub fn next_mutation(&mut self, now: Moment) -> Option<Mutation> {
        if self.has_ended {
            return None;
        }
        // Asked again, because doubts may have arisen while the ledger was being written.
        let most = if self.trust.may_release() { self.backoffs.largest_unassign() } else { 0 };
        self.mutator.send(&self.commit, self.inventory.releasable(), most, now)
    }

    /// The mutation was never sent.
    pub(crate) fn mutation_withheld(&mut self) {
        self.mutator.finish();
    }

    /// Takes in the outcome of the mutation in flight. An Assign's reply lists slots.
    pub fn mutation_ended(&mut self, outcome: Result<&[Slot], Failure>, now: Moment) {
        match self.mutator.finish() {
            Some(Mutation::Assign { kind, count }) => match outcome {
                Ok(listing) => self.assign_answered(kind, count, listing, now),
                Err(failure) => self.assign_failed(kind, count, failure, now),
            },
            Some(Mutation::Unassign(slots)) => self.unassign_ended(&slots, outcome.err(), now),
            None => {
                self.trust.reads.require(now);
                self.trust.reads.unsettle(now);
            }
        }
    }

    fn assign_answered(&mut self, kind: Mode, count: usize, listing: &[Slot], now: Moment) {
        let listed: Vec<_> = self.interface.slots_in(listing).collect();
        let assign = self.exchange(self.mutator.granted_at(), now);
        let has_new_slots = self.inventory.assigned(&listed, count, assign);
        if has_new_slots {
            self.backoffs.assign_succeeded(kind);
        } else {
            self.assign_failed(kind, count, Failure::Unknown, now);
        }
    }

    fn assign_failed(&mut self, kind: Mode, count: usize, failure: Failure, now: Moment) {
        // EC2 does not promise that a refused Assign assigned nothing.
        self.trust.reads.unsettle(now);
        self.trust.reads.mutation_failed(failure, now);
        if matches!(failure, Failure::SubnetFull | Failure::NoFreePrefix) {
            self.backoffs.subnet_was_short(kind, count, failure, self.mode(), now, &mut self.rng);
        } else {
            self.backoffs.assign_failed(failure, now, &mut self.rng);
        }
    }

    fn unassign_ended(&mut self, slots: &[Slot], failure: Option<Failure>, now: Moment) {
        match failure {
            Some(Failure::NotAssigned) if slots.len() > 1 => self.backoffs.unassign_singly(),
            None | Some(Failure::NotAssigned) => {
                self.inventory.slots.unassigned(slots, now);
                self.backoffs.unassign_succeeded();
            }
            Some(failure) => {
                if failure == Failure::Unknown {
                    self.inventory.slots.contest(slots, self.cooled(now));
                }
                self.trust.reads.mutation_failed(failure, now);
                self.backoffs.unassign_failed(failure, now, &mut self.rng);
            }
        }
    }

    fn exchange(&self, sent: Moment, answered: Moment) -> Exchange {
        Exchange { sent, answered, timing: self.tenure.timing }
    }

    pub fn advise(&mut self, advice: Advice) {
        let room = |advice: Advice| advice.share.unwrap_or(usize::MAX);
        if room(advice) > room(self.plan.advice) {
            self.backoffs.subnet_has_room();
        }
        self.plan.advice = advice;
    }

    pub(crate) fn limit_growth(&mut self, headroom: Headroom) {
        self.plan.headroom = headroom;
    }

    /// The next Assign of single addresses provides for at least this many more pods, unless the subnet is tight.
    pub fn expect_pods(&mut self, count: usize) {
        self.plan.fewest_expected = count;
    }

    /// Before this time, only a waiting pod makes the pool grow.
    pub fn hold_top_ups(&mut self, until: Moment) {
        self.plan.no_top_up_before = until;
    }

    pub(crate) fn report_supply(&mut self, supply: Supply) {
        self.shortage.supply = supply;
    }
}

/// Looking at it.
impl Pool {
    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    pub fn nodes(&self) -> &[NodeRef] {
        self.registration.nodes()
    }

    pub fn settings(&self) -> Settings {
        self.registration.settings()
    }

    pub fn is_draining(&self) -> bool {
        self.registration.is_draining()
    }

    pub fn is_verified(&self) -> bool {
        self.trust.may_serve()
    }

    pub fn mode(&self) -> Mode {
        self.interface.mode(self.settings().mode)
    }

    pub fn counts(&self) -> Counts {
        self.inventory.counts()
    }

    pub fn waiters(&self) -> &[Waiter] {
        self.waiters.as_slice()
    }

    /// The addresses that are cooling, each with the end of its cool-down.
    pub fn cooling(&self) -> impl Iterator<Item = (Ipv4Addr, Moment)> {
        self.inventory.uses.cooling()
    }

    /// Claims that are doubled or not on the interface. A sync says which pods they affect.
    pub fn unsound_claims(&self) -> usize {
        if self.is_verified() { self.inventory.unsound_claims(|address| self.is_lost(address)) } else { 0 }
    }

    pub(crate) fn last_arrival(&self) -> Option<Moment> {
        self.plan.last_arrival()
    }

    pub(crate) fn is_short(&self) -> bool {
        self.plan.is_short()
    }

    pub fn standing(&self) -> Standing {
        self.outlook().standing()
    }

    /// The kind of slot that the pool would give back. With both, its single addresses drain anyway.
    pub fn spare_kind(&self) -> Mode {
        let has_idle_prefix = self.inventory.census(Mode::Prefix).idle_slots > 0;
        let releases_prefix = self.inventory.releasable().any(|slot| slot.kind() == Mode::Prefix);
        if has_idle_prefix || releases_prefix { Mode::Prefix } else { Mode::Secondary }
    }

    pub fn advice(&self) -> Advice {
        self.plan.advice
    }

    pub fn headroom(&self) -> Headroom {
        self.plan.headroom
    }

    pub fn supply(&self) -> Supply {
        self.shortage.supply
    }

    /// Set while the node has room for a pod, but no address for one and no way to get any.
    pub fn out_of_addresses(&self) -> Option<Cause> {
        self.shortage.cause()
    }

    /// Why a pod that waits now has no address yet.
    pub fn cause(&self, now: Moment) -> Cause {
        self.symptoms(now).cause(now)
    }

    /// What keeps the pool from its pods or its targets, if that needs someone's attention.
    pub fn starved(&self, now: Moment) -> Option<Cause> {
        self.symptoms(now).starved(now)
    }

    fn symptoms(&self, now: Moment) -> Symptoms<'_> {
        let pod_waits_long = self.waiters().iter().any(|waiter| now - waiter.since >= SLOW_TOKEN);
        Symptoms {
            outlook: self.outlook(),
            ledger_is_failing: self.commit.is_failing(),
            has_resting_addresses: self.inventory.uses.resting() > 0,
            token_is_slow: pod_waits_long && self.want(now).is_some(),
        }
    }

    fn outlook(&self) -> Outlook<'_> {
        Outlook { stock: self.stock(), plan: &self.plan, backoffs: &self.backoffs, trust: &self.trust }
    }

    fn stock(&self) -> Stock {
        Stock {
            mode: self.mode(),
            targets: Targets::new(self.settings(), self.mode()),
            singles: self.inventory.census(Mode::Secondary),
            prefixes: self.inventory.census(Mode::Prefix),
            free_slots: self.interface.slots.saturating_sub(self.inventory.slots.occupied()),
            releasable: self.inventory.releasable().map(Slot::size).sum(),
            waiting: self.waiters().len(),
            is_draining: self.is_draining(),
            is_falling_back: self.tenure.prefix_fallback && self.backoffs.lacks_prefixes(),
            is_probing: self.shortage.calls_for_probing(),
        }
    }
}
