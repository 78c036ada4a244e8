//! The ledgers, in the stored form that the manual describes.

use std::net::Ipv4Addr;

use berth_pool::Slot;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::api::Cluster;

const LEDGERS: &str = "/apis/berth.internal/v1alpha1/nodeaddresspools";

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pool {
    #[serde(deserialize_with = "berth_platform::slim::metadata")]
    metadata: ObjectMeta,
    /// The allocator reports a ledger that is unreadable, and replaces it.
    #[serde(deserialize_with = "berth_platform::decode::or_default")]
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    nodes: Vec<NodeName>,
    pub draining: bool,
    pub interface: Interface,
    pub held: Vec<String>,
    pub elastic: Vec<String>,
    pub foreign: Vec<String>,
    pub releasing: Vec<String>,
    pub released: Vec<String>,
    pub claims: Vec<Claim>,
    pub cooling: Vec<String>,
    pub quarantined: Vec<String>,
}

#[derive(Clone, Deserialize)]
struct NodeName {
    name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    pub id: String,
    pub subnet_id: String,
    pub subnet_cidr: String,
    pub primary_address: String,
}

#[derive(Clone, Deserialize)]
pub struct Claim {
    pub address: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub capacity: usize,
    pub used: usize,
    pub warm: usize,
    pub cooling: usize,
    /// Set while the pool is starved.
    pub reason: Option<String>,
    pub message: String,
}

impl Pool {
    pub async fn all(cluster: &Cluster) -> anyhow::Result<Vec<Self>> {
        cluster.list_custom(LEDGERS).await
    }

    pub async fn of(cluster: &Cluster, instance: &str) -> anyhow::Result<Option<Self>> {
        cluster.find(LEDGERS, instance).await
    }

    pub fn instance(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn node(&self) -> &str {
        self.spec.nodes.first().map_or("", |node| &node.name)
    }

    pub fn holds(&self, address: Ipv4Addr) -> bool {
        [&self.spec.held, &self.spec.elastic, &self.spec.foreign].iter().any(|slots| covers(slots, address))
    }

    /// The cause that starves it, if that is a want of room in its subnet.
    pub fn subnet_shortage(&self) -> Option<&str> {
        self.status.reason.as_deref().filter(|reason| matches!(*reason, "SUBNET_FULL" | "NO_FREE_PREFIX"))
    }
}

/// Whether one of a ledger's addresses and prefixes is, or contains, this address.
pub fn covers(slots: &[String], address: Ipv4Addr) -> bool {
    slots.iter().any(|slot| slot.parse::<Slot>().is_ok_and(|slot| slot.addresses().contains(&address)))
}

#[derive(Default, Serialize)]
pub struct Totals {
    pub nodes: usize,
    pub used: usize,
    pub warm: usize,
    pub cooling: usize,
}

impl Totals {
    pub fn of<'a>(pools: impl IntoIterator<Item = &'a Pool>) -> Self {
        let mut totals = Self::default();
        for Pool { status, .. } in pools {
            totals.nodes += 1;
            totals.used += status.used;
            totals.warm += status.warm;
            totals.cooling += status.cooling;
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_unreadable_ledger_hides_no_other() {
        let ledgers = json!([{"spec": {"held": "10.0.0.7"}}, {"spec": {"held": ["10.0.0.8"]}}]);
        let pools: Vec<Pool> = serde_json::from_value(ledgers).unwrap();
        assert!(pools[1].holds(Ipv4Addr::new(10, 0, 0, 8)));
    }
}
