//! What every Berth process needs, and what more than one of them must agree on.
//!
//! `cluster` and `client` build on `runtime`, which knows neither. Other crates name each module
//! directly under the root, as in `berth_platform::lease`.

pub mod client;
mod cluster;
mod runtime;

pub use cluster::{
    cninode, crd, deeds, installation, management, names, node, notes, ownership, pod, policy, reports,
    settings,
};
pub use runtime::{
    backoff, decode, events, flags, health, kubernetes, lease, live, metrics, mirror, process, queue, slim,
    telemetry, tls,
};
