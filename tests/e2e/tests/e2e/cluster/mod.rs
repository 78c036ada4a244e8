//! Nodes, their settings, and what they leave behind.

pub mod cninodes;
pub mod interfaces;
pub mod leaks;
pub mod nodes;
pub mod policies;
pub mod restored_cninodes;
