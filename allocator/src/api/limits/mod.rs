//! Keeps one caller from taking what the others need.

pub mod caller;
pub mod connections;
pub mod intake;
pub mod replies;
pub mod shares;
pub mod tally;
