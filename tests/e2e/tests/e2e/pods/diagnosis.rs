//! A pod that waits says why, in the same words as its pool.

use std::time::Duration;

use berth_e2e::{Cluster, Setup, until};
use berth_ec2_sim::{ASSIGN, Ec2Error, Effect, Fault};
use berth_objects::names::{ALLOCATOR, POD_RECONCILER};
use berth_proto::v1::{AssignAddressRequest, GetPoolRequest, Pod};
use berth_sandbox::api::{NODES, PODS, text};
use berth_sandbox::objects::Node;
use berth_sandbox::processes::Signal;
use futures::future::join_all;
use serde_json::json;
use tokio::task::JoinSet;

/// Adds a node on which every Assign meets `effect`, and a pod of the same name.
async fn troubled(cluster: &Cluster, name: &str, effect: Effect) -> String {
    let instance = cluster.ec2.world().launch("m5.large", &cluster.subnet);
    cluster.ec2.inject(Fault::on(ASSIGN, effect).for_instance(&instance));
    cluster.api.create(NODES, &Node::windows(name, "").on(&instance)).await.unwrap();
    cluster.create_pod(name, name).await;
    instance
}

#[tokio::test]
async fn each_cause_in_a_pool_is_named_on_the_pod_and_on_the_pool() {
    let cluster =
        Setup::default().allocator_flag("--cooldown=10m").allocator_flag("--ec2-timeout=1m").start().await;
    let (full, cooling) =
        tokio::join!(cluster.warm_node("full", "t3.medium"), cluster.warm_node("cooling", "t3.medium"));
    tokio::join!(cluster.serve_many("a", "full", 5), cluster.serve_many("b", "cooling", 5));
    cluster.remove_pod("b-0").await;
    let small = cluster.ec2.world().add_subnet("10.1.0.0/28".parse().unwrap());
    cluster.ec2.world().crowd(&small, 1);
    let crowded = Node { subnet: Some(small.clone()), ..Node::windows("crowded", "m5.large") };
    let crowded = cluster.add_node(crowded).await.unwrap();
    join_all(["cooling", "crowded"].map(|name| cluster.create_pod(name, name))).await;
    // The kubelet would reject one that requests an address.
    cluster.create_unrequesting_pod("full", "full").await;
    let denied = troubled(&cluster, "denied", Effect::Refuse(Ec2Error::denied())).await;
    let failing = troubled(&cluster, "failing", Effect::Refuse(Ec2Error::internal())).await;
    let throttled = troubled(&cluster, "throttled", Effect::Refuse(Ec2Error::throttled())).await;
    troubled(&cluster, "filling", Effect::Delay(Duration::from_secs(50))).await;

    let causes = [
        ("full", full, "NODE_FULL", "larger instance type"),
        ("cooling", cooling, "ADDRESSES_COOLING", "That is at 20"),
        ("crowded", crowded, "SUBNET_FULL", &small),
        ("denied", denied, "IAM_DENIED", "ec2:AssignPrivateIpAddresses"),
        ("failing", failing, "EC2_UNAVAILABLE", "its route to EC2"),
        ("throttled", throttled, "EC2_THROTTLED", "ask AWS for a higher limit"),
    ];
    for (pod, instance, cause, remedy) in causes {
        let note = cluster.waits_for(pod, cause).await;
        let ledger = cluster.ledger_where(&instance, cause, |it| it["status"]["reason"] == cause).await;
        let words = text(&ledger["status"]["message"]).split(" That is at").next().unwrap();
        assert!(note.contains(remedy) && note.starts_with(words), "{note} / {words}");
    }
    assert!(cluster.waits_for("filling", "POOL_FILLING").await.ends_with("retry within 600ms)"));
    cluster.event("denied", "PoolStarved", "ec2:AssignPrivateIpAddresses").await;
    assert!(cluster.replicas(ALLOCATOR)[0].log().contains("IAM denies ec2:AssignPrivateIpAddresses"));
    assert_eq!(cluster.metric(POD_RECONCILER, "berth_waiting_pods{cause=\"NODE_FULL\"}").await, 1.0);
    let table = cluster.control_plane.run("kubectl", &["get", "nodeaddresspools"]).await.unwrap();
    assert!(table.lines().any(|row| row.contains(" crowded ") && row.contains("SUBNET_FULL")), "{table}");

    let status = cluster.plugin(&["status"]).await;
    assert!(status.code == 1 && status.has_line(&["failure", "waiting pods"]), "{status:#?}");
    assert!(status.has_line(&["default/crowded on crowded: SUBNET_FULL"]), "{status:#?}");
    cluster.plugin_until(&["subnets"], |it| it.has_line(&[&small, " 16 ", " 0 ", "SUBNET_FULL"])).await;

    let request = GetPoolRequest { node_name: "full".into(), ..Default::default() };
    let pool = cluster.grpc_as("berth-viewer").await.unwrap().get_pool(request).await.unwrap().into_inner();
    assert_eq!(pool.waiters.iter().flat_map(|it| &it.pod).map(|pod| &pod.name).collect::<Vec<_>>(), ["full"]);
    assert_eq!(pool.claims.iter().flat_map(|it| &it.pod).filter(|pod| pod.name.starts_with("a-")).count(), 5);

    cluster.add_node(Node::windows("healthy", "m5.large")).await.unwrap();
    cluster.serve("healthy", "healthy").await;
}

#[tokio::test]
async fn a_vanished_instance_and_too_many_waiting_pods_are_named_on_the_pod() {
    const MOST_WAITERS: usize = 1024;
    let cluster = Setup::default().allocator_flag("--ec2-timeout=1m").start().await;
    let vanished = cluster.warm_node("vanished", "m5.large").await;
    // Addresses that a Describe has shown are withheld soon after they vanish.
    cluster.resyncs(1).await;
    cluster.ec2.world().terminate(&vanished);
    cluster.ledger_where(&vanished, "has no warm address", |it| it["status"]["warm"] == 0).await;
    cluster.create_pod("vanished", "vanished").await;

    let crowded = troubled(&cluster, "crowded", Effect::Hang).await;
    cluster.waits_for("crowded", "POOL_FILLING").await;
    let client = cluster.grpc_as(POD_RECONCILER).await.unwrap();
    let mut crowd = JoinSet::new();
    for index in 0..MOST_WAITERS {
        let pod =
            Pod { namespace: "crowd".into(), name: format!("pod-{index}"), uid: format!("uid-{index}") };
        let request =
            AssignAddressRequest { instance_id: crowded.clone(), pod: Some(pod), ..Default::default() };
        let mut client = client.clone();
        crowd.spawn(async move { client.assign_address(request).await });
    }
    // The first to end is the one for which there is no room.
    assert!(crowd.join_next().await.unwrap().unwrap().is_err());
    cluster.create_pod("one-too-many", "crowded").await;
    cluster.waits_for("one-too-many", "LIMIT_EXCEEDED").await;
    cluster.waits_for("vanished", "INSTANCE_NOT_FOUND").await;
}

#[tokio::test]
async fn an_absent_allocator_and_a_refused_patch_are_named_on_the_pod() {
    const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
    let cluster = Setup::default().start().await;
    cluster.warm_node("node", "m5.large").await;
    cluster.stop(ALLOCATOR, Signal::TERM).await;
    cluster.create_pod("pod", "node").await;
    assert!(
        cluster.waits_for("pod", "ALLOCATOR_UNREACHABLE").await.contains("Check that berth-allocator runs")
    );

    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["UPDATE"]});
    let validation = json!({"expression": "false", "message": "pods are frozen"});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    let bindings = format!("{ADMISSION}/validatingadmissionpolicybindings");
    let binding = json!({"policyName": "freeze", "validationActions": ["Deny"]});
    for (collection, spec) in
        [(&format!("{ADMISSION}/validatingadmissionpolicies"), policy), (&bindings, binding)]
    {
        cluster.api.create(collection, &json!({"metadata": {"name": "freeze"}, "spec": spec})).await.unwrap();
    }
    let touch = async || cluster.api.patch(PODS, "pod", json!({"metadata": {"labels": {"a": "b"}}})).await;
    until("the policy to bite", async || touch().await.is_err()).await;
    cluster.start(ALLOCATOR).await;
    assert!(cluster.waits_for("pod", "PATCH_REFUSED").await.contains("pods are frozen"));
    assert_eq!(cluster.notes("pod", "ResourceAllocated").await, [""; 0]);

    cluster.api.delete(&bindings, "freeze").await.unwrap();
    cluster.address("pod").await;
}
