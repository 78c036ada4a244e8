//! The words that the rest of the crate speaks in.

pub mod backoff;
pub mod cause;
pub mod ec2;
pub mod holdings;
pub mod ids;
pub mod interface;
pub mod slot;
pub mod targets;
pub mod tenure;
pub mod time;
