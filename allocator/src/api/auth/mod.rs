//! Who makes a call, and whether they may.

pub mod access;
pub mod question;
pub mod reviews;
pub mod verdict;
