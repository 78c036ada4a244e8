//! The API server in plain JSON, as `kubectl` users know it.

use std::sync::Arc;

use kube::Client;
use serde_json::{Value, json};

use crate::names::NAMESPACE;

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const NODES: &str = "/api/v1/nodes";
pub const EVENTS: &str = "/api/v1/events";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/default/daemonsets";
pub const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
pub const LEDGERS: &str = "/apis/berth.internal/v1alpha1/nodeaddresspools";
pub const POLICIES: &str = "/apis/berth.internal/v1alpha1/addresspolicies";
pub const CNINODES: &str = "/apis/vpcresources.k8s.aws/v1alpha1/cninodes";
pub const CHAPERONS: &str = "/apis/multicluster.admiralty.io/v1alpha1/namespaces/default/podchaperons";
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/berth-system/configmaps";
pub const SECRETS: &str = "/api/v1/namespaces/berth-system/secrets";

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    impersonating: Option<Arc<str>>,
}

impl Api {
    pub fn new(client: Client) -> Self {
        Self { client, impersonating: None }
    }

    /// Acts under another name, with all rights.
    pub fn as_user(&self, user: &str) -> Self {
        Self { client: self.client.clone(), impersonating: Some(user.into()) }
    }

    pub async fn send(&self, method: &str, path: &str, body: Option<&Value>) -> kube::Result<Value> {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let mut request =
            http::Request::builder().method(method).uri(path).header("content-type", content_type);
        if let Some(user) = &self.impersonating {
            request =
                request.header("impersonate-user", &**user).header("impersonate-group", "system:masters");
        }
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
        self.client.request(request.map_err(kube::Error::HttpError)?).await
    }

    pub async fn get(&self, collection: &str, name: &str) -> kube::Result<Value> {
        self.send("GET", &format!("{collection}/{name}"), None).await
    }

    pub async fn is_gone(&self, collection: &str, name: &str) -> bool {
        self.get(collection, name)
            .await
            .is_err_and(|error| berth_runtime::kubernetes::status(&error) == Some(404))
    }

    pub async fn list(&self, collection: &str) -> kube::Result<Vec<Value>> {
        let items = self.send("GET", collection, None).await?["items"].take();
        serde_json::from_value(items).map_err(kube::Error::SerdeError)
    }

    pub async fn create(&self, collection: &str, object: &Value) -> kube::Result<Value> {
        self.send("POST", collection, Some(object)).await
    }

    /// A merge patch. `name` may end in a subresource.
    pub async fn patch(&self, collection: &str, name: &str, patch: Value) -> kube::Result<Value> {
        self.send("PATCH", &format!("{collection}/{name}"), Some(&patch)).await
    }

    pub async fn delete(&self, collection: &str, name: &str) -> kube::Result<Value> {
        self.send("DELETE", &format!("{collection}/{name}"), None).await
    }

    pub async fn force_delete(&self, collection: &str, name: &str) -> kube::Result<Value> {
        self.delete(collection, &format!("{name}?gracePeriodSeconds=0")).await
    }

    /// Binds a pod to a node, as the scheduler does.
    pub async fn bind(&self, pod: &str, node: &str) -> kube::Result<Value> {
        let binding = json!({"metadata": {"name": pod}, "target": {"name": node}});
        self.create(&format!("{PODS}/{pod}/binding"), &binding).await
    }

    /// The events of the objects of this name, oldest first.
    pub async fn events(&self, name: &str) -> kube::Result<Vec<Value>> {
        let mut events = self.list(&format!("{EVENTS}?fieldSelector=involvedObject.name%3D{name}")).await?;
        events.sort_by_key(|event| event["eventTime"].to_string());
        Ok(events)
    }

    /// A day's token of a ServiceAccount in Berth's namespace, for `audience` or else the API server.
    pub async fn token(&self, account: &str, audience: Option<&str>) -> kube::Result<String> {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
        let request = json!({"spec": {"audiences": Vec::from_iter(audience), "expirationSeconds": 86_400}});
        Ok(self.create(&path, &request).await?["status"]["token"].as_str().unwrap_or_default().to_owned())
    }
}

/// The members of a JSON list, or none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A JSON string, or an empty one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
