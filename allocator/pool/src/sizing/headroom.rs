//! `--subnet-reserve`: the last addresses of a subnet, which only a waiting pod may take.

use crate::model::slot::Mode;
use crate::sizing::free_count::FreeCount;

/// More slots than any ENI has. Far from the reserve the headroom then stays the same, and wakes no pool.
const PLENTY: usize = 64;

/// How many slots of each kind a pool may take without touching the reserve. The default sets no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headroom {
    singles: usize,
    prefixes: usize,
}

impl Default for Headroom {
    fn default() -> Self {
        Self { singles: usize::MAX, prefixes: usize::MAX }
    }
}

impl Headroom {
    /// Without a count there is none, and pools take only what waiting pods need.
    pub(crate) fn above(reserve: usize, free: &FreeCount) -> Self {
        if reserve == 0 {
            return Self::default();
        }
        let spare = free.at_worst().saturating_sub(reserve);
        let prefixes =
            if free.includes(Mode::Prefix) { spare / Mode::Prefix.addresses_per_slot() } else { PLENTY };
        Self { singles: spare.min(PLENTY), prefixes: prefixes.min(PLENTY) }
    }

    /// Whether the next few calls could reach the reserve.
    pub(crate) fn is_small(self) -> bool {
        self.singles < PLENTY
    }

    pub(crate) fn slots(self, kind: Mode) -> usize {
        match kind {
            Mode::Secondary => self.singles,
            Mode::Prefix => self.prefixes,
        }
    }
}
