//! The Helm chart, which is built into this program and rendered by the real `helm`.

use berth_objects::names::ADDRESS;
use berth_runtime::kubernetes;
use include_dir::{Dir, include_dir};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::api::{Api, PODS, POLICIES, items, text};
use crate::control_plane::ControlPlane;
use crate::names::NAMESPACE;
use crate::objects::{merged, plain_pod, windows_spec};
use crate::processes::output;
use crate::{tools, waiting};

static CHART: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../deploy/helm/berth");

pub async fn render(values: &Value) -> anyhow::Result<Vec<Value>> {
    let folder = tempfile::tempdir()?;
    CHART.extract(folder.path())?;
    std::fs::write(folder.path().join("given.json"), values.to_string())?;
    let mut helm = Command::new(tools::path("helm").await?);
    helm.current_dir(folder.path()).env_clear().env("HOME", folder.path());
    let rendered =
        output(helm.args(["template", "berth", ".", "--values=given.json", "--namespace", NAMESPACE]))
            .await?;
    let documents: Vec<Value> = serde_saphyr::from_multiple(&rendered)?;
    Ok(documents.into_iter().filter(Value::is_object).collect())
}

/// Creates everything but the workloads, whose containers the sandbox runs as local processes.
pub(crate) async fn install(
    control_plane: &ControlPlane,
    api: &Api,
    manifests: &[Value],
) -> anyhow::Result<()> {
    let namespace = json!({"metadata": {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    api.create("/api/v1/namespaces", &namespace).await?;
    // No pod is admitted without the default ServiceAccount. The controller manager makes it, but may be off.
    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    waiting::until("the default namespace", async || {
        api.create(accounts, &json!({"metadata": {"name": "default"}})).await.ok()
    })
    .await?;
    let applied: Vec<_> = manifests
        .iter()
        .filter(|it| !matches!(text(&it["kind"]), "Deployment" | "Job" | "Pod" | "AddressPolicy"))
        .collect();
    let file = control_plane.kubeconfig.with_file_name("chart.json");
    std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": applied}).to_string())?;
    control_plane
        .run("kubectl", &["create", "--validate=false", "--filename", &file.to_string_lossy()])
        .await?;
    for crd in applied.iter().filter(|it| it["kind"] == "CustomResourceDefinition").map(|it| &it["spec"]) {
        let collection = format!("/apis/{}/v1alpha1/{}", text(&crd["group"]), text(&crd["names"]["plural"]));
        waiting::until(&collection, async || api.list(&collection).await.is_ok()).await?;
    }
    for policy in manifests.iter().filter(|it| it["kind"] == "AddressPolicy") {
        api.create(POLICIES, policy).await?;
    }
    Ok(())
}

/// What the last release's chart granted and this one does not. Its binaries need that to start.
pub(crate) async fn grant_rights_of_last_release(api: &Api) -> anyhow::Result<()> {
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    let metadata = json!({"name": "last-release"});
    let rule =
        json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["list", "watch"]});
    api.create(&format!("{rbac}/clusterroles"), &json!({"metadata": metadata, "rules": [rule]})).await?;
    let subject = json!({"kind": "Group", "name": format!("system:serviceaccounts:{NAMESPACE}")});
    let role = json!({"kind": "ClusterRole", "name": metadata["name"]});
    let binding = json!({"metadata": metadata, "roleRef": role, "subjects": [subject]});
    api.create(&format!("{rbac}/clusterrolebindings"), &binding).await?;
    Ok(())
}

async fn try_out(api: &Api, change: Value) -> kube::Result<Value> {
    api.create(&format!("{PODS}?dryRun=All"), &merged(plain_pod("probe"), change)).await
}

/// Waits until the webhook is in force. The API server takes a moment to act on a new one.
pub(crate) async fn webhook_ready(api: &Api, values: &Value) -> anyhow::Result<()> {
    let is_on = |part: &str| values[part]["enabled"] != false;
    if !is_on("webhook") || !is_on("addresses") || !values["addresses"]["existingConfigMap"].is_null() {
        return Ok(());
    }
    // No node has this label, so no policy can keep the request off the pod.
    let spec = merged(windows_spec(), json!({"nodeSelector": {"sandbox.berth.internal/probe": "true"}}));
    let asks =
        |pod: Value| items(&pod["spec"]["containers"]).any(|it| it["resources"]["limits"][ADDRESS] == "1");
    waiting::until("the webhook", async || try_out(api, json!({"spec": spec})).await.is_ok_and(asks)).await
}

/// Waits until the admission policy is in force. Call it before the webhook runs, which takes the annotation off.
pub(crate) async fn policy_ready(api: &Api, values: &Value) -> anyhow::Result<()> {
    if values["admissionPolicy"]["enabled"] == false {
        return Ok(());
    }
    let is_refused = async || {
        let outcome = try_out(api, json!({"metadata": {"annotations": {ADDRESS: "10.0.0.9/16"}}})).await;
        outcome.is_err_and(|error| kubernetes::explain(&error).contains(ADDRESS))
    };
    waiting::until("the admission policy", is_refused).await
}
