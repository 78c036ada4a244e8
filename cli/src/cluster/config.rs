//! Who manages addresses, and on which nodes. The rules are those that Berth's own processes use.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_objects::cninode::CniNode;
use berth_objects::fingerprint::{NAMESPACE, OLDER_DEPLOYMENT, REFERENCE_LEASE};
use berth_objects::management::{Candidate, Management};
use berth_objects::ownership::{Evidence, Rival};
use berth_objects::policy::{self, AddressPolicy, Policy};
use berth_objects::settings::{Config, SHARED_CONFIG_MAP};
use berth_runtime::flags::ObjectPath;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde::de::IgnoredAny;

use super::api::Cluster;
use super::leaders::Installation;
use super::nodes::{NoPool, Node};

#[derive(Default)]
pub struct ClusterConfig {
    pub berth: Installation,
    /// The settings in the ConfigMap that Berth reads, if it is installed.
    pub settings: Config,
    /// What is unreadable in them. A running Berth keeps the last good value, which cannot be seen from here.
    pub complaints: Vec<String>,
    /// The settings that the reference reads, and what is unreadable in them.
    pub shared_config: Config,
    pub shared_complaints: Vec<String>,
    pub is_reference_present: bool,
    pub rival: Option<Rival>,
    policies: Vec<Arc<Policy>>,
    nodes_with_pod_security_groups: BTreeSet<String>,
}

impl ClusterConfig {
    pub async fn read(cluster: &Cluster) -> anyhow::Result<Self> {
        let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases");
        let deployments = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments");
        let (berth, reference, older, shared, policies) = tokio::try_join!(
            Installation::read(cluster),
            cluster.find::<IgnoredAny>(&leases, REFERENCE_LEASE),
            cluster.find::<IgnoredAny>(&deployments, OLDER_DEPLOYMENT),
            config_map(cluster, SHARED_CONFIG_MAP),
            cluster.list_custom::<AddressPolicy>("/apis/berth.internal/v1alpha1/addresspolicies"),
        )?;
        let mut config = Self { is_reference_present: reference.is_some(), ..Self::default() };
        config.shared_complaints = config.shared_config.update(shared.as_ref());
        if let Some(path) = &berth.config_map {
            config.complaints = config.settings.update(config_map(cluster, path).await?.as_ref());
        }
        if config.is_reference_present {
            let cninodes: Vec<CniNode> =
                cluster.list_custom("/apis/vpcresources.k8s.aws/v1alpha1/cninodes").await?;
            let with_groups = cninodes.iter().filter(|cninode| cninode.uses_pod_security_groups());
            config.nodes_with_pod_security_groups = with_groups.map(CniNode::name_any).collect();
        }
        let evidence = Evidence {
            is_older_controller_present: older.is_some(),
            is_reference_present: config.is_reference_present,
            is_shared_switch_on: config.shared_config.enabled_for_reference,
            berth_reads_shared_config: berth.config_map.as_deref() == Some(SHARED_CONFIG_MAP),
        };
        let policies = policies.into_iter().map(|object| Arc::new(Policy::from(object))).collect();
        Ok(Self { rival: evidence.rival(), berth, policies, ..config })
    }

    pub fn why_standing_by(&self) -> Option<String> {
        let other_berth = self.berth.yields_to.as_ref().map(ToString::to_string);
        other_berth.or(self.rival.map(|rival| rival.to_string()))
    }

    pub fn is_in_charge(&self) -> bool {
        self.why_standing_by().is_none() && self.why_off().is_none()
    }

    /// Says that Berth's own switch is off, if it is.
    pub fn why_off(&self) -> Option<String> {
        let is_off = !self.settings.enabled && self.complaints.is_empty();
        let path = self.berth.config_map.as_ref().filter(|_| is_off)?;
        Some(format!("Address management is off. Set enable-windows-ipam to true in the ConfigMap {path}."))
    }

    /// Why this Windows node would have no pool even if Berth were on and in charge.
    pub fn why_no_pool(&self, node: &Node) -> Option<NoPool> {
        let policy = policy::governing(self.policies.iter(), &node.labels);
        let leaving_alone = policy.filter(|policy| policy.leaves_nodes_alone());
        let candidate = Candidate {
            node: &node.facts,
            is_reference_present: self.is_reference_present,
            uses_pod_security_groups: self.nodes_with_pod_security_groups.contains(&node.facts.name),
            is_left_alone: leaving_alone.is_some(),
        };
        match (candidate.management(true), leaving_alone) {
            (Management::Managed { .. }, _) => None,
            (Management::Excluded(exclusion), _) => Some(NoPool::Excluded(exclusion)),
            (Management::NotNeeded, Some(policy)) => Some(NoPool::LeftAlone { policy: policy.name.clone() }),
            (Management::NotNeeded, None) => Some(NoPool::AutoMode),
        }
    }
}

async fn config_map(cluster: &Cluster, path: &str) -> anyhow::Result<Option<ConfigMap>> {
    let Ok(ObjectPath { namespace, name }) = path.parse() else { return Ok(None) };
    cluster.find(&format!("/api/v1/namespaces/{namespace}/configmaps"), &name).await
}
