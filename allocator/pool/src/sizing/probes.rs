//! One probe for a whole subnet, in place of a retry by each pool that EC2 has refused.
//!
//! The account's EC2 budget belongs to its other users too. While the refusals last, one pool may
//! try every few seconds. Each success lets two more try at once, so recovery is quick, and one
//! freed address does not set off every pool.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::ec2::{Failure, Mutation};
use crate::model::slot::Mode;
use crate::model::time::Moment;

const PROBE_EVERY: Duration = Duration::from_secs(3);
const PROBES_PER_SUCCESS: usize = 2;

/// What a call finds out, when the last one like it was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Probe {
    /// Whether the subnet has a free address.
    Addresses,
    /// Whether it has a free /28.
    Prefixes,
    /// Whether EC2 lets the allocator assign.
    AssignAccess,
    UnassignAccess,
}

impl Probe {
    /// The questions that this call answers if it succeeds.
    fn answered_by(mutation: &Mutation) -> &'static [Self] {
        match mutation {
            Mutation::Assign { kind: Mode::Secondary, .. } => &[Self::Addresses, Self::AssignAccess],
            Mutation::Assign { kind: Mode::Prefix, .. } => {
                &[Self::Prefixes, Self::Addresses, Self::AssignAccess]
            }
            Mutation::Unassign(_) => &[Self::UnassignAccess],
        }
    }
}

#[derive(Debug, Default)]
struct Gate {
    opens_at: Moment,
    /// Probes that may go without waiting, because the last call succeeded.
    earned: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Probes(BTreeMap<Probe, Gate>);

impl Probes {
    /// Takes a turn, or says when the next one is. A success may bring one sooner.
    pub fn take_turn(&mut self, probe: Probe, now: Moment) -> Result<(), Moment> {
        let gate = self.0.entry(probe).or_default();
        if gate.earned > 0 {
            gate.earned -= 1;
        } else if gate.opens_at <= now {
            gate.opens_at = now + PROBE_EVERY;
        } else {
            return Err(gate.opens_at);
        }
        Ok(())
    }

    pub fn mutation_ended(&mut self, mutation: &Mutation, failure: Option<Failure>) {
        for &probe in Probe::answered_by(mutation) {
            let gate = self.0.entry(probe).or_default();
            gate.earned = if failure.is_none() { gate.earned + PROBES_PER_SUCCESS } else { 0 };
        }
    }
}
