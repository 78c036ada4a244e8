//! The address pool of one node, as a state machine with no IO and no clock.
//!
//! A driver gives a [`PoolMachine`] inputs and the time, and carries out the [`Effect`]s that come
//! out. Every rule that the guarantees rest on lives here, so the allocator and the simulation run
//! the same logic. [`Subnet`], [`TokenQueue`], [`Rush`] and [`Witness`] are what pools share.

mod machine;
mod model;
mod pool;
mod rush;
mod safety;
mod sizing;
mod waiters;

pub use machine::{Answer, CallerId, Effect, LedgerOutcome, NewInstance, PoolMachine, Rejection, Start};
pub use model::cause::Cause;
pub use model::ec2::{Action, Failure, Mutation, Priority, Shown, Want};
pub use model::holdings::{Claim, Holdings};
pub use model::ids::{EniId, InstanceId, MalformedId, NodeRef, PodRef, PodUid, SubnetId, VpcId};
pub use model::interface::Interface;
pub use model::slot::{MalformedSlot, Mode, Slot};
pub use model::targets::Settings;
pub use model::tenure::Tenure;
pub use model::time::{Moment, Timing};
pub use pool::Pool;
pub use rush::Rush;
pub use safety::commit::{LedgerCall, Stored, Version};
pub use safety::inventory::Counts;
pub use safety::record::{Contradiction, Record};
pub use safety::seal::{Ledger, ObjectGeneration, Seal};
pub use safety::sync::{Drift, DriftKind, LivePod, SyncReport, SyncToken};
pub use safety::witness::Witness;
pub use sizing::budget::Budget;
pub use sizing::demand::PoolDemand;
pub use sizing::headroom::Headroom;
pub use sizing::probes::Probe;
pub use sizing::subnet::{Advice, Subnet};
pub use sizing::supply::Supply;
pub use sizing::tokens::{Ticket, TokenQueue, Turn};
pub use waiters::{MAX_WAITERS, TooManyWaiters, Waiter};
