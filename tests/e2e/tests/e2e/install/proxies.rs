//! A company's forward proxy, between Berth and both the API server and EC2.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use berth_e2e::Setup;
use berth_objects::names::ALLOCATOR;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

type Targets = Arc<Mutex<BTreeSet<SocketAddr>>>;

/// Returns its URL, and the addresses that it has been asked for.
async fn start_proxy() -> (String, Targets) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let targets = Targets::default();
    let seen = targets.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, seen.clone()));
        }
    });
    (url, targets)
}

async fn relay(client: TcpStream, targets: Targets) -> std::io::Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if client.read_line(&mut head).await? == 0 {
            return Ok(());
        }
    }
    let target = head.split(' ').nth(1).unwrap().trim_start_matches("http://").trim_end_matches('/');
    let target: SocketAddr = target.parse().unwrap();
    assert!(target.ip().is_loopback());
    targets.lock().insert(target);
    let mut server = TcpStream::connect(target).await?;
    if head.starts_with("CONNECT") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        server.write_all(head.as_bytes()).await?;
    }
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

#[tokio::test]
async fn the_proxy_variables_decide_the_way_to_the_api_server_and_to_ec2() {
    let (used, targets) = start_proxy().await;
    let (bypassed, bypassed_targets) = start_proxy().await;
    let variable = |name, value: &str| json!({"name": name, "value": value});
    let values = json!({
        "allocator": {"extraEnv": [variable("HTTPS_PROXY", &used), variable("HTTP_PROXY", &used)]},
        "podReconciler": {"extraEnv": [variable("HTTPS_PROXY", &bypassed), variable("NO_PROXY", "example.com, 127.0.0.0/8")]},
    });
    let cluster = Setup::default().values(values).start().await;
    cluster.warm_node("node", "m5.large").await;
    cluster.serve("pod", "node").await;

    let address = |url: &str| url.split("//").nth(1).unwrap().parse::<SocketAddr>().unwrap();
    let expected = BTreeSet::from([address(&cluster.control_plane.url), address(cluster.ec2.url())]);
    assert_eq!(*targets.lock(), expected, "{}", cluster.replicas(ALLOCATOR)[0].log());
    assert_eq!(*bypassed_targets.lock(), BTreeSet::new());
}
