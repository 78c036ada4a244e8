//! Whether a ledger that was read can be believed, and how to seal the next write.

use crate::model::holdings::Holdings;
use crate::model::slot::Slot;
use crate::safety::commit::Version;
use crate::safety::seal::{Ledger, ObjectGeneration, Seal};

#[derive(Debug)]
pub(super) struct Lineage {
    /// What the next write replaces. `None` until the ledger exists.
    base: Option<ObjectGeneration>,
    /// The last sealed ledger of its history that has been seen, by any means.
    newest: Option<Ledger>,
    /// The last ledger that could not be believed, until a newer sealed one is seen.
    doubted: Option<Version>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Judgement {
    /// An allocator of this cluster wrote it, and nothing newer is known.
    Current,
    /// It may simply be new, or from a release that seals nothing.
    Unproven,
    /// It was edited, restored or copied.
    ChangedFromOutside,
    /// It was judged before, and our writes over it have failed since.
    AlreadyDoubted,
}

impl Lineage {
    pub fn new(base: Option<ObjectGeneration>, newest: Option<Ledger>) -> Self {
        Self { base, newest, doubted: None }
    }

    pub fn newest(&self) -> Option<&Ledger> {
        self.newest.as_ref()
    }

    pub fn is_created(&self) -> bool {
        self.base.is_some()
    }

    /// A creation has no seal, because the API server has yet to choose the object's UID.
    pub fn next_seal(&self) -> Option<Seal> {
        let base = self.base.as_ref()?;
        let edition = ObjectGeneration { uid: base.uid.clone(), generation: base.generation + 1 };
        Some(match self.newest().and_then(Ledger::intact_seal) {
            Some(newest) => Seal { edition, history: newest.history.clone(), serial: newest.serial + 1 },
            // The object may have had an earlier history, so its UID alone would not do.
            None => {
                Seal { history: format!("{}/{}", edition.uid, edition.generation).into(), edition, serial: 1 }
            }
        })
    }

    pub fn saw(&mut self, ledger: &Ledger) {
        if ledger.follows(self.newest()) {
            self.newest = Some(ledger.clone());
            self.doubted = None;
        }
    }

    /// The next write replaces this ledger.
    pub fn build_on(&mut self, ledger: &Ledger) {
        self.base = Some(ledger.edition.clone());
        self.saw(ledger);
    }

    /// The holdings of a ledger that cannot be believed, less what is known to be over. If a later state of
    /// the same history has a claim on an address, an earlier tombstone or claim there has ended.
    pub fn still_true_in(&self, found: &Ledger, present: &str) -> Holdings {
        let mut holdings = found.stored.record.holdings.clone();
        let Some(later) = self.newest().filter(|newest| newest.was_written_after(found, present)) else {
            return holdings;
        };
        let claims = &later.stored.record.holdings.claims;
        let is_unclaimed =
            |slot: &Slot| !claims.iter().any(|claim| slot.addresses().contains(&claim.address));
        holdings.releasing.retain(is_unclaimed);
        holdings.released.retain(is_unclaimed);
        holdings.claims.retain(|claim| is_unclaimed(&Slot::single(claim.address)));
        holdings
    }

    pub fn judge(&mut self, found: &Ledger) -> Judgement {
        if found.follows(self.newest()) {
            return Judgement::Current;
        }
        if self.doubted.as_ref() == Some(&found.stored.version) {
            return Judgement::AlreadyDoubted;
        }
        self.doubted = Some(found.stored.version.clone());
        let was_sealed = self.is_created() && self.newest.is_some();
        if found.seal.is_some() || was_sealed { Judgement::ChangedFromOutside } else { Judgement::Unproven }
    }
}
