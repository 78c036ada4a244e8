//! Adds the address request to a new Windows pod, so that the scheduler respects each node's capacity.
//!
//! A pod without the request is still served and counted. So wherever the request could do harm, it is left out.

use std::sync::Arc;

use berth_objects::names::ADDRESS;
use berth_objects::node::WatchedNode;
use berth_objects::policy::{self, AddressPolicy, Policy};
use berth_objects::settings::{self, Config};
use berth_runtime::flags::ObjectPath;
use berth_runtime::live::Live;
use berth_runtime::mirror::Mirror;
use json_patch::PatchOperation;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::review::{self, Object, Spec};
use crate::caches::Caches;

pub struct Requester {
    config: Live<Config>,
    caches: Arc<Caches>,
    policies: Arc<Mirror<String, Policy>>,
}

impl Requester {
    pub async fn follow(client: &Client, config_map: &ObjectPath, caches: Arc<Caches>) -> Self {
        let api = Api::<AddressPolicy>::all(client.clone());
        let policies = Mirror::start(api, Default::default(), Policy::from, |_| ());
        Self { config: settings::follow(client, config_map, |_, _| ()).await, caches, policies }
    }

    pub async fn review(&self, pod: &Object) -> Vec<PatchOperation> {
        // A backup tool creates a pod with its old annotation, and that address may be another's by now.
        let mut patch = Vec::from_iter(pod.metadata.remove_address());
        let is_enabled = self.config.borrow().enabled;
        if is_enabled
            && let Some(request) = request_for(&pod.spec)
            && self.should_request(pod).await
        {
            patch.push(request);
        }
        patch
    }

    async fn should_request(&self, Object { metadata, spec, .. }: &Object) -> bool {
        let constraints = spec.constraints();
        // Karpenter adds a DaemonSet's newest pod to each new node that its selector allows. No Linux
        // instance has the resource, so Karpenter would launch none.
        if metadata.is_of_daemon_set() && !constraints.selects_windows_by_os_label() {
            return false;
        }
        if !spec.node_name.is_empty()
            && let Some(node) = self.caches.node_soon(&spec.node_name).await
        {
            return node.facts.needs_addresses() && !self.is_left_alone(&node);
        }
        if spec.os["name"] != "windows" && !constraints.demand_windows() {
            return false;
        }
        // With no node for it yet, the request tells an autoscaler how many to add.
        let nodes = self.caches.nodes.items();
        let mut suitable =
            nodes.values().filter(|node| node.facts.needs_addresses() && constraints.allow(node)).peekable();
        suitable.peek().is_none() || suitable.any(|node| !self.is_left_alone(node))
    }

    /// Such a node never advertises the resource.
    fn is_left_alone(&self, node: &WatchedNode) -> bool {
        let policy = policy::governing(self.policies.items().values(), &node.labels);
        node.facts.instance_id.is_none() || policy.is_some_and(|policy| policy.leaves_nodes_alone())
    }
}

fn says_host_process(security_context: &Value) -> bool {
    security_context["windowsOptions"]["hostProcess"] == true
}

/// `None` if the pod has the request, or would need no address on Windows.
fn request_for(spec: &Spec) -> Option<PatchOperation> {
    let has_request = spec.containers.iter().chain(&spec.init_containers).any(|container| {
        ["limits", "requests"].iter().any(|list| !container.resources[list][ADDRESS].is_null())
    });
    let is_host_process = says_host_process(&spec.security_context)
        || spec.containers.iter().any(|container| says_host_process(&container.security_context));
    if has_request || is_host_process {
        return None;
    }
    let mut resources = spec.containers.first()?.resources.clone();
    json_patch::merge(&mut resources, &json!({"limits": {ADDRESS: "1"}, "requests": {ADDRESS: "1"}}));
    Some(review::add(&["spec", "containers", "0", "resources"], resources))
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    fn request(pod: &Value) -> Option<PatchOperation> {
        request_for(&Object::deserialize(pod).unwrap().spec)
    }

    #[test]
    fn existing_resources_stay_and_a_second_pass_changes_nothing() {
        let mut pod = json!({"spec": {"containers": [{"resources": {"limits": {"cpu": "1"}}}, {}]}});
        let patch = [request(&pod).unwrap()];
        json_patch::patch(&mut pod, &patch).unwrap();
        let expected =
            json!([{"resources": {"limits": {"cpu": "1", ADDRESS: "1"}, "requests": {ADDRESS: "1"}}}, {}]);
        assert_eq!(pod["spec"]["containers"], expected);
        assert_eq!(request(&pod), None);
    }

    /// The API server validates a pod only after it has been mutated.
    #[test]
    fn a_pod_without_containers_is_let_through() {
        for spec in [json!({}), json!({"containers": null})] {
            assert_eq!(request(&json!({"spec": spec})), None);
        }
    }
}
