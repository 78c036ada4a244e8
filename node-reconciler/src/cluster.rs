//! Follows the Nodes, and the facts that say which controller each belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_objects::cninode::CniNode;
use berth_objects::installation::Installation;
use berth_objects::management::Candidate;
use berth_objects::node::{NodeFacts, SlimNode, WatchedNode};
use berth_objects::ownership::{Ownership, Rival};
use berth_proto::v1::Pool;
use berth_runtime::flags::ObjectPath;
use berth_runtime::live::Live;
use berth_runtime::metrics::Series;
use berth_runtime::mirror::{Mirror, Update};
use berth_runtime::process::Process;
use kube::Api;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;

use crate::policies::Policies;

type Nodes = Mirror<String, WatchedNode>;

pub struct Cluster {
    nodes: Arc<Nodes>,
    /// The controller that Berth stands by for, if any.
    pub rival: Live<Option<Rival>>,
    /// Whether the VPC resource controller runs in this cluster.
    pub reference: Live<bool>,
    pub installation: Installation,
    pub policies: Policies,
    /// By node name, as its CNINode says.
    uses_pod_security_groups: Arc<Mirror<String, bool>>,
}

impl Cluster {
    /// Returns once everything has been listed. `changed` hears of each Node that may need another look.
    pub async fn follow(
        process: &Process,
        config_map: &ObjectPath,
        changed: impl Fn(&NodeFacts) + Clone + Send + 'static,
    ) -> Self {
        let nodes = follow_nodes(process, changed.clone());
        let uses_pod_security_groups = follow_pod_security_groups(process, nodes.clone(), changed);
        // The path is a flag of this process and never changes, so the sender is not kept.
        let (_, config_map) = watch::channel(config_map.to_string());
        let Ownership { reference_present: reference, rival, .. } =
            Ownership::follow(process, config_map).await;
        let installation = Installation::follow(process).await;
        let policies = Policies::follow(&process.client).await;
        tokio::join!(nodes.listed(), uses_pod_security_groups.listed());
        Self { nodes, rival, reference, installation, policies, uses_pod_security_groups }
    }

    pub fn node(&self, name: &str) -> Option<Arc<WatchedNode>> {
        self.nodes.get(name)
    }

    /// Whether the Node exists, and cannot be read.
    pub fn is_unknown(&self, name: &str) -> bool {
        self.nodes.is_unknown(name)
    }

    /// The Node whose policy governs an instance: the newest of `node` and the others that its pool lists.
    pub fn newest_on_instance(&self, node: Arc<WatchedNode>, pool: Option<&Pool>) -> Arc<WatchedNode> {
        let listed = pool.into_iter().flat_map(|pool| &pool.nodes).filter_map(|it| self.node(&it.name));
        let mut nodes: Vec<_> = listed.filter(|it| it.facts.instance_id == node.facts.instance_id).collect();
        if !nodes.contains(&node) {
            nodes.push(node.clone());
        }
        // Times are whole seconds. Of equals this picks the last, which was registered last.
        nodes.into_iter().max_by_key(|it| it.created).unwrap_or(node)
    }

    pub fn names(&self) -> Vec<String> {
        self.nodes.keys()
    }

    pub fn all_nodes(&self) -> Vec<Arc<WatchedNode>> {
        self.nodes.items().values().cloned().collect()
    }

    pub fn is_standing_by(&self) -> bool {
        self.why_standing_by().is_some()
    }

    pub fn why_standing_by(&self) -> Option<String> {
        if let Some(other) = self.installation.yields_to() {
            return Some(other.to_string());
        }
        self.rival.borrow().as_ref().map(Rival::to_string)
    }

    pub fn candidate<'a>(&self, watched: &'a WatchedNode) -> Candidate<'a> {
        let node = &watched.facts;
        let is_left_alone =
            self.policies.governing(&watched.labels).is_some_and(|it| it.leaves_nodes_alone());
        let is_reference_present = *self.reference.borrow();
        let uses_pod_security_groups =
            self.uses_pod_security_groups.get(&node.name).is_some_and(|uses| *uses);
        Candidate { node, is_reference_present, uses_pod_security_groups, is_left_alone }
    }
}

fn follow_nodes(process: &Process, changed: impl Fn(&NodeFacts) + Send + 'static) -> Arc<Nodes> {
    let tainted: Gauge = process
        .metrics
        .add("berth_tainted_nodes", "Nodes that have Berth's taint. Every replica reports them");
    let report = move |(_, old, new): Update<String, WatchedNode>| {
        if let Some(old) = old {
            tainted.dec_by(old.is_tainted().into());
            changed(&old.facts);
        }
        if let Some(new) = new {
            tainted.inc_by(new.is_tainted().into());
            changed(&new.facts);
        }
    };
    let api = Api::<SlimNode>::all(process.client.clone());
    let nodes = Mirror::start(api, Default::default(), WatchedNode::from, report);
    let counted = nodes.clone();
    let help = "Tainted nodes, by the `subnet` in their label";
    process.metrics.derive("berth_subnet_tainted_nodes", help, "subnet", move || tainted_by_subnet(&counted));
    nodes
}

fn tainted_by_subnet(nodes: &Nodes) -> Series {
    let mut counts = BTreeMap::<String, usize>::new();
    for node in nodes.items().values() {
        if let Some(subnet) = node.subnet() {
            *counts.entry(subnet.to_owned()).or_default() += usize::from(node.is_tainted());
        }
    }
    counts.into_iter().collect()
}

fn follow_pod_security_groups(
    process: &Process,
    nodes: Arc<Nodes>,
    changed: impl Fn(&NodeFacts) + Send + 'static,
) -> Arc<Mirror<String, bool>> {
    let reduce = |cninode: CniNode| cninode.uses_pod_security_groups();
    let report = move |(name, ..): Update<String, bool>| {
        if let Some(node) = nodes.get(&name) {
            changed(&node.facts);
        }
    };
    let api = Api::<CniNode>::all(process.client.clone());
    Mirror::start(api, Default::default(), reduce, report)
}
