//! Network interfaces that nodes leave behind.

use std::time::Duration;

use berth_e2e::{Setup, allowed_actions, until};
use berth_ec2_sim::{DELETE_INTERFACE, DESCRIBE_INTERFACES, Ec2Error, Effect, Fault};
use berth_objects::names::{ALLOCATOR, CLUSTER_TAG, CNINODE_RECONCILER};
use berth_sandbox::api::{CNINODES, NODES};
use berth_sandbox::objects::{Node, merged};
use berth_sandbox::processes::Signal;
use futures::{StreamExt, stream};
use serde_json::json;

use crate::cluster::cninodes::cninode;
use crate::cluster::interfaces::{OWNED, leak};

#[tokio::test]
async fn a_gone_linux_nodes_leaks_go_before_its_cninode_despite_a_throttle_and_a_kill() {
    let cluster = Setup::default().controllers().start().await;
    let linux = cluster.add_node(Node::linux("linux")).await.unwrap();
    let windows = cluster.warm_node("windows", "m5.large").await;
    let leaked: Vec<_> = (0..5).map(|_| leak(&cluster, &linux)).collect();
    let spared = [leak(&cluster, &windows), leak(&cluster, "i-0other")];
    tokio::join!(cninode(&cluster, "linux"), cninode(&cluster, "windows"));
    cluster.configure(json!({"warm-ip-target": "1", "minimum-ip-target": "1"})).await;
    cluster.rests_at(&windows, 0, 1).await;

    cluster.ec2.behaviour().mutation_latency = Duration::from_millis(600);
    cluster.ec2.inject(Fault::on(DELETE_INTERFACE, Effect::Refuse(Ec2Error::throttled())).times(1));
    for name in ["linux", "windows"] {
        cluster.api.delete(NODES, name).await.unwrap();
    }
    until("the clean-up to be under way", async || cluster.ec2.count(DELETE_INTERFACE) >= 3).await;
    cluster.stop(ALLOCATOR, Signal::KILL).await;
    assert!(!cluster.api.is_gone(CNINODES, "linux").await);
    cluster.start(ALLOCATOR).await;
    tokio::join!(cluster.gone(CNINODES, "linux"), cluster.gone(CNINODES, "windows"));
    assert!(leaked.iter().all(|id| !cluster.ec2.world().has_interface(id)));
    assert!(spared.iter().all(|id| cluster.ec2.world().has_interface(id)));

    // This test makes every kind of call, so an action that only the policy names is one too many.
    assert_eq!(allowed_actions(), cluster.ec2.calls().into_iter().map(|call| call.action).collect());
}

#[tokio::test]
async fn a_clean_up_that_keeps_failing_is_left_to_the_sweep() {
    let hurried = json!({"cninodeReconciler": {"extraArgs": ["--clean-up-deadline=2s"]}});
    let cluster = Setup::default().values(hurried).start().await;
    leak(&cluster, &cluster.add_node(Node::linux("node")).await.unwrap());
    cninode(&cluster, "node").await;
    cluster.ec2.inject(Fault::on(DELETE_INTERFACE, Effect::Refuse(Ec2Error::denied())));
    cluster.api.delete(NODES, "node").await.unwrap();
    cluster.api.delete(CNINODES, "node").await.unwrap();
    cluster.gone(CNINODES, "node").await;
    cluster.event("node", "CleanUpFailed", "ec2:DeleteNetworkInterface").await;
    assert!(cluster.ec2.count(DELETE_INTERFACE) > 1);
    assert_eq!(cluster.metric(CNINODE_RECONCILER, "node_termination_eni_cleanup_failures_total").await, 1.0);
}

#[tokio::test]
async fn hundreds_of_slow_clean_ups_hold_up_no_new_node() {
    let cluster = Setup::default().controllers().no_kubelet().start().await;
    let add = async |index: usize| {
        let nameless = json!({"spec": {"providerID": null}});
        let node = Node::linux(&format!("old-{index}")).on(&format!("i-0{index}"));
        let node = if index.is_multiple_of(10) { merged(node, nameless) } else { node };
        cluster.api.create(NODES, &node).await.unwrap();
    };
    stream::iter(0..300).for_each_concurrent(4, add).await;
    let cninodes = async || {
        let page = cluster.api.send("GET", &format!("{CNINODES}?limit=1"), None).await.unwrap();
        page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) + 1
    };
    until("300 CNINodes", async || cninodes().await == 300).await;

    cluster.ec2.inject(Fault::on("", Effect::Refuse(Ec2Error::throttled())));
    cluster.api.send("DELETE", NODES, None).await.unwrap();
    until("those with no instance to go", async || cninodes().await == 270).await;
    for name in (0..10).map(|index| format!("new-{index}")) {
        cluster.add_node(Node::linux(&name)).await.unwrap();
        cninode(&cluster, &name).await;
    }
    assert_eq!(cninodes().await, 280);

    cluster.ec2.clear_faults();
    until("the finalizers to clear", async || cninodes().await == 10).await;
    for call in cluster.ec2.calls() {
        for filter in call.parameters.iter().filter_map(|(key, _)| key.strip_suffix(".Name")) {
            let first_value = call.parameters.iter().find(|(key, _)| *key == format!("{filter}.Value.1"));
            assert!(first_value.is_some_and(|(_, value)| !value.is_empty()), "{call:?}");
        }
    }
}

#[tokio::test]
async fn the_sweep_deletes_only_this_clusters_leaks_that_two_passes_saw() {
    const NAME: &str = "pro*d?";
    let setup = Setup::default().values(json!({"clusterName": NAME, "allocator": {"sweepInterval": "3s"}}));
    let cluster = setup.allocator_flag("--sweep-limit=3").prepare().await;
    cluster.ec2.behaviour().sparse_pages = Some(2);
    let add = |tags: &[(&str, &str)]| cluster.ec2.world().add_detached_interface(&cluster.subnet, tags);
    let exist = |ids: &[String]| ids.iter().filter(|id| cluster.ec2.world().has_interface(id)).count();
    let mut old: Vec<_> = (0..5).map(|_| add(&[OWNED, (CLUSTER_TAG, NAME)])).collect();
    old.push(add(&[
        ("eks:eni:owner", "eks-vpc-resource-controller"),
        (&format!("kubernetes.io/cluster/{NAME}"), "owned"),
    ]));
    let others =
        [add(&[OWNED, (CLUSTER_TAG, "production-d2")]), add(&[OWNED]), add(&[(CLUSTER_TAG, NAME)]), add(&[])];
    cluster.start_berth().await.unwrap();

    until("a capped pass", async || exist(&old) == 3).await;
    assert_eq!(cluster.metric(ALLOCATOR, "leaked_eni_count").await, 6.0);
    let young = [add(&[OWNED, (CLUSTER_TAG, NAME)])];
    until("the next pass", async || exist(&old) == 0).await;
    assert_eq!(exist(&young), 1);
    until("the pass after", async || exist(&young) == 0).await;
    assert_eq!((exist(&others), cluster.ec2.count(DELETE_INTERFACE)), (4, 7));
}

#[tokio::test]
async fn a_dry_run_counts_and_logs_but_deletes_nothing() {
    let dry = json!({"allocator": {"sweepInterval": "200ms", "sweepDryRun": true}});
    let cluster = Setup::default().values(dry).start().await;
    let id = cluster
        .ec2
        .world()
        .add_detached_interface(&cluster.subnet, &[OWNED, (CLUSTER_TAG, berth_sandbox::CLUSTER)]);
    until("two reports", async || cluster.replicas(ALLOCATOR)[0].log().matches(&id).count() >= 2).await;
    cluster.ec2.inject(Fault::on(DESCRIBE_INTERFACES, Effect::Refuse(Ec2Error::internal())));
    cluster.resyncs(3).await;
    assert_eq!(cluster.metric(ALLOCATOR, "leaked_eni_count").await, 1.0, "a failed pass hides nothing");
    assert_eq!(cluster.ec2.count(DELETE_INTERFACE), 0);
}
