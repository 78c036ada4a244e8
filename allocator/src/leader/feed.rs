//! The leader's pool summaries, and who watches them.
//!
//! A watcher's backlog holds the ids of the pools that changed, each once, and not the changes
//! themselves. So a slow watcher skips to each pool's latest state, and its backlog stays small.
//!
//! Every pod changes its pool's counts, and no reconciler acts on those at once. So such changes are
//! gathered for a moment and sent together, which spares each reconciler a wake-up for every pod.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use berth_proto::Refusal;
use berth_proto::v1::watch_pools_response::Event;
use berth_proto::v1::{Counts, Pool, Reason};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

/// Four times the pools of the largest cluster. A backlog gets this long only if its watcher stops
/// reading while pools keep coming and going.
const LARGEST_BACKLOG: usize = 20_000;
const GATHER_COUNTS_FOR: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct PoolFeed {
    pools: Mutex<BTreeMap<String, Pool>>,
    watchers: Mutex<Vec<Weak<Subscriber>>>,
}

/// What one watcher has yet to be sent, and the signal that there is more.
struct Subscriber {
    backlog: Mutex<Backlog>,
    wake: Notify,
    /// Ends the gathering of changes.
    hurry: Notify,
}

#[derive(Clone, Copy, PartialEq)]
enum Urgency {
    Routine,
    Prompt,
}

impl Urgency {
    fn of_change(old: &Pool, new: &Pool) -> Self {
        let without_use = |pool: &Pool| {
            let Counts { capacity, drifted, .. } = pool.counts.unwrap_or_default();
            Pool { counts: Some(Counts { capacity, drifted, ..Counts::default() }), ..pool.clone() }
        };
        let is_routine = old.node_capacity() == new.node_capacity() && without_use(old) == without_use(new);
        if is_routine { Self::Routine } else { Self::Prompt }
    }
}

enum Entry {
    /// The pool of this instance is new to the watcher, has changed, or is gone.
    Pool(String),
    /// Follows the pools that existed when the watch began.
    EndOfListing,
}

#[derive(Default)]
struct Backlog {
    order: VecDeque<Entry>,
    /// The instances that are in `order`.
    members: HashSet<String>,
    overflowed: bool,
}

impl Backlog {
    fn add(&mut self, instance: &str) {
        if self.members.len() >= LARGEST_BACKLOG {
            self.overflowed = true;
        }
        if self.overflowed || self.members.contains(instance) {
            return;
        }
        self.members.insert(instance.to_owned());
        self.order.push_back(Entry::Pool(instance.to_owned()));
    }

    fn pop(&mut self) -> Result<Option<Entry>, Refusal> {
        if self.overflowed {
            let message = format!("The client fell {LARGEST_BACKLOG} pools behind. Watch again.");
            return Err(Refusal::new(Reason::LimitExceeded, message));
        }
        let next = self.order.pop_front();
        if let Some(Entry::Pool(instance)) = &next {
            self.members.remove(instance);
        }
        Ok(next)
    }
}

pub struct Watcher {
    feed: Arc<PoolFeed>,
    owed: Arc<Subscriber>,
}

impl PoolFeed {
    pub fn with_pools<T>(&self, look: impl FnOnce(&BTreeMap<String, Pool>) -> T) -> T {
        look(&self.pools.lock())
    }

    pub fn publish(&self, pool: Pool) {
        let mut pools = self.pools.lock();
        let urgency = match pools.get(&pool.instance_id) {
            Some(old) if *old == pool => return,
            Some(old) => Urgency::of_change(old, &pool),
            None => Urgency::Prompt,
        };
        self.announce(&pool.instance_id, urgency);
        pools.insert(pool.instance_id.clone(), pool);
    }

    pub fn remove(&self, instance: &str) {
        self.pools.lock().remove(instance);
        self.announce(instance, Urgency::Prompt);
    }

    fn announce(&self, instance: &str, urgency: Urgency) {
        for owed in self.watchers.lock().iter().filter_map(Weak::upgrade) {
            owed.backlog.lock().add(instance);
            owed.wake.notify_one();
            if urgency == Urgency::Prompt {
                owed.hurry.notify_one();
            }
        }
    }

    pub fn watch(self: Arc<Self>) -> Watcher {
        let pools = self.pools.lock();
        let mut watchers = self.watchers.lock();
        watchers.retain(|owed| owed.strong_count() > 0);
        let mut backlog = Backlog::default();
        for instance in pools.keys() {
            backlog.add(instance);
        }
        backlog.order.push_back(Entry::EndOfListing);
        let owed =
            Arc::new(Subscriber { backlog: Mutex::new(backlog), wake: Notify::new(), hurry: Notify::new() });
        watchers.push(Arc::downgrade(&owed));
        Watcher { feed: self.clone(), owed }
    }
}

impl Watcher {
    pub async fn next(&self) -> Result<Event, Refusal> {
        loop {
            let next = self.owed.backlog.lock().pop()?;
            match next {
                Some(Entry::Pool(instance)) => return Ok(self.latest(instance)),
                Some(Entry::EndOfListing) => return Ok(Event::Listed(true)),
                None => {
                    self.owed.wake.notified().await;
                    _ = timeout(GATHER_COUNTS_FOR, self.owed.hurry.notified()).await;
                }
            }
        }
    }

    fn latest(&self, instance: String) -> Event {
        let pool = self.feed.pools.lock().get(&instance).cloned();
        match pool {
            Some(pool) => Event::Pool(pool),
            None => Event::RemovedInstanceId(instance),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn pool(instance: &str, token: usize) -> Pool {
        Pool { instance_id: instance.to_owned(), sync_token: token.to_string(), ..Pool::default() }
    }

    #[tokio::test]
    async fn a_slow_watcher_is_owed_only_the_latest_state() {
        let feed = Arc::new(PoolFeed::default());
        let watcher = feed.clone().watch();
        for change in 0..=100_000 {
            feed.publish(pool("i-1", change));
        }
        assert_eq!(watcher.next().await.unwrap(), Event::Listed(true));
        assert_eq!(watcher.next().await.unwrap(), Event::Pool(pool("i-1", 100_000)));
        assert!(watcher.next().now_or_never().is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_change_in_the_use_of_addresses_waits_to_be_sent() {
        let with_counts = |used, drifted| {
            let counts = Counts { capacity: 9, used, drifted, ..Counts::default() };
            Pool { counts: Some(counts), demand: Some(Default::default()), ..pool("i-1", 0) }
        };
        let feed = Arc::new(PoolFeed::default());
        feed.publish(with_counts(0, 0));
        let watcher = feed.clone().watch();
        while watcher.next().await.unwrap() != Event::Listed(true) {}
        let changes = [
            (with_counts(1, 0), GATHER_COUNTS_FOR),
            (with_counts(1, 1), Duration::ZERO),
            // More pods than the limit raise the node's capacity.
            (with_counts(10, 1), Duration::ZERO),
            (Pool { sync_token: "new".to_owned(), ..with_counts(10, 1) }, Duration::ZERO),
        ];
        for (changed, delay) in changes {
            let began = tokio::time::Instant::now();
            let (event, ()) = tokio::join!(biased; watcher.next(), async { feed.publish(changed.clone()) });
            assert_eq!(event.unwrap(), Event::Pool(changed));
            assert_eq!(began.elapsed(), delay);
        }
    }

    #[tokio::test]
    async fn a_watcher_that_falls_too_far_behind_is_cut_off() {
        let feed = Arc::new(PoolFeed::default());
        let watcher = feed.clone().watch();
        for instance in 0..2 * LARGEST_BACKLOG {
            feed.remove(&instance.to_string());
        }
        assert_eq!(watcher.owed.backlog.lock().members.len(), LARGEST_BACKLOG);
        assert_eq!(watcher.next().await.unwrap_err().reason, Reason::LimitExceeded);
    }

    #[test]
    fn a_closed_watcher_is_forgotten() {
        let feed = Arc::new(PoolFeed::default());
        drop(feed.clone().watch());
        let _open = feed.clone().watch();
        assert_eq!(feed.watchers.lock().len(), 1);
    }
}
