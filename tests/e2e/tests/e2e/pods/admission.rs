//! The webhook that adds the request, and the policy that guards the annotation.

use berth_e2e::{Setup, read};
use berth_objects::names::{ADDRESS, POD_RECONCILER};
use berth_runtime::kubernetes::explain;
use berth_sandbox::api::{NODES, PODS};
use berth_sandbox::objects::{merged, plain_pod};
use berth_sandbox::processes::Signal;
use serde_json::{Value, json};

fn pod(name: &str, spec: Value) -> Value {
    merged(plain_pod(name), json!({"spec": spec}))
}

#[tokio::test]
async fn however_a_pod_chooses_windows_it_gets_an_address_or_is_told_what_to_change() {
    let cluster = Setup::default().controllers().start().await;
    cluster.warm_node("windows", "c5.4xlarge").await;
    let old_label = json!({"metadata": {"labels": {"beta.kubernetes.io/os": "windows"}}});
    cluster.api.patch(NODES, "windows", old_label).await.unwrap();
    cluster.linux_node("linux").await;
    let selector = json!({"nodeSelector": {"kubernetes.io/os": "windows"}});
    let class = json!({"metadata": {"name": "windows"}, "handler": "runhcs", "scheduling": selector});
    cluster.api.create("/apis/node.k8s.io/v1/runtimeclasses", &class).await.unwrap();
    let selector_term =
        json!({"matchExpressions": [{"key": "kubernetes.io/os", "operator": "In", "values": ["windows"]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [selector_term]}}});
    let without = [
        ("linux", json!({"nodeSelector": {"kubernetes.io/os": "linux"}})),
        ("by-host-name", json!({"nodeSelector": {"kubernetes.io/hostname": "windows"}})),
    ];
    for (name, spec) in without {
        let made = cluster.api.create(PODS, &pod(name, spec)).await.unwrap();
        assert_eq!(made["spec"]["containers"][0]["resources"], json!({}), "{name}");
    }
    let ways = [
        ("label", selector),
        ("old-label", json!({"nodeSelector": {"beta.kubernetes.io/os": "windows"}})),
        ("os-field", json!({"os": {"name": "windows"}})),
        ("affinity", json!({"affinity": affinity})),
        ("runtime-class", json!({"runtimeClassName": "windows"})),
    ];
    for (name, spec) in ways {
        let made = cluster.api.create(PODS, &pod(name, spec)).await.unwrap();
        let expected = json!({"limits": {ADDRESS: "1"}, "requests": {ADDRESS: "1"}});
        assert_eq!(made["spec"]["containers"][0]["resources"], expected, "{name}");
        cluster.address(name).await;
    }
    cluster.address("by-host-name").await;
    cluster.event("by-host-name", "ResourceNotRequested", "Add the nodeSelector").await;
    cluster.object_where(PODS, "linux", "runs", |it| it["status"]["phase"] == "Running").await;
    assert_eq!(cluster.annotation("linux").await, None);
    assert!(cluster.api.events("linux").await.unwrap().iter().all(|it| it["type"] == "Normal"));
}

#[tokio::test]
async fn only_a_controller_may_touch_the_annotation_and_serving_without_a_request_can_be_turned_off() {
    let cluster =
        Setup::default().values(json!({"podReconciler": {"serveUnrequested": false}})).start().await;
    cluster.warm_node("node", "m5.large").await;
    cluster.create_unrequesting_pod("unserved", "node").await;
    cluster.event("unserved", "ResourceNotRequested", "gets no address").await;
    let address = cluster.serve("served", "node").await;

    let with = |value| json!({"metadata": {"annotations": {ADDRESS: value}}});
    let edits = [
        ("served", json!("10.0.0.9/16")),
        ("served", json!(null)),
        ("served/status", json!("")),
        ("unserved", json!("10.0.0.9/16")),
    ];
    for (name, value) in edits {
        let refusal = cluster.api.patch(PODS, name, with(value)).await.unwrap_err();
        assert!(explain(&refusal).contains("only Berth may add, change or remove"), "{refusal}");
    }
    cluster.api.patch(PODS, "served", json!({"metadata": {"labels": {"still": "editable"}}})).await.unwrap();
    assert_eq!(
        (cluster.annotation("served").await, cluster.annotation("unserved").await),
        (Some(address), None)
    );
    for account in ["vpc-resource-controller", "eks-vpc-resource-controller"] {
        let reference = cluster.api.as_user(&format!("system:serviceaccount:kube-system:{account}"));
        reference.patch(PODS, "unserved?dryRun=All", with(json!("10.0.0.9/16"))).await.unwrap();
    }
}

#[tokio::test]
async fn a_restored_pod_loses_its_old_annotation_or_is_refused_while_the_webhook_is_down() {
    let cluster = Setup::default().start().await;
    cluster.warm_node("node", "m5.large").await;
    let taken = cluster.serve("holder", "node").await;
    let restored = |name, spec| {
        merged(pod(name, spec), json!({"metadata": {"annotations": {ADDRESS: taken, "kept": "1"}}}))
    };
    let selecting = |os| json!({"nodeSelector": {"kubernetes.io/os": os}});
    for (name, spec) in [("windows", selecting("windows")), ("linux", selecting("linux")), ("any", json!({}))]
    {
        let made = cluster.api.create(PODS, &restored(name, spec)).await.unwrap();
        assert_eq!(made["metadata"]["annotations"], json!({"kept": "1"}), "{name}");
    }
    for name in ["windows", "any"] {
        cluster.api.bind(name, "node").await.unwrap();
        assert_ne!(cluster.address(name).await, taken);
    }

    cluster.stop(POD_RECONCILER, Signal::TERM).await;
    let refusal = cluster.api.create(PODS, &restored("late", selecting("windows"))).await.unwrap_err();
    assert!(explain(&refusal).contains("cannot be created with the annotation"), "{refusal}");
}

#[tokio::test]
async fn admiralty_may_copy_the_annotation_to_a_proxy_pod_and_to_no_other() {
    const ADMIRALTY: &str = "system:serviceaccount:admiralty:admiralty";
    assert!(read("docs/install.md").contains(&format!("admissionPolicy.proxyPodUsers={{{ADMIRALTY}}}")));
    let cluster =
        Setup::default().values(json!({"admissionPolicy": {"proxyPodUsers": [ADMIRALTY]}})).start().await;
    for (name, node) in [("proxy", "admiralty-target"), ("real", "node")] {
        let spec = json!({"nodeName": node, "schedulerName": "admiralty-proxy"});
        cluster.api.create(PODS, &pod(name, spec)).await.unwrap();
    }
    let copy = async |user, pod: &str| {
        let copied = json!({"metadata": {"annotations": {ADDRESS: "10.0.0.9/16"}}});
        cluster.api.as_user(user).patch(PODS, &format!("{pod}?dryRun=All"), copied).await
    };
    copy(ADMIRALTY, "proxy").await.unwrap();
    for (user, pod) in [(ADMIRALTY, "real"), ("tenant", "proxy")] {
        assert!(explain(&copy(user, pod).await.unwrap_err()).contains("only Berth may"), "{user} on {pod}");
    }
}
