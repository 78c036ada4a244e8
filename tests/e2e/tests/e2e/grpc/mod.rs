//! The allocator's API.

pub mod api;
pub mod authentication;
pub mod limits;
