//! How pods get addresses, and where they go when there are none.

pub mod admission;
pub mod binding;
pub mod capacity;
pub mod chaperons;
pub mod diagnosis;
pub mod requests;
pub mod serving;
pub mod steering;
pub mod tight_subnets;
