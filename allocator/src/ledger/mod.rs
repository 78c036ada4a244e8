//! The ledgers: one `NodeAddressPool` object for each pool.

mod cause;
mod codec;
mod labels;
mod reports;
mod sealer;
mod store;
mod watched;
mod writer;

pub use store::{Ledgers, Remarks};
pub use watched::Watched;
