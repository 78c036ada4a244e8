//! Follows the Nodes, the CNINodes and the backups. The three that belong together share one name.

use std::sync::Arc;

use berth_objects::cninode::CniNode;
use berth_objects::node::{NodeFacts, SlimNode};
use berth_runtime::mirror::{Mirror, Update};
use berth_runtime::process::Process;
use berth_runtime::queue::Queue;
use kube::runtime::watcher;
use kube::{Api, ResourceExt};

use crate::backup::{self, Backups, Summary};
use crate::deletion::Evidence;
use crate::need::Facts;
use crate::seal::FormerOwners;

pub struct Cluster {
    nodes: Arc<Mirror<String, NodeFacts>>,
    cninodes: Arc<Mirror<String, CniNode>>,
    /// By `namespace/name`.
    backups: Arc<Mirror<String, Summary>>,
    former_owners: Arc<FormerOwners>,
    namespace: Arc<str>,
}

impl Cluster {
    /// Pushes the name of each object that changes onto `queue`.
    pub fn follow(process: &Process, backups: &Backups, queue: &Arc<Queue<String>>) -> Self {
        let nodes = Api::<SlimNode>::all(process.client.clone());
        let cninodes = Api::<CniNode>::all(process.client.clone());
        let labelled = watcher::Config::default().labels(backup::LABEL);
        let former_owners = Arc::new(FormerOwners::default());
        let cninode_changed = note_and_wake(former_owners.clone(), queue.clone());
        Self {
            nodes: Mirror::start(nodes, Default::default(), NodeFacts::from, wake(queue)),
            cninodes: Mirror::start(cninodes, Default::default(), without_managed_fields, cninode_changed),
            backups: Mirror::start(backups.api(), labelled, Summary::of, wake(queue)),
            former_owners,
            namespace: process.namespace.clone(),
        }
    }

    pub async fn listed(&self) {
        tokio::join!(self.nodes.listed(), self.cninodes.listed(), self.backups.listed());
    }

    /// Every name in use, once for each object that has it.
    pub fn names(&self) -> Vec<String> {
        let keys = [self.nodes.keys(), self.cninodes.keys(), self.backups.keys()].concat();
        keys.iter().map(|key| name_in(key)).collect()
    }

    /// Whether one of the objects of this name cannot be read, and so must not be taken for absent.
    pub fn is_unknown(&self, name: &str) -> bool {
        let backup_key = format!("{}/{name}", self.namespace);
        self.nodes.is_unknown(name) || self.cninodes.is_unknown(name) || self.backups.is_unknown(&backup_key)
    }

    pub fn facts(&self, name: &str) -> Facts {
        let backup_key = format!("{}/{name}", self.namespace);
        Facts {
            cninode: self.cninodes.get(name),
            node: self.nodes.get(name),
            backup: self.backups.get(&backup_key),
        }
    }

    /// The Node of the CNINode's own name is left out: the mirror may still show it after it has gone.
    pub fn evidence(&self, cninode: &CniNode, instance: &str) -> Evidence {
        let name = cninode.name_any();
        let nodes = self.nodes.items();
        let other_node =
            nodes.values().find(|node| node.name != name && node.instance_id.as_deref() == Some(instance));
        Evidence {
            former_owner: self.former_owners.of(cninode),
            other_node: other_node.map(|node| node.name.clone()),
        }
    }
}

fn note_and_wake(owners: Arc<FormerOwners>, queue: Arc<Queue<String>>) -> impl Fn(Update<String, CniNode>) {
    move |(name, before, after)| {
        owners.note(before.as_deref(), after.as_deref());
        queue.push(name);
    }
}

fn wake<T>(queue: &Arc<Queue<String>>) -> impl Fn(Update<String, T>) + use<T> {
    let queue = queue.clone();
    move |(key, ..)| queue.push(name_in(&key))
}

/// A mirror's key without its namespace.
fn name_in(key: &str) -> String {
    key.rsplit('/').next().unwrap_or(key).to_owned()
}

/// Berth never reads them, and they would take much of the mirror's memory.
fn without_managed_fields(mut cninode: CniNode) -> CniNode {
    cninode.metadata.managed_fields = None;
    cninode
}
