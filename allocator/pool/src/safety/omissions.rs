//! Which claimed addresses EC2 does not list. One read can be wrong, so it takes two in a row.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use crate::safety::inventory::Inventory;

#[derive(Debug, Default)]
pub(crate) struct Omissions {
    by_last_read: BTreeSet<Ipv4Addr>,
    by_last_two_reads: BTreeSet<Ipv4Addr>,
}

impl Omissions {
    /// Call this after the inventory has taken in a read.
    pub fn read(&mut self, inventory: &Inventory) {
        let omitted = inventory.claimed_off_interface().collect();
        self.by_last_two_reads = &self.by_last_read & &omitted;
        self.by_last_read = omitted;
    }

    pub fn is_confirmed(&self, address: Ipv4Addr, inventory: &Inventory) -> bool {
        // An Assign may have brought it back since.
        self.by_last_two_reads.contains(&address) && !inventory.slots.is_on_interface(address)
    }

    pub fn needs_another_read(&self, inventory: &Inventory) -> bool {
        inventory.claimed_off_interface().any(|address| !self.by_last_two_reads.contains(&address))
    }
}
