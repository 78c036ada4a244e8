//! May this pool serve, and may it release? Nothing else answers either question.
//!
//! | To | The pool needs |
//! |---|---|
//! | serve | holdings that were checked against the pods and EC2 in this epoch, by any leader |
//! | assign | that, and no read of EC2 outstanding |
//! | release | that, and a sync of this leader's own |
//!
//! Only a sealed ledger that is the newest known can vouch for an earlier leader's check.

use super::reads::Reads;
use crate::model::time::{Moment, Timing};
use crate::safety::sync::SyncToken;

#[derive(Debug)]
pub(crate) struct Trust {
    pub reads: Reads,
    /// The holdings were checked against the pods and EC2 in this epoch.
    is_verified: bool,
    /// This leader has had a sync that it asked for.
    is_synced: bool,
    /// Set while the pool asks for a sync.
    sync_token: Option<SyncToken>,
}

/// What a sync proves.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum SyncProof {
    /// Nothing: its pods may have been read before the pool asked.
    None,
    /// It answers the pool's request, and is the first to do so since the pool had doubts.
    First,
    Repeated,
}

impl Trust {
    /// For holdings that nobody vouches for.
    pub fn unverified(timing: Timing, now: Moment, rng: &mut fastrand::Rng) -> Self {
        let mut trust = Self::verified(timing, now, rng);
        trust.is_verified = false;
        trust.reads.require(now);
        trust
    }

    /// For holdings that an earlier leader of this epoch has checked. They serve without EC2.
    pub fn verified(timing: Timing, now: Moment, rng: &mut fastrand::Rng) -> Self {
        let reads = Reads::new(timing, now);
        Self { reads, is_verified: true, is_synced: false, sync_token: Some(SyncToken(rng.u64(..))) }
    }

    pub fn may_serve(&self) -> bool {
        self.is_verified
    }

    pub fn may_assign(&self) -> bool {
        self.may_serve() && self.reads.is_current()
    }

    pub fn may_release(&self) -> bool {
        self.may_assign() && self.is_synced
    }

    pub fn is_synced(&self) -> bool {
        self.is_synced
    }

    /// Stops the pool until its holdings have been checked again.
    pub fn doubt(&mut self, now: Moment, rng: &mut fastrand::Rng) {
        self.is_verified = false;
        self.is_synced = false;
        self.ask_for_sync(rng);
        self.reads.require(now);
    }

    /// Ends the doubt, if both the pods and EC2 have been heard from.
    pub fn verify(&mut self) {
        if self.is_synced && self.reads.is_current() {
            self.is_verified = true;
        }
    }

    pub fn sync_token(&self) -> Option<SyncToken> {
        self.sync_token
    }

    /// A new sync token voids the last, so only pods that are read from now on count.
    pub fn ask_for_sync(&mut self, rng: &mut fastrand::Rng) {
        self.sync_token = Some(SyncToken(rng.u64(..)));
    }

    pub fn sync_arrived(&mut self, echoed: Option<SyncToken>) -> SyncProof {
        if echoed.is_none() || echoed != self.sync_token {
            return SyncProof::None;
        }
        let proof = if self.is_synced { SyncProof::Repeated } else { SyncProof::First };
        self.sync_token = None;
        self.is_synced = true;
        proof
    }
}
