//! One caller that takes all that it can from the allocator, and what is left for the others.

use std::convert::Infallible;
use std::future::poll_fn;

use axum::body::{Body, Bytes};
use berth_e2e::{Cluster, Setup, until};
use berth_objects::names::{ALLOCATOR, NODE_RECONCILER, POD_RECONCILER, TOKEN_AUDIENCE};
use berth_proto::v1::{Reason, WatchPoolsRequest};
use berth_proto::{MAX_REQUEST_BYTES, Refusal};
use berth_sandbox::Replica;
use berth_sandbox::waiting::PATIENCE;
use futures::{StreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::codegen::Service;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};
use tonic::{Code, Status};

const VIEWER: &str = "berth-viewer";
const STREAMS_OF_ONE_CALLER: usize = 64;
const STALLED_CALLS: usize = 525;
/// As many of the largest requests as fit in one caller's share.
const CALLS_WITH_ROOM: usize = 23;
const MOST_GROWTH_KIB: u64 = 64 << 10;

#[tokio::test]
async fn a_greedy_viewer_takes_neither_the_reconcilers_streams_nor_the_allocators_memory() {
    let cluster = Setup::default().start().await;
    pods_are_served_beside_all_the_streams_of_a_viewer(&cluster).await;
    pods_are_served_beside_stalled_requests(&cluster).await;
}

async fn pods_are_served_beside_all_the_streams_of_a_viewer(cluster: &Cluster) {
    let mut viewer = cluster.grpc_as(VIEWER).await.unwrap();
    let mut streams = Vec::new();
    for _ in 0..STREAMS_OF_ONE_CALLER {
        streams.push(until("a stream", async || viewer.watch_pools(WatchPoolsRequest {}).await.ok()).await);
    }
    let refused = viewer.watch_pools(WatchPoolsRequest {}).await.err().unwrap();
    assert!(is_over_a_limit(&refused), "{refused}");
    assert!(refused.message().contains("berth-viewer is 50331648 bytes"), "{refused}");
    assert!(cluster.leader(ALLOCATOR).await.unwrap().log().contains(refused.message()));
    assert_eq!(cluster.metric(ALLOCATOR, r#"berth_api_limit_hits_total{limit="calls"}"#).await, 1.0);

    tokio::join!(cluster.restart(NODE_RECONCILER), cluster.restart(POD_RECONCILER));
    // A new pool serves only once the pod-reconciler has seen it in its stream.
    cluster.warm_node("node", "m5.large").await;
    cluster.serve("beside-streams", "node").await;

    streams.clear();
    until("room for a stream", async || viewer.watch_pools(WatchPoolsRequest {}).await.is_ok()).await;
}

async fn pods_are_served_beside_stalled_requests(cluster: &Cluster) {
    let allocator = cluster.leader(ALLOCATOR).await.unwrap();
    let peak_before = peak_memory_kib(allocator);
    let channel = connect(allocator).await;
    // Only this method takes large requests.
    let grant = ["create", "clusterrolebinding", "syncer", "--clusterrole", POD_RECONCILER];
    let viewer = format!("--serviceaccount=berth-system:{VIEWER}");
    cluster.control_plane.run("kubectl", &[&grant[..], &[&viewer]].concat()).await.unwrap();
    let token = cluster.api.token(VIEWER, Some(TOKEN_AUDIENCE)).await.unwrap();
    let sent = most_of_the_largest_request();
    let mut calls = JoinSet::new();
    for _ in 0..STALLED_CALLS {
        calls.spawn(send_and_stall(channel.clone(), token.clone(), sent.clone()));
    }

    let mut endings = Vec::new();
    while calls.len() > CALLS_WITH_ROOM {
        endings.push(next_ending(&mut calls).await);
    }
    cluster.serve("beside-stalls", "node").await;
    while !calls.is_empty() {
        endings.push(next_ending(&mut calls).await);
    }

    let timed_out = endings.iter().filter(|status| status.code() == Code::DeadlineExceeded).count();
    let refused = endings.iter().filter(|status| is_over_a_limit(status)).count();
    assert!(timed_out >= CALLS_WITH_ROOM, "{timed_out} calls timed out");
    assert_eq!(timed_out + refused, STALLED_CALLS);
    let growth = peak_memory_kib(allocator) - peak_before;
    assert!(growth < MOST_GROWTH_KIB, "the allocator grew by {growth} KiB");
}

fn is_over_a_limit(status: &Status) -> bool {
    Refusal::of(status).is_some_and(|refusal| refusal.reason == Reason::LimitExceeded)
}

fn peak_memory_kib(replica: &Replica) -> u64 {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", replica.process().unwrap().id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse().unwrap()
}

async fn connect(allocator: &Replica) -> Channel {
    let ca = Certificate::from_pem(std::fs::read(allocator.ca_file().unwrap()).unwrap());
    let endpoint = Channel::from_shared(format!("https://{}", allocator.address("--listen"))).unwrap();
    endpoint.tls_config(ClientTlsConfig::new().ca_certificate(ca)).unwrap().connect().await.unwrap()
}

/// A gRPC message that announces the largest length, and lacks its last kilobyte.
fn most_of_the_largest_request() -> Bytes {
    let mut sent = vec![0];
    sent.extend((MAX_REQUEST_BYTES as u32).to_be_bytes());
    sent.resize(MAX_REQUEST_BYTES - 1024, 0);
    sent.into()
}

/// Returns the status with which the allocator ends the call.
async fn send_and_stall(mut channel: Channel, token: String, sent: Bytes) -> Status {
    let chunks = stream::iter([Ok::<_, Infallible>(sent)]).chain(stream::pending());
    let request = axum::http::Request::post("/berth.v1.Allocator/SyncPods")
        .header("content-type", "application/grpc")
        .header("authorization", format!("Bearer {token}"))
        .body(tonic::body::Body::new(Body::from_stream(chunks)))
        .unwrap();
    poll_fn(|context| channel.poll_ready(context)).await.unwrap();
    let response = channel.call(request).await.unwrap();
    Status::from_header_map(response.headers()).unwrap()
}

async fn next_ending(calls: &mut JoinSet<Status>) -> Status {
    let ended = timeout(PATIENCE, calls.join_next()).await.expect("a stalled call ends by itself");
    ended.unwrap().unwrap()
}
