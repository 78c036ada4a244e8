//! When pods arrived lately, which is the pool's guess at how many more will.
//!
//! Assign calls are the scarce thing, and one token buys any count. So while pods keep coming, a
//! pool makes few calls and large ones.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::time::Moment;

/// A top-up waits until no pod has arrived for this long, so that it knows the size of the burst.
const LULL: Duration = Duration::from_secs(1);
const LONGEST_HOLD: Duration = Duration::from_secs(2);
const RECENT: Duration = Duration::from_secs(10);
/// Fewer recent pods than this are no burst.
const SMALLEST_BURST: usize = 3;
const PODS_EXPECTED_PER_RECENT_POD: usize = 2;
/// More than any interface can serve.
const REMEMBERED: usize = 1024;

/// The latest comes first.
#[derive(Debug, Default)]
pub(crate) struct Arrivals(VecDeque<Moment>);

impl Arrivals {
    pub fn note(&mut self, now: Moment) {
        self.0.truncate(REMEMBERED - 1);
        self.0.push_front(now);
    }

    /// Forgets those that no longer bear on growing, or on keeping surplus for `kept_for`.
    pub fn forget(&mut self, kept_for: Duration, now: Moment) {
        self.0.truncate(self.within(kept_for.max(RECENT), now));
    }

    pub fn latest(&self) -> Option<Moment> {
        self.0.front().copied()
    }

    pub fn within(&self, span: Duration, now: Moment) -> usize {
        self.0.partition_point(|at| now < *at + span)
    }

    /// When `within(span)` next falls.
    pub fn next_to_leave(&self, span: Duration, now: Moment) -> Option<Moment> {
        let oldest = self.within(span, now).checked_sub(1)?;
        Some(self.0[oldest] + span)
    }

    /// How many pods to provide for beyond those that are here.
    pub fn expected(&self, now: Moment) -> usize {
        let recent = self.within(RECENT, now);
        if recent >= SMALLEST_BURST { recent * PODS_EXPECTED_PER_RECENT_POD } else { 0 }
    }

    /// Until when to hold a top-up that has been due since `due`.
    pub fn hold(&self, due: Moment) -> Moment {
        self.latest().map_or(due, |last| (last + LULL).min(due + LONGEST_HOLD))
    }
}
