//! What Berth reads from Pods, and how it lists them cheaply.

mod containers;
mod facts;
mod json;
mod lister;
mod protobuf;

pub use facts::{LIVE, Placement, PodFacts, UNFINISHED, Uid, reference};
pub use json::{ManagedFields, SlimPod};
pub use lister::PodLister;
