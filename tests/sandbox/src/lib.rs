//! Berth on a real control plane, all on loopback.
//!
//! etcd, the API server, the scheduler, the controller manager and Berth's binaries are real. Berth
//! runs with the Helm chart's own roles, tokens, certificates and arguments. Only EC2 and the
//! kubelet are simulated.

mod admission;
pub mod api;
mod binaries;
pub mod chart;
mod control_plane;
mod etcd;
mod grpc;
mod image;
mod kubelet;
mod names;
pub mod objects;
pub mod observer;
pub mod pages;
pub mod processes;
mod replica;
mod sandbox;
pub mod tools;
mod volumes;
pub mod waiting;
mod watched_pod;

pub use binaries::{PLUGIN, binary, binary_in, build_binaries, own_binary};
pub use control_plane::Controllers;
pub use etcd::{Revisions, Snapshot};
pub use grpc::Grpc;
pub use kubelet::SLOW_TO_STOP;
pub use names::{CLUSTER, NAMESPACE};
pub use replica::Replica;
pub use sandbox::{Network, Options, Sandbox, aws_environment};
