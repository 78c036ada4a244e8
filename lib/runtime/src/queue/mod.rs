//! A queue of keys to reconcile: each key runs at most once at a time, and backs off on failure.
//!
//! This is written by hand because kube's `Controller` does not fit. It never reconciles an object
//! that was deleted, and Berth must act on a deletion, as when it frees a pod's address. After a
//! relist it starts reconciles before its store holds the new list. It knows an object by name and
//! not by UID, and keeps no backoff for each object. This queue takes any key from any source,
//! counts each key's failures, and starts nothing unless the leader's term is live.

mod retries;
mod runner;
mod schedule;

pub use retries::{CAPS, Next};
pub use runner::Queue;
