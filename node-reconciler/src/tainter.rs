//! Keeps the taint on the managed Nodes that are out of addresses, and off all others.
//!
//! It has a queue of its own, since taints must also go while Berth stands by and no pools are known.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use berth_client::Pools;
use berth_objects::management::Management;
use berth_objects::names::NO_ADDRESSES_TAINT;
use berth_objects::node::{NodeFacts, WatchedNode};
use berth_objects::settings::Config;
use berth_proto::v1::{Phase, Pool, Reason};
use berth_runtime::backoff::Failure;
use berth_runtime::lease::Term;
use berth_runtime::live::Live;
use berth_runtime::process::Process;
use berth_runtime::queue::{Next, Queue};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::taint;
use crate::warnings::{self, Warning};

/// Supply must last this long before the taint goes.
const HOLD: Duration = Duration::from_secs(10);
/// A new allocator knows of no shortage until EC2 has refused it, which throttling can put off.
const HOLD_WITHOUT_EVIDENCE: Duration = Duration::from_secs(120);
/// A pool's counts wake no Node, so one whose taint is held looks for itself.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);
const CONCURRENCY: usize = 16;

/// What is known of a Node's supply of addresses.
#[derive(Debug, PartialEq, Eq)]
enum AddressSupply {
    /// With the allocator's words for the cause.
    OutOfAddresses(String),
    /// The taint goes once this has lasted for `hold`.
    NotOut { hold: Duration },
    /// The taint stays as it is.
    Unknown,
    /// The switch is off, or the Node is not Berth's to manage.
    NotSteered,
}

impl AddressSupply {
    fn of(pool: Option<&Pool>) -> Self {
        let Some(pool) = pool.filter(|pool| pool.phase() == Phase::Serving) else { return Self::Unknown };
        if let Some(diagnosis) = &pool.out_of_addresses {
            return Self::OutOfAddresses(diagnosis.message.clone());
        }
        let is_ec2_silent = pool.starved.as_ref().is_some_and(|diagnosis| {
            matches!(diagnosis.reason(), Reason::Ec2Throttled | Reason::Ec2Unavailable | Reason::IamDenied)
        });
        let is_in_doubt = is_ec2_silent && pool.counts.unwrap_or_default().warm == 0;
        Self::NotOut { hold: if is_in_doubt { HOLD_WITHOUT_EVIDENCE } else { HOLD } }
    }
}

pub struct Tainter {
    pub process: Process,
    pub cluster: Arc<Cluster>,
    pub config: Live<Config>,
    pub pools: Arc<Pools>,
    /// Of Node names.
    pub queue: Arc<Queue<String>>,
    /// `--taint-starved-nodes`.
    pub is_on: bool,
    pub holds: Holds,
}

impl Tainter {
    pub async fn run(self: Arc<Self>, term: &Term) {
        let reconcile = |name| self.clone().reconcile(name);
        self.queue.run(term, &self.process.health, CONCURRENCY, || self.cluster.names(), reconcile).await;
    }

    async fn reconcile(self: Arc<Self>, name: String) -> anyhow::Result<Next> {
        let Some(node) = self.cluster.node(&name) else {
            self.holds.end(&name);
            return Ok(Next::Done);
        };
        let verdict = self.verdict(&node);
        match verdict {
            AddressSupply::NotOut { hold } if node.is_tainted() => {
                if !self.holds.has_lasted(&name, hold, Instant::now()) {
                    return Ok(Next::Again(LOOK_AGAIN_AFTER));
                }
            }
            _ => self.holds.end(&name),
        }
        let outcome = match verdict {
            AddressSupply::OutOfAddresses(cause) if !node.is_tainted() => self.set(&node.facts, &cause).await,
            AddressSupply::NotOut { .. } if node.is_tainted() => {
                self.remove(&node.facts, "it can get addresses again").await
            }
            AddressSupply::NotSteered if node.is_tainted() => {
                self.remove(&node.facts, "Berth no longer steers pods away from it").await
            }
            _ => Ok(()),
        };
        match outcome {
            Err(error) if taint::is_denial(&error) => {
                let Warning { reason, note } =
                    warnings::taint_refused(&node.facts, node.is_tainted(), &error);
                self.process.events.warning(node.facts.reference(), reason, note);
                Ok(Next::Retry(Failure::Lasting))
            }
            outcome => outcome.map(|()| Next::Done),
        }
    }

    fn verdict(&self, node: &WatchedNode) -> AddressSupply {
        // The taint is then the other Berth's.
        if self.cluster.installation.yields_to().is_some() {
            return AddressSupply::Unknown;
        }
        if !self.is_on || self.cluster.is_standing_by() {
            return AddressSupply::NotSteered;
        }
        // A ConfigMap that this process has not seen yet may be back in a moment.
        let may_be_enabled = !self.config.borrow().is_off();
        match self.cluster.candidate(node).management(may_be_enabled) {
            Management::Managed { instance } => AddressSupply::of(self.pools.get(instance).as_deref()),
            Management::NotNeeded | Management::Excluded(_) => AddressSupply::NotSteered,
        }
    }

    async fn set(&self, node: &NodeFacts, cause: &str) -> anyhow::Result<()> {
        if taint::write(&self.process.client, node, true).await? {
            tracing::info!(node = node.name, cause, "set the taint");
            let note = format!("New pods are kept off this node by the taint {NO_ADDRESSES_TAINT}. {cause}");
            self.process.events.each(node.reference(), "Tainted", &note);
        }
        Ok(())
    }

    async fn remove(&self, node: &NodeFacts, why: &str) -> anyhow::Result<()> {
        if taint::write(&self.process.client, node, false).await? {
            tracing::info!(node = node.name, why, "removed the taint");
            let note = format!("The node has lost the taint {NO_ADDRESSES_TAINT}: {why}.");
            self.process.events.each(node.reference(), "Untainted", &note);
        }
        Ok(())
    }
}

/// By Node name, since when a tainted Node has not been out of addresses.
#[derive(Default)]
pub struct Holds(Mutex<HashMap<String, Instant>>);

impl Holds {
    /// Begins the Node's hold if it has none.
    fn has_lasted(&self, node: &str, hold: Duration, now: Instant) -> bool {
        let since = *self.0.lock().entry(node.to_owned()).or_insert(now);
        now - since >= hold
    }

    fn end(&self, node: &str) {
        self.0.lock().remove(node);
    }
}

#[cfg(test)]
mod tests {
    use berth_proto::v1::Counts;

    use super::*;
    use crate::fixtures::{pool, pool_in, starved_pool};

    #[test]
    fn only_a_serving_pool_says_anything_and_starvation_alone_is_no_reason() {
        let out = Pool { out_of_addresses: starved_pool(Reason::SubnetFull).starved, ..pool() };
        assert_eq!(AddressSupply::of(Some(&out)), AddressSupply::OutOfAddresses("the diagnosis".to_owned()));
        assert_eq!(
            AddressSupply::of(Some(&starved_pool(Reason::SubnetFull))),
            AddressSupply::NotOut { hold: HOLD }
        );
        assert_eq!(AddressSupply::of(Some(&pool_in(Phase::Adopting))), AddressSupply::Unknown);
        assert_eq!(AddressSupply::of(None), AddressSupply::Unknown);
    }

    /// The subnet's reserve, or a pause in top-ups after a shortage, keeps it empty.
    #[test]
    fn an_empty_pool_that_asks_ec2_for_nothing_loses_its_taint_as_soon_as_any() {
        let empty = Pool { counts: Some(Counts { capacity: 9, used: 4, ..Counts::default() }), ..pool() };
        assert_eq!(AddressSupply::of(Some(&empty)), AddressSupply::NotOut { hold: HOLD });
    }

    #[test]
    fn a_hold_starts_again_when_supply_was_interrupted() {
        let holds = Holds::default();
        let start = Instant::now();
        assert!(!holds.has_lasted("node", HOLD, start));
        holds.end("node");
        assert!(!holds.has_lasted("node", HOLD, start + HOLD));
        assert!(holds.has_lasted("node", HOLD, start + HOLD * 2));
    }

    #[test]
    fn an_empty_pool_that_ec2_has_not_answered_keeps_its_taint_for_longer() {
        let throttled = starved_pool(Reason::Ec2Throttled);
        assert_eq!(
            AddressSupply::of(Some(&throttled)),
            AddressSupply::NotOut { hold: HOLD_WITHOUT_EVIDENCE }
        );
        let warm = Pool { counts: Some(Counts { capacity: 9, warm: 1, ..Counts::default() }), ..throttled };
        assert_eq!(AddressSupply::of(Some(&warm)), AddressSupply::NotOut { hold: HOLD });
    }
}
