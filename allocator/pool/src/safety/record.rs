//! Everything about a pool that outlives a process. It holds no times: whoever inherits a record
//! restarts its delays on their own clock.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use crate::model::cause::Cause;
use crate::model::holdings::Holdings;
use crate::model::ids::NodeRef;
use crate::model::interface::Interface;
use crate::model::slot::{Mode, Slot};
use crate::model::targets::Settings;
use crate::model::time::Moment;
use crate::safety::inventory::{Counts, Inventory};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub interface: Interface,
    /// The Nodes that the instance is registered as. A draining pool remembers the last.
    pub nodes: Vec<NodeRef>,
    pub draining: bool,
    pub settings: Settings,
    /// The tenure that wrote this record.
    pub writer: Arc<str>,
    /// The epoch in which the holdings were last checked against both pods and EC2.
    pub epoch: Option<Arc<str>>,
    pub holdings: Holdings,
    /// The holdings list every slot of Berth's, and no Assign is sent while the ledger says so.
    pub is_complete: bool,
    pub starved: Option<Cause>,
}

/// Something that no allocator would have written.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Contradiction {
    #[error("it names no node")]
    NoNode,
    #[error("{0} is listed twice")]
    ListedTwice(Slot),
    #[error("{0} cannot be a secondary address or prefix of this interface")]
    Foreign(Slot),
}

impl Record {
    pub fn check(&self) -> Result<(), Contradiction> {
        let Holdings {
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
        } = &self.holdings;
        if self.nodes.is_empty() {
            return Err(Contradiction::NoNode);
        }
        let mut slots = BTreeSet::new();
        for &slot in [held, doubted, elastic, foreign, missing, releasing, released].into_iter().flatten() {
            if !self.interface.can_hold(slot) {
                return Err(Contradiction::Foreign(slot));
            }
            if !slots.insert(slot) {
                return Err(Contradiction::ListedTwice(slot));
            }
        }
        // Claims may share an address with each other, and with a cool-down. A quarantine may not.
        let mut addresses: BTreeSet<_> = claims.iter().map(|claim| &claim.address).chain(cooling).collect();
        for address in quarantined {
            if !addresses.insert(address) {
                return Err(Contradiction::ListedTwice(Slot::single(*address)));
            }
        }
        Ok(())
    }

    /// Whether a leader that inherits these holdings instead is only more careful, and still has an address to serve.
    pub(crate) fn can_stand_in_for(&self, later: &Self) -> bool {
        self.holdings.covers(&later.holdings) && (self.counts().warm > 0 || later.counts().warm == 0)
    }

    pub fn counts(&self) -> Counts {
        self.inventory().counts()
    }

    pub fn capacity(&self) -> usize {
        self.inventory().capacity(&self.interface, self.settings.mode)
    }

    pub fn warm_addresses(&self) -> Vec<Ipv4Addr> {
        let inventory = self.inventory();
        [Mode::Secondary, Mode::Prefix].into_iter().flat_map(|kind| inventory.warm(kind)).collect()
    }

    /// The addresses that no pod may get yet: cooling, quarantined or doubted.
    pub fn resting_addresses(&self) -> Vec<Ipv4Addr> {
        let Holdings { cooling, quarantined, .. } = &self.holdings;
        cooling.iter().chain(quarantined).copied().chain(self.inventory().idle_in_doubt()).collect()
    }

    fn inventory(&self) -> Inventory {
        Inventory::restore(&self.holdings, Moment::START, Moment::START)
    }
}
