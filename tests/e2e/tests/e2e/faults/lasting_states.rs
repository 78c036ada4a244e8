//! What EC2 says that no retry mends: another VPC, another size, a wrong list, an unknown error, a missing
//! instance, a full subnet.

use std::time::Duration;

use berth_e2e::{Setup, until};
use berth_ec2_sim::{
    ASSIGN, DESCRIBE_INSTANCES, DESCRIBE_INTERFACES, Effect, Fault, OTHER_VPC, UNASSIGN, VPC,
};
use berth_objects::names::ALLOCATOR;
use berth_sandbox::api::{LEDGERS, NODES, items};
use berth_sandbox::objects::Node;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

#[tokio::test]
async fn an_instance_of_another_vpc_is_left_alone_and_capacity_follows_a_resized_one() {
    let cluster = Setup::default().start().await;
    let subnet = cluster.ec2.world().add_subnet_in(OTHER_VPC, "10.1.0.0/24".parse().unwrap());
    let foreign = cluster.ec2.world().launch("m5.large", &subnet);
    let held: Vec<_> = (0..8).map(|_| cluster.ec2.world().assign(&foreign, 32)).collect();
    cluster.api.create(NODES, &Node::windows("foreign", "").on(&foreign)).await.unwrap();
    let note = cluster.event("foreign", "NotManaged", OTHER_VPC).await;
    assert!(note.contains(VPC), "{note}");

    let resized = cluster.warm_node("resized", "m5.large").await;
    cluster.has_capacity("resized", Some(9)).await;
    cluster.ec2.world().resize(&resized, "c5.4xlarge");
    cluster.has_capacity("resized", Some(29)).await;
    cluster.ec2.world().resize(&resized, "t3.medium");
    cluster.has_capacity("resized", Some(5)).await;

    assert!(cluster.api.is_gone(LEDGERS, &foreign).await);
    cluster.has_capacity("foreign", None).await;
    assert!(!cluster.ec2.calls().iter().any(|call| call.instance.as_ref() == Some(&foreign)));
    assert_eq!(cluster.slots(&foreign), held);
}

#[tokio::test]
async fn one_empty_describe_warns_no_pod_and_a_prefix_that_is_already_gone_is_settled() {
    let cluster = Setup::default().prefixes().start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    let addresses = cluster.serve_many("pod", "node", 3).await;
    cluster.resyncs(1).await;

    // A slow second read leaves time to warn the pods, if the first one alone were believed.
    cluster.ec2.behaviour().describe_latency = Duration::from_millis(500);
    cluster.ec2.inject(Fault::on(DESCRIBE_INTERFACES, Effect::AnswerEmpty).times(1));
    cluster.resyncs(4).await;
    for pod in ["pod-0", "pod-1", "pod-2"] {
        assert_eq!(cluster.notes(pod, "AddressDrift").await, [""; 0], "{pod}");
    }

    cluster.configure(json!({"warm-ip-target": "20"})).await;
    cluster.rests_at(&instance, 3, 29).await;
    let spare = cluster.slots(&instance).into_iter().find(|slot| !slot.contains(&addresses[0])).unwrap();
    cluster.ec2.behaviour().rewords_prefix_not_held = true;
    cluster.ec2.inject(Fault::on(UNASSIGN, Effect::Delay(Duration::from_secs(1))).times(1));
    cluster.configure(json!({"warm-ip-target": "1"})).await;
    until("the Unassign", async || cluster.ec2.count(UNASSIGN) > 0).await;
    cluster.ec2.world().unassign(&instance, spare);
    let allocator = &cluster.replicas(ALLOCATOR)[0];
    until("its failure", async || allocator.log().contains("prefixes do not belong")).await;

    let is_settled = |ledger: &Value| items(&ledger["spec"]["releasing"]).count() == 0;
    cluster.ledger_where(&instance, "stops releasing", is_settled).await;
    cluster.rests_at(&instance, 3, 13).await;
}

#[tokio::test]
async fn missing_instances_and_a_full_subnet_soon_cost_ec2_few_calls() {
    const SETTLES_WITHIN: Duration = Duration::from_secs(60);
    const COUNTED_SECONDS: usize = 12;
    let setup = Setup::default().subnet("10.0.0.0/24").no_kubelet();
    let cluster = setup.allocator_flag("--resync-interval=60s").start().await;
    let instances: Vec<_> =
        (0..50).map(|_| cluster.ec2.world().launch("m5.large", &cluster.subnet)).collect();
    let crowd = cluster.ec2.world().crowd(&cluster.subnet, 0);
    for instance in &instances {
        cluster.api.create(NODES, &Node::windows(instance, "").on(instance)).await.unwrap();
        cluster.create_pod(instance, instance).await;
    }
    for missing in (0..200).map(|index| format!("i-0dead{index:012x}")) {
        cluster.api.create(NODES, &Node::windows(&missing, "").on(&missing)).await.unwrap();
    }

    // Rates are what is tested, so time itself has to pass.
    let give_up = Instant::now() + SETTLES_WITHIN;
    loop {
        let is_last_chance = Instant::now() >= give_up;
        cluster.ec2.forget_calls();
        sleep(Duration::from_secs(COUNTED_SECONDS as u64)).await;
        let describes = cluster.ec2.count(DESCRIBE_INSTANCES) + cluster.ec2.count(DESCRIBE_INTERFACES);
        let assigns = cluster.ec2.count(ASSIGN);
        if describes < COUNTED_SECONDS && assigns < COUNTED_SECONDS / 2 {
            break;
        }
        assert!(!is_last_chance, "{describes} Describes and {assigns} Assigns in {COUNTED_SECONDS} s");
    }

    for block in crowd {
        cluster.ec2.world().vacate(&cluster.subnet, block);
    }
    until("every pod to be served", async || cluster.pods.served() == 50).await;
}
