//! How many addresses a subnet has free.
//!
//! EC2's count of free addresses may lag behind Berth's own calls. Believed as it comes, it would make
//! pools take and give back the same addresses. So a running count is kept, which EC2's corrects only
//! where lag cannot explain the difference.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::ec2::{Failure, Mutation};
use crate::model::slot::Mode;
use crate::model::time::Moment;

/// How far EC2's count is assumed to lag. If it lags further, a later count puts that right.
const COUNT_LAGS_BY: Duration = Duration::from_secs(10);
/// A call whose end is never reported stops counting after this long.
const LONGEST_CALL: Duration = Duration::from_secs(60);

/// What a call does to the free addresses. An Assign's is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Change {
    singles: isize,
    in_prefixes: isize,
}

impl Change {
    fn of(mutation: &Mutation) -> Self {
        let mut change = Self::default();
        match mutation {
            Mutation::Assign { kind, count } => change.add(*kind, -count.cast_signed()),
            Mutation::Unassign(slots) => {
                for slot in slots {
                    change.add(slot.kind(), 1);
                }
            }
        }
        change
    }

    fn add(&mut self, kind: Mode, slots: isize) {
        match kind {
            Mode::Secondary => self.singles += slots,
            Mode::Prefix => self.in_prefixes += slots * kind.addresses_per_slot().cast_signed(),
        }
    }
}

/// A count that no call of ours can have blurred, and what our calls have changed since.
#[derive(Debug)]
struct Baseline {
    count: usize,
    since: Change,
}

#[derive(Debug, Default)]
pub(crate) struct FreeCount {
    /// The running count. `None` until EC2 has given one.
    free: Option<usize>,
    in_flight: Vec<(Moment, Change)>,
    recent: VecDeque<(Moment, Change)>,
    /// When a call last went unanswered, and what such calls may have taken that no count is sure to show yet.
    maybe_taken: Option<(Moment, usize)>,
    baseline: Option<Baseline>,
    /// Prefixes came or went, and EC2's count did not move. So they come from a prefix reservation, which
    /// AWS takes off the count when it is made. Nothing in an Assign's reply says where a prefix came from.
    prefixes_are_uncounted: bool,
}

impl FreeCount {
    pub fn get(&self) -> Option<usize> {
        self.free
    }

    /// EC2 did not have this many single addresses.
    pub fn refused(&mut self, count: usize) {
        self.free = Some(self.free.unwrap_or(usize::MAX).min(count.saturating_sub(1)));
    }

    pub fn mutation_began(&mut self, mutation: &Mutation, now: Moment) {
        self.forget_old_calls(now);
        self.in_flight.push((now, Change::of(mutation)));
    }

    pub fn mutation_ended(&mut self, mutation: &Mutation, failure: Option<Failure>, now: Moment) {
        self.forget_old_calls(now);
        let change = Change::of(mutation);
        if let Some(index) = self.in_flight.iter().position(|(_, began)| *began == change) {
            self.in_flight.remove(index);
        }
        match failure {
            None => self.apply(change, now),
            // It may have taken effect, so the next count teaches nothing.
            Some(Failure::Unknown) => {
                self.baseline = None;
                self.recent.push_back((now, change));
                let earlier = self.maybe_taken.map_or(0, |(_, addresses)| addresses);
                self.maybe_taken = Some((now, earlier + self.counted_part(change).min(0).unsigned_abs()));
            }
            Some(_) => {}
        }
    }

    fn apply(&mut self, change: Change, now: Moment) {
        self.free = self.free.map(|free| free.saturating_add_signed(self.counted_part(change)));
        self.recent.push_back((now, change));
        if let Some(baseline) = &mut self.baseline {
            baseline.since.singles += change.singles;
            baseline.since.in_prefixes += change.in_prefixes;
        }
    }

    fn counted_part(&self, change: Change) -> isize {
        if self.prefixes_are_uncounted { change.singles } else { change.singles + change.in_prefixes }
    }

    fn forget_old_calls(&mut self, now: Moment) {
        self.in_flight.retain(|(began, _)| now < *began + LONGEST_CALL);
        self.recent.retain(|(ended, _)| now < *ended + COUNT_LAGS_BY);
    }

    pub fn counted(&mut self, count: usize, now: Moment) {
        self.forget_old_calls(now);
        self.maybe_taken.take_if(|(ended, _)| *ended + COUNT_LAGS_BY <= now);
        // Either a prefix reservation has run out, or an outsider is busy. A quiet count will tell which.
        if self.free.is_some_and(|free| count + Mode::Prefix.addresses_per_slot() <= free) {
            self.prefixes_are_uncounted = false;
        }
        if self.in_flight.is_empty() && self.recent.is_empty() {
            self.learn_from(count);
        }
        // The count may lack a call that has ended, and may already show one that has not.
        let lacking = self.recent.iter().map(|(_, change)| self.counted_part(*change));
        let shown_early = self.in_flight.iter().map(|(_, change)| -self.counted_part(*change));
        let mut least = count;
        let mut most = count;
        for correction in lacking.chain(shown_early) {
            least = least.saturating_add_signed(correction.min(0));
            most = most.saturating_add_signed(correction.max(0));
        }
        self.free = Some(self.free.map_or(count, |free| free.clamp(least, most)));
    }

    fn learn_from(&mut self, count: usize) {
        let before = self.baseline.replace(Baseline { count, since: Change::default() });
        if let Some(before) = before.filter(|before| before.since.in_prefixes != 0) {
            self.prefixes_are_uncounted = count == before.count.saturating_add_signed(before.since.singles);
        }
    }

    /// If every Assign took effect whose outcome is not known.
    pub fn at_worst(&self) -> usize {
        let being_taken: isize =
            self.in_flight.iter().map(|(_, change)| self.counted_part(*change).min(0)).sum();
        let maybe_taken = self.maybe_taken.map_or(0, |(_, addresses)| addresses);
        self.free.unwrap_or(0).saturating_add_signed(being_taken).saturating_sub(maybe_taken)
    }

    /// Whether slots of this kind come out of the count.
    pub fn includes(&self, kind: Mode) -> bool {
        kind == Mode::Secondary || !self.prefixes_are_uncounted
    }
}
