//! PodChaperons and their pods.

use std::time::Duration;

use axum::http::StatusCode;
use berth_e2e::proxy::Fate;
use berth_e2e::{Cluster, Setup, until};
use berth_objects::names::{ADDRESS, CHAPERON};
use berth_sandbox::api::{CHAPERONS, PODS, text};
use berth_sandbox::objects::{chaperon, merged, plain_pod, windows_spec};
use berth_sandbox::processes::Signal;
use serde_json::{Value, json};

const OWN: &str = "multicluster.admiralty.io/is-reserved";
const BEFORE_MIRRORING: &str = "multicluster.admiralty.io/berth-before-mirroring";
const MISSING_SINCE: &str = "multicluster.admiralty.io/pod-missing-since";

fn setup() -> Setup {
    Setup::default().values(json!({"chaperon": {"enabled": true}}))
}

async fn create(cluster: &Cluster, name: &str, spec: Value) -> Value {
    let bound = merged(plain_pod("")["spec"].take(), json!({"nodeName": "linux"}));
    cluster.api.create(CHAPERONS, &chaperon(name, merged(bound, spec))).await.unwrap()
}

async fn shows(cluster: &Cluster, name: &str, phase: &str) -> Value {
    cluster.object_where(CHAPERONS, name, phase, |it| it["status"]["phase"] == phase).await
}

async fn pod_after(cluster: &Cluster, before: &Value) -> Value {
    let is_new = |it: &Value| it["metadata"]["uid"] != before["metadata"]["uid"];
    cluster.object_where(PODS, text(&before["metadata"]["name"]), "comes back", is_new).await
}

#[tokio::test]
async fn a_chaperon_runs_its_pod_and_reflects_it_until_the_garbage_collector_ends_it() {
    // With a short cool-down, the pod's successor could rightly get the same address.
    let cluster = setup().allocator_flag("--cooldown=10m").controllers().prepare().await;
    let proxy = cluster.proxy(CHAPERON).await;
    cluster.start_berth().await.unwrap();
    cluster.warm_node("windows", "m5.large").await;
    let metadata = json!({"labels": {"app": "web"}, "annotations": {OWN: "true", "note": "first"}});
    let wanted =
        merged(chaperon("web", windows_spec()), json!({"metadata": metadata, "spec": {"fromTheFuture": 1}}));
    proxy.strike("PUT", "/podchaperons/", Fate::Refuse(StatusCode::CONFLICT));
    let made = cluster.api.create(CHAPERONS, &wanted).await.unwrap();
    until("retries after a conflict", async || proxy.count("PUT", "/podchaperons/") >= 5).await;
    proxy.behave();
    assert!(!cluster.replicas(CHAPERON)[0].log().contains("reconcile failed"));

    let running = shows(&cluster, "web", "Running").await;
    let pod = cluster.api.get(PODS, "web").await.unwrap();
    assert_eq!((&running["status"], &running["spec"]), (&pod["status"], &wanted["spec"]));
    assert_eq!(
        (&pod["metadata"]["labels"], &pod["metadata"]["annotations"]["note"]),
        (&metadata["labels"], &json!("first"))
    );
    let owner = json!({"apiVersion": made["apiVersion"], "kind": "PodChaperon", "name": "web", "uid": made["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true});
    assert_eq!(pod["metadata"]["ownerReferences"], json!([owner]));
    cluster.event("web", "Synced", "in step").await;

    let first = cluster.address("web").await;
    cluster
        .api
        .patch(PODS, "web", json!({"metadata": {"annotations": {OWN: "false", "note": null, "new": "1"}}}))
        .await
        .unwrap();
    let before = json!({"new": null, "note": "first"}).to_string();
    let expected = json!({OWN: "true", "new": "1", ADDRESS: first.to_string(), BEFORE_MIRRORING: before});
    cluster.object_where(CHAPERONS, "web", "reflects", |it| it["metadata"]["annotations"] == expected).await;
    let table = cluster.control_plane.run("kubectl", &["get", "chap"]).await.unwrap();
    assert!(table.contains("RESERVED") && table.contains("true"), "{table}");

    // The admission policy would refuse a successor that carried the old address.
    cluster.api.delete(PODS, "web").await.unwrap();
    let annotations = pod_after(&cluster, &pod).await["metadata"]["annotations"].take();
    // A mark that an injector left on the last pod would keep it from injecting into this one.
    assert_eq!((&annotations["note"], &annotations["new"]), (&json!("first"), &Value::Null));
    assert_ne!(cluster.address("web").await, first);

    cluster.api.delete(CHAPERONS, "web").await.unwrap();
    cluster.gone(PODS, "web").await;
}

#[tokio::test]
async fn a_refused_pod_shows_on_its_chaperon_and_a_strangers_pod_is_left_alone() {
    const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";
    let cluster = setup().controllers().start().await;
    cluster.linux_node("linux").await;
    let stranger = cluster.api.create(PODS, &plain_pod("taken")).await.unwrap();
    create(&cluster, "taken", json!({})).await;
    cluster.event("taken", "ErrResourceExists", "does not control it").await;
    assert_eq!(cluster.api.get(PODS, "taken").await.unwrap()["metadata"]["uid"], stranger["metadata"]["uid"]);
    cluster.remove_pod("taken").await;
    shows(&cluster, "taken", "Running").await;

    let quota = |pods: &str| json!({"metadata": {"name": "tight"}, "spec": {"hard": {"pods": pods}}});
    cluster.api.create(QUOTAS, &quota("1")).await.unwrap();
    cluster.object_where(QUOTAS, "tight", "is in force", |it| it["status"]["used"]["pods"] == "1").await;
    create(&cluster, "refused", json!({})).await;
    cluster.event("refused", "FailedCreate", "exceeded quota").await;
    let says_why = |it: &Value| {
        let condition = &it["status"]["conditions"][0];
        condition["type"] == "PodScheduled"
            && condition["status"] == "False"
            && text(&condition["message"]).contains("exceeded quota")
    };
    cluster.object_where(CHAPERONS, "refused", "says why", says_why).await;
    cluster.api.patch(QUOTAS, "tight", quota("5")).await.unwrap();
    assert!(!says_why(&shows(&cluster, "refused", "Running").await));
}

#[tokio::test]
async fn a_finished_pod_never_runs_again_and_a_running_one_returns_once() {
    let cluster = setup().start().await;
    cluster.linux_node("linux").await;
    create(&cluster, "job", json!({"restartPolicy": "Never"})).await;
    create(&cluster, "server", json!({"restartPolicy": "Always"})).await;
    tokio::join!(shows(&cluster, "job", "Running"), shows(&cluster, "server", "Running"));
    cluster.finish_pod("job").await;
    shows(&cluster, "job", "Succeeded").await;
    let server = cluster.api.get(PODS, "server").await.unwrap();
    cluster.stop(CHAPERON, Signal::TERM).await;
    tokio::join!(cluster.remove_pod("job"), cluster.remove_pod("server"));
    cluster.start(CHAPERON).await;
    pod_after(&cluster, &server).await;

    cluster.restart(CHAPERON).await;
    create(&cluster, "later", json!({})).await;
    shows(&cluster, "later", "Running").await;
    let runs = |name| cluster.pods.all().values().filter(|pod| pod.name == name).count();
    assert_eq!((runs("job"), runs("server")), (1, 2));
}

#[tokio::test]
async fn the_delayed_rule_waits_a_minute_and_only_for_pods_that_always_restart() {
    let cluster = setup().values(json!({"chaperon": {"recreate": "delayed"}})).start().await;
    cluster.linux_node("linux").await;
    create(&cluster, "job", json!({"restartPolicy": "OnFailure"})).await;
    create(&cluster, "server", json!({})).await;
    tokio::join!(shows(&cluster, "job", "Running"), shows(&cluster, "server", "Running"));
    let server = cluster.api.get(PODS, "server").await.unwrap();
    tokio::join!(cluster.remove_pod("job"), cluster.remove_pod("server"));
    let is_marked = |it: &Value| it["metadata"]["annotations"][MISSING_SINCE].is_string();
    for name in ["job", "server"] {
        cluster.object_where(CHAPERONS, name, "is marked", is_marked).await;
    }

    let due = jiff::Timestamp::now() + Duration::from_secs(4);
    let since = json!({"metadata": {"annotations": {MISSING_SINCE: due - Duration::from_secs(60)}}});
    cluster.api.patch(CHAPERONS, "server", since).await.unwrap();
    pod_after(&cluster, &server).await;
    assert!(jiff::Timestamp::now() >= due);
    cluster.object_where(CHAPERONS, "server", "is unmarked", |it| !is_marked(it)).await;
    assert!(cluster.api.is_gone(PODS, "job").await);
}
