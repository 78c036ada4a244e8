//! A sync: the node's live pods going in, and what does not fit them coming out.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;

use crate::model::holdings::Claim;
use crate::model::ids::PodRef;
use crate::model::interface::Interface;
use crate::model::slot::Slot;
use crate::safety::inventory::Inventory;

/// Echoed by a sync to prove that its pods were read after the pool asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SyncToken(pub u64);

#[derive(Clone, Debug)]
pub struct LivePod {
    pub pod: PodRef,
    /// From the pod's annotation.
    pub address: Option<Ipv4Addr>,
    /// From its status. A sandbox can outlive its annotation, so the kubelet is a witness too.
    pub reported: Option<Ipv4Addr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriftKind {
    Doubled,
    NotOnInterface,
}

/// An annotation that Berth honours but cannot vouch for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drift {
    pub claim: Claim,
    pub kind: DriftKind,
}

#[derive(Debug)]
pub struct SyncReport {
    /// Claims of pods that were not listed. Absence from a list is no proof, so they stay.
    pub unexplained: Vec<Claim>,
    pub drift: Vec<Drift>,
}

/// The claims that the pods' addresses amount to. Another network plugin may have given one that is reported.
pub(crate) fn claims(pods: &[LivePod], interface: &Interface) -> Vec<Claim> {
    let mut claims = Vec::new();
    for LivePod { pod, address, reported } in pods {
        let reported = reported.filter(|it| Some(*it) != *address && interface.can_hold(Slot::single(*it)));
        claims.extend(address.iter().chain(&reported).map(|&address| Claim { address, pod: pod.clone() }));
    }
    claims
}

impl SyncReport {
    /// `is_lost` says whether an address is known not to be on the interface.
    pub(crate) fn new(
        pods: &[LivePod],
        claims: Vec<Claim>,
        inventory: &Inventory,
        is_lost: impl Fn(Ipv4Addr) -> bool,
    ) -> Self {
        let live: HashSet<_> = pods.iter().map(|live| &live.pod.uid).collect();
        let unexplained = inventory.uses.claims().filter(|claim| !live.contains(&claim.pod.uid)).collect();
        let mut holders = HashMap::<Ipv4Addr, usize>::new();
        for claim in &claims {
            *holders.entry(claim.address).or_default() += 1;
        }
        let mut drift = Vec::new();
        for claim in claims {
            if is_lost(claim.address) {
                drift.push(Drift { claim, kind: DriftKind::NotOnInterface });
            } else if holders[&claim.address] > 1 {
                drift.push(Drift { claim, kind: DriftKind::Doubled });
            }
        }
        Self { unexplained, drift }
    }
}
