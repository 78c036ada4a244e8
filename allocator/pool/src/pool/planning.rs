//! What the pool would like to acquire and to give back. `sizing` carries it out safely.

use std::time::Duration;

use super::Pool;
use crate::targets::Targets;
use crate::{Action, Advice, Cause, Mode, Moment, Standing};

/// Single addresses to keep warm while the subnet has no /28.
const WARM_IN_FALLBACK: usize = 3;

#[derive(Debug, Default)]
pub(super) struct Plan {
    advice: Advice,
    short_since: Option<Moment>,
    /// Entry `n` is since when the surplus has been more than `n`.
    surplus_since: Vec<Moment>,
}

/// A node in use keeps as many spare slots as it has lately needed. That count is noisy, so nothing
/// goes until there are more than twice as many, or churn would cost a call at every dip.
fn excess(spare: usize, lately_needed: usize) -> usize {
    if spare > 2 * lately_needed { spare - lately_needed } else { 0 }
}

impl Pool {
    fn targets(&self) -> Targets {
        Targets::new(self.settings, self.mode())
    }

    fn release_delay(&self) -> Duration {
        self.tenure.timing.release_delay
    }

    /// Slots of the pool's own kind to create, if `expected` pods are yet to come.
    fn shortfall_for(&self, expected: usize) -> usize {
        let (census, waiting) = (self.inventory.census(self.mode()), self.waiters().len());
        let slots = match (self.draining, self.plan.advice.holds_top_ups) {
            (true, _) => 0,
            (_, true) => waiting.saturating_sub(census.warm).div_ceil(self.mode().addresses_per_slot()),
            _ => self.targets().shortfall(census, waiting + expected),
        };
        slots.min(self.free_slots())
    }

    pub(super) fn shortfall(&self) -> usize {
        self.shortfall_for(0)
    }

    pub(super) fn is_falling_back(&self) -> bool {
        self.tenure.prefix_fallback && self.sizing.lacks_prefixes()
    }

    /// Single addresses that stand in for prefixes. The last slot is kept for a prefix, or a node
    /// that had filled up could never return to them.
    pub(super) fn fallback_room(&self) -> usize {
        if self.is_falling_back() { self.free_slots().saturating_sub(1) } else { 0 }
    }

    pub(super) fn fallback_shortfall(&self) -> usize {
        let (singles, waiting) = (self.inventory.census(Mode::Secondary), self.waiters().len());
        let warm = if self.plan.advice.holds_top_ups {
            0
        } else {
            WARM_IN_FALLBACK.saturating_sub(singles.quarantined_slots)
        };
        (waiting + warm).saturating_sub(self.counts().warm).min(self.fallback_room())
    }

    /// How many slots of `kind` the next Assign asks for.
    pub(super) fn order(&self, kind: Mode, now: Moment) -> usize {
        let share = self.plan.advice.share;
        let count = match (kind == self.mode(), share) {
            (true, None) => self.shortfall_for(self.arrivals.expected(now)),
            (true, Some(_)) => self.shortfall(),
            (false, _) => self.fallback_shortfall(),
        };
        share.filter(|_| kind == Mode::Secondary).map_or(count, |share| count.min(share.max(1)))
    }

    /// Before this, only a waiting pod makes the pool grow.
    pub(super) fn top_up_at(&self) -> Option<Moment> {
        self.plan.short_since.map(|since| self.arrivals.hold(since))
    }

    /// Idle slots of `kind` that should go now.
    pub(super) fn due_surplus(&self, kind: Mode, now: Moment) -> usize {
        let idle = self.inventory.census(kind).idle_slots;
        let busy = self.arrivals.within(self.release_delay(), now) / kind.addresses_per_slot();
        let due = match (self.draining, kind == self.mode()) {
            (false, true) => {
                let unused =
                    self.plan.surplus_since.partition_point(|since| *since + self.release_delay() <= now);
                excess(unused, busy)
            }
            (false, false) if self.is_falling_back() => excess(idle.saturating_sub(WARM_IN_FALLBACK), busy),
            _ => idle,
        };
        let asked_back = if self.waiters().is_empty() {
            self.plan.advice.give_back.div_ceil(kind.addresses_per_slot())
        } else {
            0
        };
        due.max(asked_back).min(idle)
    }

    pub(super) fn start_releasing(&mut self, now: Moment) {
        for kind in [self.mode().other(), self.mode()] {
            let count = self.due_surplus(kind, now);
            self.inventory.start_releasing(kind, count);
            self.plan.advice.give_back =
                self.plan.advice.give_back.saturating_sub(count * kind.addresses_per_slot());
            if kind == self.mode() {
                self.plan.surplus_since.drain(..count.min(self.plan.surplus_since.len()));
            }
        }
    }

    pub(super) fn take_stock(&mut self, now: Moment) {
        let surplus = if self.waiters().is_empty() {
            self.targets().surplus(self.inventory.census(self.mode()))
        } else {
            0
        };
        self.plan.surplus_since.resize(surplus, now);
        let is_short = self.shortfall() > 0;
        self.plan.short_since = is_short.then(|| self.plan.short_since.unwrap_or(now));
        self.arrivals.forget(self.release_delay(), now);
        self.sizing.forgive(!is_short, self.inventory.releasable().next().is_none());
    }

    pub(super) fn plan_deadlines(&self, now: Moment) -> impl Iterator<Item = Moment> {
        let delay = self.release_delay();
        let surplus = self.plan.surplus_since.iter().map(move |since| *since + delay);
        surplus.chain(self.top_up_at()).chain(self.arrivals.next_to_leave(delay, now))
    }

    pub fn standing(&self) -> Standing {
        let idle = |kind: Mode| self.inventory.census(kind).idle_slots * kind.addresses_per_slot();
        let room = if self.mode() == Mode::Secondary { self.free_slots() } else { self.fallback_room() };
        let is_only_short = matches!(self.sizing.obstacle(Action::Assign), None | Some(Cause::SubnetFull));
        let can_release = self.verified
            && self.synced
            && self.reads.is_current()
            && self.sizing.obstacle(Action::Unassign).is_none();
        Standing {
            needs: if self.verified && !self.draining && is_only_short {
                self.waiters().len().min(room)
            } else {
                0
            },
            spare: if can_release && self.waiters().is_empty() {
                idle(Mode::Secondary) + idle(Mode::Prefix)
            } else {
                0
            },
            releasing: if can_release {
                self.inventory.releasable().map(|slot| slot.kind().addresses_per_slot()).sum()
            } else {
                0
            },
        }
    }

    pub fn advice(&self) -> Advice {
        self.plan.advice
    }

    pub fn advise(&mut self, advice: Advice) {
        let room = |advice: Advice| advice.share.unwrap_or(usize::MAX);
        if room(advice) > room(self.plan.advice) {
            self.sizing.subnet_has_room();
        }
        self.plan.advice = advice;
    }
}
