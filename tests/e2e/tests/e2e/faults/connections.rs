//! Connections that die, an API server that is overloaded, and an annotation that is no address.

use std::sync::Arc;
use std::time::Duration;

use berth_e2e::proxy::Fate;
use berth_e2e::{Setup, until};
use berth_ec2_sim::{Effect, Fault};
use berth_objects::names::{ALLOCATOR, POD_RECONCILER};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

#[tokio::test]
async fn a_warm_address_is_served_without_ec2_after_every_connection_has_died_silently() {
    let cluster = Setup::default().prepare().await;
    let wires = [cluster.wire(ALLOCATOR).await, cluster.wire(POD_RECONCILER).await];
    cluster.start_berth().await.unwrap();
    // Calls that overlap leave one idle connection each.
    let nodes: Vec<_> = (0..30).map(|index| format!("node-{index}")).collect();
    join_all(nodes.iter().map(|node| cluster.warm_node(node, "m5.large"))).await;
    join_all(nodes.iter().map(|node| cluster.serve(node, node))).await;

    cluster.ec2.inject(Fault::on("", Effect::Hang));
    for wire in &wires {
        wire.kill_silently();
    }
    cluster.serve("pod", "node-0").await;
}

#[tokio::test]
async fn pods_are_told_of_an_overloaded_api_server_and_of_an_invalid_annotation() {
    const RETRY_AFTER: Duration = Duration::from_secs(5);
    let cluster = Setup::default().prepare().await;
    let proxy = cluster.proxy(POD_RECONCILER).await;
    let patches = Arc::new(Mutex::new(Vec::new()));
    let noted = patches.clone();
    proxy.rule(move |request| {
        if !request.is("PATCH", "/pods/") {
            return Fate::Pass;
        }
        noted.lock().push(Instant::now());
        Fate::Overloaded(RETRY_AFTER)
    });
    cluster.start_berth().await.unwrap();
    cluster.warm_node("node", "m5.large").await;

    cluster.create_pod("pod", "node").await;
    assert!(cluster.waits_for("pod", "API_SERVER_OVERLOADED").await.contains("is overloaded"));
    // The pause holds for the patches of other pods too.
    cluster.create_pod("garbled", "node").await;
    until("a second patch", async || patches.lock().len() >= 2).await;
    let times = patches.lock().clone();
    assert!(times[1] - times[0] >= RETRY_AFTER, "{times:?}");
    let notes = cluster.notes("pod", "ResourceAllocationFailed").await;
    assert!(notes.iter().all(|note| !note.contains("PATCH_REFUSED")), "{notes:?}");

    proxy.behave();
    cluster.address("pod").await;
    cluster.address("garbled").await;
    cluster.annotate("garbled", Some("banana".to_owned())).await;
    assert!(cluster.event("garbled", "InvalidAddress", "\"banana\"").await.contains("Delete the pod"));
}
