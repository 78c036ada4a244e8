//! The real binaries, on a real control plane, with the chart's own roles and arguments.

mod cluster;
mod faults;
mod grpc;
mod install;
mod layout;
mod observing;
mod pods;
mod sharing;
