//! Local copies of API objects, kept up to date by a watch.
//!
//! This is written by hand because kube's own parts fall short where Berth needs them most:
//!
//! - An address is freed when its pod goes, so no deletion may be missed. kube's `Controller` does not
//!   reconcile deletions, and its reflector says nothing of an object that a new list lacks. A [`Mirror`]
//!   reports both.
//! - `Controller` starts work during a new list, while its store still holds the old one. A mirror reports
//!   nothing until the list is whole and in place.
//! - One object that kube cannot decode stops its whole list or watch. Here it alone becomes unknown.
//! - kube's store is keyed by name, so it takes a pod's successor for the pod. Here the caller picks the key.
//! - kube's store holds whole objects, and two of each during a new list. Here each is reduced as it arrives.
//! - kube's `watcher` always does its own list, in JSON. [`follow_with`] lets the caller do it, so that pods
//!   can be listed as protobuf.
//! - That `watcher` also retries without a pause, and by default takes five minutes to notice a dead
//!   connection. After a restore of etcd it can go blind, or resume in another history.

mod errors;
mod follower;
mod restore;
mod store;
#[cfg(test)]
mod tests;

pub use follower::{Change, Watchable, follow, follow_one, follow_with, watch_one};
pub use store::{Mirror, Update, key};
