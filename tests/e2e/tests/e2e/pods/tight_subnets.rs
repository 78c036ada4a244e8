//! Getting the most from a subnet that is short of addresses or of /28s.

use berth_e2e::{Cluster, Setup, until};
use berth_ec2_sim::{ASSIGN, UNASSIGN};
use berth_objects::names::ALLOCATOR;
use berth_sandbox::api::NODES;
use berth_sandbox::objects::Node;
use futures::future::join_all;
use ipnet::Ipv4Net;
use serde_json::json;

#[tokio::test]
async fn unevenly_placed_pods_can_use_every_address_of_a_subnet() {
    let setup = Setup::default().subnet("10.0.0.0/24").no_kubelet();
    let cluster = setup.allocator_flag("--release-delay=60s").start().await;
    let nodes: Vec<_> = (0..20).map(|index| format!("node-{index}")).collect();
    join_all(nodes.iter().map(|name| cluster.warm_node(name, "c5.4xlarge"))).await;
    // EC2 reserves 5 of the 256, and each node has a primary address.
    let counts = [29, 29, 29, 29, 29, 29, 20, 12, 9, 5, 4, 3, 2, 1, 1, 0, 0, 0, 0, 0];
    assert_eq!(counts.iter().sum::<usize>(), 256 - 5 - 20);
    let placed =
        nodes.iter().zip(counts).flat_map(|(node, count)| (0..count).map(move |index| (node, index)));
    let mut placed: Vec<_> = placed.collect();
    fastrand::shuffle(&mut placed);
    for (node, index) in placed {
        cluster.create_pod(&format!("{node}-{index}"), node).await;
    }
    until("every pod to be served", async || cluster.pods.served() == 231).await;
    assert_eq!(cluster.ec2.world().free_addresses(&cluster.subnet), 0);

    let released = cluster.ec2.count(UNASSIGN);
    cluster.create_pod("one-too-many", "node-19").await;
    cluster.waits_for("one-too-many", "SUBNET_FULL").await;
    assert_eq!(cluster.ec2.count(UNASSIGN), released);
    cluster.remove_pod("node-0-0").await;
    cluster.address("one-too-many").await;
    let calls = (cluster.ec2.count(ASSIGN), cluster.ec2.count(UNASSIGN));
    assert!(calls.0 <= 231 && calls.1 <= 60, "Assign and Unassign calls: {calls:?}");
}

/// Leaves no /28 free. Returns one that is occupied whole, so that vacating it frees a prefix.
pub fn fragment(cluster: &Cluster) -> Ipv4Net {
    let mut blocks = "10.0.0.0/24".parse::<Ipv4Net>().unwrap().subnets(28).unwrap();
    let mut world = cluster.ec2.world();
    let kept = blocks.nth(1).unwrap();
    assert!(world.occupy(&cluster.subnet, kept));
    for block in blocks {
        assert!(world.occupy(&cluster.subnet, block.network().into()));
    }
    kept
}

#[tokio::test]
async fn single_addresses_stand_in_until_a_prefix_is_free_again() {
    let cluster = Setup::default().subnet("10.0.0.0/24").prefixes().start().await;
    let block = fragment(&cluster);
    let instance = cluster.warm_node("node", "m5.large").await;
    cluster.event("node", "InsufficientCidrBlocks", "no free /28").await;
    assert_eq!(cluster.serve("single", "node").await.prefix_len(), 24);
    cluster.ledger_where(&instance, "has topped up", |it| it["status"]["warm"] == 3).await;

    cluster.ec2.world().vacate(&cluster.subnet, block);
    cluster.rests_at(&instance, 1, 16).await;
    assert!(block.contains(&cluster.serve("from-prefix", "node").await));
}

#[tokio::test]
async fn without_the_fallback_a_pod_waits_for_a_prefix_and_says_so() {
    let setup = Setup::default().subnet("10.0.0.0/24").prefixes();
    let cluster = setup.values(json!({"allocator": {"prefixFallback": false}})).start().await;
    let block = fragment(&cluster);
    let instance = cluster.add_node(Node::windows("node", "m5.large")).await.unwrap();
    cluster.create_pod("pod", "node").await;
    assert!(cluster.waits_for("pod", "NO_FREE_PREFIX").await.ends_with("retry within 120s)"));
    cluster.ledger_where(&instance, "is starved", |it| it["status"]["reason"] == "NO_FREE_PREFIX").await;
    assert_eq!(cluster.slots(&instance), []);
    cluster.ec2.world().vacate(&cluster.subnet, block);
    assert!(block.contains(&cluster.address("pod").await));
}

#[tokio::test]
async fn the_reserve_is_kept_from_warm_pools_restored_after_an_outsider_and_open_to_pods() {
    let values = json!({"allocator": {"subnetReserve": 8}, "addresses": {"minimumIpTarget": 29}});
    let cluster = Setup::default().values(values).subnet("10.0.0.0/26").start().await;
    let instances = [(); 2].map(|()| cluster.ec2.world().launch("c5.4xlarge", &cluster.subnet));
    for (name, instance) in ["first", "second"].iter().zip(&instances) {
        cluster.api.create(NODES, &Node::windows(name, "").on(instance)).await.unwrap();
    }
    let free = || cluster.ec2.world().free_addresses(&cluster.subnet);
    until("the pools to fill", async || free() <= 8).await;
    cluster.resyncs(2).await;
    assert_eq!((free(), cluster.ec2.count(UNASSIGN)), (8, 0));

    cluster.ec2.world().crowd(&cluster.subnet, 2);
    until("the reserve to be whole", async || free() == 8).await;
    let mut held = instances.map(|instance| cluster.slots(&instance).len());
    held.sort();
    assert_eq!(held, [20, 23], "the fuller pool gave all six");

    cluster.serve_many("a", "first", 25).await;
    cluster.serve_many("b", "second", 24).await;
    let missing = format!("berth_subnet_reserve_missing{{subnet=\"{}\"}}", cluster.subnet);
    until("the metric", async || cluster.metric(ALLOCATOR, &missing).await == 6.0).await;
}
