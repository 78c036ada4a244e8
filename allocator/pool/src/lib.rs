//! The address pool of one node, as a state machine with no IO and no clock.
//!
//! A driver gives a [`PoolMachine`] inputs and the time, and carries out the [`Effect`]s that come
//! out. Every rule that the guarantees rest on lives here, so the allocator and the simulation run
//! the same logic. [`Subnet`], [`TokenQueue`], [`Rush`] and [`Witness`] are what pools share.

mod arrivals;
mod backoff;
mod budget;
mod cause;
mod commit;
mod demand;
mod ec2;
mod free_count;
mod headroom;
mod holdings;
mod ids;
mod interface;
mod inventory;
mod machine;
mod pool;
mod probes;
mod record;
mod rush;
mod seal;
mod slot;
mod subnet;
mod supply;
mod sync;
mod targets;
mod tenure;
mod time;
mod tokens;
mod waiters;
mod witness;

pub use budget::Budget;
pub use cause::Cause;
pub use commit::{LedgerCall, Stored, Version};
pub use demand::Standing;
pub use ec2::{Action, Failure, Mutation, Priority, Shown, Want};
pub use headroom::Headroom;
pub use holdings::{Claim, Holdings};
pub use ids::{EniId, InstanceId, MalformedId, NodeRef, PodRef, PodUid, SubnetId, VpcId};
pub use interface::Interface;
pub use inventory::Counts;
pub use machine::{Answer, CallerId, Effect, LedgerOutcome, NewInstance, PoolMachine, Rejection, Start};
pub use pool::Pool;
pub use probes::Probe;
pub use record::{Contradiction, Record};
pub use rush::Rush;
pub use seal::{Edition, Ledger, Seal};
pub use slot::{MalformedSlot, Mode, Slot};
pub use subnet::{Advice, Subnet};
pub use supply::Supply;
pub use sync::{Drift, DriftKind, LivePod, SyncReport, SyncToken};
pub use targets::Settings;
pub use tenure::Tenure;
pub use time::{Moment, Timing};
pub use tokens::{Ticket, TokenQueue, Turn};
pub use waiters::{MAX_WAITERS, TooManyWaiters, Waiter};
pub use witness::Witness;
