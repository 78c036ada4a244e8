//! Divides something scarce among callers, so that none can use up what the others need.
//!
//! Each caller has a limit, and so have all together. The last part of the total is a reserve for
//! callers that hold little. So a few greedy callers slow the others down, but cannot lock them out.

use std::collections::HashMap;
use std::sync::Arc;

use berth_proto::Refusal;
use parking_lot::Mutex;

use super::caller::Caller;
use super::tally::{Tallies, Tally};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

pub struct Limit {
    /// Its label in the metric.
    pub name: &'static str,
    /// What is counted, as it follows a number in a refusal.
    pub unit: &'static str,
    pub each: usize,
    pub total: usize,
    /// The last part of `total`, which a caller may use only while it holds at most `modest`.
    pub reserve: usize,
    pub modest: usize,
}

pub struct Shares {
    limit: Limit,
    tally: Tally,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// Has no entry for a caller that holds nothing.
    by_caller: HashMap<Caller, usize>,
    total: usize,
}

/// Given back when it is dropped.
pub struct Share {
    shares: Arc<Shares>,
    caller: Caller,
    amount: usize,
}

impl Shares {
    pub fn new(limit: Limit, tallies: &Tallies) -> Arc<Self> {
        let tally = tallies.of(limit.name);
        Arc::new(Self { limit, tally, held: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, caller: &Caller, amount: usize) -> Result<Share, Refusal> {
        let mut share = Share { shares: self.clone(), caller: caller.clone(), amount: 0 };
        share.grow(amount)?;
        Ok(share)
    }
}

impl Share {
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Never waits: calls that queued for a share would use up memory themselves.
    pub fn grow(&mut self, amount: usize) -> Result<(), Refusal> {
        let Self { shares, caller, .. } = &*self;
        let Limit { unit, each, total, reserve, modest, .. } = shares.limit;
        let mut held = shares.held.lock();
        let own = held.by_caller.get(caller).copied().unwrap_or(0) + amount;
        if own > each {
            return Err(shares.tally.refuse(format!("The limit for {caller} is {each} {unit}.")));
        }
        let ceiling = if own <= modest { total } else { total - reserve };
        if held.total + amount > ceiling {
            let message = format!("No room for {caller}: the limit for all callers is {ceiling} {unit}.");
            return Err(shares.tally.refuse(message));
        }
        held.by_caller.insert(caller.clone(), own);
        held.total += amount;
        drop(held);
        self.amount += amount;
        Ok(())
    }

    pub fn give_back(&mut self) {
        let amount = std::mem::take(&mut self.amount);
        let mut held = self.shares.held.lock();
        held.total -= amount;
        let Some(own) = held.by_caller.get_mut(&self.caller) else { return };
        *own -= amount;
        if *own == 0 {
            held.by_caller.remove(&self.caller);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.give_back();
    }
}

#[cfg(test)]
mod tests {
    use berth_proto::v1::Reason;

    use super::*;

    fn seats() -> Arc<Shares> {
        let limit = Limit { name: "seats", unit: "seats", each: 10, total: 24, reserve: 4, modest: 2 };
        Shares::new(limit, &Tallies::default())
    }

    fn take(shares: &Arc<Shares>, user: &str, amount: usize) -> Result<Share, Refusal> {
        shares.take(&Caller::user(user), amount)
    }

    #[test]
    fn a_caller_at_its_limit_is_refused_by_name_and_counted_and_another_is_not() {
        let shares = seats();
        let _held = take(&shares, "viewer", 10).unwrap();
        let refusal = take(&shares, "viewer", 1).err().unwrap();
        assert_eq!(refusal.reason, Reason::LimitExceeded);
        assert_eq!(refusal.message, "The limit for viewer is 10 seats.");
        assert!(take(&shares, "reconciler", 10).is_ok());
        assert_eq!(shares.tally.hits(), 1);
    }

    #[test]
    fn the_reserve_is_only_for_callers_that_hold_little_and_it_ends_too() {
        let shares = seats();
        let _greedy = ["a", "b"].map(|user| take(&shares, user, 10).unwrap());
        assert!(take(&shares, "c", 3).is_err());
        let _modest = take(&shares, "c", 2).unwrap();
        assert!(take(&shares, "c", 1).is_err());
        let _last = take(&shares, "d", 2).unwrap();
        let refusal = take(&shares, "e", 1).err().unwrap();
        assert_eq!(refusal.message, "No room for e: the limit for all callers is 24 seats.");
    }

    #[test]
    fn a_dropped_share_makes_room_and_leaves_no_trace_of_its_caller() {
        let shares = seats();
        for _ in 0..3 {
            drop(take(&shares, "viewer", 10).unwrap());
        }
        assert!(shares.held.lock().by_caller.is_empty());
    }
}
