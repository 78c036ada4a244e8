//! What a tight subnet can still give to a node that has no warm address.

use crate::model::slot::Mode;
use crate::sizing::demand::PoolDemand;

/// The subnet's verdict, which is the same for all its pools. The default says nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Supply {
    pub(crate) singles: Singles,
    /// EC2 has lately refused a single /28, and no node has one to spare.
    pub(crate) lacks_prefixes: bool,
    /// Some node's pods wait for the subnet, so the next free address should be theirs.
    pub(crate) pods_wait: bool,
}

/// Whether single addresses can be had. The gap between the two ends keeps a verdict from flapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Singles {
    /// EC2 has lately refused one, and waiting pods will take all that other nodes can spare.
    Gone,
    #[default]
    Uncertain,
    /// The subnet and its other nodes have one for each node that has none.
    Available,
}

impl Supply {
    pub(crate) const PLENTY: Self =
        Self { singles: Singles::Available, lacks_prefixes: false, pods_wait: false };

    /// `free` is what the subnet itself can be relied on to give.
    pub(crate) fn among(
        pools: &[PoolDemand],
        free: usize,
        is_exhausted: bool,
        was_refused_a_prefix: bool,
    ) -> Self {
        let needed: usize = pools.iter().map(|pool| pool.needs).sum();
        let movable: usize = pools.iter().map(|pool| pool.spare + pool.releasing).sum();
        let empty_pools = pools.iter().filter(|pool| pool.spare == 0).count();
        let singles = if is_exhausted && movable <= needed {
            Singles::Gone
        } else if free + movable >= needed + empty_pools {
            Singles::Available
        } else {
            Singles::Uncertain
        };
        let may_move_prefix =
            pools.iter().any(|pool| pool.spare + pool.releasing >= Mode::Prefix.addresses_per_slot());
        Self { singles, lacks_prefixes: was_refused_a_prefix && !may_move_prefix, pods_wait: needed > 0 }
    }
}
