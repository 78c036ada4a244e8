//! What operators see.

pub mod audit;
pub mod manual;
pub mod monitoring;
pub mod plugin;
pub mod subnets;
mod survey;
mod tables;
mod traces;
