//! Leader election on a Lease.
//!
//! No clocks are compared to decide who leads. A standby takes over once it has seen the Lease
//! unchanged for the whole duration on its own clock. The leader stops acting sooner than that,
//! counted from when it sent its last successful renewal. Its [`Term`] has then lapsed, and is live
//! again after the next renewal that succeeds. It ends only when the Lease is seen to be lost.
//!
//! A Lease that goes backwards shows that etcd was restored. Any replica that sees it *voids* the
//! Lease: it names nobody as the holder, and drops the notes. That ends every term, even of a leader
//! that missed the restore, and leaves nothing for the next leader to inherit.
//!
//! This is written by hand because no crate fits. `kubert` and `kube-leader-election` need an older
//! kube than ours. `kube-lease-manager` 0.13 goes on claiming to lead while its API calls fail, so a
//! leader that is cut off would act alongside its successor. Here each renewal carries the
//! resourceVersion, a term lapses at a deadline on the local monotonic clock whether or not the
//! API server answers, and SIGTERM gives the Lease up so that a standby need not wait.

mod api;
mod candidate;
mod elector;
mod gap;
mod holding;
mod observer;
mod snapshot;
mod term;
#[cfg(test)]
mod tests;
mod timing;

pub use elector::Elector;
pub use term::{Notes, Term};
