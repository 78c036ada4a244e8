//! Pools that share a subnet, driven as the allocator drives them.

use std::collections::VecDeque;
use std::time::Duration;

use berth_pool::Mode::{Prefix, Secondary};
use berth_pool::*;

use crate::fixtures::*;
use crate::harness::*;

const STEP: Duration = Duration::from_millis(500);
pub const MINUTE: Duration = Duration::from_secs(60);

/// The pools of one subnet, with an EC2 that has so many single addresses and prefixes left.
pub struct Neighbours {
    pub pools: Vec<Harness>,
    pub subnet: Subnet,
    pub now: Moment,
    pub free_singles: usize,
    pub free_prefixes: usize,
    /// What every Assign meets instead, if anything.
    pub trouble: Option<Failure>,
    pub assigns: usize,
    pub unassigns: usize,
    /// Whether free prefixes are in EC2's count of free addresses.
    pub counts_prefixes: bool,
    /// By how many steps that count lags.
    pub count_lag: usize,
    /// The count at each step, the newest first.
    counts: VecDeque<usize>,
    slots_issued: usize,
}

impl Neighbours {
    pub fn new(mode: Mode, warm_target: u32, holdings: impl IntoIterator<Item = Holdings>) -> Self {
        let pool = |holdings| {
            let mut harness = Harness::holding(holdings);
            harness.machine.register(node(), settings(mode, warm_target, 0), harness.now);
            harness.settle();
            harness
        };
        Self {
            pools: holdings.into_iter().map(pool).collect(),
            subnet: Subnet::of(&interface()),
            now: Moment::START,
            free_singles: 0,
            free_prefixes: 0,
            trouble: None,
            assigns: 0,
            unassigns: 0,
            counts_prefixes: true,
            count_lag: 0,
            counts: VecDeque::new(),
            slots_issued: 0,
        }
    }

    pub fn empty(count: usize, mode: Mode) -> Self {
        Self::new(mode, 1, vec![Holdings::default(); count])
    }

    pub fn causes(&self) -> Vec<Option<Cause>> {
        self.pools.iter().map(|pool| pool.pool().out_of_addresses()).collect()
    }

    pub fn warm(&self) -> Vec<usize> {
        self.pools.iter().map(|pool| pool.pool().counts().warm).collect()
    }

    pub fn count_out(&self) -> usize {
        self.causes().into_iter().flatten().count()
    }

    pub fn run(&mut self, time: Duration) {
        self.run_checking(time, |_| ());
    }

    pub fn run_checking(&mut self, time: Duration, check: impl Fn(&Self)) {
        for _ in 0..time.as_millis() / STEP.as_millis() {
            self.now = self.now + STEP;
            // All the calls of one step are in flight together.
            let sent: Vec<_> =
                (0..self.pools.len()).filter_map(|index| Some((index, self.send(index)?))).collect();
            for (index, mutation) in sent {
                let outcome = self.call_ec2(&mutation);
                self.subnet.mutation_ended(&mutation, outcome.as_ref().err().copied(), self.now);
                self.pools[index].reply(outcome);
            }
            self.advise();
            check(self);
        }
    }

    fn send(&mut self, index: usize) -> Option<Mutation> {
        let pool = &mut self.pools[index];
        pool.wait(STEP);
        let (_, probe) = pool.token?;
        if probe.is_some_and(|probe| self.subnet.take_turn(probe, self.now).is_err()) {
            return None;
        }
        pool.machine.limit_growth(self.subnet.headroom());
        let mutation = pool.grant()?;
        self.subnet.mutation_began(&mutation, self.now);
        Some(mutation)
    }

    fn call_ec2(&mut self, mutation: &Mutation) -> Result<Vec<Slot>, Failure> {
        let (kind, count) = match mutation {
            Mutation::Assign { kind, count } => (*kind, *count),
            Mutation::Unassign(slots) => {
                let prefixes = slots.iter().filter(|slot| slot.kind() == Prefix).count();
                self.free_prefixes += prefixes;
                self.free_singles += slots.len() - prefixes;
                self.unassigns += 1;
                return Ok(Vec::new());
            }
        };
        self.assigns += 1;
        if let Some(failure) = self.trouble {
            return Err(failure);
        }
        let (free, refusal, first_index) = match kind {
            Secondary => (&mut self.free_singles, Failure::SubnetFull, 100),
            Prefix => (&mut self.free_prefixes, Failure::NoFreePrefix, 0),
        };
        *free = free.checked_sub(count).ok_or(refusal)?;
        let first = first_index + self.slots_issued;
        self.slots_issued += count;
        Ok((first..first + count).map(|index| slot(kind, index)).collect())
    }

    fn advise(&mut self) {
        let in_prefixes = if self.counts_prefixes { 16 * self.free_prefixes } else { 0 };
        self.counts.push_front(self.free_singles + in_prefixes);
        self.counts.truncate(self.count_lag + 1);
        self.subnet.counted(*self.counts.back().unwrap(), self.now);
        let demands: Vec<_> = self.pools.iter().map(|pool| pool.pool().demand()).collect();
        let advice = self.subnet.advise(&demands, MINUTE * 10, self.now);
        for (pool, advice) in self.pools.iter_mut().zip(advice) {
            pool.machine.advise(advice);
            pool.machine.report_supply(self.subnet.supply(&demands, self.now));
            pool.machine.limit_growth(self.subnet.headroom());
            pool.settle();
        }
    }

    /// A pod waits on the first node for a while, and is then moved away. That holds all top-ups.
    pub fn evict_a_pod(&mut self) {
        self.pools[0].request("web");
        self.run(Duration::from_secs(5));
        self.pools[0].machine.free(&"web".into(), self.now);
    }
}
