//! Sends a ledger to the API server, and asks of it as little as it can. Every pod waits for one such write.

use berth_objects::ledger::NodeAddressPool;
use berth_runtime::{kubernetes, slim};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use kube::api::ObjectMeta;
use kube::{Client, Resource, ResourceExt};
use serde::Deserialize;

const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

#[derive(Deserialize)]
struct Reply {
    #[serde(deserialize_with = "slim::metadata")]
    metadata: ObjectMeta,
}

/// Creates the ledger, or replaces the version that it names. Returns its new metadata.
pub async fn write(client: &Client, ledger: &mut NodeAddressPool) -> kube::Result<ObjectMeta> {
    // One empty entry tells the API server to track no field managers, which nothing reads.
    ledger.metadata.managed_fields = Some(vec![Default::default()]);
    let ledgers = NodeAddressPool::url_path(&(), None);
    let (method, path) = match ledger.metadata.resource_version {
        Some(_) => (Method::PUT, format!("{ledgers}/{}", ledger.name_any())),
        None => (Method::POST, ledgers),
    };
    // By default the API server looks for unknown and repeated fields, only to warn of them.
    let request = Request::builder()
        .method(method)
        .uri(format!("{path}?fieldValidation=Ignore"))
        .header(CONTENT_TYPE, "application/json")
        .header(ACCEPT, ONLY_METADATA)
        .body(serde_json::to_vec(ledger).map_err(kube::Error::SerdeError)?)
        .map_err(kube::Error::HttpError)?;
    let reply: Reply = kubernetes::call(client.request(request)).await?;
    Ok(reply.metadata)
}
