//! TLS, tokens and rights on the gRPC API.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use berth_e2e::{Cluster, Setup, until};
use berth_objects::names::{
    ADDRESS, ALLOCATOR, CNINODE_RECONCILER, NODE_RECONCILER, POD_RECONCILER, TOKEN_AUDIENCE,
};
use berth_proto::v1::{CleanUpNodeRequest, FreeAddressRequest, ListPoolsRequest, RemoveNodeRequest};
use berth_sandbox::api::{PODS, SECRETS};
use berth_sandbox::objects::{merged, plain_pod, windows_spec};
use rcgen::SigningKey;
use serde_json::{Value, json};
use tonic::Code;

/// A genuine token of `account`, signed again with another expiry.
async fn token_expiring_in(cluster: &Cluster, account: &str, seconds: i64) -> String {
    let token = cluster.api.token(account, Some(TOKEN_AUDIENCE)).await.unwrap();
    let parts: Vec<_> = token.split('.').collect();
    let claims: Value = serde_json::from_slice(&BASE64.decode(parts[1]).unwrap()).unwrap();
    let now = jiff::Timestamp::now().as_second();
    let claims = merged(claims, json!({"iat": now - 7200, "nbf": now - 7200, "exp": now + seconds}));
    let signed = format!("{}.{}", parts[0], BASE64.encode(claims.to_string()));
    format!("{signed}.{}", BASE64.encode(cluster.control_plane.token_key.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test]
async fn each_caller_may_call_only_its_own_methods() {
    let cluster = Setup::default().start().await;
    let allocator = cluster.leader(ALLOCATOR).await.unwrap();
    let tokens = [
        (None, Some(Code::Unauthenticated)),
        (Some("nonsense".to_owned()), Some(Code::Unauthenticated)),
        (Some(cluster.api.token("berth-viewer", None).await.unwrap()), Some(Code::Unauthenticated)),
        (Some(cluster.api.token("berth-viewer", Some("other")).await.unwrap()), Some(Code::Unauthenticated)),
        (Some(token_expiring_in(&cluster, "berth-viewer", -3600).await), Some(Code::Unauthenticated)),
        (Some(token_expiring_in(&cluster, "berth-viewer", 3600).await), None),
    ];
    for (token, refusal) in tokens {
        let listed =
            allocator.grpc(token.as_deref()).await.unwrap().list_pools(ListPoolsRequest::default()).await;
        assert_eq!(listed.err().map(|status| status.code()), refusal, "{token:?}");
    }
    for account in ["berth-viewer", NODE_RECONCILER, POD_RECONCILER, CNINODE_RECONCILER, ALLOCATOR] {
        let mut client = cluster.grpc_as(account).await.unwrap();
        let id = || "i-0abc".to_owned();
        let outcomes = [
            (
                NODE_RECONCILER,
                client.remove_node(RemoveNodeRequest { instance_id: id(), node_uid: id() }).await.err(),
            ),
            (
                POD_RECONCILER,
                client.free_address(FreeAddressRequest { instance_id: id(), pod_uid: id() }).await.err(),
            ),
            (CNINODE_RECONCILER, client.clean_up_node(CleanUpNodeRequest { instance_id: id() }).await.err()),
        ];
        for (owner, refusal) in outcomes {
            let expected = (owner != account).then_some(Code::PermissionDenied);
            assert_eq!(refusal.map(|status| status.code()), expected, "{account} calls a method of {owner}");
        }
    }
}

#[tokio::test]
async fn tokens_and_certificates_are_replaced_under_load_with_no_pod_lost() {
    let cluster = Setup::default().prefixes().no_kubelet().start().await;
    cluster.warm_node("node", "m5.metal").await;
    let token_file = cluster.replicas(POD_RECONCILER)[0].mounted("/etc/berth/allocator-token/token").unwrap();
    std::fs::write(&token_file, token_expiring_in(&cluster, POD_RECONCILER, -3600).await).unwrap();
    cluster.restart(POD_RECONCILER).await;
    cluster.create_pod("first", "node").await;
    assert!(cluster.waits_for("first", "ALLOCATOR_UNREACHABLE").await.contains("expired"));
    std::fs::write(&token_file, token_expiring_in(&cluster, POD_RECONCILER, 3600).await).unwrap();
    cluster.address("first").await;

    let allocator = cluster.leader(ALLOCATOR).await.unwrap();
    let ca = || std::fs::read(allocator.ca_file().unwrap()).unwrap();
    let old_ca = ca();
    let windows_pod = merged(plain_pod("probe"), json!({"spec": windows_spec()}));
    cluster.api.delete(SECRETS, "berth-ca").await.unwrap();
    let mut created = 0;
    let mut since_replaced = 0;
    let keep_serving = async || {
        created += 1;
        cluster.serve(&format!("pod-{created}"), "node").await;
        let admitted = cluster.api.create(&format!("{PODS}?dryRun=All"), &windows_pod).await.unwrap();
        let has_request = admitted["spec"]["containers"][0]["resources"]["limits"][ADDRESS] == "1";
        if ca() != old_ca && has_request && allocator.grpc(None).await.is_ok() {
            since_replaced += 1;
        }
        since_replaced == 30
    };
    until("pods to be served under the new CA", keep_serving).await;
    assert_eq!(allocator.log().matches("\"leading\"").count(), 1, "it was not restarted");
}
