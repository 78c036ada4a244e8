//! Lists that break off, patches that are late or lost, and watches that die.

use std::time::Duration;

use axum::http::StatusCode;
use berth_e2e::proxy::{Fate, Proxy};
use berth_e2e::{Cluster, Setup, until};
use berth_ec2_sim::{ASSIGN, UNASSIGN};
use berth_objects::names::{ALLOCATOR, NODE_RECONCILER, POD_RECONCILER};
use berth_sandbox::api::{LEDGERS, NODES, items};
use berth_sandbox::objects::Node;
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

const POD_LISTS_AND_WATCHES: &str = "/api/v1/pods?";

async fn with_proxied_pods(setup: Setup, fate: Fate) -> (Cluster, Proxy, String) {
    let cluster = setup.prepare().await;
    let proxy = cluster.proxy(POD_RECONCILER).await;
    proxy.strike("GET", POD_LISTS_AND_WATCHES, fate);
    cluster.start_berth().await.unwrap();
    let instance = cluster.warm_node("node", "m5.large").await;
    (cluster, proxy, instance)
}

/// Shortens the pages of pod lists, and fails each list part of the way through.
///
/// Only the third list of every pod is spared. It fills the cache, after two attempts have failed.
fn break_pod_lists(proxy: &Proxy) {
    let mut lists = 0;
    let mut page = 0;
    proxy.rule(move |request| {
        if !request.is("GET", POD_LISTS_AND_WATCHES) || request.path.contains("watch=") {
            return Fate::Pass;
        }
        let is_first_page = !request.path.contains("continue=");
        // When few pools are due for a sync, each node gets a list of its own.
        if request.path.contains("spec.nodeName%3D") {
            request.path = request.path.replace("limit=500", "limit=50");
            return if is_first_page { Fate::Pass } else { Fate::Refuse(StatusCode::GONE) };
        }
        request.path = request.path.replace("limit=500", "limit=200");
        if is_first_page {
            lists += 1;
            page = 0;
        }
        page += 1;
        // The cache's lists come one after another. Those of syncs may overlap, so their pages cannot be counted.
        let breaks = if lists > 3 { !is_first_page } else { page == 3 && lists != 3 };
        if breaks { Fate::Refuse(StatusCode::GONE) } else { Fate::Pass }
    });
}

#[tokio::test]
async fn nothing_is_served_or_released_until_a_whole_list_of_pods_succeeds() {
    let cluster = Setup::default().prefixes().no_kubelet().prepare().await;
    let mut instances = Vec::new();
    let mut running = Vec::new();
    for node in (0..6).map(|index| format!("node-{index}")) {
        let instance = cluster.add_node(Node::windows(&node, "m5.large")).await.unwrap();
        let prefixes: Vec<_> = (0..9).map(|_| cluster.ec2.world().assign(&instance, 28)).collect();
        let addresses = prefixes.into_iter().flat_map(|prefix| prefix.network()..=prefix.broadcast());
        running.extend(
            addresses.take(100).enumerate().map(|(index, it)| (format!("{node}-{index}"), node.clone(), it)),
        );
        instances.push(instance);
    }
    let run = async |(pod, node, address): &(String, String, _)| {
        cluster.create_pod(pod, node).await;
        cluster.annotate(pod, Some(format!("{address}/32"))).await;
    };
    stream::iter(&running).for_each_concurrent(4, run).await;
    cluster.create_pod("new", "node-0").await;
    let proxy = cluster.proxy(POD_RECONCILER).await;
    let failed_lists = || proxy.seen().iter().filter(|(_, status)| *status == Some(StatusCode::GONE)).count();
    break_pod_lists(&proxy);
    tokio::join!(cluster.start(ALLOCATOR), cluster.start(NODE_RECONCILER));
    until("the ledgers", async || cluster.api.list(LEDGERS).await.unwrap().len() == 6).await;
    cluster.replicas(POD_RECONCILER)[0].spawn().await.unwrap();
    until("the first list to fail", async || failed_lists() >= 2).await;

    // The cache may now fill, but the lists that adoption rests on still fail.
    cluster.waits_for("new", "POOL_ADOPTING").await;
    cluster.resyncs(3).await;
    assert_eq!(cluster.ec2.count(ASSIGN) + cluster.ec2.count(UNASSIGN), 0);
    assert_eq!(cluster.annotation("new").await, None);

    proxy.behave();
    cluster.address("new").await;
    cluster.rests_at(&instances[0], 101, 11).await;
    cluster.rests_at(&instances[5], 100, 12).await;
    assert_eq!(cluster.pods.served(), 601);
}

#[tokio::test]
async fn a_list_that_the_api_server_refuses_is_logged_in_its_words() {
    let cluster = Setup::default().prepare().await;
    let proxy = cluster.proxy(POD_RECONCILER).await;
    proxy.rule(|request| {
        request.path = request.path.replace("status.phase", "spec.banana");
        Fate::Pass
    });
    let replica = &cluster.replicas(POD_RECONCILER)[0];
    replica.spawn().await.unwrap();
    let is_logged =
        |line: &str| line.contains("field label not supported: spec.banana") && line.contains("code: 400");
    until("the refusal", async || replica.log().lines().any(is_logged)).await;
}

#[tokio::test]
async fn a_late_patch_cannot_land_on_a_successor_of_the_same_name() {
    let (cluster, proxy, instance) =
        with_proxied_pods(Setup::default().allocator_flag("--cooldown=10m"), Fate::Pass).await;
    let hold = CancellationToken::new();
    proxy.strike("PATCH", "/web-0", Fate::Hold(hold.clone()));
    cluster.create_pod("web-0", "node").await;
    until("the patch", async || proxy.count("PATCH", "/web-0") == 1).await;
    let meant = cluster.api.get(LEDGERS, &instance).await.unwrap()["spec"]["claims"][0]["address"].take();
    proxy.behave();
    cluster.remove_pod("web-0").await;
    let own = cluster.serve("web-0", "node").await;

    hold.cancel();
    let late = async || proxy.seen().into_iter().find(|(request, _)| request.is("PATCH", "/web-0"))?.1;
    assert_eq!(until("the late patch", late).await, StatusCode::CONFLICT);
    assert_eq!(cluster.annotation("web-0").await, Some(own));
    assert_ne!(meant, own.addr().to_string());
}

#[tokio::test]
async fn a_patch_whose_reply_is_lost_keeps_its_address_and_one_that_never_lands_announces_nothing() {
    let (cluster, proxy, instance) = with_proxied_pods(Setup::default(), Fate::Pass).await;
    proxy.rule(|request| {
        if request.is("PATCH", "/landed") {
            Fate::LoseReply
        } else if request.is("PATCH", "/never") {
            Fate::Refuse(StatusCode::GATEWAY_TIMEOUT)
        } else {
            Fate::Pass
        }
    });
    let landed = cluster.serve("landed", "node").await;
    cluster.create_pod("never", "node").await;
    cluster.waits_for("never", "PATCH_REFUSED").await;
    assert!(!cluster.serve_many("other", "node", 7).await.contains(&landed));
    cluster.rests_at(&instance, 9, 0).await;
    cluster.event("other-6", "ResourceAllocated", "Allocated").await;
    assert!(cluster.notes("landed", "ResourceAllocated").await.len() <= 1);
    assert_eq!(cluster.notes("never", "ResourceAllocated").await, [""; 0]);
}

#[tokio::test]
async fn what_happened_while_the_watch_was_cut_is_found_by_a_relist() {
    let cut = CancellationToken::new();
    let (cluster, proxy, instance) = with_proxied_pods(Setup::default(), Fate::CutAt(cut.clone())).await;
    cluster.serve_many("pod", "node", 2).await;
    proxy.strike("GET", POD_LISTS_AND_WATCHES, Fate::Refuse(StatusCode::BAD_GATEWAY));
    cut.cancel();
    until("the cut", async || {
        proxy.seen().iter().any(|(_, status)| *status == Some(StatusCode::BAD_GATEWAY))
    })
    .await;
    cluster.remove_pod("pod-0").await;
    cluster.remove_pod("pod-1").await;
    let successor = cluster.create_pod("pod-1", "node").await;

    let revision =
        cluster.api.send("GET", LEDGERS, None).await.unwrap()["metadata"]["resourceVersion"].take();
    let etcd = reqwest::Client::builder().no_proxy().build().unwrap();
    let compaction = etcd.post(format!("{}/v3/kv/compaction", cluster.control_plane.etcd_url));
    compaction.json(&json!({"revision": revision})).send().await.unwrap().error_for_status().unwrap();
    // Without a restart, the API server's watch cache would still serve the compacted history.
    cluster.control_plane.restart_api_server().await.unwrap();
    // A 404 that is not the API server's own must not pass for an empty list.
    proxy.rule(|request| {
        let is_list = request.is("GET", POD_LISTS_AND_WATCHES) && !request.path.contains("watch=");
        if is_list { Fate::Refuse(StatusCode::NOT_FOUND) } else { Fate::Pass }
    });
    let not_found =
        || proxy.seen().iter().filter(|(_, status)| *status == Some(StatusCode::NOT_FOUND)).count();
    until("failed lists", async || not_found() >= 2).await;
    assert_eq!(cluster.api.get(LEDGERS, &instance).await.unwrap()["status"]["used"], 2);
    proxy.behave();

    cluster.address("pod-1").await;
    cluster.rests_at(&instance, 1, 3).await;
    assert_eq!(cluster.api.get(LEDGERS, &instance).await.unwrap()["spec"]["claims"][0]["uid"], successor);
    assert!(cluster.replicas(POD_RECONCILER)[0].log().contains("too old resource version"));
}

#[tokio::test]
async fn a_watch_that_goes_silent_is_replaced_and_frees_nothing_meanwhile() {
    let silence = CancellationToken::new();
    let setup = Setup::default().values(json!({"podReconciler": {"extraArgs": ["--sync-interval=1s"]}}));
    let (cluster, proxy, instance) = with_proxied_pods(setup, Fate::SwallowAt(silence.clone())).await;
    cluster.serve("seen", "node").await;
    proxy.behave();
    silence.cancel();
    let began = Instant::now();
    // A claim whose pod the stale cache lacks, as after another replica's term.
    let uid = cluster.create_pod("unseen", "node").await;
    let pod = berth_proto::v1::Pod { namespace: "default".into(), name: "unseen".into(), uid };
    let request = berth_proto::v1::AssignAddressRequest {
        instance_id: instance.clone(),
        pod: Some(pod),
        ..Default::default()
    };
    let mut client = cluster.grpc_as(POD_RECONCILER).await.unwrap();
    let claimed = client.assign_address(request).await.unwrap().into_inner().address;

    until("uncached reads", async || proxy.count("GET", "/pods/unseen") >= 3).await;
    assert_eq!(items(&cluster.api.get(LEDGERS, &instance).await.unwrap()["spec"]["claims"]).count(), 2);
    assert_eq!(cluster.address("unseen").await.to_string(), claimed);
    assert!(began.elapsed() < Duration::from_secs(45), "{:?}", began.elapsed());
}

#[tokio::test]
async fn no_address_is_handed_out_while_the_ledger_cannot_be_written() {
    let cluster = Setup::default().prepare().await;
    let proxy = cluster.proxy(ALLOCATOR).await;
    cluster.start_berth().await.unwrap();
    cluster.warm_node("node", "m5.large").await;
    proxy.strike("PUT", "/nodeaddresspools/", Fate::Refuse(StatusCode::INTERNAL_SERVER_ERROR));
    cluster.create_pod("pod", "node").await;
    cluster.waits_for("pod", "LEDGER_UNAVAILABLE").await;
    assert_eq!(cluster.annotation("pod").await, None);
    proxy.behave();
    cluster.address("pod").await;
}

#[tokio::test]
async fn a_leader_that_can_read_its_lease_but_not_renew_it_says_why_it_stops() {
    let cluster = Setup::default().prepare().await;
    let proxy = cluster.proxy(ALLOCATOR).await;
    cluster.start_berth().await.unwrap();
    cluster.warm_node("node", "m5.large").await;
    proxy.strike("PUT", "/leases/", Fate::Refuse(StatusCode::INTERNAL_SERVER_ERROR));
    let log = || cluster.replicas(ALLOCATOR)[0].log();
    until("the term to lapse", async || log().contains("the term has lapsed")).await;
    let says =
        |what, why| log().lines().any(|line| ["WARN", what, why].iter().all(|words| line.contains(words)));
    assert!(says("the term has lapsed", "no renewal succeeded in time"), "{}", log());
    assert!(says("cannot renew the Lease", "struck by the proxy"), "{}", log());
    proxy.behave();
    cluster.serve("pod", "node").await;
    assert!(!log().contains("no longer leading"), "{}", log());

    cluster
        .api
        .delete("/apis/coordination.k8s.io/v1/namespaces/berth-system/leases", ALLOCATOR)
        .await
        .unwrap();
    until("the term to end", async || log().contains("no longer leading")).await;
    assert!(says("lost the Lease", "it was deleted"), "{}", log());
}

#[tokio::test]
async fn a_pod_that_is_woken_before_the_cache_shows_its_annotation_is_not_served_again_at_once() {
    let silence = CancellationToken::new();
    let (cluster, proxy, _) = with_proxied_pods(Setup::default(), Fate::SwallowAt(silence.clone())).await;
    cluster.has_capacity("node", Some(9)).await;
    let hold = CancellationToken::new();
    proxy.strike("PATCH", "/pods/pod", Fate::Hold(hold.clone()));
    cluster.create_pod("pod", "node").await;
    until("the patch", async || proxy.count("PATCH", "/pods/pod") == 1).await;
    silence.cancel();
    // The pod-reconciler reads this label, and a change to a node wakes its unserved pods.
    let labelled = json!({"metadata": {"labels": {"vpc.amazonaws.com/has-trunk-attached": "false"}}});
    cluster.api.patch(NODES, "node", labelled).await.unwrap();
    let patch_released = Instant::now();
    hold.cancel();

    // The watch never shows the annotation, so the patch is repeated in the end.
    until("the second patch", async || proxy.count("PATCH", "/pods/pod") > 1).await;
    let pause = patch_released.elapsed();
    assert!(pause >= Duration::from_secs(10), "{pause:?}");
}

#[tokio::test]
async fn an_annotation_that_the_cache_has_not_shown_yet_is_never_overwritten() {
    let silence = CancellationToken::new();
    // A young pool gives a pod no second address while a Describe may be stale.
    let setup = Setup::default().allocator_flag("--describe-staleness=3s");
    let (mut cluster, proxy, instance) = with_proxied_pods(setup, Fate::SwallowAt(silence.clone())).await;
    let hold = CancellationToken::new();
    proxy.strike("PATCH", "/pods/pod", Fate::Hold(hold.clone()));
    cluster.create_pod("pod", "node").await;
    until("the patch", async || proxy.count("PATCH", "/pods/pod") == 1).await;
    silence.cancel();
    hold.cancel();
    let first = cluster.address("pod").await;
    // The allocator answers the next attempt with another address.
    cluster.resyncs(1).await;
    cluster.take_from_pod(&instance, first);
    until("an uncached read", async || proxy.count("GET", "/pods/pod") > 0).await;
    assert_eq!(cluster.annotation("pod").await, Some(first));
}
