//! The map that holds a mirror's items, and works out what each change made different.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;

use crate::mirror::follower::{Change, Watchable, follow};

/// `namespace/name`, or the bare name of a cluster-scoped object.
pub fn key<K: Resource>(object: &K) -> String {
    let name = object.name_any();
    match object.namespace() {
        Some(namespace) => format!("{namespace}/{name}"),
        None => name,
    }
}

/// A map that some stream of [`Change`]s keeps current.
pub struct Mirror<Key, T> {
    items: RwLock<HashMap<Key, Arc<T>>>,
    /// The names and UIDs of objects that cannot be read. Each keeps its last readable state, if it had one.
    unreadable: RwLock<HashSet<String>>,
    listed: watch::Sender<bool>,
}

impl<Key, T> Default for Mirror<Key, T> {
    fn default() -> Self {
        Self { items: RwLock::default(), unreadable: RwLock::default(), listed: watch::Sender::new(false) }
    }
}

/// An item's key, its old state and its new state. At least one of the states exists.
pub type Update<Key, T> = (Key, Option<Arc<T>>, Option<Arc<T>>);

impl<Key: AsRef<str> + Clone + Eq + Hash, T: PartialEq> Mirror<Key, T> {
    /// Returns what differs.
    pub fn apply(&self, change: Change<(Key, T)>) -> Vec<Update<Key, T>> {
        let mut items = self.items.write();
        let mut updates = Vec::new();
        match change {
            Change::Listed(listed) => {
                let fresh: HashMap<Key, Arc<T>> =
                    listed.into_iter().map(|(key, item)| (key, Arc::new(item))).collect();
                let mut before = std::mem::replace(&mut *items, fresh);
                updates.reserve(items.len());
                for (key, new) in items.iter() {
                    let old = before.remove(key);
                    updates.push((key.clone(), old, Some(new.clone())));
                }
                for (key, vanished) in before {
                    if self.is_unknown(key.as_ref()) {
                        items.insert(key, vanished);
                    } else {
                        updates.push((key, Some(vanished), None));
                    }
                }
                self.listed.send_replace(true);
            }
            Change::Applied((key, item)) => {
                let new = Arc::new(item);
                let old = items.insert(key.clone(), new.clone());
                updates.push((key, old, Some(new)));
            }
            Change::Deleted((key, _)) => {
                let old = items.remove(&key);
                updates.push((key, old, None));
            }
            Change::Unreadable(objects) => {
                *self.unreadable.write() = objects.into_iter().flat_map(|it| [it.key, it.uid]).collect();
            }
        }
        updates.retain(|(_, old, new)| old != new);
        updates
    }

    pub fn get<Q>(&self, key: &Q) -> Option<Arc<T>>
    where
        Key: std::borrow::Borrow<Q>,
        Q: Eq + Hash + ?Sized,
    {
        self.items.read().get(key).cloned()
    }

    /// Whether this object exists and cannot be read. Its absence from the mirror then proves nothing.
    pub fn is_unknown(&self, key: &str) -> bool {
        self.unreadable.read().contains(key)
    }

    pub fn items(&self) -> RwLockReadGuard<'_, HashMap<Key, Arc<T>>> {
        self.items.read()
    }

    pub fn keys(&self) -> Vec<Key> {
        self.items.read().keys().cloned().collect()
    }

    /// Waits for the first whole list.
    pub async fn listed(&self) {
        _ = self.listed.subscribe().wait_for(|listed| *listed).await;
    }
}

impl<T: PartialEq + Send + Sync + 'static> Mirror<String, T> {
    /// Mirrors `api` by [`key`], and calls `changed` for each item that differs.
    pub fn start<K: Watchable>(
        api: Api<K>,
        config: watcher::Config,
        reduce: impl Fn(K) -> T + Send + 'static,
        mut changed: impl FnMut(Update<String, T>) + Send + 'static,
    ) -> Arc<Self> {
        let mirror = Arc::new(Self::default());
        let filled = mirror.clone();
        let reduce = move |object| Some((key(&object), reduce(object)));
        tokio::spawn(follow(api, config, reduce, move |change| {
            for update in filled.apply(change) {
                changed(update);
            }
        }));
        mirror
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relist_reports_what_vanished_and_what_changed_and_nothing_else() {
        let mirror = Mirror::default();
        mirror.apply(Change::Listed(vec![("kept", 1), ("changed", 1), ("gone", 1)]));
        let mut updates = mirror.apply(Change::Listed(vec![("kept", 1), ("changed", 2)]));
        updates.sort();
        let state = |value| Some(Arc::new(value));
        assert_eq!(updates, [("changed", state(1), state(2)), ("gone", state(1), None)]);
    }
}
