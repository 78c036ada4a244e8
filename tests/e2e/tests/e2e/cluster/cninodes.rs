//! A CNINode's whole life.

use axum::http::StatusCode;
use berth_e2e::proxy::Fate;
use berth_e2e::{Cluster, Setup, until};
use berth_ec2_sim::DELETE_INTERFACE;
use berth_objects::names::{CHAPERON, CLUSTER_TAG, CNINODE_RECONCILER, INSTANCE_TAG};
use berth_sandbox::CLUSTER;
use berth_sandbox::api::{CHAPERONS, CNINODES, NODES};
use berth_sandbox::objects::{Node, bound_pod, chaperon, merged};
use berth_sandbox::processes::Signal;
use serde_json::{Value, json};

use crate::cluster::interfaces::leak;

pub const FINALIZER: &str = "networking.k8s.aws/resource-cleanup";

pub async fn cninode(cluster: &Cluster, name: &str) -> Value {
    cluster.object_where(CNINODES, name, "exists", |_| true).await
}

async fn successor(cluster: &Cluster, of: &Value) -> Value {
    let name = of["metadata"]["name"].as_str().unwrap();
    let uid = &of["metadata"]["uid"];
    cluster.object_where(CNINODES, name, "comes back", |it| it["metadata"]["uid"] != *uid).await
}

/// What the VPC CNI and users add.
fn additions() -> Value {
    let spec = json!({"features": [{"name": "CustomNetworking", "value": "a"}], "tags": {"team": "blue"}});
    json!({"metadata": {"labels": {"mine": "yes"}, "annotations": {"note": "kept"}}, "spec": spec})
}

#[tokio::test]
async fn every_node_gets_one_and_drift_is_repaired_without_losing_what_others_wrote() {
    let cluster = Setup::default().start().await;
    let instance = cluster.add_node(Node::linux("node")).await.unwrap();
    let made = cninode(&cluster, "node").await;
    let node = cluster.api.get(NODES, "node").await.unwrap();
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "node", "uid": node["metadata"]["uid"], "controller": true});
    assert_eq!(made["metadata"]["ownerReferences"], json!([owner]));
    assert_eq!(made["metadata"]["labels"], json!({"kubernetes.io/os": "linux"}));
    assert_eq!(made["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(made["spec"], json!({"tags": {CLUSTER_TAG: CLUSTER, INSTANCE_TAG: instance}}));

    let whole = cluster.api.patch(CNINODES, "node", additions()).await.unwrap();
    let metadata = json!({"labels": {"kubernetes.io/os": null}, "finalizers": null});
    let drift = json!({"metadata": metadata, "spec": {"tags": {CLUSTER_TAG: "other", INSTANCE_TAG: null}}});
    cluster.api.patch(CNINODES, "node", drift).await.unwrap();
    let repaired =
        cluster.object_where(CNINODES, "node", "is repaired", |it| it["spec"] == whole["spec"]).await;
    for field in ["labels", "annotations", "finalizers", "uid"] {
        assert_eq!(repaired["metadata"][field], whole["metadata"][field]);
    }
}

#[tokio::test]
async fn with_no_allocator_no_node_queues_behind_the_others() {
    let cluster = Setup::default().no_kubelet().prepare().await;
    // If the nodes waited for the allocator 32 at a time, this many would outlast the wait below.
    let count = 130;
    for index in 0..count {
        cluster.add_node(Node::linux(&format!("node-{index}"))).await.unwrap();
    }
    cluster.start(CNINODE_RECONCILER).await;
    let failed = || {
        let log = cluster.replicas(CNINODE_RECONCILER)[0].log();
        let failures = log.lines().filter(|line| line.contains("reconcile failed"));
        let keys =
            failures.map(|line| serde_json::from_str::<Value>(line).unwrap_or_default()["key"].to_string());
        keys.collect::<std::collections::HashSet<_>>().len()
    };
    until("every node's first failure", async || failed() >= count).await;
}

#[tokio::test]
async fn one_deleted_under_a_live_node_comes_back_whole_even_across_a_kill() {
    let cluster = Setup::default().prepare().await;
    let proxy = cluster.proxy(CNINODE_RECONCILER).await;
    cluster.start_berth().await.unwrap();
    leak(&cluster, &cluster.add_node(Node::linux("node")).await.unwrap());
    cninode(&cluster, "node").await;
    let before = cluster.api.patch(CNINODES, "node", additions()).await.unwrap();

    proxy.strike("POST", "/cninodes", Fate::Refuse(StatusCode::INTERNAL_SERVER_ERROR));
    cluster.api.delete(CNINODES, "node").await.unwrap();
    cluster.event("node", "CNINodeCreationFailed", "keeps trying").await;
    assert!(cluster.metric(CNINODE_RECONCILER, "recreate_cniNode_err_count").await >= 1.0);
    cluster.stop(CNINODE_RECONCILER, Signal::KILL).await;
    assert!(cluster.api.is_gone(CNINODES, "node").await);

    proxy.behave();
    cluster.start(CNINODE_RECONCILER).await;
    let after = successor(&cluster, &before).await;
    assert_eq!(after["spec"], before["spec"]);
    for field in ["labels", "annotations", "finalizers", "ownerReferences"] {
        assert_eq!(after["metadata"][field], before["metadata"][field]);
    }
    until("the count", async || {
        cluster.metric(CNINODE_RECONCILER, "recreate_cniNode_call_count").await == 1.0
    })
    .await;
    assert_eq!(cluster.ec2.count(DELETE_INTERFACE), 0);
}

#[tokio::test]
async fn an_odd_shape_and_a_foreign_finalizer_hold_up_nothing_else() {
    let cluster = Setup::default().prepare().await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let lax = json!({"spec": {"versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}]}});
    let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    cluster.api.patch(crds, "cninodes.vpcresources.k8s.aws", lax).await.unwrap();
    let odd = json!({"apiVersion": "vpcresources.k8s.aws/v1alpha1", "kind": "CNINode", "metadata": {"name": "odd"}, "spec": {"features": "banana", "newer": [1]}});
    until("the lax schema", async || cluster.api.create(CNINODES, &odd).await.is_ok()).await;
    cluster.start_berth().await.unwrap();
    for name in ["odd", "held"] {
        cluster.add_node(Node::linux(name)).await.unwrap();
    }
    let odd = cluster
        .object_where(CNINODES, "odd", "is tagged", |it| it["spec"]["tags"][INSTANCE_TAG].is_string())
        .await;
    assert_eq!((&odd["spec"]["features"], &odd["spec"]["newer"]), (&json!("banana"), &json!([1])));

    cninode(&cluster, "held").await;
    cluster.api.patch(CNINODES, "held", additions()).await.unwrap();
    let finalizers = |list| json!({"metadata": {"finalizers": list}});
    let held = cluster
        .api
        .patch(CNINODES, "held", finalizers(json!([FINALIZER, "example.com/hold"])))
        .await
        .unwrap();
    cluster.api.delete(CNINODES, "held").await.unwrap();
    cluster.event("held", "CNINodeDeletionFailed", "example.com/hold").await;
    cluster.add_node(Node::linux("later")).await.unwrap();
    cninode(&cluster, "later").await;
    cluster.api.patch(CNINODES, "held", finalizers(json!(null))).await.unwrap();
    assert_eq!(successor(&cluster, &held).await["spec"], held["spec"]);
}

#[tokio::test]
async fn a_quiet_cluster_sees_no_writes_even_after_a_restart() {
    let cluster = Setup::default().values(json!({"chaperon": {"enabled": true}})).start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    cninode(&cluster, "node").await;
    cluster.api.create(CHAPERONS, &chaperon("pod", bound_pod("", "node")["spec"].take())).await.unwrap();
    let is_settled =
        |it: &Value| it["status"]["phase"] == "Running" && it["metadata"]["annotations"].is_object();
    cluster.object_where(CHAPERONS, "pod", "runs", is_settled).await;
    cluster.rests_at(&instance, 1, 3).await;

    let proxies = [cluster.proxy(CHAPERON).await, cluster.proxy(CNINODE_RECONCILER).await];
    tokio::join!(cluster.restart(CHAPERON), cluster.restart(CNINODE_RECONCILER));
    let ledger = cluster.ledger_where(&instance, "exists", |_| true).await;
    for proxy in &proxies {
        until("several renewals", async || proxy.count("PUT", "/leases/") >= 6).await;
        let mut requests = proxy.seen();
        requests.retain(|(request, _)| request.method != "GET" && !request.path.contains("/leases"));
        assert!(requests.is_empty(), "{requests:?}");
    }
    assert_eq!(cluster.ledger_where(&instance, "exists", |_| true).await, ledger);
}

#[tokio::test]
async fn a_late_provider_id_and_a_lost_owner_leave_nothing_of_an_old_instance() {
    let hurried = json!({"cninodeReconciler": {"extraArgs": ["--clean-up-deadline=4s"]}});
    let cluster = Setup::default().values(hurried).start().await;
    let mut leaked = Vec::new();
    for name in ["reused", "orphan"] {
        leaked.push(leak(&cluster, &cluster.add_node(Node::linux(name)).await.unwrap()));
        cninode(&cluster, name).await;
        cluster.api.patch(CNINODES, name, additions()).await.unwrap();
        cluster.api.delete(NODES, name).await.unwrap();
    }
    let old = cninode(&cluster, "reused").await;
    let registered = Node::linux("reused").on("i-0new");
    cluster.api.create(NODES, &merged(registered.clone(), json!({"spec": null}))).await.unwrap();
    // The watch shows Nodes in order. Until it has shown the deletion, the owner would be put back.
    cluster.add_node(Node::linux("later")).await.unwrap();
    cninode(&cluster, "later").await;
    cluster.api.patch(CNINODES, "orphan", json!({"metadata": {"ownerReferences": null}})).await.unwrap();
    cluster.gone(CNINODES, "orphan").await;

    cluster.api.patch(NODES, "reused", json!({"spec": registered["spec"]})).await.unwrap();
    assert_eq!(
        successor(&cluster, &old).await["spec"],
        json!({"tags": {CLUSTER_TAG: CLUSTER, INSTANCE_TAG: "i-0new"}})
    );
    assert!(leaked.iter().all(|id| !cluster.ec2.world().has_interface(id)));
}
