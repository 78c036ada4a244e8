//! Sets and removes Berth's one taint, and leaves a Node's other taints as they are.

use anyhow::Context;
use berth_objects::names::NO_ADDRESSES_TAINT;
use berth_objects::node::{NodeFacts, SlimNode, Taint};
use berth_runtime::kubernetes;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

/// A conflict means that something else wrote the Node between the read and the patch, which is rare.
const ATTEMPTS: usize = 3;

/// Makes the Node have the taint, or not. Says whether that changed anything.
pub async fn write(client: &Client, node: &NodeFacts, is_wanted: bool) -> anyhow::Result<bool> {
    let nodes = Api::<SlimNode>::all(client.clone());
    let mut outcome = attempt(&nodes, node, is_wanted).await;
    for _ in 1..ATTEMPTS {
        if outcome.as_ref().is_err_and(|error| kubernetes::status(error) == Some(409)) {
            outcome = attempt(&nodes, node, is_wanted).await;
        }
    }
    let verb = if is_wanted { "set" } else { "remove" };
    outcome.with_context(|| format!("cannot {verb} the taint {NO_ADDRESSES_TAINT} on {}", node.name))
}

async fn attempt(nodes: &Api<SlimNode>, node: &NodeFacts, is_wanted: bool) -> kube::Result<bool> {
    let Some(current) = kubernetes::find(nodes, &node.name).await? else { return Ok(false) };
    let is_same_node = current.uid().as_ref() == Some(&node.uid);
    if !is_same_node || current.taints().iter().any(Taint::is_berths) == is_wanted {
        return Ok(false);
    }
    let mut taints = current.taints().to_vec();
    taints.retain(|taint| !taint.is_berths());
    taints.extend(is_wanted.then(Taint::no_addresses));
    // A patch replaces the whole list. The version keeps it from undoing someone else's change.
    let patch =
        json!({"metadata": {"resourceVersion": current.resource_version()}, "spec": {"taints": taints}});
    kubernetes::call(nodes.patch(&node.name, &PatchParams::default(), &Patch::Merge(patch))).await?;
    Ok(true)
}

pub fn is_denial(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(kubernetes::is_denial)
}
