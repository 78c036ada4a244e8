//! EC2 that hangs, lags, throttles, or is changed by someone else.

use std::time::Duration;

use berth_e2e::{Setup, until};
use berth_ec2_sim::{ASSIGN, Ec2Error, Effect, Fault, UNASSIGN};
use berth_objects::names::ALLOCATOR;
use berth_sandbox::api::NODES;
use berth_sandbox::objects::Node;
use berth_sandbox::processes::Signal;
use ipnet::Ipv4Net;
use serde_json::json;

#[tokio::test]
async fn no_pod_gets_an_address_that_a_slow_unassign_has_named() {
    let setup = Setup::default().allocator_flag("--ec2-timeout=3s").allocator_flag("--cooldown=10s");
    let cluster = setup.values(json!({"addresses": {"warmIpTarget": 8}})).start().await;
    let instance = cluster.warm_node("node", "c5.4xlarge").await;
    cluster.ec2.inject(Fault::on(UNASSIGN, Effect::Delay(Duration::from_secs(5))).times(1));
    cluster.configure(json!({"warm-ip-target": "3"})).await;
    let call =
        until("the call", async || cluster.ec2.calls().into_iter().find(|it| it.action == UNASSIGN)).await;
    let named: Vec<_> = call.parameters.iter().filter_map(|(_, value)| value.parse().ok()).collect();
    assert_eq!(named.len(), 5);

    let addresses = cluster.serve_many("pod", "node", 10).await;
    assert!(addresses.iter().all(|address| !named.contains(&address.addr())), "{addresses:?} {named:?}");
    cluster.rests_at(&instance, 10, 3).await;
}

#[tokio::test]
async fn a_prefix_that_a_describe_omits_after_a_restart_stays_with_its_pods() {
    let cluster = Setup::default().prefixes().start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    let held = cluster.serve_many("old", "node", 5).await;
    cluster.stop(ALLOCATOR, Signal::TERM).await;
    cluster.ec2.world().pin_view(&instance, Some(Vec::new()));
    cluster.start(ALLOCATOR).await;
    let new = cluster.serve_many("new", "node", 12).await;
    cluster.resyncs(3).await;
    assert!(new.iter().all(|address| !held.contains(address)));

    cluster.ec2.world().pin_view(&instance, None);
    cluster.rests_at(&instance, 17, 15).await;
    assert!(held.iter().all(|address| cluster.is_on(&instance, *address)));
}

#[tokio::test]
async fn addresses_that_an_outsider_takes_are_dropped_or_reported() {
    let mut cluster = Setup::default().start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    let used = cluster.serve("robbed", "node").await;
    cluster.rests_at(&instance, 1, 3).await;
    cluster.resyncs(1).await;
    let warm = cluster.slots(&instance).into_iter().find(|slot| slot.addr() != used.addr()).unwrap();
    cluster.ec2.world().unassign(&instance, warm);
    cluster.take_from_pod(&instance, used);
    cluster.event("robbed", "AddressDrift", &format!("EC2 does not list {}", used.addr())).await;
    let addresses = cluster.serve_many("later", "node", 6).await;
    assert!(addresses.iter().all(|address| cluster.is_on(&instance, *address)));
    assert_eq!(cluster.annotation("robbed").await, Some(used));
}

#[tokio::test]
async fn a_released_address_that_a_stale_describe_shows_never_returns_even_under_a_new_leader() {
    // Four addresses are left for pods, so what one node gives back is what the other gets.
    let cluster = Setup::default().replicas(2).subnet("10.0.0.0/28").start().await;
    cluster.ec2.world().crowd(&cluster.subnet, 6);
    cluster.configure(json!({"warm-ip-target": "1", "minimum-ip-target": "0"})).await;
    let a = cluster.warm_node("a", "m5.large").await;
    let b = cluster.warm_node("b", "m5.large").await;
    cluster.serve_many("early", "a", 3).await;
    let stale = cluster.slots(&a);
    cluster.ec2.world().pin_view(&a, Some(stale.clone()));
    cluster.remove_pod("early-0").await;
    cluster.remove_pod("early-1").await;
    let moved = cluster.serve_many("moved", "b", 3).await;
    let was_on_a = |address: &&Ipv4Net| stale.contains(&address.addr().into());
    assert!(moved.iter().filter(was_on_a).count() >= 2 && moved.iter().all(|it| cluster.is_on(&b, *it)));

    cluster.leader(ALLOCATOR).await.unwrap().stop(Signal::KILL).await.unwrap();
    cluster.create_pod("late", "a").await;
    cluster.waits_for("late", "SUBNET_FULL").await;
    cluster.resyncs(5).await;
    assert_eq!(cluster.annotation("late").await, None);
}

#[tokio::test]
async fn an_assign_that_is_never_answered_delays_no_other_node_and_is_not_doubled() {
    let cluster = Setup::default().allocator_flag("--ec2-timeout=12s").start().await;
    let silent = cluster.ec2.world().launch("m5.large", &cluster.subnet);
    cluster.ec2.inject(Fault::on(ASSIGN, Effect::HangAfterEffect).for_instance(&silent).times(1));
    cluster.api.create(NODES, &Node::windows("silent", "").on(&silent)).await.unwrap();
    let assigned = async || {
        let slots = cluster.slots(&silent);
        if slots.is_empty() { None } else { Some(slots) }
    };
    let found = until("the effect", assigned).await;
    cluster.warm_node("other", "m5.large").await;
    cluster.serve("elsewhere", "other").await;
    assert!(!cluster.replicas(ALLOCATOR)[0].log().contains("EC2 call failed"), "the other node waited");

    cluster.rests_at(&silent, 0, 3).await;
    assert_eq!(cluster.slots(&silent), found);
    let failures = format!("berth_ec2_failures_total{{action=\"{ASSIGN}\"}}");
    assert_eq!(cluster.metric(ALLOCATOR, &failures).await, 1.0);
    assert!(found.contains(&cluster.serve("pod", "silent").await.addr().into()));
}

#[tokio::test]
async fn throttling_costs_neither_the_lease_nor_liveness_nor_warm_addresses() {
    let cluster = Setup::default().start().await;
    cluster.warm_node("node", "m5.large").await;
    cluster.ec2.inject(Fault::on("", Effect::Refuse(Ec2Error::throttled())));
    cluster.ec2.forget_calls();
    cluster.serve_many("warm", "node", 3).await;
    cluster.create_pod("cold", "node").await;
    cluster.waits_for("cold", "EC2_THROTTLED").await;
    until("many retries", async || cluster.ec2.count(ASSIGN) >= 10).await;

    let times: Vec<_> = cluster.ec2.calls().iter().filter(|it| it.action == ASSIGN).map(|it| it.at).collect();
    let late_gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).skip(5).collect();
    let shortest = *late_gaps.iter().min().unwrap();
    let longest = *late_gaps.iter().max().unwrap();
    assert!(
        shortest > Duration::from_secs(2) && longest - shortest > Duration::from_millis(30),
        "{late_gaps:?}"
    );
    let allocator = &cluster.replicas(ALLOCATOR)[0];
    assert!(allocator.fetch("/healthz").await.is_some() && !allocator.log().contains("no longer leading"));
    assert!(
        cluster.metric(ALLOCATOR, &format!("berth_ec2_throttles_total{{action=\"{ASSIGN}\"}}")).await >= 9.0
    );
    cluster.ec2.clear_faults();
    cluster.address("cold").await;
}

#[tokio::test]
async fn the_allocator_starts_without_ec2_and_names_what_iam_denies() {
    let aws = json!({"region": "us-west-2", "roleArn": "arn:aws:iam::123456789012:role/berth"});
    let cluster = Setup::default().values(json!({"aws": aws})).prepare().await;
    cluster.ec2.inject(Fault::on("Describe", Effect::Refuse(Ec2Error::denied())));
    cluster.start_berth().await.unwrap();
    let logs =
        async |words| until(words, async || cluster.replicas(ALLOCATOR)[0].log().contains(words)).await;
    logs("start-up check: IAM denies ec2:DescribeSubnets").await;

    // IAM now allows DescribeSubnets and nothing else.
    cluster.ec2.clear_faults();
    cluster.ec2.inject(Fault::on("DescribeInstance", Effect::Refuse(Ec2Error::denied())));
    cluster.add_node(Node::windows("node", "m5.large")).await.unwrap();
    cluster.event("node", "NotManaged", "IAM denies ec2:DescribeInstances").await;
    logs("start-up check: DescribeSubnets works. To try the other actions").await;
    let denied = cluster.ec2.calls().into_iter().find(|call| call.action == "DescribeInstances").unwrap();
    let quote = format!("not authorized to perform this operation. (request {})", denied.request_id);
    assert!(cluster.replicas(ALLOCATOR)[0].log().contains(&quote));

    cluster.ec2.clear_faults();
    cluster.serve("pod", "node").await;
    assert!(
        cluster
            .ec2
            .calls()
            .iter()
            .all(|it| (it.access_key == "assumed-berth") != (it.action == "AssumeRole"))
    );
}
