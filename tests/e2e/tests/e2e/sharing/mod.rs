//! Berth beside other controllers and users.

pub mod migration;
pub mod neighbours;
pub mod strangers;
