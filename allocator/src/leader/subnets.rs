//! Keeps a count of each subnet's free addresses, and carries a tight one's advice to its pools.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_pool::{Failure, Headroom, InstanceId, Interface, Mutation, Pool, Probe, Subnet, SubnetId};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout, timeout_at};

use super::handle::PoolHandle;
use crate::clock;
use crate::ec2::Gateway;

const SHORTEST_ADVICE_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_ADVICE_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_COUNT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Subnets {
    /// `--subnet-reserve`.
    reserve: usize,
    all: Mutex<BTreeMap<SubnetId, Entry>>,
    count_soon: Notify,
    advise_soon: Notify,
}

struct Entry {
    subnet: Subnet,
    /// Wakes the pools that wait for their turn to probe.
    mutation_succeeded: Arc<Notify>,
    pools: BTreeMap<InstanceId, Arc<PoolHandle>>,
}

impl Subnets {
    pub(super) fn new(reserve: usize) -> Self {
        Self { reserve, ..Self::default() }
    }

    pub fn missing_from_reserves(&self) -> Vec<(String, usize)> {
        self.all
            .lock()
            .iter()
            .map(|(id, entry)| (id.to_string(), entry.subnet.missing_from_reserve()))
            .collect()
    }

    pub fn free_addresses(&self) -> Vec<(String, usize)> {
        let all = self.all.lock();
        all.iter().filter_map(|(id, entry)| Some((id.to_string(), entry.subnet.free()?))).collect()
    }

    pub(super) fn join(&self, interface: &Interface, pool: Arc<PoolHandle>) {
        let mut all = self.all.lock();
        if !all.contains_key(&interface.subnet) {
            self.count_soon.notify_one();
        }
        let new_entry = || {
            let mut subnet = Subnet::of(interface);
            subnet.set_reserve(self.reserve);
            Entry { subnet, mutation_succeeded: Arc::default(), pools: BTreeMap::new() }
        };
        let entry = all.entry(interface.subnet.clone()).or_insert_with(new_entry);
        entry.pools.insert(interface.instance.clone(), pool);
    }

    pub(super) fn leave(&self, instance: &InstanceId) {
        let mut all = self.all.lock();
        for entry in all.values_mut() {
            entry.pools.remove(instance);
        }
        all.retain(|_, entry| !entry.pools.is_empty());
    }

    pub(super) fn headroom(&self, id: &SubnetId) -> Headroom {
        self.all.lock().get(id).map(|entry| entry.subnet.headroom()).unwrap_or_default()
    }

    pub(super) fn room_to_guess(&self, id: &SubnetId) -> usize {
        self.all.lock().get(id).map_or(0, |entry| entry.subnet.room_to_guess(entry.pools.len()))
    }

    /// Whether more pods wait in the subnet than it has free addresses.
    pub(super) fn is_oversubscribed(&self, id: &SubnetId) -> bool {
        let all = self.all.lock();
        let Some(entry) = all.get(id) else { return false };
        let waiting = entry.pools.values().map(|pool| pool.read(|pool| pool.waiters().len()));
        entry.subnet.free().is_some_and(|free| waiting.sum::<usize>() > free)
    }

    pub(super) fn mutation_began(&self, id: &SubnetId, mutation: &Mutation) {
        if let Some(entry) = self.all.lock().get_mut(id) {
            entry.subnet.mutation_began(mutation, clock::now());
        }
    }

    pub(super) fn mutation_ended(&self, id: &SubnetId, mutation: &Mutation, failure: Option<Failure>) {
        let mut all = self.all.lock();
        let Some(entry) = all.get_mut(id) else { return };
        let is_urgent = entry.subnet.mutation_ended(mutation, failure, clock::now());
        if is_urgent {
            self.count_soon.notify_one();
            self.advise_soon.notify_one();
        }
        if failure.is_none() {
            entry.mutation_succeeded.notify_waiters();
        }
    }

    /// Waits until a pool of this subnet may repeat a call that EC2 refused.
    pub(super) async fn take_turn(&self, id: &SubnetId, probe: Probe) {
        loop {
            let (next_turn, success) = {
                let mut all = self.all.lock();
                let Some(entry) = all.get_mut(id) else { return };
                let Err(next_turn) = entry.subnet.take_turn(probe, clock::now()) else { return };
                (next_turn, entry.mutation_succeeded.clone().notified_owned())
            };
            _ = timeout_at(clock::instant(next_turn), success).await;
        }
    }

    pub(super) async fn keep_counting(self: Arc<Self>, ec2: Arc<Gateway>, every: Duration) {
        loop {
            _ = timeout(every, self.count_soon.notified()).await;
            let ids: Vec<_> = self.all.lock().keys().cloned().collect();
            // The gateway logs a failure. Without a count, refused Assigns still show a full subnet.
            for (id, free) in ec2.free_addresses(&ids).await.unwrap_or_default() {
                if let Some(entry) = self.all.lock().get_mut(&id) {
                    entry.subnet.counted(free, clock::now());
                }
            }
            self.advise_soon.notify_one();
            sleep(SHORTEST_COUNT_INTERVAL).await;
        }
    }

    /// `calm` is how long top-ups stay held after a shortage.
    pub(super) async fn keep_advising(self: Arc<Self>, calm: Duration) {
        loop {
            _ = timeout(LONGEST_ADVICE_INTERVAL, self.advise_soon.notified()).await;
            for entry in self.all.lock().values_mut() {
                entry.advise(calm);
            }
            sleep(SHORTEST_ADVICE_INTERVAL).await;
        }
    }
}

impl Entry {
    fn advise(&mut self, calm: Duration) {
        let now = clock::now();
        if !self.subnet.has_advice(now) {
            return;
        }
        let demands: Vec<_> = self.pools.values().map(|pool| pool.read(Pool::demand)).collect();
        let advice = self.subnet.advise(&demands, calm, now);
        let headroom = self.subnet.headroom();
        let supply = self.subnet.supply(&demands, now);
        for (pool, advice) in self.pools.values().zip(advice) {
            // Every input wakes a driver, so a pool is not told what it knows.
            if pool.read(Pool::advice) != advice {
                pool.advise(advice);
            }
            if pool.read(Pool::supply) != supply {
                pool.report_supply(supply);
            }
            if pool.read(Pool::headroom) != headroom {
                pool.limit_growth(headroom);
            }
        }
    }
}
