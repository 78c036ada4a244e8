//! The pool's one EC2 mutation, from the grant of its token to its reply.
//!
//! An Unassign is sent only after a ledger write of its own. That write records the slots as
//! releasing, and proves that no other allocator has handed them out.

use std::time::Duration;

use crate::model::ec2::Mutation;
use crate::model::slot::Slot;
use crate::model::time::{Moment, Timing};
use crate::safety::commit::{Commit, Fence};

const SHORTEST_FENCE_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Debug)]
enum Stage {
    Idle,
    /// An Assign that is ready to be sent.
    Granted(Mutation),
    /// An Unassign that waits for its ledger write.
    Fencing(Fence),
    InFlight(Mutation),
    /// It was sent from a memory that has since been replaced, so its reply proves nothing.
    Disowned,
}

#[derive(Debug)]
pub(crate) struct Mutator {
    stage: Stage,
    granted_at: Moment,
    /// The next leader expects a late Unassign for one cool-down only. So one whose ledger write
    /// took longer than this is not sent.
    fence_lifetime: Duration,
}

impl Mutator {
    pub fn new(timing: Timing) -> Self {
        let fence_lifetime = (timing.cooldown / 4).max(SHORTEST_FENCE_LIFETIME);
        Self { stage: Stage::Idle, granted_at: Moment::START, fence_lifetime }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.stage, Stage::Idle)
    }

    pub fn is_assigning(&self) -> bool {
        matches!(self.stage, Stage::InFlight(Mutation::Assign { .. }))
    }

    pub fn may_add_slots(&self) -> bool {
        self.is_assigning() || matches!(self.stage, Stage::Granted(_) | Stage::Disowned)
    }

    pub fn granted_at(&self) -> Moment {
        self.granted_at
    }

    /// The fence that the next ledger write must pass.
    pub fn fence(&self) -> Option<Fence> {
        if let Stage::Fencing(fence) = self.stage { Some(fence) } else { None }
    }

    pub fn begin_assign(&mut self, assign: Mutation, now: Moment) {
        self.stage = Stage::Granted(assign);
        self.granted_at = now;
    }

    pub fn begin_unassign(&mut self, commit: &Commit, now: Moment) {
        self.stage = Stage::Fencing(commit.fence());
        self.granted_at = now;
    }

    /// The call to send now. An Unassign names up to `most` of the `releasable` slots.
    pub fn send(
        &mut self,
        commit: &Commit,
        releasable: impl Iterator<Item = Slot>,
        most: usize,
        now: Moment,
    ) -> Option<Mutation> {
        let mutation = match &self.stage {
            Stage::Granted(assign) => assign.clone(),
            Stage::Fencing(fence) if commit.has_passed(*fence) => {
                let is_stored =
                    |slot: &Slot| commit.guarantees(|record| record.holdings.releasing.contains(slot));
                let slots: Vec<_> = releasable.filter(is_stored).take(most).collect();
                if slots.is_empty() || now - self.granted_at > self.fence_lifetime {
                    self.stage = Stage::Idle;
                    return None;
                }
                Mutation::Unassign(slots)
            }
            _ => return None,
        };
        self.stage = Stage::InFlight(mutation.clone());
        Some(mutation)
    }

    /// The mutation that has just ended, unless it was disowned.
    pub fn finish(&mut self) -> Option<Mutation> {
        match std::mem::replace(&mut self.stage, Stage::Idle) {
            Stage::InFlight(mutation) => Some(mutation),
            _ => None,
        }
    }

    /// Memory has been replaced. A call that was not sent yet is dropped.
    pub fn disown(&mut self) {
        self.stage = match self.stage {
            Stage::InFlight(_) | Stage::Disowned => Stage::Disowned,
            Stage::Idle | Stage::Granted(_) | Stage::Fencing(_) => Stage::Idle,
        };
    }
}
