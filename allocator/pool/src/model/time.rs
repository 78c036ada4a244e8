//! Time as the pool sees it: one process's monotonic clock, never stored and never compared
//! with another's.

use std::ops::{Add, Sub};
use std::time::Duration;

/// People and the audit trail read the ledgers too.
const LONGEST_LEDGER_LAG: Duration = Duration::from_secs(10);

/// A reading of the driver's monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Duration);

impl Moment {
    pub const START: Self = Self(Duration::ZERO);
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(later))
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// The delays that an operator may choose.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long a freed address rests, so that stale routes and endpoints expire first.
    pub cooldown: Duration,
    /// How long surplus is kept, so that churn costs few EC2 calls.
    pub release_delay: Duration,
    /// How far a Describe may lag behind EC2's writes.
    pub staleness: Duration,
}

impl Timing {
    /// How long until every Describe shows a call. It may land a cool-down late, and a Describe may lag behind that.
    pub(crate) fn settles_within(self) -> Duration {
        self.cooldown + self.staleness
    }

    /// How long a free, or the end of a cool-down, waits for a ledger write to ride with.
    pub fn ledger_lag(self) -> Duration {
        (self.cooldown / 3).min(LONGEST_LEDGER_LAG)
    }
}
