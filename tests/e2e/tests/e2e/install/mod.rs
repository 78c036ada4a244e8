//! Installing and starting Berth.

pub mod chart;
pub mod check;
pub mod command_line;
pub mod demonstration;
pub mod proxies;
pub mod values;
