//! One pool against a ledger and an EC2 that answer at once.

mod churning;
mod growing;
mod rig;
mod serving;
mod targets_at_rest;
