//! What each address is being used for. Pods are the witnesses of this, so nothing that EC2 says
//! ends a claim.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use crate::model::holdings::{Claim, Holdings};
use crate::model::ids::{PodRef, PodUid};
use crate::model::slot::Slot;
use crate::model::time::Moment;

#[derive(Debug)]
enum Use {
    Claimed {
        /// More than one only if someone other than Berth doubled the address.
        pods: Vec<PodRef>,
        /// Set while another pod may have had the address until lately.
        cooling_until: Option<Moment>,
    },
    /// Its pod has ended.
    Cooling { until: Moment },
    /// Its past is unknown, so an annotation with it may still be on its way to a pod.
    Quarantined { until: Moment },
    /// Its quarantine has run out. It waits for a sync to show that no pod has it.
    Unvetted,
}

impl Use {
    fn cooling_until(&self) -> Option<Moment> {
        match *self {
            Self::Claimed { cooling_until, .. } => cooling_until,
            Self::Cooling { until } | Self::Quarantined { until } => Some(until),
            Self::Unvetted => None,
        }
    }
}

/// The addresses of one slot that are not warm, counted.
#[derive(Default)]
pub(super) struct Tally {
    pub claimed: usize,
    pub cooling: usize,
    pub quarantined: usize,
}

impl Tally {
    fn of<'a>(uses: impl Iterator<Item = &'a Use>) -> Self {
        let mut tally = Self::default();
        for usage in uses {
            match usage {
                Use::Claimed { .. } => tally.claimed += 1,
                Use::Cooling { .. } => tally.cooling += 1,
                Use::Quarantined { .. } | Use::Unvetted => tally.quarantined += 1,
            }
        }
        tally
    }

    pub fn total(&self) -> usize {
        self.claimed + self.cooling + self.quarantined
    }
}

#[derive(Debug, Default)]
pub(crate) struct Uses {
    /// An address that is not in here has no use.
    by_address: BTreeMap<Ipv4Addr, Use>,
    /// When each address last became warm after a pod.
    cooled_at: BTreeMap<Ipv4Addr, Moment>,
}

impl Uses {
    /// A ledger holds no times, so every cool-down starts again, and ends at `cooled`.
    pub(super) fn restore(holdings: &Holdings, cooled: Moment) -> Self {
        let mut uses = Self::default();
        for &address in &holdings.cooling {
            uses.by_address.insert(address, Use::Cooling { until: cooled });
        }
        for &address in &holdings.quarantined {
            uses.quarantine(address, cooled);
        }
        for claim in &holdings.claims {
            uses.claim(claim.address, claim.pod.clone());
        }
        uses
    }

    pub(super) fn list_in(&self, holdings: &mut Holdings) {
        holdings.claims.extend(self.claims());
        for (&address, usage) in &self.by_address {
            match usage {
                Use::Claimed { cooling_until: None, .. } => {}
                Use::Claimed { .. } | Use::Cooling { .. } => holdings.cooling.push(address),
                Use::Quarantined { .. } | Use::Unvetted => holdings.quarantined.push(address),
            }
        }
    }

    pub(super) fn holders(&self) -> impl Iterator<Item = (Ipv4Addr, &[PodRef])> {
        self.by_address.iter().filter_map(|(&address, usage)| match usage {
            Use::Claimed { pods, .. } => Some((address, pods.as_slice())),
            _ => None,
        })
    }

    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        self.holders()
            .flat_map(|(address, pods)| pods.iter().map(move |pod| Claim { address, pod: pod.clone() }))
    }

    /// The addresses that the pod holds alone.
    pub(super) fn held_only_by(&self, uid: &PodUid) -> impl Iterator<Item = Ipv4Addr> {
        self.by_address.iter().filter_map(move |(&address, usage)| match usage {
            Use::Claimed { pods, .. } if pods.len() == 1 && pods[0].uid == *uid => Some(address),
            _ => None,
        })
    }

    pub fn claim(&mut self, address: Ipv4Addr, pod: PodRef) {
        if let Some(Use::Claimed { pods, .. }) = self.by_address.get_mut(&address) {
            if pods.iter().all(|holder| holder.uid != pod.uid) {
                pods.push(pod);
            }
            return;
        }
        let cooling_until = self.by_address.get(&address).and_then(Use::cooling_until);
        self.by_address.insert(address, Use::Claimed { pods: vec![pod], cooling_until });
    }

    /// Ends the pod's claims, and says whether it had any. `is_synced` is whether the pool has had its first sync.
    pub fn free(&mut self, uid: &PodUid, cooled: Moment, is_synced: bool) -> bool {
        let mut had_claim = false;
        for usage in self.by_address.values_mut() {
            let Use::Claimed { pods, cooling_until } = usage else { continue };
            let Some(index) = pods.iter().position(|pod| pod.uid == *uid) else { continue };
            pods.remove(index);
            had_claim = true;
            if !pods.is_empty() {
                *cooling_until = Some(cooled);
            } else if cooling_until.is_some() && !is_synced {
                // Another pod may still have the address, and only a sync can tell.
                *usage = Use::Quarantined { until: cooled };
            } else {
                *usage = Use::Cooling { until: cooled };
            }
        }
        had_claim
    }

    /// Ends the claims that are not in `kept`. An address that loses its last is quarantined.
    pub(super) fn keep_only(&mut self, kept: &[&Claim], until: Moment) {
        for (&address, usage) in &mut self.by_address {
            let Use::Claimed { pods, .. } = usage else { continue };
            pods.retain(|pod| kept.iter().any(|claim| claim.address == address && claim.pod.uid == pod.uid));
            if pods.is_empty() {
                *usage = Use::Quarantined { until };
            }
        }
    }

    pub(super) fn quarantine_slot(&mut self, slot: Slot, until: Moment) {
        for address in slot.addresses() {
            self.quarantine(address, until);
        }
    }

    /// Leaves a claim alone, and never shortens a cool-down that is running.
    pub(super) fn quarantine(&mut self, address: Ipv4Addr, until: Moment) {
        let until = match self.by_address.get(&address) {
            Some(Use::Claimed { .. }) => return,
            Some(&(Use::Cooling { until: running } | Use::Quarantined { until: running })) => {
                running.max(until)
            }
            Some(Use::Unvetted) | None => until,
        };
        self.by_address.insert(address, Use::Quarantined { until });
    }

    /// Ends the cool-downs that are due. Says whether a quarantine ran out, which calls for a sync.
    ///
    /// A cool-down under a claim cannot end before the pool's first sync, which restarts it.
    pub fn cool(&mut self, now: Moment, is_synced: bool) -> bool {
        let mut needs_sync = false;
        for usage in self.by_address.values_mut() {
            match usage {
                Use::Claimed { cooling_until, .. } if is_synced => {
                    cooling_until.take_if(|until| *until <= now);
                }
                Use::Quarantined { until } if *until <= now => {
                    *usage = Use::Unvetted;
                    needs_sync = true;
                }
                _ => {}
            }
        }
        self.by_address.retain(|address, usage| match *usage {
            Use::Cooling { until } if until <= now => {
                self.cooled_at.insert(*address, until);
                false
            }
            _ => true,
        });
        needs_sync
    }

    /// Keeps every claim, but starts a cool-down under it.
    pub(super) fn cool_claims(&mut self, until: Moment) {
        for usage in self.by_address.values_mut() {
            if let Use::Claimed { cooling_until, .. } = usage {
                *cooling_until = Some(until);
            }
        }
    }

    /// `None` if this leader has seen no pod use it.
    pub(super) fn cooled_at(&self, address: Ipv4Addr) -> Option<Moment> {
        self.cooled_at.get(&address).copied()
    }

    pub(super) fn forget(&mut self, slot: Slot) {
        self.cooled_at.retain(|address, _| !slot.addresses().contains(address));
    }

    pub fn is_cooling(&self, address: Ipv4Addr) -> bool {
        self.by_address.get(&address).and_then(Use::cooling_until).is_some()
    }

    /// Restarts every quarantine, and every cool-down under a claim, which stands in for one.
    pub fn restart_quarantines(&mut self, until: Moment) {
        for usage in self.by_address.values_mut() {
            match usage {
                Use::Quarantined { .. } | Use::Unvetted => *usage = Use::Quarantined { until },
                Use::Claimed { cooling_until: Some(running), .. } => *running = until,
                Use::Claimed { .. } | Use::Cooling { .. } => {}
            }
        }
    }

    /// A sync has shown that no pod has the addresses whose quarantine ran out.
    pub fn vet(&mut self) {
        self.by_address.retain(|_, usage| !matches!(usage, Use::Unvetted));
    }

    /// The addresses that are cooling, each with the end of its cool-down.
    pub fn cooling(&self) -> impl Iterator<Item = (Ipv4Addr, Moment)> {
        self.by_address.iter().filter_map(|(&address, usage)| Some((address, usage.cooling_until()?)))
    }

    /// How many addresses no pod holds, but none may have yet.
    pub fn resting(&self) -> usize {
        self.by_address.len() - self.holders().count()
    }

    pub(super) fn tally(&self, slot: Slot) -> Tally {
        Tally::of(self.by_address.range(slot.addresses()).map(|(_, usage)| usage))
    }

    /// The tally of each slot, in one pass. The slots must ascend, and not overlap.
    pub(super) fn tallies(&self, slots: impl Iterator<Item = Slot>) -> impl Iterator<Item = Tally> {
        let mut uses = self.by_address.iter().peekable();
        slots.map(move |slot| {
            let addresses = slot.addresses();
            while uses.next_if(|(address, _)| *address < addresses.start()).is_some() {}
            let within = std::iter::from_fn(|| uses.next_if(|(address, _)| *address <= addresses.end()));
            Tally::of(within.map(|(_, usage)| usage))
        })
    }

    pub(super) fn is_idle(&self, slot: Slot) -> bool {
        self.tally(slot).total() == 0
    }

    pub(super) fn is_claimed(&self, slot: Slot) -> bool {
        self.tally(slot).claimed > 0
    }

    pub(super) fn contains(&self, address: Ipv4Addr) -> bool {
        self.by_address.contains_key(&address)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_address.is_empty()
    }
}
