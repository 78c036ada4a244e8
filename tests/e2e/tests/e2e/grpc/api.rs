//! The gRPC API and the introspection routes, as people and scripts use them.

use std::time::Duration;

use berth_e2e::{Setup, in_repository, until};
use berth_objects::names::{ADDRESS, ALLOCATOR, NODE_RECONCILER, POD_RECONCILER, TOKEN_AUDIENCE};
use berth_proto::v1::{
    AssignAddressRequest, GetPoolRequest, ListPoolsRequest, LivePod, Pod, Reason, RegisterNodeRequest,
    SyncPodsRequest,
};
use berth_proto::{MAX_REQUEST_BYTES, MAX_SYNCED_PODS, Refusal};
use berth_sandbox::processes::output;
use berth_sandbox::tools;
use futures::future::select_all;
use serde_json::{Value, json};
use tokio::process::Command;
use tonic::Code;

fn pod(uid: &str) -> Option<Pod> {
    Some(Pod { namespace: "default".into(), name: "pod".into(), uid: uid.into() })
}

#[tokio::test]
async fn the_protos_are_clean_under_buf_lint() {
    let mut buf = Command::new(tools::path("buf").await.unwrap());
    let cache = tempfile::tempdir().unwrap();
    output(buf.arg("lint").current_dir(in_repository("proto")).env("BUF_CACHE_DIR", cache.path()))
        .await
        .unwrap();
}

#[tokio::test]
async fn grpcurl_lists_describes_and_calls_by_reflection() {
    let cluster = Setup::default().start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    cluster.serve("web", "node").await;
    let allocator = cluster.leader(ALLOCATOR).await.unwrap();
    let token = cluster.api.token("berth-viewer", Some(TOKEN_AUDIENCE)).await.unwrap();
    let grpcurl = async |flags: &[&str], words: &str| {
        let mut command = Command::new(tools::path("grpcurl").await.unwrap());
        command.env_clear().arg("-cacert").arg(allocator.ca_file().unwrap());
        command.args(["-H", &format!("authorization: Bearer {token}")]).args(flags);
        output(command.arg(allocator.address("--listen")).args(words.split(' ')))
            .await
            .map_err(|it| it.to_string())
    };
    let services = grpcurl(&[], "list").await.unwrap();
    assert!(
        services.contains("berth.v1.Allocator\n") && services.contains("grpc.health.v1.Health\n"),
        "{services}"
    );
    let described = grpcurl(&[], "describe berth.v1.Allocator.AssignAddress").await.unwrap();
    assert!(described.contains("// Gives a pod an address"), "{described}");
    assert!(
        grpcurl(&["-d", r#"{"service": "berth.v1.Allocator"}"#], "grpc.health.v1.Health/Check")
            .await
            .unwrap()
            .contains("\"SERVING")
    );

    let get = async |request: &str| grpcurl(&["-d", request], "berth.v1.Allocator/GetPool").await;
    let pool: Value = serde_json::from_str(&get(r#"{"node_name": " NODE "}"#).await.unwrap()).unwrap();
    assert_eq!(
        (&pool["pool"]["instanceId"], &pool["claims"][0]["pod"]["name"]),
        (&json!(instance), &json!("web"))
    );
    let missing = get(r#"{"node_name": "other"}"#).await.unwrap_err();
    assert!(missing.contains("NotFound") && missing.contains("\"reason\": \"POOL_NOT_FOUND\""), "{missing}");
    let malformed = get(r#"{"instance_id": "i-*"}"#).await.unwrap_err();
    assert!(
        malformed.contains("InvalidArgument") && malformed.contains("\"field\": \"instance_id\""),
        "{malformed}"
    );
}

#[tokio::test]
async fn malformed_and_oversized_requests_are_refused_and_change_nothing() {
    let cluster = Setup::default().start().await;
    let (instance, _) =
        tokio::join!(cluster.warm_node("node", "t3.medium"), cluster.warm_node("other", "t3.medium"));
    cluster.serve_many("pod", "node", 5).await;
    let before = cluster.ledger_where(&instance, "is full", |it| it["status"]["used"] == 5).await;
    let mut pods = cluster.grpc_as(POD_RECONCILER).await.unwrap();
    let mut nodes = cluster.grpc_as(NODE_RECONCILER).await.unwrap();
    let assign = |instance: &str, pod| AssignAddressRequest {
        instance_id: instance.into(),
        pod,
        ..Default::default()
    };
    let live =
        |uid: &str, address: &str| LivePod { pod: pod(uid), address: address.into(), ..Default::default() };
    let sync = |pods| SyncPodsRequest { instance_id: instance.clone(), pods, ..Default::default() };
    let register = RegisterNodeRequest { instance_id: instance.clone(), ..Default::default() };
    let malformed = [
        ("instance_id", pods.assign_address(assign("", pod("a"))).await.unwrap_err()),
        ("pod", pods.assign_address(assign(&instance, None)).await.unwrap_err()),
        ("pod.uid", pods.assign_address(assign(&instance, pod(" "))).await.unwrap_err()),
        (
            "pods[1].address",
            pods.sync_pods(sync(vec![live("a", "10.0.0.9"), live("b", "banana")])).await.unwrap_err(),
        ),
        ("node", nodes.register_node(register).await.unwrap_err()),
    ];
    for (field, status) in malformed {
        assert!(
            status.code() == Code::InvalidArgument && status.message().starts_with(&format!("{field}: ")),
            "{status}"
        );
    }

    let waiting = (0..=1024).map(|uid| {
        let mut pods = pods.clone();
        let request = assign(&instance, pod(&uid.to_string()));
        tokio::spawn(async move { pods.assign_address(request).await })
    });
    let (first_answer, _, still_waiting) =
        tokio::time::timeout(Duration::from_secs(25), select_all(waiting)).await.unwrap();
    cluster.serve("elsewhere", "other").await;
    for call in &still_waiting {
        call.abort();
    }
    let oversized = [
        first_answer.unwrap().unwrap_err(),
        pods.sync_pods(sync(vec![live("a", "10.0.0.9"); MAX_SYNCED_PODS + 1])).await.unwrap_err(),
        pods.sync_pods(sync(vec![live(&"a".repeat(MAX_REQUEST_BYTES), "")])).await.unwrap_err(),
    ];
    for status in oversized {
        let reason = Refusal::of(&status).map(|it| it.reason);
        assert_eq!(
            (status.code(), reason),
            (Code::ResourceExhausted, Some(Reason::LimitExceeded)),
            "{status}"
        );
    }
    let mut viewer = cluster.grpc_as("berth-viewer").await.unwrap();
    let request = GetPoolRequest { instance_id: instance.clone(), ..Default::default() };
    until("the waiters to go", async || {
        viewer.get_pool(request.clone()).await.unwrap().into_inner().waiters.is_empty()
    })
    .await;
    assert_eq!(cluster.ledger_where(&instance, "exists", |_| true).await["spec"], before["spec"]);

    let first = viewer
        .list_pools(ListPoolsRequest { page_size: 1, page_token: String::new() })
        .await
        .unwrap()
        .into_inner();
    let second = viewer
        .list_pools(ListPoolsRequest { page_size: 1, page_token: first.next_page_token })
        .await
        .unwrap()
        .into_inner();
    assert_eq!((second.total_size, second.totals.unwrap().used, second.next_page_token.as_str()), (2, 6, ""));
    assert_ne!(first.pools[0].instance_id, second.pools[0].instance_id);
}

#[tokio::test]
async fn the_introspection_routes_answer_in_the_references_json() {
    const FROM_PREFIX: &str = "vpc.amazonaws.com/PrivateIPv4AddressFromPrefix";
    let setup = Setup::default().prefixes().allocator_flag("--cooldown=10m");
    let cluster = setup.values(json!({"allocator": {"introspectBindAddr": ":22775"}})).start().await;
    let (nitro, xen) =
        tokio::join!(cluster.warm_node("nitro", "m5.large"), cluster.warm_node("xen", "m4.large"));
    let uid = cluster.create_pod("single", "xen").await;
    let freed = cluster.serve("brief", "nitro").await;
    let single = cluster.address("single").await;
    cluster.remove_pod("brief").await;
    cluster.ledger_where(&nitro, "cools", |it| it["status"]["cooling"] == 1).await;
    cluster.rests_at(&xen, 1, 3).await;
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let address = cluster.replicas(ALLOCATOR)[0].address("--introspect-bind-addr");
    let get = async |route: &str| {
        http.get(format!("http://{address}{route}")).send().await.unwrap().json::<Value>().await.unwrap()
    };

    let counts = |used, warm, cooling| json!({"UsedResourcesCount": used, "WarmResourcesCount": warm, "CoolingResourcesCount": cooling});
    let summary = get("/resources/summary").await;
    assert_eq!(
        (&summary[ADDRESS]["xen"], &summary[FROM_PREFIX]["nitro"]),
        (&counts(1, 3, 0), &counts(0, 15, 1))
    );
    let used = json!({uid: {"GroupID": single.to_string(), "ResourceID": single.to_string()}});
    assert_eq!(get("/resources/all").await[ADDRESS]["xen"]["UsedResources"], used);
    let detail = get("/node/nitro").await[FROM_PREFIX].take();
    let prefix = cluster.slots(&nitro)[0].to_string();
    assert_eq!(
        detail["CoolingResources"][0]["Resource"],
        json!({"GroupID": prefix, "ResourceID": freed.to_string()})
    );
    detail["CoolingResources"][0]["DeletionTimestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_eq!(detail["WarmResources"][prefix].as_array().unwrap().len(), 15);
    assert_eq!(get("/node/unknown").await, json!({ADDRESS: {}, FROM_PREFIX: {}}));
}
