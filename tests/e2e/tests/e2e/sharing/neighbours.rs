//! G10: Berth harms no neighbour, and no neighbour stops it.

use std::time::Duration;

use berth_e2e::{Cluster, Printed, Setup, until};
use berth_objects::names::{ALLOCATOR, CERTIFIER, NODE_RECONCILER};
use berth_runtime::kubernetes::explain;
use berth_sandbox::api::{CHAPERONS, LEDGERS, NODES, PODS, POLICIES, SECRETS, items};
use berth_sandbox::objects::{Node, bound_pod, chaperon, merged, windows_spec};
use berth_sandbox::processes::Signal;
use berth_sandbox::{PLUGIN, SLOW_TO_STOP, binary};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::sharing::migration::activate_reference;

const LAST_DATE: &str = "9999-12-31T23:59:59Z";

fn nested(key: &str) -> Value {
    (0..130).fold(json!({}), |inner, _| json!({key: inner}))
}

fn with_odd_managed_fields(object: Value) -> Value {
    let entry = json!({
        "manager": "odd", "operation": "Update", "apiVersion": object["apiVersion"], "time": LAST_DATE,
        "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": nested("f:a")},
    });
    merged(object, json!({"metadata": {"managedFields": [entry]}}))
}

/// Through kubectl, since the tests' own client could not read the reply.
async fn create(cluster: &Cluster, object: Value) {
    std::fs::write(cluster.folder().join("odd.json"), object.to_string()).unwrap();
    cluster
        .control_plane
        .run("kubectl", &["create", "--validate=false", "--filename=odd.json"])
        .await
        .unwrap();
}

/// The API server stores the byte 0xFF as it came, and sends it in every list and watch.
async fn create_pod_that_is_not_utf8(cluster: &Cluster, name: &str) {
    let fields = json!({"f:metadata": {"f:annotations": {"f:~": {}}}});
    let entry = json!({
        "manager": "odd", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": fields,
    });
    let pod = merged(bound_pod(name, "node"), json!({"metadata": {"managedFields": [entry]}}));
    let bytes: Vec<_> = pod.to_string().bytes().map(|byte| if byte == b'~' { 0xFF } else { byte }).collect();
    std::fs::write(cluster.folder().join("raw.json"), bytes).unwrap();
    cluster.control_plane.run("kubectl", &["create", "--raw", PODS, "--filename=raw.json"]).await.unwrap();
}

#[tokio::test]
async fn no_object_that_the_api_server_accepts_stops_berth_or_the_plugin() {
    let cluster = Setup::default().values(json!({"chaperon": {"enabled": true}})).prepare().await;
    let lease =
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": ALLOCATOR}});
    create(&cluster, with_odd_managed_fields(lease)).await;
    create(&cluster, chaperon("deep", nested("a"))).await;
    let odd_pod = merged(bound_pod("odd", "node"), json!({"apiVersion": "v1", "kind": "Pod"}));
    create(&cluster, with_odd_managed_fields(odd_pod)).await;
    let taint = json!({"key": "odd", "effect": "NoExecute", "timeAdded": LAST_DATE});
    cluster
        .api
        .create(NODES, &merged(Node::linux("linux").on("i-1"), json!({"spec": {"taints": [taint]}})))
        .await
        .unwrap();
    cluster.start_berth().await.unwrap();

    let instance = cluster.warm_node("node", "m5.large").await;
    cluster
        .api
        .create(CHAPERONS, &chaperon("plain", merged(windows_spec(), json!({"nodeName": "node"}))))
        .await
        .unwrap();
    cluster.object_where(CHAPERONS, "plain", "runs", |it| it["status"]["phase"] == "Running").await;
    cluster.event("deep", "Unreadable", "recursion limit").await;
    cluster.event("odd", "ResourceAllocated", "Allocated").await;
    create_pod_that_is_not_utf8(&cluster, "raw").await;
    cluster.event("raw", "ResourceAllocated", "Allocated").await;
    for args in [&["status"][..], &["why", "odd"], &["why", "raw"], &["preflight"]] {
        cluster.plugin_until(args, |it| it.code == 0 && it.stderr.is_empty()).await;
    }

    // The tenant's Lease is now the only one of that name, and was the older before.
    cluster
        .api
        .delete("/apis/coordination.k8s.io/v1/namespaces/berth-system/leases", ALLOCATOR)
        .await
        .unwrap();
    cluster.serve("after", "node").await;
    let deep = json!({"spec": {"held": nested("a")}}).to_string();
    cluster
        .control_plane
        .run("kubectl", &["patch", "nap", &instance, "--type=merge", "--patch", &deep])
        .await
        .unwrap();
    cluster.event(&instance, "LedgerUnreadable", "unreadable").await;
    cluster.serve("last", "node").await;

    for process in cluster.all_replicas().map(|replica| replica.name.trim_end_matches("-0")) {
        let user = format!("--as=system:serviceaccount:berth-system:{process}");
        for verb in ["get", "list", "watch"] {
            let args = ["auth", "can-i", &user, verb, "leases/berth-allocator"];
            assert!(cluster.control_plane.run("kubectl", &args).await.is_err(), "{process} may {verb}");
        }
    }
}

#[tokio::test]
async fn an_administrators_addresses_are_left_alone_through_a_fail_over() {
    let cluster = Setup::default().replicas(2).allocator_flag("--describe-staleness=1s").start().await;
    let instance = cluster.ec2.world().launch("m5.large", &cluster.subnet);
    let elastic = cluster.ec2.world().assign(&instance, 32);
    cluster.ec2.world().associate_elastic_ip(&instance, elastic);
    cluster.api.create(NODES, &Node::windows("node", "").on(&instance)).await.unwrap();
    cluster.ledger_where(&instance, "is complete", |it| it["spec"]["complete"] == true).await;
    let plain = cluster.ec2.world().assign(&instance, 32);
    cluster.has_capacity("node", Some(7)).await;
    cluster.event(&instance, "ForeignAddress", &format!("leaves {} alone", plain.addr())).await;

    cluster.leader(ALLOCATOR).await.unwrap().stop(Signal::TERM).await.unwrap();
    let served = cluster.serve_many("pod", "node", 7).await;
    for (slot, state) in [(elastic, "elastic-ip"), (plain, "foreign")] {
        assert!(served.iter().all(|address| address.addr() != slot.addr()));
        assert!(cluster.plugin(&["who", &slot.addr().to_string()]).await.has_line(&[state, "node"]));
    }
    assert_eq!(cluster.notes(&instance, "ForeignAddress").await.len(), 2);
    for index in 0..7 {
        cluster.remove_pod(&format!("pod-{index}")).await;
    }
    cluster.configure(json!({"enable-windows-ipam": "false"})).await;
    cluster.gone(LEDGERS, &instance).await;
    assert_eq!(cluster.slots(&instance), [elastic, plain]);
}

#[tokio::test]
async fn a_static_pod_keeps_its_address_when_its_mirror_is_made_again() {
    let cluster = Setup::default().no_kubelet().start().await;
    cluster.warm_node("node", "m5.large").await;
    let mirror_with = async |status: Value| {
        let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "hash"}}, "spec": {"automountServiceAccountToken": false}});
        cluster.api.create(PODS, &merged(bound_pod("static", "node"), mirror)).await.unwrap();
        let status = merged(status, json!({"startTime": "2026-01-01T00:00:00Z"}));
        cluster.api.patch(PODS, "static/status", json!({"status": status})).await.unwrap();
        cluster.address("static").await
    };
    let first = mirror_with(json!({})).await;
    cluster.remove_pod("static").await;
    assert_eq!(mirror_with(json!({"phase": "Running", "podIP": first.addr()})).await, first);
    assert!(!cluster.serve_many("pod", "node", 8).await.contains(&first));
}

#[tokio::test]
async fn the_address_of_a_force_deleted_pod_is_held_until_its_first_grace_period_ends() {
    const GRACE: Duration = Duration::from_secs(8);
    let cluster = Setup::default().start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    cluster.serve("slow", "node").await;
    cluster.object_where(PODS, "slow", "runs", |it| it["status"]["phase"] == "Running").await;
    cluster.api.patch(PODS, "slow", json!({"metadata": {"labels": {SLOW_TO_STOP: ""}}})).await.unwrap();
    let deleted = Instant::now();
    // The API server rounds the end of the grace period down to a second.
    cluster.api.delete(PODS, &format!("slow?gracePeriodSeconds={}", GRACE.as_secs() + 1)).await.unwrap();
    cluster.remove_pod("slow").await;
    cluster.has_capacity("node", Some(8)).await;
    cluster.ledger_where(&instance, "frees it", |it| items(&it["spec"]["claims"]).count() == 0).await;
    assert!(deleted.elapsed() >= GRACE);
    cluster.has_capacity("node", Some(9)).await;
}

#[tokio::test]
async fn for_ownership_the_references_switch_is_read_as_the_reference_reads_it() {
    let cluster = Setup::default().start().await;
    activate_reference(&cluster).await;
    for (value, stands_by) in [("", 0.0), ("True", 1.0), ("no", 0.0), ("1", 1.0), ("true ", 0.0)] {
        let switch = json!({"data": {"enable-windows-ipam": value}});
        cluster
            .api
            .patch("/api/v1/namespaces/kube-system/configmaps", "amazon-vpc-cni", switch)
            .await
            .unwrap();
        for process in [ALLOCATOR, NODE_RECONCILER] {
            until(value, async || cluster.metric(process, "berth_standing_by").await == stands_by).await;
        }
    }
}

#[tokio::test]
async fn of_two_nodes_on_one_instance_the_newer_ones_policy_governs_and_the_pool_rests() {
    let cluster = Setup::default().start().await;
    for (name, minimum) in [("older", 4), ("newer", 6)] {
        let spec = json!({"minimumIpTarget": minimum, "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": name}}});
        let kind = json!({"apiVersion": "berth.internal/v1alpha1", "kind": "AddressPolicy"});
        cluster
            .api
            .create(POLICIES, &merged(kind, json!({"metadata": {"name": name}, "spec": spec})))
            .await
            .unwrap();
    }
    let instance = cluster.warm_node("older", "m5.large").await;
    cluster.api.create(NODES, &Node::windows("newer", "").on(&instance)).await.unwrap();
    cluster.rests_at(&instance, 0, 6).await;
    cluster.resyncs(1).await;
    let ledger = cluster.api.get(LEDGERS, &instance).await.unwrap();
    cluster.resyncs(2).await;
    assert_eq!(cluster.api.get(LEDGERS, &instance).await.unwrap(), ledger);
    assert_eq!(ledger["spec"]["policy"], "newer");
}

#[tokio::test]
async fn a_missing_kubeconfig_an_alien_secret_and_aws_node_each_affect_only_themselves() {
    let cluster = Setup::default().prepare().await;
    cluster.stop(CERTIFIER, Signal::TERM).await;
    for name in ["berth-allocator-tls", "berth-webhook-tls"] {
        _ = cluster.api.delete(SECRETS, name).await;
    }
    cluster
        .api
        .create(SECRETS, &json!({"metadata": {"name": "berth-allocator-tls"}, "type": "Opaque"}))
        .await
        .unwrap();
    cluster.start(CERTIFIER).await;
    cluster.event("berth-allocator-tls", "CertificateNotIssued", "the type Opaque").await;
    cluster
        .object_where(SECRETS, "berth-webhook-tls", "is filled", |it| it["data"]["tls.crt"].is_string())
        .await;

    let with_files = async |files: String| {
        let mut plugin = tokio::process::Command::new(binary(PLUGIN).unwrap());
        Printed::by(plugin.env_clear().env("KUBECONFIG", files).arg("subnets")).await
    };
    let good = cluster.control_plane.kubeconfig.display();
    assert_eq!(with_files(format!("/missing::{good}:{good}")).await.code, 0);
    assert!(with_files("/missing".to_owned()).await.stderr.contains("/missing"));

    cluster.add_node(Node::linux("linux")).await.unwrap();
    let aws_node = cluster.api.as_user("system:serviceaccount:kube-system:aws-node");
    let labelled = |label: &str, value: Value| json!({"metadata": {"labels": {label: value}}});
    for patch in [
        labelled("team", json!("web")),
        labelled("kubernetes.io/os", Value::Null),
        json!({"metadata": {"annotations": {"note": "1"}}}),
        json!({"spec": {"unschedulable": true}}),
        json!({"spec": {"taints": [{"key": "all", "effect": "NoSchedule"}]}}),
    ] {
        let refusal = aws_node.patch(NODES, "linux", patch).await.unwrap_err();
        assert!(explain(&refusal).contains("aws-node may only change"), "{refusal}");
    }
    for label in ["vpc.amazonaws.com/has-trunk-attached", "vpc.amazonaws.com/eniConfig"] {
        aws_node.patch(NODES, "linux", labelled(label, json!("true"))).await.unwrap();
    }
}
