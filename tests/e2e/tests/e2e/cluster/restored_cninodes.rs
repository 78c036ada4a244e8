//! CNINodes that a backup tool brought from elsewhere.

use berth_e2e::Setup;
use berth_objects::names::{CLUSTER_TAG, INSTANCE_TAG};
use berth_sandbox::CLUSTER;
use berth_sandbox::api::CNINODES;
use serde_json::json;

use crate::cluster::cninodes::FINALIZER;
use crate::cluster::interfaces::leak;

#[tokio::test]
async fn a_copy_from_another_cluster_goes_without_its_instances_interfaces() {
    const INSTANCE: &str = "i-0abc";
    let cluster = Setup::default().no_kubelet().start().await;
    let detached = leak(&cluster, INSTANCE);
    let copy = json!({
        "apiVersion": "vpcresources.k8s.aws/v1alpha1",
        "kind": "CNINode",
        "metadata": {
            "name": "copy",
            "labels": {"kubernetes.io/os": "linux"},
            "annotations": {"berth.internal/seal": format!("other-lease-uid/node-uid/{INSTANCE}")},
            "finalizers": [FINALIZER],
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "copy", "uid": "node-uid"}],
        },
        "spec": {"tags": {CLUSTER_TAG: CLUSTER, INSTANCE_TAG: INSTANCE}},
    });
    cluster.api.create(CNINODES, &copy).await.unwrap();

    cluster.api.delete(CNINODES, "copy").await.unwrap();
    cluster.gone(CNINODES, "copy").await;
    assert!(cluster.ec2.world().has_interface(&detached));
    cluster.event("copy", "CleanUpSkipped", INSTANCE).await;
}
