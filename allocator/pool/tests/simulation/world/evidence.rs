//! What the checker remembers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use berth_pool::Slot;

use super::timing::Millis;

/// A ledger's newest state was lost, and no allocator has written it back yet.
pub struct Loss {
    pub node: usize,
    /// The allocators that were running and had seen that state.
    pub informed: BTreeSet<usize>,
    /// What is excused if any other allocator works on the ledger first.
    pub slots: Vec<Slot>,
}

#[derive(Default)]
pub struct Evidence {
    pub losses: Vec<Loss>,
    /// Each allocator, with when it started.
    pub tenures: Vec<(usize, Millis)>,
    pub assigned_by_deposed_leader: BTreeSet<Slot>,
    /// Each allocator, with every version of a ledger that it has been shown.
    pub shown: BTreeSet<(usize, String)>,
    /// Allocators and nodes where another allocator went on from an older ledger, and so forked its
    /// history. A replica remembers one history, so it may miss a second loss.
    pub forked: BTreeSet<(usize, usize)>,
    /// Pods that a restore brought back after their addresses had left the ENI. They have no network.
    pub stranded: BTreeSet<usize>,
    /// Pods whose annotation a restore erased, each with the address that it still runs with.
    pub erased_annotations: BTreeMap<usize, Ipv4Addr>,
    pub freed_at: BTreeMap<Ipv4Addr, Millis>,
    /// Addresses that met one of the known limits.
    pub excused: BTreeSet<Ipv4Addr>,
    /// Pods that a sync reported as drifted.
    pub warned: BTreeSet<usize>,
    /// Pods that another controller annotated.
    pub foreign_pods: BTreeSet<usize>,
    /// Pods whose claim was overruled by another controller or history, was lost unseen, or is not their only one.
    pub lost_claims: BTreeSet<usize>,
}

impl Evidence {
    pub fn excuse(&mut self, slot: Slot) {
        self.excused.extend(slot.addresses());
    }

    /// EC2 takes a terminated instance's addresses back by itself.
    pub fn forget_cool_downs(&mut self, slots: &BTreeSet<Slot>) {
        self.freed_at.retain(|address, _| !slots.iter().any(|slot| slot.addresses().contains(address)));
    }
}
