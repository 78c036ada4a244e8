//! Counts the Windows nodes that should have a pool and have none.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use berth_client::Pools;
use berth_objects::management::{Exclusion, Management};
use berth_objects::settings::Config;
use berth_proto::v1::Phase;
use berth_runtime::live::Live;
use berth_runtime::metrics::{Metrics, Series};
use parking_lot::Mutex;

use crate::cluster::Cluster;

const KEPT_BY_REFERENCE: &str = "KEPT_BY_REFERENCE";
const NO_INSTANCE: &str = "NO_INSTANCE";
const NOT_REGISTERED: &str = "NOT_REGISTERED";

pub struct Unmanaged {
    cluster: Arc<Cluster>,
    config: Live<Config>,
    /// Gone when the term ends, so only the leader reports.
    pools: Mutex<Weak<Pools>>,
}

impl Unmanaged {
    pub fn register(metrics: &Metrics, cluster: Arc<Cluster>, config: Live<Config>) -> Arc<Self> {
        let unmanaged = Arc::new(Self { cluster, config, pools: Mutex::default() });
        let counted = unmanaged.clone();
        let help = "Windows nodes that lack a pool, by `reason`: `NO_INSTANCE`, `KEPT_BY_REFERENCE` or `NOT_REGISTERED`";
        metrics.derive("berth_unmanaged_nodes", help, "reason", move || counted.by_reason());
        unmanaged
    }

    pub fn compare_with(&self, pools: &Arc<Pools>) {
        *self.pools.lock() = Arc::downgrade(pools);
    }

    fn by_reason(&self) -> Series {
        let Some(pools) = self.pools.lock().upgrade() else { return Series::new() };
        let is_enabled = self.config.borrow().enabled && !self.cluster.is_standing_by();
        let has_pool = |instance: &str| pools.get(instance).is_some_and(|it| it.phase() != Phase::Draining);
        let mut counts = BTreeMap::from([(KEPT_BY_REFERENCE, 0), (NO_INSTANCE, 0), (NOT_REGISTERED, 0)]);
        for node in self.cluster.all_nodes() {
            let reason = match self.cluster.candidate(&node).management(is_enabled) {
                Management::Excluded(Exclusion::KeptByReference) => KEPT_BY_REFERENCE,
                Management::Excluded(Exclusion::NoInstance) => NO_INSTANCE,
                Management::Managed { instance } if !has_pool(instance) => NOT_REGISTERED,
                Management::Managed { .. } | Management::NotNeeded => continue,
            };
            *counts.entry(reason).or_default() += 1;
        }
        counts.into_iter().map(|(reason, count)| (reason.to_owned(), count)).collect()
    }
}
