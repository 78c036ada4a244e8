//! Sets and removes the extended resource in a Node's status, which says how many pods can get an address.

use anyhow::Context;
use berth_objects::names::ADDRESS;
use berth_objects::node::{NodeFacts, SlimNode};
use berth_proto::v1::Pool;
use berth_runtime::kubernetes;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

/// The capacity that the Node should show, or `None` to leave it as it is for now. `limit` is how many
/// addresses its interface can hold, as its registration says.
pub fn wanted(node: &NodeFacts, pool: Option<&Pool>, limit: u32) -> Option<u32> {
    // The watch has yet to show the registration. That will wake the Node again.
    let pool = pool.filter(|pool| pool.limit() == limit)?;
    if let Some(capacity) = pool.node_capacity() {
        return Some(capacity);
    }
    let shown = node.capacity.as_deref().and_then(|quantity| quantity.parse().ok());
    let is_sync_coming = !pool.sync_token.is_empty();
    // A zero cannot wait: a kubelet that registers again writes one, and fails pods against it.
    if is_sync_coming && shown != Some(0) {
        return None;
    }
    // Nobody has said what the pods request, so only raising the capacity is safe.
    Some(limit.max(pool.counts.unwrap_or_default().used).max(shown.unwrap_or_default()))
}

/// Makes the Node show `capacity`, or with `None` no such resource.
pub async fn advertise(client: &Client, node: &NodeFacts, capacity: Option<u32>) -> anyhow::Result<()> {
    let quantity = capacity.map(|count| count.to_string());
    if node.capacity == quantity {
        return Ok(());
    }
    // The kubelet derives allocatable from capacity.
    let patch =
        Patch::Merge(json!({"metadata": {"uid": node.uid}, "status": {"capacity": {ADDRESS: quantity}}}));
    let nodes = Api::<SlimNode>::all(client.clone());
    let params = PatchParams::default();
    match kubernetes::call(nodes.patch_subresource("status", &node.name, &params, &patch)).await {
        Ok(_) => Ok(()),
        Err(error) if kubernetes::status(&error) == Some(404) => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot set the capacity of {}", node.name)),
    }
}

#[cfg(test)]
mod tests {
    use berth_proto::v1::Demand;

    use super::*;
    use crate::fixtures::{node, pool};

    fn showing(capacity: &str) -> NodeFacts {
        NodeFacts { capacity: Some(capacity.to_owned()), ..node() }
    }

    #[test]
    fn capacity_follows_the_demand_in_both_directions() {
        for (requested, unrequested, expected) in [(20, 0, 20), (12, 0, 12), (3, 1, 8)] {
            let pool = Pool { demand: Some(Demand { requested, unrequested }), ..pool() };
            assert_eq!(wanted(&showing("15"), Some(&pool), 9), Some(expected));
        }
    }

    #[test]
    fn without_a_report_of_demand_capacity_is_only_raised() {
        assert_eq!(wanted(&showing("144"), Some(&pool()), 9), Some(144));
        assert_eq!(wanted(&showing("0"), Some(&pool()), 9), Some(9));
        assert_eq!(wanted(&node(), Some(&pool()), 9), Some(9));
    }

    #[test]
    fn capacity_waits_for_a_sync_that_is_coming_and_for_the_watch_to_show_a_new_limit() {
        let asking = Pool { sync_token: "token".to_owned(), ..pool() };
        let outdated = Pool { demand: Some(Demand::default()), ..pool() };
        assert_eq!(wanted(&node(), Some(&asking), 9), None);
        assert_eq!(wanted(&showing("0"), Some(&asking), 9), Some(9));
        assert_eq!(wanted(&node(), Some(&outdated), 144), None);
        assert_eq!(wanted(&node(), None, 9), None);
    }
}
