//! The request is added where it helps the scheduler, and nowhere that it could do harm.

use berth_e2e::{Cluster, Fates, Setup, until};
use berth_objects::names::{ADDRESS, POD_RECONCILER, WINDOWS_BUILD_LABEL};
use berth_sandbox::api::{DAEMON_SETS, NODES, PODS, POLICIES, text};
use berth_sandbox::objects::{Node, merged, plain_pod, windows_pod, windows_spec, workload};
use berth_sandbox::processes::Signal;
use serde_json::{Value, json};

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";

fn has_request(pod: &Value) -> bool {
    pod["spec"]["containers"][0]["resources"]["requests"][ADDRESS] == "1"
}

fn spec(more: Value) -> Value {
    merged(plain_pod("")["spec"].take(), more)
}

fn os_by_affinity(os: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/os", "operator": "In", "values": [os]}]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    spec(json!({"affinity": {"nodeAffinity": required}}))
}

async fn gets_request(cluster: &Cluster, spec: Value) -> bool {
    let pod = json!({"metadata": {"name": "trial"}, "spec": spec});
    has_request(&cluster.api.create(&format!("{PODS}?dryRun=All"), &pod).await.unwrap())
}

#[tokio::test]
async fn a_daemon_set_that_can_run_on_linux_gets_no_request_and_its_windows_pods_are_counted() {
    let cluster = Setup::default().controllers().start().await;
    cluster.warm_node("windows", "m5.large").await;
    cluster.linux_node("linux").await;
    // Karpenter does not read spec.os, so it takes that DaemonSet for one that runs everywhere.
    for (name, spec, pods, is_requesting) in [
        ("everywhere", spec(json!({})), 2, false),
        ("by-affinity", os_by_affinity("windows"), 1, false),
        ("by-field", merged(os_by_affinity("windows"), json!({"os": {"name": "windows"}})), 1, false),
        ("by-selector", windows_spec(), 1, true),
    ] {
        cluster.api.create(DAEMON_SETS, &workload(name, spec)).await.unwrap();
        for pod in cluster.pods_are(name, Fates::running(pods)).await {
            assert_eq!(has_request(&pod), is_requesting, "{name}");
            assert_eq!(cluster.notes(text(&pod["metadata"]["name"]), "ResourceNotRequested").await, [""; 0]);
        }
    }
    cluster.has_capacity("windows", Some(9 - 3)).await;
    assert!(gets_request(&cluster, spec(json!({"nodeName": "windows"}))).await);
    assert!(!gets_request(&cluster, spec(json!({"nodeName": "linux"}))).await);
    assert!(gets_request(&cluster, spec(json!({"nodeSelector": {WINDOWS_BUILD_LABEL: "10.0.20348"}}))).await);
}

#[tokio::test]
async fn with_the_failure_policy_fail_no_linux_pod_depends_on_berth() {
    let values = json!({"webhook": {"failurePolicy": "Fail"}});
    let cluster = Setup::default().values(values).controllers().start().await;
    cluster.linux_node("linux").await;
    cluster.stop(POD_RECONCILER, Signal::TERM).await;
    cluster.api.create(DAEMON_SETS, &workload("aws-node", os_by_affinity("linux"))).await.unwrap();
    cluster
        .api
        .create(PODS, &merged(plain_pod("static"), json!({"spec": {"nodeName": "linux"}})))
        .await
        .unwrap();
    cluster.api.create(PODS, &plain_pod("plain")).await.unwrap();
    cluster.pods_are("", Fates::running(3)).await;
    for spec in [windows_spec(), os_by_affinity("windows")] {
        cluster.api.create(PODS, &json!({"metadata": {"name": "windows"}, "spec": spec})).await.unwrap_err();
    }
}

/// A webhook that sorts after Berth's, and gives every pod the Windows selector.
async fn add_later_webhook(cluster: &Cluster) -> tokio::task::JoinSet<()> {
    let answer = async |axum::Json(review): axum::Json<Value>| {
        let patch =
            json!([{"op": "add", "path": "/spec/nodeSelector", "value": {"kubernetes.io/os": "windows"}}]);
        let patch = k8s_openapi::ByteString(patch.to_string().into());
        let uid = &review["request"]["uid"];
        let response = json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
        axum::Json(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
    };
    let tcp = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/", tcp.local_addr().unwrap());
    let certificates = cluster.replicas(POD_RECONCILER)[0].mounted("/etc/berth/tls").unwrap();
    let listener = berth_runtime::tls::TlsListener::new(tcp, &certificates, b"http/1.1").unwrap();
    let routes = axum::Router::new().route("/", axum::routing::post(answer));
    let mut server = tokio::task::JoinSet::new();
    server.spawn(async { axum::serve(listener, routes).await.unwrap() });

    let berths = cluster.api.get(WEBHOOKS, "berth").await.unwrap()["webhooks"][0].take();
    let own = json!({"name": "selector.example.com", "clientConfig": {"url": url}, "matchConditions": null});
    let configuration = json!({"metadata": {"name": "kyverno"}, "webhooks": [merged(berths, own)]});
    cluster.api.create(WEBHOOKS, &configuration).await.unwrap();
    server
}

#[tokio::test]
async fn a_pod_that_a_later_webhook_makes_select_windows_gets_the_request() {
    let cluster = Setup::default().start().await;
    assert!(!gets_request(&cluster, spec(json!({}))).await);
    let _server = add_later_webhook(&cluster).await;
    until("the request", async || gets_request(&cluster, spec(json!({}))).await).await;
}

#[tokio::test]
async fn a_pod_for_nodes_that_berth_leaves_alone_is_scheduled() {
    let cluster = Setup::default().scheduler().start().await;
    let alone =
        json!({"managed": false, "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "unmanaged"}}});
    let policy = json!({"apiVersion": "berth.internal/v1alpha1", "kind": "AddressPolicy", "metadata": {"name": "alone"}, "spec": alone});
    cluster.api.create(POLICIES, &policy).await.unwrap();
    cluster.add_node(Node::windows("unmanaged", "m5.large")).await.unwrap();
    let outside =
        merged(Node::windows("hybrid", "").on(""), json!({"spec": {"providerID": "eks-hybrid:///rack/7"}}));
    cluster.api.create(NODES, &outside).await.unwrap();
    cluster.warm_node("managed", "m5.large").await;
    cluster.serve("proof-that-the-nodes-are-known", "managed").await;
    let on = |node| json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}});
    for node in ["unmanaged", "hybrid"] {
        cluster.api.create(PODS, &merged(windows_pod(node), on(node))).await.unwrap();
        cluster.object_where(PODS, node, "is bound", |pod| pod["spec"]["nodeName"] == node).await;
    }
    assert!(gets_request(&cluster, windows_spec()).await);
    assert!(gets_request(&cluster, merged(windows_pod(""), on("not-launched-yet"))["spec"].take()).await);
}

#[tokio::test]
async fn pods_that_say_nothing_of_their_node_take_only_a_quarter_of_a_windows_one() {
    let cluster = Setup::default().scheduler().start().await;
    cluster.linux_node("linux").await;
    for name in ["first", "second"] {
        cluster.warm_node(name, "m5.large").await;
    }
    let names: Vec<_> = (0..36).map(|index| format!("stray-{index}")).collect();
    for name in &names {
        cluster.api.create(PODS, &plain_pod(name)).await.unwrap();
    }
    for name in &names {
        let is_settled = async || {
            let events = cluster.api.events(name).await.unwrap();
            events.iter().any(|it| text(&it["message"]).contains("kubernetes.io/os"))
                || cluster.api.get(PODS, name).await.unwrap()["spec"]["nodeName"] == "linux"
        };
        until("each to run on Linux, or be told what to add", is_settled).await;
    }
    until("the shares to be taken", async || cluster.pods.served() >= 4).await;
    tokio::join!(cluster.has_allocatable("first", 7), cluster.has_allocatable("second", 7));
    for index in 0..14 {
        cluster.api.create(PODS, &windows_pod(&format!("web-{index}"))).await.unwrap();
    }
    cluster.pods_are("web", Fates::running(14)).await;
    assert_eq!(cluster.pods.served(), 18);
}
