//! Reads and writes of single CNINodes and Nodes, straight to the API server.

use berth_objects::cninode::CniNode;
use berth_objects::node::{NodeFacts, SlimNode};
use berth_runtime::kubernetes::{self, call};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

pub struct Objects {
    nodes: Api<SlimNode>,
    cninodes: Api<CniNode>,
}

/// Whether a write was refused because the object had changed since it was read.
pub fn is_conflict(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(kubernetes::status) == Some(409)
}

impl Objects {
    pub fn new(client: &Client) -> Self {
        Self { nodes: Api::all(client.clone()), cninodes: Api::all(client.clone()) }
    }

    /// Nodes and CNINodes come by separate watches, so the mirror may still show a Node whose
    /// deletion has already reached its CNINode. This does not lag.
    pub async fn live_node(&self, name: &str) -> kube::Result<Option<NodeFacts>> {
        let node = kubernetes::find(&self.nodes, name).await?;
        Ok(node.map(NodeFacts::from))
    }

    pub async fn create(&self, cninode: &CniNode) -> kube::Result<()> {
        call(self.cninodes.create(&PostParams::default(), cninode)).await?;
        Ok(())
    }

    pub async fn patch(&self, name: &str, patch: &Patch<Value>) -> kube::Result<()> {
        kubernetes::write(&self.cninodes, |it| it.patch(name, &PatchParams::default(), patch)).await
    }

    /// Deletes this very CNINode, and never a later one of its name.
    pub async fn delete(&self, cninode: &CniNode) -> kube::Result<()> {
        let same_uid = Preconditions { uid: cninode.uid(), resource_version: None };
        let params = DeleteParams::default().preconditions(same_uid);
        kubernetes::delete(&self.cninodes, &cninode.name_any(), &params).await
    }
}
