//! The ledgers: one `NodeAddressPool` object for each pool.

mod cause;
mod codec;
mod labels;
mod reports;
mod schema;
mod sealer;
mod store;
mod watched;
mod writer;

pub use schema::NodeAddressPool;
pub use store::{Ledgers, Remarks};
pub use watched::Watched;
