//! What a pool writes to its ledger, and what it makes of the replies.

use super::Pool;
use crate::model::ids::NodeRef;
use crate::model::time::Moment;
use crate::safety::commit::{LedgerCall, LedgerReply, MemoryState, Stored, Version};
use crate::safety::record::Record;
use crate::safety::seal::Ledger;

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
            is_complete: self.knows_every_slot() && !self.plan.is_short() && !self.mutator.may_add_slots(),
            starved: self.starved(now),
        }
    }

    /// One call is in flight at a time. Whatever changes meanwhile shares the next one.
    pub(crate) fn next_ledger_call(&mut self, now: Moment) -> Option<LedgerCall> {
        if self.has_ended || !self.commit.is_ready(now) {
            return None;
        }
        let is_inherited = self.commit.guarantees(|record| record.writer != self.tenure.writer);
        if is_inherited && self.trust.may_serve() && self.plan.is_short() {
            self.commit.rewrite();
        }
        let wanted = if self.may_retire() { None } else { Some(self.record(now)) };
        self.commit.begin(wanted, self.mutator.fence(), &self.tenure, now)
    }

    fn may_retire(&self) -> bool {
        let is_spent = self.inventory.is_empty() && self.trust.is_settled() && self.mutator.is_idle();
        self.is_draining() && self.commit.exists() && (is_spent || self.trust.reads.interface_is_missing())
    }

    pub(crate) fn ledger_replied(&mut self, reply: LedgerReply, now: Moment) {
        match self.commit.finish(reply, &self.tenure.writer, now, &mut self.rng) {
            MemoryState::Stands => {}
            MemoryState::Superseded(stored) => self.load(stored, now),
            MemoryState::Vanished => self.ledger_vanished(now),
        }
        if self.commit.guarantees(|record| record.writer == self.tenure.writer) {
            self.trust.ledger_written(self.tenure.timing, now);
        }
    }

    fn ledger_vanished(&mut self, now: Moment) {
        // A watch that lags can show a ledger that its last pool has retired.
        let was_retired = self.is_draining() && !self.commit.has_written();
        if was_retired || self.may_retire() {
            self.has_ended = true;
        } else {
            self.doubt(None, now);
            self.commit.overwrite(None);
        }
    }

    /// Ends the read in flight, which found a ledger that cannot be believed.
    pub(crate) fn doubt_ledger(&mut self, found: Stored, now: Moment) {
        self.doubt(Some(&found.record.holdings), now);
        self.overwrite_ledger(found.version);
    }

    /// Whether this is the pool's own first write, untouched.
    pub(crate) fn has_created(&self, ledger: &Ledger) -> bool {
        ledger.edition.generation == 1
            && ledger.seal.is_none()
            && ledger.stored.record.writer == self.tenure.writer
    }

    pub(crate) fn ledger_version(&self) -> Option<&Version> {
        self.commit.version()
    }

    /// Someone else may have changed the ledger, so the next call reads it.
    pub(crate) fn reread_ledger(&mut self) {
        self.commit.reread();
    }

    pub(crate) fn rewrite_ledger(&mut self) {
        self.commit.rewrite();
    }

    /// The ledger has this version, and no intact seal.
    pub(crate) fn overwrite_ledger(&mut self, version: Version) {
        self.commit.overwrite(Some(version));
    }

    pub(crate) fn set_awaited(&mut self, is_awaited: bool) {
        self.commit.is_unawaited = !is_awaited;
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
