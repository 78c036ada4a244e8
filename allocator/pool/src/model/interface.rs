//! The network interface that a pool lives on.

use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::Ipv4Net;

use crate::model::ids::{EniId, InstanceId, SubnetId};
use crate::model::slot::{Mode, Slot};

/// The instance's primary ENI, and what EC2 allows on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub instance: InstanceId,
    pub instance_type: Arc<str>,
    pub eni: EniId,
    pub subnet: SubnetId,
    pub subnet_cidr: Ipv4Net,
    pub primary_address: Ipv4Addr,
    /// Slots beside the primary address.
    pub slots: usize,
    pub supports_prefixes: bool,
}

impl Interface {
    /// The mode in force when `asked` for.
    pub fn mode(&self, asked: Mode) -> Mode {
        if self.supports_prefixes { asked } else { Mode::Secondary }
    }

    /// The slots in one of EC2's listings, which name the primary address among the others.
    pub(crate) fn slots_in<'a>(&self, listing: &'a [Slot]) -> impl Iterator<Item = Slot> + use<'a> {
        let primary = Slot::single(self.primary_address);
        listing.iter().copied().filter(move |slot| *slot != primary)
    }

    pub(crate) fn can_hold(&self, slot: Slot) -> bool {
        let addresses = slot.addresses();
        self.subnet_cidr.contains(addresses.start()) && !addresses.contains(&self.primary_address)
    }

    /// The annotation's value for an address from a slot of this kind.
    pub(crate) fn annotation(&self, address: Ipv4Addr, kind: Mode) -> Ipv4Net {
        let prefix_length = match kind {
            Mode::Secondary => self.subnet_cidr.prefix_len(),
            Mode::Prefix => 32,
        };
        Ipv4Net::new_assert(address, prefix_length)
    }
}
