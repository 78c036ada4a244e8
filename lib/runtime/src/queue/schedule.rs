//! Which key starts next. There are no tasks and no clock here.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;

/// The keys that wait to start, oldest first, each at most once.
pub struct Pending<K> {
    /// False on a standby. It need not remember any key, because a new leader reconciles them all.
    is_open: bool,
    order: VecDeque<K>,
    members: HashSet<K>,
}

impl<K> Pending<K> {
    pub fn open() -> Self {
        Self { is_open: true, ..Self::closed() }
    }

    pub fn closed() -> Self {
        Self { is_open: false, order: VecDeque::new(), members: HashSet::new() }
    }
}

impl<K: Clone + Eq + Hash> Pending<K> {
    /// Says whether the key was added.
    pub fn push(&mut self, key: K) -> bool {
        if !self.is_open || self.members.contains(&key) {
            return false;
        }
        self.members.insert(key.clone());
        self.order.push_back(key);
        true
    }

    fn pop(&mut self) -> Option<K> {
        let key = self.order.pop_front()?;
        self.members.remove(&key);
        Some(key)
    }
}

/// The keys that are being reconciled.
pub struct Running<K> {
    concurrency: usize,
    keys: HashMap<K, Afterwards>,
}

/// What a running key needs once it has finished.
#[derive(Debug, PartialEq, Eq)]
pub enum Afterwards {
    Nothing,
    /// It was pushed while it ran, so that run may have missed a change.
    RunAgain,
}

impl<K: Clone + Eq + Hash> Running<K> {
    pub fn new(concurrency: usize) -> Self {
        Self { concurrency, keys: HashMap::new() }
    }

    /// Takes the oldest pending key that may start now, and counts it as running.
    pub fn start_next(&mut self, pending: &mut Pending<K>, is_term_live: bool) -> Option<K> {
        if !is_term_live || self.keys.len() >= self.concurrency {
            return None;
        }
        loop {
            let key = pending.pop()?;
            if let Some(afterwards) = self.keys.get_mut(&key) {
                *afterwards = Afterwards::RunAgain;
                continue;
            }
            self.keys.insert(key.clone(), Afterwards::Nothing);
            return Some(key);
        }
    }

    pub fn finish(&mut self, key: &K) -> Afterwards {
        self.keys.remove(key).unwrap_or(Afterwards::Nothing)
    }

    /// Counts no key as running any more, and returns those that were.
    pub fn abandon_all(&mut self) -> Vec<K> {
        self.keys.drain().map(|(key, _)| key).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pending_of(keys: &[char]) -> Pending<char> {
        let mut pending = Pending::open();
        for key in keys {
            pending.push(*key);
        }
        pending
    }

    fn start_all(running: &mut Running<char>, pending: &mut Pending<char>) -> Vec<char> {
        std::iter::from_fn(|| running.start_next(pending, true)).collect()
    }

    #[test]
    fn keys_start_oldest_first_and_once_however_often_they_were_pushed() {
        let mut pending = pending_of(&['b', 'a', 'b', 'c']);
        let mut running = Running::new(usize::MAX);
        assert_eq!(start_all(&mut running, &mut pending), ['b', 'a', 'c']);
        assert_eq!(running.finish(&'b'), Afterwards::Nothing);
    }

    #[test]
    fn a_key_pushed_while_it_runs_waits_and_holds_up_no_other() {
        let mut pending = pending_of(&['a']);
        let mut running = Running::new(usize::MAX);
        assert_eq!(start_all(&mut running, &mut pending), ['a']);
        pending.push('a');
        pending.push('b');
        assert_eq!(start_all(&mut running, &mut pending), ['b']);
        assert_eq!(running.finish(&'a'), Afterwards::RunAgain);
        assert_eq!(running.finish(&'b'), Afterwards::Nothing);
    }

    #[test]
    fn no_more_keys_run_than_the_concurrency_allows() {
        let mut pending = pending_of(&['a', 'b', 'c', 'd']);
        let mut running = Running::new(2);
        assert_eq!(start_all(&mut running, &mut pending), ['a', 'b']);
        running.finish(&'a');
        assert_eq!(start_all(&mut running, &mut pending), ['c']);
    }

    #[test]
    fn nothing_starts_when_the_term_is_over() {
        let mut pending = pending_of(&['a']);
        assert_eq!(Running::new(1).start_next(&mut pending, false), None);
    }

    #[test]
    fn a_standby_drops_pushes() {
        let mut pending = Pending::closed();
        assert!(!pending.push('a'));
        assert_eq!(Running::new(1).start_next(&mut pending, true), None);
    }
}
