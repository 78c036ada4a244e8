//! Which Nodes the pool serves, and with which settings.

use crate::model::ids::NodeRef;
use crate::model::targets::Settings;
use crate::safety::record::Record;

#[derive(Debug)]
pub(super) struct Registration {
    /// Never empty: a draining pool remembers its last Node.
    nodes: Vec<NodeRef>,
    is_draining: bool,
    settings: Settings,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Removal {
    UnknownNode,
    Removed,
    /// It was the last Node.
    StartedDraining,
}

impl Registration {
    pub fn new(node: NodeRef, settings: Settings) -> Self {
        Self { nodes: vec![node], is_draining: false, settings }
    }

    pub fn restore(record: &Record) -> Self {
        Self { nodes: record.nodes.clone(), is_draining: record.draining, settings: record.settings }
    }

    pub fn nodes(&self) -> &[NodeRef] {
        &self.nodes
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// Whether the pool is in charge of the pods under this node name.
    pub fn serves(&self, name: &str) -> bool {
        !self.is_draining && self.nodes.iter().any(|node| *node.name == *name)
    }

    /// A Node replaces an earlier one of the same name.
    pub fn add(&mut self, node: NodeRef, settings: Settings) {
        self.settings = settings;
        if self.is_draining {
            self.is_draining = false;
            self.nodes.clear();
        }
        if !self.nodes.contains(&node) {
            self.nodes.retain(|known| known.name != node.name);
            self.nodes.push(node);
        }
    }

    pub fn remove(&mut self, node_uid: &str) -> Removal {
        let Some(index) = self.nodes.iter().position(|node| *node.uid == *node_uid) else {
            return Removal::UnknownNode;
        };
        if self.nodes.len() > 1 {
            self.nodes.remove(index);
        } else if !self.is_draining {
            self.is_draining = true;
            return Removal::StartedDraining;
        }
        Removal::Removed
    }
}
