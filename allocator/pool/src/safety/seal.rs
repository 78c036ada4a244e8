//! The proof that a ledger is as an allocator of this cluster left it.
//!
//! Each write names the object that it goes to and the generation that it will produce. The API
//! server chooses both, so an edit, a restore in place, a re-creation and a copy to another cluster
//! each break the seal. A restore of the whole store does not. That shows as a serial that has gone
//! down, to anyone who saw a higher one.

use std::sync::Arc;

use crate::safety::commit::Stored;

/// Which object a ledger is, and how often its content has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectGeneration {
    pub uid: Arc<str>,
    pub generation: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seal {
    pub edition: ObjectGeneration,
    /// Names an unbroken line of writes, after the edition of the first. A writer that remembers a
    /// lost ledger continues its history. One that knows of none starts another.
    pub history: Arc<str>,
    /// Rises by one with each write of that history.
    pub serial: u64,
}

impl Seal {
    fn is_after(&self, other: &Self) -> bool {
        self.history == other.history && self.serial > other.serial
    }
}

/// A ledger as the API server showed it.
#[derive(Clone, Debug)]
pub struct Ledger {
    pub stored: Stored,
    pub edition: ObjectGeneration,
    /// As it is written in the ledger, intact or not.
    pub seal: Option<Seal>,
}

impl Ledger {
    pub(crate) fn intact_seal(&self) -> Option<&Seal> {
        self.seal.as_ref().filter(|seal| seal.edition == self.edition)
    }

    /// The serial of its seal, if that is intact.
    pub fn serial(&self) -> Option<u64> {
        self.intact_seal().map(|seal| seal.serial)
    }

    /// Whether it is sealed, and is `newest` itself or was written after it.
    pub(crate) fn follows(&self, newest: Option<&Self>) -> bool {
        let Some(seal) = self.intact_seal() else { return false };
        let Some(newest) = newest.and_then(Self::intact_seal) else { return true };
        seal == newest || seal.is_after(newest)
    }

    /// Whether it is sealed, and `other` is an earlier state of the same history, or a backup of one.
    ///
    /// A restore of the store makes serials repeat, so a past epoch is never after the `present` one.
    pub(crate) fn was_written_after(&self, other: &Self, present: &str) -> bool {
        let is_present = |ledger: &Self| ledger.stored.record.epoch.as_deref().map(|epoch| epoch == present);
        if is_present(self) == Some(false) && is_present(other) == Some(true) {
            return false;
        }
        self.intact_seal().zip(other.seal.as_ref()).is_some_and(|(seal, other)| seal.is_after(other))
    }
}
