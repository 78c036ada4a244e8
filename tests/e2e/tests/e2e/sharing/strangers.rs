//! What others do to a running Berth: replace its ConfigMap, or install a second one.

use berth_e2e::{Cluster, Setup, until};
use berth_ec2_sim::{UNASSIGN, VPC};
use berth_objects::names::{ALLOCATOR, NODE_RECONCILER};
use berth_sandbox::api::{CONFIG_MAPS, LEDGERS, text};
use berth_sandbox::processes::{Launch, Signal};
use berth_sandbox::{CLUSTER, NAMESPACE, Sandbox, binary};
use serde_json::{Value, json};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases";
const EPOCH_NOTE: &str = "berth.internal/epoch";

async fn epoch(cluster: &Cluster) -> String {
    let names_one = |lease: &Value| lease["metadata"]["annotations"][EPOCH_NOTE].is_string();
    let lease = cluster.object_where(LEASES, ALLOCATOR, "names an epoch", names_one).await;
    text(&lease["metadata"]["annotations"][EPOCH_NOTE]).to_owned()
}

#[tokio::test]
async fn a_config_map_that_is_replaced_drains_nothing_even_if_the_node_reconciler_restarts_meanwhile() {
    let cluster = Setup::default().start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    cluster.has_capacity("node", Some(9)).await;
    let first_epoch = epoch(&cluster).await;
    let saved = cluster.api.get(CONFIG_MAPS, "berth").await.unwrap();

    cluster.api.delete(CONFIG_MAPS, "berth").await.unwrap();
    let log = || cluster.replicas(NODE_RECONCILER)[0].log();
    until("the warning", async || log().contains("berth-system/berth is gone")).await;
    cluster.resyncs(2).await;
    cluster.restart(NODE_RECONCILER).await;
    cluster.resyncs(2).await;
    cluster.has_capacity("node", Some(9)).await;

    let replacement = json!({"metadata": {"name": "berth"}, "data": saved["data"]});
    cluster.api.create(CONFIG_MAPS, &replacement).await.unwrap();
    assert!(cluster.is_on(&instance, cluster.serve("pod", "node").await));
    assert_eq!(cluster.ec2.count(UNASSIGN), 0);
    assert_eq!(epoch(&cluster).await, first_epoch);
}

/// A process of an installation in the namespace `second`, with the administrator's rights.
fn second(cluster: &Cluster, program: &str, args: &str) -> Launch {
    let launch = cluster.launch(&format!("second-{program}"), binary(program).unwrap());
    launch.args(args.split(' ')).args(["--namespace=second", "--kubeconfig=kubeconfig"])
}

#[tokio::test]
async fn a_second_berth_stands_by_names_the_first_leaves_its_capacity_when_uninstalled_and_takes_over_once_it_is_gone()
 {
    let cluster = Setup::default().start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    cluster.api.create("/api/v1/namespaces", &json!({"metadata": {"name": "second"}})).await.unwrap();
    // If the second one acted, prefix mode would show in the node's capacity.
    let data = json!({"enable-windows-ipam": "true", "enable-windows-prefix-delegation": "true"});
    let config_map = json!({"metadata": {"name": "berth"}, "data": data});
    cluster.api.create("/api/v1/namespaces/second/configmaps", &config_map).await.unwrap();

    let address = Sandbox::free_address().unwrap();
    let args = format!("--cluster-name={CLUSTER} --vpc-id={VPC} --listen={address} --insecure-loopback");
    let _allocator = second(&cluster, ALLOCATOR, &args).spawn().unwrap();
    let args = format!("--allocator=http://{address} --config-map=second/berth --insecure-loopback");
    let node_reconciler = second(&cluster, NODE_RECONCILER, &args).spawn().unwrap();
    for process in [ALLOCATOR, NODE_RECONCILER] {
        cluster.event(process, "StandingBy", &format!("namespace {NAMESPACE} was installed first")).await;
        assert_eq!(cluster.metric(process, "berth_second_installation").await, 0.0);
    }
    assert!(cluster.is_on(&instance, cluster.serve("pod", "node").await));
    cluster.rests_at(&instance, 1, 3).await;

    // The first node-reconciler would put a removed capacity back, and so hide the removal.
    cluster.has_capacity("node", Some(9)).await;
    cluster.stop(NODE_RECONCILER, Signal::TERM).await;
    node_reconciler.signal(Signal::TERM);
    let uninstall = second(&cluster, NODE_RECONCILER, "remove-capacity --config-map=second/berth");
    assert!(uninstall.spawn().unwrap().exited().await.unwrap().success(), "{}", uninstall.log());
    cluster.has_capacity("node", Some(9)).await;

    // Any installation may see whether the first is still there, and may read no other Lease.
    let may = async |action: &str| {
        let args = format!("auth can-i --as=system:serviceaccount:second:berth-allocator {action}");
        cluster.control_plane.run("kubectl", &args.split(' ').collect::<Vec<_>>()).await.is_ok()
    };
    assert!(may("--namespace=berth-system get leases/berth-allocator").await);
    assert!(!may("--namespace=berth-system get leases/berth-certifier").await);
    cluster.stop_berth().await;
    cluster.api.delete(LEASES, ALLOCATOR).await.unwrap();
    let _node_reconciler = second(&cluster, NODE_RECONCILER, &args).spawn().unwrap();
    cluster
        .object_where(LEDGERS, &instance, "is in prefix mode", |it| it["status"]["mode"] == "Prefix")
        .await;
}
