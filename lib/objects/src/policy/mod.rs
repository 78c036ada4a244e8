//! AddressPolicies: their form, and which one governs a node.

mod rules;
mod schema;

pub use rules::{Labels, Policy, governing};
pub use schema::AddressPolicy;
