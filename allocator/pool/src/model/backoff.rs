//! When to try again after a failure.

use std::time::Duration;

use crate::model::time::Moment;

const FIRST_DELAY: Duration = Duration::from_millis(200);

/// A run of failures, of which the last had the given cause.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff<C> {
    pub cause: C,
    failed_at: Moment,
    repeats: u32,
    /// In 0.5..1, so that pools which failed together do not retry together.
    jitter: f64,
}

impl<C> Backoff<C> {
    pub fn after(previous: Option<Self>, cause: C, now: Moment, rng: &mut fastrand::Rng) -> Self {
        let repeats = previous.map_or(0, |previous| previous.repeats.saturating_add(1));
        Self { cause, failed_at: now, repeats, jitter: 0.5 + rng.f64() / 2.0 }
    }

    /// The cap is applied here, not when the call failed, so that a pod that starts to wait can
    /// shorten a long delay.
    pub fn retry_at(&self, cap: Duration) -> Moment {
        let delay = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(self.repeats));
        self.failed_at + delay.min(cap).mul_f64(self.jitter)
    }
}
