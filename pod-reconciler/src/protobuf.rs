//! Fetches lists of pods as protobuf, which kube cannot read, and hands it the few fields of a
//! [`SlimPod`] as JSON.
//!
//! Reading every pod is the largest cost of a start. Protobuf is cheaper for the API server to
//! write, and what is not wanted is skipped unread. The tags are those of `generated.proto` in
//! `k8s.io/api` and `k8s.io/apimachinery`.

use std::collections::BTreeMap;

use berth_platform::names::ADDRESS;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Request, Response};
use kube::client::Body;
use kube::{Api, Client};
use prost::Message;
use prost::bytes::Bytes;
use serde::{Serialize, Serializer};
use tower::BoxError;

use crate::pod::SlimPod;

const PROTOBUF: HeaderValue = HeaderValue::from_static("application/vnd.kubernetes.protobuf");
const PROTOBUF_OR_JSON: HeaderValue =
    HeaderValue::from_static("application/vnd.kubernetes.protobuf, application/json");
const MAGIC: &[u8] = b"k8s\0";

/// All pods, to list and to watch.
pub fn all_pods(client: &Client) -> Api<SlimPod> {
    let client = client.clone();
    Api::all(Client::new(tower::service_fn(move |request| send(client.clone(), request)), ""))
}

async fn send(client: Client, mut request: Request<Body>) -> Result<Response<Body>, BoxError> {
    if !request.uri().query().unwrap_or_default().contains("watch=true") {
        request.headers_mut().insert(ACCEPT, PROTOBUF_OR_JSON);
    }
    let response = client.send(request).await?;
    if response.headers().get(CONTENT_TYPE) != Some(&PROTOBUF) {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let message = unwrap_envelope(body.collect_bytes().await?)?;
    let json = match head.status.is_success() {
        true => serde_json::to_vec(&PodList::decode(message)?),
        false => serde_json::to_vec(&Status::decode(message)?),
    };
    Ok(Response::builder().status(head.status).body(json?.into())?)
}

fn unwrap_envelope(body: Bytes) -> Result<Bytes, BoxError> {
    let envelope = body.strip_prefix(MAGIC).ok_or("the reply is not Kubernetes protobuf")?;
    // Otherwise a reply that was cut short could pass for an empty list.
    Ok(Envelope::decode(body.slice_ref(envelope))?.raw.ok_or("the reply has no content")?)
}

/// Values stay bytes, since one pod's annotation that is not UTF-8 must not spoil the list.
type Map = BTreeMap<String, Bytes>;

fn address_only<S: Serializer>(map: &Map, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(map.get(ADDRESS).map(|value| (ADDRESS, String::from_utf8_lossy(value))))
}

fn rfc_3339<S: Serializer>(time: &Option<Time>, serializer: S) -> Result<S::Ok, S::Error> {
    let time = time.as_ref().map(|time| jiff::Timestamp::from_second(time.seconds));
    time.map(Result::unwrap_or_default).serialize(serializer)
}

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", optional, tag = "2")]
    raw: Option<Bytes>,
}

#[derive(Message, Serialize)]
struct Status {
    #[prost(string, tag = "3")]
    message: String,
    #[prost(string, tag = "4")]
    reason: String,
    #[prost(int32, tag = "6")]
    code: i32,
}

#[derive(Message, Serialize)]
struct PodList {
    #[prost(message, required, tag = "1")]
    metadata: ListMeta,
    #[prost(message, repeated, tag = "2")]
    items: Vec<Pod>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    #[prost(string, tag = "2")]
    resource_version: String,
    #[prost(string, tag = "3")]
    #[serde(skip_serializing_if = "String::is_empty")]
    r#continue: String,
}

/// Without the status, since lists select on the phase.
#[derive(Message, Serialize)]
struct Pod {
    #[prost(message, required, tag = "1")]
    metadata: ObjectMeta,
    #[prost(message, required, tag = "2")]
    spec: PodSpec,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct ObjectMeta {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(message, optional, tag = "9")]
    #[serde(serialize_with = "rfc_3339")]
    deletion_timestamp: Option<Time>,
    #[prost(btree_map = "string, bytes", tag = "12")]
    #[serde(serialize_with = "address_only")]
    annotations: Map,
}

#[derive(Message)]
struct Time {
    #[prost(int64, tag = "1")]
    seconds: i64,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    #[prost(message, repeated, tag = "2")]
    containers: Vec<Container>,
    #[prost(string, tag = "10")]
    node_name: String,
    #[prost(bool, tag = "11")]
    host_network: bool,
    #[prost(message, repeated, tag = "20")]
    init_containers: Vec<Container>,
}

#[derive(Message, Serialize)]
struct Container {
    #[prost(message, required, tag = "8")]
    resources: Resources,
}

#[derive(Message, Serialize)]
struct Resources {
    /// The quantity stays encoded, since only its presence matters.
    #[prost(btree_map = "string, bytes", tag = "1")]
    #[serde(serialize_with = "address_only")]
    limits: Map,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(tag: u32, content: &[u8]) -> Vec<u8> {
        let mut encoded = Vec::new();
        prost::encoding::bytes::encode(tag, &content.to_vec(), &mut encoded);
        encoded
    }

    #[test]
    fn a_reply_that_was_cut_short_is_never_a_list() {
        let reply = [MAGIC, &field(1, &field(2, b"PodList")), &field(2, &field(2, b""))].concat();
        let read = |length| unwrap_envelope(Bytes::copy_from_slice(&reply[..length]));
        assert_eq!(PodList::decode(read(reply.len()).unwrap()).unwrap().items.len(), 1);
        assert!((0..reply.len()).all(|length| read(length).is_err()));
    }

    #[test]
    fn an_annotation_that_is_not_utf_8_does_no_harm() {
        let annotation = |key: &str, value| field(12, &[field(1, key.as_bytes()), field(2, value)].concat());
        let encoded = [annotation("note", b"\xff"), annotation(ADDRESS, b"10.0.1.7/19")].concat();
        let metadata = serde_json::to_value(ObjectMeta::decode(&encoded[..]).unwrap()).unwrap();
        assert_eq!(metadata["annotations"], serde_json::json!({ADDRESS: "10.0.1.7/19"}));
    }
}
