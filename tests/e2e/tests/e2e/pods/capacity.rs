//! G8: a node's capacity is what the scheduler and the kubelet may rely on.

use berth_e2e::{Fates, Setup};
use berth_objects::names::{ADDRESS, ALLOCATOR, NODE_RECONCILER, POD_RECONCILER};
use berth_sandbox::api::{DAEMON_SETS, DEPLOYMENTS, NODES, PODS, text};
use berth_sandbox::objects::{Node, merged, plain_pod, windows_deployment, windows_spec, workload};
use berth_sandbox::processes::Signal;
use serde_json::json;

#[tokio::test]
async fn a_pod_that_missed_the_webhook_comes_off_the_capacity_so_that_no_other_hangs() {
    let cluster = Setup::default().controllers().start().await;
    cluster.warm_node("node", "m5.large").await;
    cluster.stop(POD_RECONCILER, Signal::TERM).await;
    cluster.api.create(DAEMON_SETS, &workload("agent", windows_spec())).await.unwrap();
    cluster.pods_are("agent", Fates { hanging: 1, ..Fates::default() }).await;
    cluster.start_berth().await.unwrap();
    cluster.has_allocatable("node", 8).await;
    cluster.let_scheduler_catch_up().await;

    cluster.api.create(DEPLOYMENTS, &windows_deployment("web", 9)).await.unwrap();
    cluster.pods_are("web", Fates { unschedulable: 1, ..Fates::running(8) }).await;
    cluster.api.delete(DAEMON_SETS, "agent").await.unwrap();
    cluster.pods_are("web", Fates::running(9)).await;
}

#[tokio::test]
async fn a_change_to_prefix_mode_adds_capacity_only_as_slots_come_free() {
    let cluster = Setup::default().controllers().start().await;
    cluster.warm_node("node", "m5.large").await;
    cluster.serve_many("old", "node", 9).await;
    cluster.configure(json!({"enable-windows-prefix-delegation": "true"})).await;
    cluster.api.create(DEPLOYMENTS, &windows_deployment("web", 12)).await.unwrap();
    cluster.resyncs(2).await;
    cluster.pods_are("web", Fates { unschedulable: 12, ..Fates::default() }).await;
    cluster.remove_pod("old-0").await;
    cluster.has_capacity("node", Some(8 + 16)).await;
    cluster.pods_are("web", Fates::running(12)).await;
}

#[tokio::test]
async fn every_pod_but_a_host_process_gets_an_address_even_on_the_host_network() {
    let cluster = Setup::default().controllers().start().await;
    cluster.warm_node("node", "m5.large").await;
    let host_process = json!({"securityContext": {"windowsOptions": {"hostProcess": true}}});
    let container = merged(json!({"name": "app", "image": "app"}), host_process.clone());
    let on_host_network = merged(windows_spec(), json!({"hostNetwork": true}));
    let ways = [("by-pod", host_process), ("by-container", json!({"containers": [container]}))];
    for (name, way) in &ways {
        let spec = merged(on_host_network.clone(), way.clone());
        let made = cluster.api.create(PODS, &merged(plain_pod(name), json!({"spec": spec}))).await.unwrap();
        assert_eq!(made["spec"]["containers"][0]["resources"], json!({}), "{name}");
    }
    cluster.pods_are("by-", Fates::running(2)).await;
    // A new process lists the pods as protobuf, where the watch showed them as JSON.
    cluster.stop(POD_RECONCILER, Signal::TERM).await;
    cluster.start_berth().await.unwrap();

    let made = cluster.api.create(PODS, &merged(plain_pod("plain"), json!({"spec": on_host_network}))).await;
    assert_eq!(made.unwrap()["spec"]["containers"][0]["resources"]["limits"][ADDRESS], "1");
    cluster.address("plain").await;
    for (name, _) in ways {
        assert_eq!(cluster.annotation(name).await, None);
        let events = cluster.api.events(name).await.unwrap();
        assert!(events.iter().all(|it| !text(&it["reportingComponent"]).contains("berth")), "{events:?}");
    }
}

#[tokio::test]
async fn capacity_never_falls_below_what_pods_request_and_shrinks_as_they_go() {
    let cluster = Setup::default().prefixes().start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    cluster.has_capacity("node", Some(144)).await;
    cluster.serve_many("pod", "node", 20).await;
    cluster.pods_are("pod", Fates::running(20)).await;
    cluster.configure(json!({"enable-windows-prefix-delegation": "false"})).await;
    cluster.has_capacity("node", Some(20)).await;

    // The new allocator knows nothing of the requests until the pod-reconciler is back.
    cluster.stop_berth().await;
    tokio::join!(cluster.start(ALLOCATOR), cluster.start(NODE_RECONCILER));
    cluster.resyncs(2).await;
    cluster.control_plane.restart_kubelets().await.unwrap();
    cluster.start(POD_RECONCILER).await;
    for index in 0..8 {
        cluster.remove_pod(&format!("pod-{index}")).await;
    }
    cluster.has_capacity("node", Some(12)).await;

    cluster.ec2.world().resize(&instance, "t3.medium");
    for index in 8..13 {
        cluster.remove_pod(&format!("pod-{index}")).await;
    }
    cluster.has_capacity("node", Some(7)).await;
    cluster.control_plane.restart_kubelets().await.unwrap();
    cluster.create_pod("one-too-many", "node").await;
    let reason = format!("OutOf{ADDRESS}");
    cluster.object_where(PODS, "one-too-many", "is rejected", |it| it["status"]["reason"] == reason).await;
    cluster.pods_are("pod", Fates::running(7)).await;
}

#[tokio::test]
async fn a_provider_id_without_its_scheme_names_an_instance_too() {
    let cluster = Setup::default().start().await;
    for (name, path) in [("bare", ""), ("zonal", "us-west-2a/")] {
        let instance = cluster.ec2.world().launch("m5.large", &cluster.subnet);
        let provider = json!({"spec": {"providerID": format!("{path}{instance}")}});
        cluster.api.create(NODES, &merged(Node::windows(name, "").on(&instance), provider)).await.unwrap();
        cluster.has_capacity(name, Some(9)).await;
        cluster.serve(name, name).await;
    }
}
