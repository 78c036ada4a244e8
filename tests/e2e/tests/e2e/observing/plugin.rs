//! `kubectl berth`. Every test that waits for a cause also checks that `why` names it.

use berth_e2e::{Cluster, Printed, Setup, until};
use berth_objects::names::{ALLOCATOR, NODE_RECONCILER, POD_RECONCILER};
use berth_sandbox::api::{CNINODES, NODES, PODS, POLICIES};
use berth_sandbox::chart;
use berth_sandbox::objects::{Node, merged, plain_pod};
use berth_sandbox::processes::Signal;
use berth_sandbox::{PLUGIN, Sandbox, binary};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::sharing::migration::activate_reference;

#[tokio::test]
async fn it_describes_a_healthy_cluster_and_then_a_sick_one() {
    let cluster = Setup::default().allocator_flag("--cooldown=10m").start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    let address = cluster.serve("web", "node").await;
    cluster.rests_at(&instance, 1, 3).await;

    let status = cluster.plugin_until(&["status"], |it| it.has_line(&["API certificate"])).await;
    assert!(status.code == 0 && status.stdout.lines().all(|line| line.starts_with("ok ")), "{status:#?}");
    assert!(status.has_line(&["pod-reconciler", "Version 0.3.0"]), "{status:#?}");
    assert!(status.has_line(&["webhook certificate", "Valid for 89 more days"]), "{status:#?}");
    let totals = json!({"nodes": 1, "used": 1, "warm": 3, "cooling": 0});
    assert_eq!(cluster.plugin(&["status", "-o", "JSON"]).await.json()["totals"], totals);

    let free = cluster.ec2.world().free_addresses(&cluster.subnet);
    let subnet = json!({"id": cluster.subnet, "cidr": "10.0.0.0/16", "size": 65536, "free": free});
    let mut subnet = merged(subnet, totals);
    subnet["starved"] = json!(null);
    let is_shown = |(key, value): (&String, &Value), it: &Value| it["subnets"][0].get(key) == Some(value);
    let fields = || subnet.as_object().unwrap().iter();
    cluster
        .plugin_until(&["subnets", "-ojson"], |it| fields().all(|field| is_shown(field, &it.json())))
        .await;

    let why = cluster.plugin(&["why", "pod/WEB", "-n", "default"]).await;
    assert!(why.code == 0 && why.has_line(&["ok", "address", &address.to_string()]), "{why:#?}");
    let who = ["who", &address.to_string()];
    assert!(cluster.plugin(&who).await.has_line(&["used", "default/web", "node", "eni-"]));
    cluster.remove_pod("web").await;
    cluster.plugin_until(&who, |it| it.has_line(&["cooling", "node"])).await;
    assert!(cluster.plugin(&["who", "192.0.2.1"]).await.has_line(&["No pod, node or pool"]));

    a_linux_pod_and_node_are_found_by_their_status(&cluster).await;
    a_node_without_an_instance_is_a_warning(&cluster).await;
    a_dead_leader_is_a_failure(&cluster).await;
}

async fn a_linux_pod_and_node_are_found_by_their_status(cluster: &Cluster) {
    cluster.add_node(Node::linux("linux")).await.unwrap();
    let addresses = json!({"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.8"}]}});
    cluster.api.patch(NODES, "linux/status", addresses).await.unwrap();
    assert!(cluster.plugin(&["who", "127.0.0.8"]).await.has_line(&["primary", "linux"]));
    cluster.create_unrequesting_pod("tux", "linux").await;
    cluster.api.patch(PODS, "tux/status", json!({"status": {"podIP": "10.0.9.9"}})).await.unwrap();
    assert!(cluster.plugin(&["who", "10.0.9.9"]).await.has_line(&["used", "default/tux", "linux"]));
    assert_eq!(cluster.plugin(&["why", "tux"]).await.code, 0);
}

async fn a_node_without_an_instance_is_a_warning(cluster: &Cluster) {
    cluster.api.create(NODES, &Node::windows("lost", "").on("nothing")).await.unwrap();
    let status = cluster.plugin(&["status"]).await;
    assert!(status.code == 0 && status.has_line(&["lost: ", "names no EC2 instance"]), "{status:#?}");
    let counted = r#"berth_unmanaged_nodes{reason="NO_INSTANCE"}"#;
    until("the node to be counted", async || cluster.metric(NODE_RECONCILER, counted).await == 1.0).await;
}

async fn a_dead_leader_is_a_failure(cluster: &Cluster) {
    cluster.stop(ALLOCATOR, Signal::KILL).await;
    let status = cluster.plugin_until(&["status"], |it| it.code == 1).await;
    assert!(status.has_line(&["failure", "allocator", "No leader", "component=allocator"]), "{status:#?}");
    assert_eq!(cluster.plugin(&["subnets", "-ojson"]).await.json()["subnets"][0]["free"], json!(null));
    cluster.stop(POD_RECONCILER, Signal::TERM).await;
    cluster.create_pod("late", "node").await;
    cluster.why_names("late", "NO_LEADER").await;
}

#[tokio::test]
async fn preflight_needs_no_berth_and_bad_input_gets_one_line() {
    let cluster = Setup::default().prepare().await;
    let clean = cluster.plugin(&["preflight"]).await;
    assert!(clean.code == 0 && clean.has_line(&["ok", "kubernetes", "v1."]), "{clean:#?}");

    activate_reference(&cluster).await;
    let targets = json!({"enable-windows-prefix-delegation": "True", "warm-ip-target": " 7 ", "minimum-ip-target": "many"});
    let config_maps = "/api/v1/namespaces/kube-system/configmaps";
    cluster.api.patch(config_maps, "amazon-vpc-cni", json!({"data": targets})).await.unwrap();
    for name in ["plain", "groups", "alone"] {
        cluster.add_node(Node::windows(name, "m5.large")).await.unwrap();
    }
    let object = |version, kind, name, spec| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    let features = json!({"features": [{"name": "SecurityGroupsForPods"}]});
    let cninode = object("vpcresources.k8s.aws/v1alpha1", "CNINode", "groups", features);
    cluster.api.create(CNINODES, &cninode).await.unwrap();
    let spec =
        json!({"managed": false, "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "alone"}}});
    let policy = object("berth.internal/v1alpha1", "AddressPolicy", "hands-off", spec);
    cluster.api.create(POLICIES, &policy).await.unwrap();
    // One of the doubled pods is unbound, or the sandbox would take the pair for Berth's breach of G1.
    let annotated =
        [("a", "plain", "10.0.0.9/16"), ("b", "", "10.0.0.9/32"), ("c", "plain", "\u{1b}[2Jsoon")];
    for (pod, node, annotation) in annotated {
        cluster.api.create(PODS, &merged(plain_pod(pod), json!({"spec": {"nodeName": node}}))).await.unwrap();
        cluster.annotate(pod, Some(annotation.to_owned())).await;
    }

    let found = cluster.plugin(&["preflight"]).await;
    let expected: [&[&str]; 7] = [
        &["warning", "owner of addresses", "The reference."],
        &["minimum-ip-target is \"many\""],
        &["Windows nodes: 1. Pods with an address: 1"],
        &["groups: ", "security groups for pods"],
        &["alone: ", "hands-off"],
        &["10.0.0.9: default/a, default/b"],
        &["default/c: ", "soon"],
    ];
    for words in expected {
        assert!(found.has_line(words), "no {words:?} in {}", found.stdout);
    }
    assert!(found.code == 1 && !found.stdout.contains('\u{1b}'));
    let values = cluster.plugin(&["preflight", "-o", "json"]).await.json()["helmValues"].take();
    assert_eq!(
        values,
        json!({"addresses": {"prefixDelegation": true, "warmIpTarget": 7}, "crds": {"cniNode": false}})
    );
    chart::render(&merged(cluster.values.clone(), values)).await.unwrap();
    assert_eq!(cluster.plugin(&["who", "10.0.0.9"]).await.code, 1);

    each_mistake_gets_one_line(&cluster).await;
}

async fn each_mistake_gets_one_line(cluster: &Cluster) {
    let token = cluster.api.token("berth-viewer", None).await.unwrap();
    cluster.control_plane.write_kubeconfig(&cluster.folder().join("few-rights"), &token).unwrap();
    cluster.control_plane.write_kubeconfig(&cluster.folder().join("logged-out"), "expired").unwrap();
    let closed = format!("https://{}", Sandbox::free_address().unwrap());
    let admin = std::fs::read_to_string(&cluster.control_plane.kubeconfig).unwrap();
    std::fs::write(cluster.folder().join("away"), admin.replace(&cluster.control_plane.url, &closed))
        .unwrap();
    let misdirected =
        admin.replace(&cluster.control_plane.url, &format!("{}/typo", cluster.control_plane.url));
    std::fs::write(cluster.folder().join("misdirected"), misdirected).unwrap();
    let cases = [
        ("subnets --kubeconfig misdirected", "/typo"),
        ("status --kubeconfig few-rights", "berth-reader"),
        ("status --kubeconfig logged-out", "log in again"),
        ("subnets --kubeconfig away", "cannot reach"),
        ("preflight --kubeconfig missing", "cannot use the kubeconfig"),
        ("status --kubeconfig kubeconfig --context other", "other"),
        ("why absent --kubeconfig kubeconfig", "no pod absent in the namespace default"),
        ("who web-1", "such as 10.0.1.7"),
        ("status -o yaml", "table or json"),
    ];
    for (args, advice) in cases {
        let mut command = Command::new(binary(PLUGIN).unwrap());
        let said = Printed::by(command.env_clear().current_dir(cluster.folder()).args(args.split(' '))).await;
        let is_one_line = said.stdout.is_empty() && said.stderr.lines().count() == 1;
        assert!(said.code != 0 && is_one_line && said.stderr.contains(advice), "{args}: {said:#?}");
    }
}
