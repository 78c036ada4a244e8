//! Pods get addresses, and give them back.

use std::time::Duration;

use berth_e2e::Setup;
use berth_ec2_sim::{ASSIGN, Behaviour, UNASSIGN};
use berth_objects::names::{ADDRESS, ALLOCATOR, POD_RECONCILER};
use berth_sandbox::SLOW_TO_STOP;
use berth_sandbox::api::{LEDGERS, PODS};
use berth_sandbox::objects::{Node, bound_pod, merged};
use berth_sandbox::processes::Signal;
use futures::future::join_all;
use serde_json::json;
use tokio::time::Instant;

#[tokio::test]
async fn each_mode_has_its_format_and_a_change_of_mode_spares_running_pods() {
    let cluster = Setup::default().subnet("10.0.0.0/19").start().await;
    let (nitro, xen) =
        tokio::join!(cluster.warm_node("nitro", "m5.large"), cluster.warm_node("xen", "m4.large"));
    cluster.has_capacity("nitro", Some(9)).await;
    let single = cluster.serve("single", "nitro").await;
    assert_eq!(single.prefix_len(), 19);
    cluster.event("single", "ResourceAllocated", &format!("{ADDRESS} {single}")).await;
    cluster.event("nitro", "ControllerVersionNotice", "managed by Berth").await;
    cluster.rests_at(&nitro, 1, 3).await;

    cluster.configure(json!({"enable-windows-prefix-delegation": "true"})).await;
    cluster.has_capacity("nitro", Some(1 + 8 * 16)).await;
    let from_prefix = cluster.serve("from-prefix", "nitro").await;
    assert_eq!(from_prefix.prefix_len(), 32);
    cluster.rests_at(&nitro, 2, 15).await;
    cluster.event("xen", "Unsupported", "m4.large is not a Nitro type").await;
    cluster.has_capacity("xen", Some(9)).await;
    assert_eq!(cluster.serve("on-xen", "xen").await.prefix_len(), 19);
    cluster.rests_at(&xen, 1, 3).await;

    cluster.configure(json!({"enable-windows-prefix-delegation": "false"})).await;
    cluster.has_capacity("nitro", Some(9)).await;
    assert_eq!(cluster.serve("single-again", "nitro").await.prefix_len(), 19);
    assert!(cluster.is_on(&nitro, single) && cluster.is_on(&nitro, from_prefix));
    cluster.remove_pod("from-prefix").await;
    cluster.rests_at(&nitro, 2, 3).await;
}

#[tokio::test]
async fn a_terminating_pod_keeps_its_address_and_force_deleted_pods_leak_none() {
    let cluster = Setup::default().start().await;
    let instance = cluster.warm_node("node", "c5.4xlarge").await;
    let slow = merged(bound_pod("slow", "node"), json!({"metadata": {"labels": {SLOW_TO_STOP: "true"}}}));
    cluster.api.create(PODS, &slow).await.unwrap();
    let kept = cluster.address("slow").await;
    cluster.api.delete(PODS, "slow").await.unwrap();
    for round in 0..20 {
        let names: Vec<_> = (0..10).map(|index| format!("brief-{round}-{index}")).collect();
        join_all(names.iter().map(|name| cluster.create_pod(name, "node"))).await;
        join_all(names.iter().map(|name| cluster.remove_pod(name))).await;
    }
    cluster.rests_at(&instance, 1, 3).await;
    assert!(cluster.is_on(&instance, kept));
    cluster.remove_pod("slow").await;
    cluster.rests_at(&instance, 0, 3).await;
}

#[tokio::test]
async fn finished_pods_give_their_addresses_up_and_their_late_deletion_frees_nothing() {
    let cluster = Setup::default().start().await;
    let instance = cluster.warm_node("node", "t3.medium").await;
    cluster.serve_many("old", "node", 5).await;
    for index in 0..5 {
        cluster.finish_pod(&format!("old-{index}")).await;
    }
    cluster.serve_many("new", "node", 5).await;
    cluster.stop_berth().await;
    cluster.start_berth().await.unwrap();
    for index in 0..5 {
        cluster.remove_pod(&format!("old-{index}")).await;
    }
    cluster.create_unrequesting_pod("one-too-many", "node").await;
    cluster.waits_for("one-too-many", "NODE_FULL").await;
    cluster.rests_at(&instance, 5, 0).await;
}

#[tokio::test]
async fn a_cool_down_outlasts_a_restart() {
    let cluster = Setup::default().allocator_flag("--cooldown=8s").start().await;
    let instance = cluster.warm_node("node", "t3.medium").await;
    let freed = cluster.serve_many("pod", "node", 5).await[0];
    let deleted = Instant::now();
    cluster.remove_pod("pod-0").await;
    cluster.ledger_where(&instance, "cools", |it| it["status"]["cooling"] == 1).await;
    cluster.restart(ALLOCATOR).await;
    assert_eq!(cluster.serve("next", "node").await, freed);
    assert!(deleted.elapsed() >= Duration::from_secs(8), "reused after {:?}", deleted.elapsed());
}

#[tokio::test]
async fn cooling_addresses_are_no_supply_while_a_slot_is_free() {
    let cluster = Setup::default().prefixes().allocator_flag("--cooldown=10m").start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    for index in 0..16 {
        let name = format!("brief-{index}");
        cluster.serve(&name, "node").await;
        cluster.remove_pod(&name).await;
    }
    cluster.ledger_where(&instance, "cools 16", |it| it["status"]["cooling"] == 16).await;
    assert_eq!(cluster.slots(&instance).len(), 1);
    let address = cluster.serve("next", "node").await;
    assert!(
        cluster.pods.all().values().all(|pod| pod.name == "next" || pod.address() != Some(address.addr()))
    );
    assert!(cluster.is_on(&instance, address));
}

#[tokio::test]
async fn pods_that_were_pending_are_served_when_management_is_turned_on() {
    let cluster = Setup::default().values(json!({"addresses": {"enabled": false}})).start().await;
    let instance = cluster.add_node(Node::windows("node", "m5.large")).await.unwrap();
    for name in ["a", "b", "c", "d"] {
        cluster.create_pod(name, "node").await;
    }
    let note = cluster.waits_for("d", "NODE_NOT_MANAGED").await;
    assert!(note.contains("enable-windows-ipam"), "{note}");
    cluster.configure(json!({"enable-windows-ipam": "true"})).await;
    let addresses = join_all(["a", "b", "c", "d"].map(|name| cluster.address(name))).await;

    cluster.annotate("a", None).await;
    assert_eq!(cluster.address("a").await, addresses[0]);

    cluster.configure(json!({"enable-windows-ipam": "false"})).await;
    cluster.has_capacity("node", None).await;
    cluster.rests_at(&instance, 4, 0).await;
    assert!(addresses.iter().all(|address| cluster.is_on(&instance, *address)));
}

#[tokio::test]
async fn pods_that_a_list_finds_are_read_like_those_that_a_watch_brings() {
    let values = json!({"podReconciler": {"extraArgs": ["--serve-unrequested=false"]}});
    let cluster = Setup::default().values(values).no_kubelet().start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    let held = cluster.serve("served", "node").await;
    cluster.stop(POD_RECONCILER, Signal::TERM).await;
    let requesting = bound_pod("", "node")["spec"]["containers"].take();
    let plain = json!([{"name": "plain", "image": "app"}]);
    let specs = [
        ("host", json!({"hostNetwork": true, "securityContext": {"windowsOptions": {"hostProcess": true}}})),
        ("leaving", json!({})),
        ("unrequested", json!({"containers": plain})),
        ("requests", json!({})),
        ("requests-at-init", json!({"containers": plain, "initContainers": requesting})),
    ];
    for (name, spec) in specs {
        cluster.api.create(PODS, &merged(bound_pod(name, "node"), json!({"spec": spec}))).await.unwrap();
    }
    cluster.api.delete(PODS, "leaving").await.unwrap();
    cluster.start(POD_RECONCILER).await;

    join_all(["requests", "requests-at-init"].map(|name| cluster.address(name))).await;
    cluster.event("unrequested", "ResourceNotRequested", "gets no address").await;
    cluster.rests_at(&instance, 3, 3).await;
    let others =
        join_all(["served", "host", "leaving", "unrequested"].map(|name| cluster.annotation(name))).await;
    assert_eq!(others, [Some(held), None, None, None]);
}

#[tokio::test]
async fn a_burst_costs_few_calls_and_churn_costs_none() {
    let cluster = Setup::default().no_kubelet().allocator_flag("--release-delay=10m").start().await;
    let instance = cluster.warm_node("node", "c5.4xlarge").await;
    // Long enough for all the pods to arrive during one call, even on a busy machine.
    *cluster.ec2.behaviour() = Behaviour { mutation_latency: Duration::from_secs(3), ..Behaviour::default() };
    cluster.ec2.forget_calls();
    let names: Vec<_> = (0..25).map(|index| format!("burst-{index}")).collect();
    join_all(names.iter().map(|name| cluster.create_pod(name, "node"))).await;
    cluster.rests_at(&instance, 25, 4).await;
    assert!(cluster.ec2.count(ASSIGN) <= 2, "{} calls", cluster.ec2.count(ASSIGN));

    cluster.ec2.forget_calls();
    for name in &names[..10] {
        cluster.remove_pod(name).await;
        cluster.serve(&format!("{name}-again"), "node").await;
    }
    assert_eq!(cluster.ec2.count(ASSIGN) + cluster.ec2.count(UNASSIGN), 0);
    let patches = format!("annotate_pod_request_call_count{{annotate_key=\"{ADDRESS}\"}}");
    assert!(cluster.metric(POD_RECONCILER, &patches).await >= 35.0);
}

#[tokio::test]
async fn a_ledger_edited_into_nonsense_is_rebuilt_and_troubles_no_other_node() {
    let cluster = Setup::default().start().await;
    let (edited, other) =
        tokio::join!(cluster.warm_node("edited", "m5.large"), cluster.warm_node("other", "m5.large"));
    let held = cluster.serve_many("pod", "edited", 2).await;
    let before = cluster.ledger_where(&other, "exists", |_| true).await;
    let nonsense = json!({"spec": {"held": ["banana"]}});
    cluster.api.patch(LEDGERS, &edited, nonsense).await.unwrap();
    cluster.event(&edited, "LedgerUnreadable", "spec.held has \"banana\"").await;
    cluster.serve("elsewhere", "other").await;
    assert!(!held.contains(&cluster.serve("after", "edited").await));
    cluster.rests_at(&edited, 3, 3).await;
    assert_eq!(cluster.api.get(LEDGERS, &other).await.unwrap()["metadata"]["uid"], before["metadata"]["uid"]);
}
