//! A pool with its callers and its calls in flight: inputs and the time go in, effects come out.
//!
//! A driver does three things, and decides nothing:
//!
//! 1. It passes on each input as it comes.
//! 2. After one or more inputs, and at [`PoolMachine::next_deadline`], it calls [`PoolMachine::poll`].
//! 3. It carries out each [`Effect`] once, and reports how that ended as another input.
//!
//! At most one ledger call, one mutation, one Describe and one wait for a token are in flight.

mod callers;
mod lineage;
mod versions;

use crate::model::ec2::{Failure, Mutation, Shown, Want};
use crate::model::ids::{NodeRef, PodRef, PodUid};
use crate::model::interface::Interface;
use crate::model::slot::Slot;
use crate::model::targets::Settings;
use crate::model::tenure::Tenure;
use crate::model::time::Moment;
use crate::pool::Pool;
use crate::safety::commit::{LedgerCall, LedgerReply};
use crate::safety::seal::{Ledger, Seal};
use crate::safety::sync::{LivePod, SyncReport, SyncToken};
use crate::safety::witness::Witness;
use crate::sizing::headroom::Headroom;
use crate::sizing::probes::Probe;
use crate::sizing::subnet::Advice;
use crate::sizing::supply::Supply;
use callers::Callers;
pub use callers::{Answer, CallerId, Rejection};
use lineage::{Judgement, Lineage};
use versions::WatchedVersions;

#[derive(Debug)]
pub enum Effect {
    /// End this caller's wait.
    Answer(CallerId, Answer),
    /// If the Lease is valid at this instant, send this once and report to
    /// [`PoolMachine::mutation_ended`]. If not, report to [`PoolMachine::mutation_withheld`].
    Mutate(Mutation),
    /// Send this once, a write with this seal, and report to [`PoolMachine::ledger_replied`].
    CallLedger(LedgerCall, Option<Seal>),
    /// Queue for a token in place of any earlier one, and report to [`PoolMachine::token_granted`].
    /// A probe first waits for its turn in the subnet.
    AwaitToken(Want, Option<Probe>),
    /// Leave the queue for a token, and report nothing.
    CancelToken,
    /// Read the ENI, and report to [`PoolMachine::described`].
    Describe,
    /// Tell the operator that someone other than an allocator changed the ledger.
    ReportOutsideChange,
    /// The ledger is gone. Drop the machine, with its callers and its calls in flight.
    End,
}

/// How this epoch began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// The last leader gave its Lease up.
    Orderly,
    /// The Lease still named a holder. It crashed, or else the store was restored, and its ledgers
    /// may list as warm the addresses of pods that the restore erased.
    Abrupt,
}

/// An instance that a Node of this cluster names, and that has no pool yet.
pub struct NewInstance {
    pub interface: Interface,
    pub node: NodeRef,
    pub settings: Settings,
}

/// How a ledger call ended.
#[derive(Debug)]
pub enum LedgerOutcome {
    Written(Ledger),
    Found(Ledger),
    /// A read found no ledger, or a delete succeeded.
    Absent,
    /// The precondition did not hold.
    Conflict,
    /// The call may or may not have taken effect.
    Failed,
}

#[derive(Debug)]
pub struct PoolMachine {
    pool: Pool,
    callers: Callers,
    versions: WatchedVersions,
    lineage: Lineage,
    start: Start,
    has_outside_change_to_report: bool,
    /// The token that the driver is queueing for.
    awaited_token: Option<(Want, Option<Probe>)>,
    is_describing: bool,
    resync_is_due: bool,
}

/// Inputs from the API, the watch and the clock.
impl PoolMachine {
    /// For a ledger that has no pool. `None` if the witness has no proof that it is this cluster's.
    pub fn inherit(
        current: &Ledger,
        witness: &Witness,
        tenure: Tenure,
        start: Start,
        seed: u64,
        now: Moment,
    ) -> Option<Self> {
        let proof = witness.proof_of(current, now)?;
        let pool = Pool::inherit(proof.stored.clone(), tenure, seed, now);
        let mut machine =
            Self::new(pool, Lineage::new(Some(proof.edition.clone()), Some(proof.clone())), start);
        machine.allow_for_a_restore(proof, now);
        // Either the watch lags or the ledger was changed, and only a read can tell which.
        if current.stored.version != proof.stored.version {
            machine.pool.reread_ledger();
        }
        Some(machine)
    }

    /// The pool adopts whatever the ENI and the node's pods turn out to hold.
    pub fn adopt(
        instance: NewInstance,
        witness: &Witness,
        tenure: Tenure,
        start: Start,
        seed: u64,
        now: Moment,
    ) -> Self {
        let NewInstance { interface, node, settings } = instance;
        let pool = Pool::adopt(interface, node, settings, tenure, seed, now);
        let newest = witness.newest(&pool.interface().instance, now).cloned();
        Self::new(pool, Lineage::new(None, newest), start)
    }

    fn new(pool: Pool, lineage: Lineage, start: Start) -> Self {
        Self {
            pool,
            lineage,
            start,
            has_outside_change_to_report: false,
            callers: Callers::default(),
            versions: WatchedVersions::default(),
            awaited_token: None,
            is_describing: false,
            resync_is_due: false,
        }
    }

    /// The caller is answered once the ledger has the registration.
    pub fn register(&mut self, node: NodeRef, settings: Settings, now: Moment) -> CallerId {
        self.pool.register(node.clone(), settings, now);
        self.callers.register(node, settings)
    }

    /// Says whether the pool knew this Node.
    pub fn deregister(&mut self, node_uid: &str, now: Moment) -> bool {
        self.pool.deregister(node_uid, now)
    }

    /// The caller is answered once the ledger has the pod's claim, or when the pod is freed.
    pub fn request(&mut self, pod: PodRef, unrequested: bool, now: Moment) -> Result<CallerId, Rejection> {
        self.callers.request(&mut self.pool, pod, unrequested, now)
    }

    /// The caller has stopped waiting. This does nothing if it was answered.
    pub fn caller_left(&mut self, caller: CallerId, now: Moment) {
        self.callers.leave(&mut self.pool, caller, now);
    }

    /// Call only with proof that the pod has ended. Says whether it held an address.
    pub fn free(&mut self, uid: &PodUid, now: Moment) -> bool {
        self.callers.pod_ended(uid);
        self.pool.free(uid, now)
    }

    pub fn sync(&mut self, token: Option<SyncToken>, pods: &[LivePod], now: Moment) -> SyncReport {
        self.pool.sync(token, pods, now)
    }

    pub fn advise(&mut self, advice: Advice) {
        self.pool.advise(advice);
    }

    pub fn limit_growth(&mut self, headroom: Headroom) {
        self.pool.limit_growth(headroom);
    }

    /// Call this just before a token is granted, with what [`crate::Rush`] says.
    pub fn expect_pods(&mut self, count: usize) {
        self.pool.expect_pods(count);
    }

    /// Before this time, only a waiting pod makes the pool grow.
    pub fn hold_top_ups(&mut self, until: Moment) {
        self.pool.hold_top_ups(until);
    }

    /// Something that the driver stores beside the record has changed.
    pub fn rewrite_ledger(&mut self) {
        self.pool.rewrite_ledger();
    }

    pub fn report_supply(&mut self, supply: Supply) {
        self.pool.report_supply(supply);
    }

    /// It is time for the periodic comparison with EC2.
    pub fn resync(&mut self) {
        self.resync_is_due = true;
    }

    /// EC2 has described the instance again.
    pub fn instance_described(&mut self, interface: Interface) {
        self.pool.resize(interface);
    }

    /// The watch showed this ledger, or with `None` that it is gone or unreadable.
    pub fn ledger_seen(&mut self, ledger: Option<&Ledger>) {
        self.versions.saw(ledger.map(|ledger| ledger.stored.version.clone()));
        if let Some(ledger) = ledger {
            self.lineage.saw(ledger);
        }
    }
}

/// Inputs that say how an effect ended.
impl PoolMachine {
    pub fn ledger_replied(&mut self, outcome: LedgerOutcome, now: Moment) {
        match outcome {
            LedgerOutcome::Written(ledger) => self.ledger_written(ledger, now),
            LedgerOutcome::Found(ledger) => self.ledger_found(ledger, now),
            LedgerOutcome::Absent => self.pool.ledger_replied(LedgerReply::Absent, now),
            LedgerOutcome::Conflict => self.pool.ledger_replied(LedgerReply::Conflict, now),
            LedgerOutcome::Failed => self.pool.ledger_replied(LedgerReply::Failed, now),
        }
    }

    fn ledger_written(&mut self, ledger: Ledger, now: Moment) {
        let version = ledger.stored.version.clone();
        self.versions.wrote(version.clone());
        self.pool.ledger_replied(LedgerReply::Written(version.clone()), now);
        if !self.lineage.is_created() {
            // An earlier ledger of this instance may have been deleted, with claims and tombstones.
            if let Some(lost) = self.lineage.newest() {
                self.pool.salvage(&[&lost.stored.record.holdings], now);
            }
            // Nothing rests on a new ledger until a second write has sealed it.
            self.pool.overwrite_ledger(version);
        }
        self.lineage.build_on(&ledger);
    }

    fn ledger_found(&mut self, ledger: Ledger, now: Moment) {
        let judgement = self.lineage.judge(&ledger);
        self.lineage.build_on(&ledger);
        match judgement {
            Judgement::Current => {
                self.pool.ledger_replied(LedgerReply::Found(ledger.stored.clone()), now);
                return self.allow_for_a_restore(&ledger, now);
            }
            Judgement::AlreadyDoubted => {}
            Judgement::Unproven | Judgement::ChangedFromOutside => {
                let found = self.lineage.still_true_in(&ledger, self.pool.epoch());
                let newest = self.lineage.newest().map(|newest| &newest.stored.record.holdings);
                let holdings: Vec<_> = newest.into_iter().chain([&found]).collect();
                self.pool.salvage(&holdings, now);
            }
        }
        self.has_outside_change_to_report = judgement == Judgement::ChangedFromOutside;
        self.pool.overwrite_ledger(ledger.stored.version);
    }

    /// Quarantines the warm addresses of a ledger that a restore of the store may have brought back.
    fn allow_for_a_restore(&mut self, loaded: &Ledger, now: Moment) {
        let record = &loaded.stored.record;
        if self.start == Start::Abrupt && self.pool.is_of_earlier_epoch(record) {
            self.pool.salvage(&[&record.holdings], now);
        }
    }

    /// The token goes unused if inputs since the last poll have ended the need for it.
    pub fn token_granted(&mut self, now: Moment) {
        if let Some((want, _)) = self.awaited_token.take() {
            self.pool.advance(now);
            self.pool.grant(want.action, now);
        }
    }

    /// An Assign's reply lists slots.
    pub fn mutation_ended(&mut self, outcome: Result<Vec<Slot>, Failure>, now: Moment) {
        self.pool.mutation_ended(outcome.as_deref().map_err(|failure| *failure), now);
    }

    pub fn mutation_withheld(&mut self) {
        self.pool.mutation_withheld();
    }

    /// `asked` is when the Describe was sent.
    pub fn described(&mut self, reply: Result<Shown, Failure>, asked: Moment, now: Moment) {
        self.is_describing = false;
        self.pool.described(reply, asked, now);
    }
}

/// What comes out.
impl PoolMachine {
    /// What to do now, in order.
    pub fn poll(&mut self, now: Moment) -> Vec<Effect> {
        if self.pool.has_ended() {
            return vec![Effect::End];
        }
        if !self.pool.is_calling_ledger() && self.versions.take_foreign() {
            self.pool.reread_ledger();
        }
        self.pool.set_awaited(!self.callers.is_empty());
        self.callers.requeue(&mut self.pool, now);
        self.pool.advance(now);
        // Answers and the mutation come first. They rest on what the ledger is sure to say, and
        // starting the next write could take that away.
        let answers = self.callers.take_answers(&self.pool);
        let mut effects: Vec<_> =
            answers.into_iter().map(|(caller, answer)| Effect::Answer(caller, answer)).collect();
        effects.extend(self.pool.next_mutation(now).map(Effect::Mutate));
        if let Some(call) = self.pool.next_ledger_call(now) {
            effects.push(Effect::CallLedger(call, self.lineage.next_seal()));
        }
        effects.extend(self.poll_token(now));
        effects.extend(self.poll_describe(now));
        if self.has_outside_change_to_report {
            self.has_outside_change_to_report = false;
            effects.push(Effect::ReportOutsideChange);
        }
        effects
    }

    fn poll_token(&mut self, now: Moment) -> Option<Effect> {
        let wanted = self.pool.want(now).map(|want| (want, self.pool.probe(want.action)));
        if wanted == self.awaited_token {
            return None;
        }
        self.awaited_token = wanted;
        Some(wanted.map_or(Effect::CancelToken, |(want, probe)| Effect::AwaitToken(want, probe)))
    }

    fn poll_describe(&mut self, now: Moment) -> Option<Effect> {
        let is_due = self.resync_is_due || self.pool.wants_describe(now);
        if self.is_describing || !is_due {
            return None;
        }
        self.resync_is_due = false;
        self.is_describing = true;
        Some(Effect::Describe)
    }

    /// When to poll again, if no input comes first.
    pub fn next_deadline(&self, now: Moment) -> Option<Moment> {
        self.pool.next_deadline(now)
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The callers that wait for an address, each with its pod.
    pub fn callers(&self) -> impl Iterator<Item = (CallerId, &PodRef)> {
        self.callers.pods()
    }
}
