//! A pool's addresses as its ledger lists them.

use std::net::Ipv4Addr;

use crate::model::ids::PodRef;
use crate::model::slot::Slot;

/// A pod's hold on an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub address: Ipv4Addr,
    pub pod: PodRef,
}

/// Slots by state, and the addresses that are not warm.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holdings {
    pub held: Vec<Slot>,
    pub doubted: Vec<Slot>,
    pub elastic: Vec<Slot>,
    pub foreign: Vec<Slot>,
    pub missing: Vec<Slot>,
    pub releasing: Vec<Slot>,
    pub released: Vec<Slot>,
    pub claims: Vec<Claim>,
    pub cooling: Vec<Ipv4Addr>,
    pub quarantined: Vec<Ipv4Addr>,
}

impl Holdings {
    /// The slots that are neither served nor released.
    pub fn left_alone(&self) -> impl Iterator<Item = Slot> {
        self.elastic.iter().chain(&self.foreign).copied()
    }

    /// Whether `later` differs only by pods that were freed and by cool-downs that ended.
    pub(crate) fn covers(&self, later: &Self) -> bool {
        let Self {
            held,
            doubted,
            elastic,
            foreign,
            missing,
            releasing,
            released,
            claims,
            cooling,
            quarantined,
        } = later;
        let was_freed = |address: Ipv4Addr| {
            self.claims.iter().any(|claim| claim.address == address)
                && claims.iter().all(|claim| claim.address != address)
        };
        [held, doubted, elastic, foreign] == [&self.held, &self.doubted, &self.elastic, &self.foreign]
            && [missing, releasing, released] == [&self.missing, &self.releasing, &self.released]
            && *quarantined == self.quarantined
            && is_subsequence(claims, &self.claims)
            && cooling.iter().all(|address| self.cooling.contains(address) || was_freed(*address))
    }
}

fn is_subsequence(part: &[Claim], whole: &[Claim]) -> bool {
    let mut whole = whole.iter();
    part.iter().all(|claim| whole.any(|other| other == claim))
}
