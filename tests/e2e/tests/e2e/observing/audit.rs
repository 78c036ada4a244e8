//! The audit trail, the pools' labels, and the metrics of calls.

use berth_e2e::{Cluster, Setup, read, until};
use berth_ec2_sim::{ASSIGN, UNASSIGN};
use berth_objects::names::{ALLOCATOR, POD_RECONCILER};
use berth_proto::v1::FreeAddressRequest;
use berth_sandbox::api::{NODES, text};
use berth_sandbox::objects::Node;
use berth_sandbox::processes::{Signal, output};
use jiff::Timestamp;
use serde_json::Value;
use tokio::process::Command;

fn trail(cluster: &Cluster, kind: &str) -> Vec<Value> {
    let log = cluster.replicas(ALLOCATOR)[0].log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines.filter(|line| line["audit"] == kind && line["level"] == "INFO").collect()
}

/// Runs the manual's query.
async fn who_held(cluster: &Cluster, address: &str, time: Timestamp) -> String {
    let page = read("docs/observability.md");
    let query = page.split("```sh\n").find(|block| block.starts_with("grep ")).unwrap();
    let query = query.split("```").next().unwrap().replace("10.0.1.7", address);
    let query = query.replace("2026-03-14T03:00", &format!("{time:.6}"));
    std::fs::write(cluster.folder().join("allocator.log"), cluster.replicas(ALLOCATOR)[0].log()).unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.current_dir(cluster.folder());
    output(shell.args(["-c", &query])).await.unwrap()
}

#[tokio::test]
async fn the_log_says_who_held_an_address_and_which_calls_moved_it() {
    let cluster = Setup::default().start().await;
    let node = format!("{}.example.com", "n".repeat(62));
    let instance = cluster.ec2.world().launch("m5.large", &cluster.subnet);
    let mut object = Node::windows("short", "").on(&instance);
    object["metadata"]["name"] = node.as_str().into();
    cluster.api.create(NODES, &object).await.unwrap();
    let uid = cluster.create_pod("web", &node).await;
    let address = cluster.address("web").await.addr().to_string();
    let while_held = Timestamp::now();
    cluster.rests_at(&instance, 1, 3).await;
    counters_and_labels_show_the_pool(&cluster, &instance).await;

    // A new leader logs none of the claims that it inherits.
    cluster.restart(ALLOCATOR).await;
    cluster.remove_pod("web").await;
    cluster.rests_at(&instance, 0, 3).await;
    until("the Unassign's line", async || !trail(&cluster, "unassign").is_empty()).await;
    let eni = cluster.ec2.world().primary_interface(&instance);
    for kind in ["claim", "free"] {
        let [line] = &trail(&cluster, kind)[..] else { panic!("{:#?}", trail(&cluster, kind)) };
        let fields = ["address", "namespace", "pod", "uid", "node", "eni"].map(|field| text(&line[field]));
        assert_eq!(fields, [&address, "default", "web", &uid, &node, &eni]);
    }
    for (kind, action) in [("assign", ASSIGN), ("unassign", UNASSIGN)] {
        let calls = cluster.ec2.calls().into_iter().filter(|call| call.action == action);
        let lines = trail(&cluster, kind);
        let logged: Vec<_> = lines.iter().map(|line| text(&line["request_id"])).collect();
        assert_eq!(logged, calls.map(|call| call.request_id).collect::<Vec<_>>());
        assert!(lines.iter().all(|line| line["eni"] == eni && text(&line["addresses"]).starts_with("10.0.")));
    }
    let holder = who_held(&cluster, &address, while_held).await;
    assert!(holder.contains("claim") && holder.contains(&uid), "{holder}");
    assert!(who_held(&cluster, &address, Timestamp::now()).await.contains("free"));

    // A pool can end before its pods do.
    let address = cluster.serve("last", &node).await.addr().to_string();
    cluster.stop(POD_RECONCILER, Signal::TERM).await;
    cluster.remove_pod("last").await;
    cluster.ec2.world().terminate(&instance);
    cluster.api.delete(NODES, &node).await.unwrap();
    until("the last free", async || who_held(&cluster, &address, Timestamp::now()).await.contains("free"))
        .await;
}

async fn counters_and_labels_show_the_pool(cluster: &Cluster, instance: &str) {
    let selector = format!("berth.internal/subnet={},berth.internal/node={}", cluster.subnet, "n".repeat(62));
    let args = ["get", "nodeaddresspools", "--output=wide", "--selector", &selector];
    let table = cluster.control_plane.run("kubectl", &args).await.unwrap();
    assert!([instance, &cluster.subnet, "eni-", "m5.large"].iter().all(|it| table.contains(it)), "{table}");

    let mut viewer = cluster.grpc_as("berth-viewer").await.unwrap();
    viewer.free_address(FreeAddressRequest::default()).await.unwrap_err();
    let warm = format!(r#"berth_subnet_addresses{{subnet="{}",state="warm"}}"#, cluster.subnet);
    let expected = [
        (warm.as_str(), 3.0),
        (r#"berth_grpc_calls_total{method="AssignAddress",code="Ok"}"#, 1.0),
        (r#"berth_grpc_calls_total{method="FreeAddress",code="PermissionDenied"}"#, 1.0),
        (r#"berth_build_info{version="0.3.0"}"#, 1.0),
    ];
    for (series, value) in expected {
        assert_eq!(cluster.metric(ALLOCATOR, series).await, value, "{series}");
    }
    assert!(cluster.metric(POD_RECONCILER, r#"berth_webhook_seconds_count{outcome="changed"}"#).await >= 1.0);
    for process in [ALLOCATOR, POD_RECONCILER] {
        let expiry = cluster.metric(process, "berth_certificate_expiry_timestamp_seconds").await;
        assert_eq!((expiry as i64 - Timestamp::now().as_second()) / 86_400, 89);
    }
}
