//! An API server that goes away for a while, and one that is slow.

use std::time::Duration;

use berth_e2e::proxy::Fate;
use berth_e2e::{Cluster, Setup};
use berth_ec2_sim::{Effect, Fault};
use berth_objects::names::{ALLOCATOR, POD_RECONCILER};
use berth_sandbox::api::text;
use serde_json::{Value, json};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases";

/// Longer than a leader may go unseen without the question whether another controller has run.
const OUTAGE: Duration = Duration::from_secs(35);

/// Epochs are random, so one that has ended never returns.
async fn epoch(cluster: &Cluster) -> String {
    let note = |lease: &Value| lease["metadata"]["annotations"]["berth.internal/epoch"].clone();
    let lease =
        cluster.object_where(LEASES, ALLOCATOR, "has an epoch", |lease| note(lease).is_string()).await;
    text(&note(&lease)).to_owned()
}

#[tokio::test]
async fn warm_addresses_are_served_after_a_long_api_outage_while_ec2_is_unreachable() {
    let cluster = Setup::default().replicas(2).start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    cluster.rests_at(&instance, 0, 3).await;
    let first_epoch = epoch(&cluster).await;
    cluster.ec2.inject(Fault::on("", Effect::Hang));

    cluster.control_plane.stop_api_server();
    // The outage's length is the fault itself, so there is no condition to wait on.
    tokio::time::sleep(OUTAGE).await;
    cluster.control_plane.restart_api_server().await.unwrap();

    cluster.serve("pod", "node").await;
    assert_eq!(epoch(&cluster).await, first_epoch);
}

#[tokio::test]
async fn pods_are_served_and_cool_downs_end_while_every_api_call_takes_four_seconds() {
    // The cool-down spans several lapses, so it would never end if each of them restarted it.
    let cluster = Setup::default().values(json!({"allocator": {"cooldown": "10s"}})).prepare().await;
    let proxies = [cluster.proxy(ALLOCATOR).await, cluster.proxy(POD_RECONCILER).await];
    cluster.start_berth().await.unwrap();
    let instance = cluster.warm_node("node", "m5.large").await;
    cluster.serve("early", "node").await;
    let first_epoch = epoch(&cluster).await;
    for proxy in &proxies {
        proxy.rule(|_| Fate::Delay(Duration::from_secs(4)));
    }

    cluster.remove_pod("early").await;
    cluster.create_pod("late", "node").await;
    cluster.ledger_where(&instance, "cools an address", |ledger| ledger["status"]["cooling"] == 1).await;
    cluster.address("late").await;
    cluster.ledger_where(&instance, "ends the cool-down", |ledger| ledger["status"]["cooling"] == 0).await;

    assert_eq!(epoch(&cluster).await, first_epoch);
    assert!(cluster.metric(ALLOCATOR, "berth_lease_lapses_total").await > 0.0);
}
