//! The simulation's clocks and delays.

use std::time::Duration;

use berth_pool::{Moment, Timing};

/// True time, which no allocator can see.
pub type Millis = u64;

/// Shorter than in production, in the same order, so that a run meets each of them many times.
pub const COOLDOWN: Millis = 6_000;
pub const STALENESS: Millis = 20_000;
pub const TIMING: Timing = Timing {
    cooldown: Duration::from_millis(COOLDOWN),
    release_delay: Duration::from_secs(3),
    staleness: Duration::from_millis(STALENESS),
};
/// A call is given up on after this long.
pub const TIMEOUT: Millis = 1_500;
/// A call that was given up on may take effect up to this long after it was sent.
pub const LATEST_EFFECT: Millis = 4_000;

/// A run has faults until this time. Then it heals, and everything must settle.
pub const HEALS_AT: Millis = 90_000;
pub const SETTLED_AT: Millis = 200_000;
pub const ENDS_AT: Millis = 240_000;
/// After that, others' addresses appear, and must be left alone through a fail-over.
pub const EPILOGUE: Millis = 40_000;

/// How far a clock's rate may be off, in hundredths.
pub const SKEW_PERCENT: u64 = 5;

/// One allocator's monotonic clock.
pub struct Clock {
    offset: Millis,
    percent: u64,
}

impl Clock {
    pub fn choose(rng: &mut fastrand::Rng) -> Self {
        Self { offset: rng.u64(..1_000_000), percent: rng.u64(100 - SKEW_PERCENT..=100 + SKEW_PERCENT) }
    }

    pub fn at(&self, time: Millis) -> Moment {
        Moment::START + Duration::from_millis(self.offset + time * self.percent / 100)
    }
}

/// A true delay after which even the slowest clock has reached `deadline`.
pub fn until(deadline: Moment, now: Moment) -> Millis {
    (deadline - now).as_millis() as Millis * 100 / (100 - SKEW_PERCENT) + 2
}
