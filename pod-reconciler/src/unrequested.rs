//! Pods that reach a Windows node without the request, which the scheduler therefore did not count.
//!
//! Most are meant for Windows, and are served. A stray one is probably a Linux pod, which no quota on the
//! resource holds back. So strays get only a small share of a node.

use berth_objects::names::ADDRESS;
use berth_objects::pod::{self, Placement, PodFacts};
use berth_runtime::events::Events;

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    ServedLast,
    /// `--serve-unrequested=false`.
    NotServed,
    PastShare,
}

/// How many strays are served on a node that can hold `limit` addresses.
pub fn share_of(limit: u32) -> usize {
    (limit as usize / 4).max(1)
}

/// Whether it is a stray that holds an address, or wants one.
pub fn counts_against_share(pod: &PodFacts) -> bool {
    pod.is_stray() && (pod.address.is_some() || pod.lacks_address())
}

/// Tells the owner of a pod without the request what to add. A DaemonSet for every OS has nothing to add.
pub fn warn(events: &Events, pod: &PodFacts, fate: Fate) {
    let is_as_meant = pod.placement == Placement::DaemonSet && fate == Fate::ServedLast;
    if pod.requests_address() || is_as_meant {
        return;
    }
    let fate = match fate {
        Fate::ServedLast => "is served after pods that do",
        Fate::NotServed => "gets no address",
        Fate::PastShare => "gets no address while such pods hold a quarter of the node",
    };
    let note = format!(
        "The pod does not request {ADDRESS}, so the scheduler did not count it, and it {fate}. Add the \
         nodeSelector kubernetes.io/os: windows for Berth's webhook, or the limit {ADDRESS}: 1. A Linux pod \
         needs kubernetes.io/os: linux."
    );
    events.warning(pod::reference(pod.identity()), "ResourceNotRequested", note);
}
