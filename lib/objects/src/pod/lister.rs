//! Lists the pods of all namespaces, as protobuf where the API server will send that.
//!
//! Reading every pod is the largest cost of a start, and protobuf is cheaper than JSON both to write and to
//! read. Compressed, a page also comes in a few reads instead of one for each pod. Watches and reads of one pod
//! are small, and stay JSON.

use std::io::Read;

use berth_runtime::kubernetes::{Lister, Page};
use flate2::bufread::GzDecoder;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use kube::api::{ListParams, Request};
use kube::client::Body;
use kube::core::Status;
use kube::{Client, Error};
use prost::bytes::Bytes;

use super::facts::PodFacts;
use super::json::SlimPod;
use super::protobuf;

const ALL_PODS: &str = "/api/v1/pods";
const GZIP: &str = "gzip";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const PROTOBUF_OR_JSON: &str = "application/vnd.kubernetes.protobuf, application/json";

pub struct PodLister {
    client: Client,
}

impl PodLister {
    pub fn new(client: Client) -> Self {
        Self { client }
    }
}

impl Lister for PodLister {
    type Item = PodFacts;

    async fn page(&self, params: &ListParams) -> kube::Result<Page<PodFacts>> {
        let mut request = Request::new(ALL_PODS).list(params).map_err(Error::BuildRequest)?;
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(PROTOBUF_OR_JSON));
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static(GZIP));
        let response = self.client.send(request.map(Body::from)).await?;
        let code = response.status();
        let is_protobuf = response.headers().get(CONTENT_TYPE).is_some_and(|value| value == PROTOBUF);
        let is_compressed = response.headers().get(CONTENT_ENCODING).is_some_and(|value| value == GZIP);
        let mut body = response.into_body().collect_bytes().await?;
        if is_compressed {
            body = inflate(&body).map_err(Error::ReadEvents)?;
        }
        if is_protobuf { read_protobuf(code, body) } else { read_json(code, body) }
    }
}

fn inflate(compressed: &[u8]) -> std::io::Result<Bytes> {
    let mut body = Vec::new();
    GzDecoder::new(compressed).read_to_end(&mut body)?;
    Ok(body.into())
}

fn read_protobuf(code: StatusCode, body: Bytes) -> kube::Result<Page<PodFacts>> {
    if !code.is_success() {
        let status = protobuf::status(body).map_err(Error::Service)?;
        return Err(Error::Api(status.boxed()));
    }
    protobuf::page(body).map_err(Error::Service)
}

fn read_json(code: StatusCode, body: Bytes) -> kube::Result<Page<PodFacts>> {
    let text = String::from_utf8_lossy(&body);
    if code.is_client_error() || code.is_server_error() {
        return Err(Error::Api(json_status(code, &text).boxed()));
    }
    Page::from_json::<SlimPod>(&text)
}

/// A proxy may answer in plain text. That gets the reason which kube gives it in every other call.
fn json_status(code: StatusCode, text: &str) -> Status {
    match serde_json::from_str(text) {
        Ok(status) => status,
        Err(_) => Status::failure(text.trim(), "Failed to parse error data").with_code(code.as_u16()),
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http::Response;
    use kube::Api;
    use serde_json::json;

    use super::*;
    use crate::pod::protobuf::encode::{field, number, reply};

    const JSON: &str = "application/json";

    /// A client whose every request gets this reply, unless it does not accept protobuf where that is sent.
    fn client(code: u16, content_type: &'static str, body: Vec<u8>) -> Client {
        let answer = move |request: http::Request<Body>| {
            let accepted = request.headers().get(ACCEPT).map_or(JSON, |value| value.to_str().unwrap());
            let is_acceptable = content_type != PROTOBUF || accepted.contains(PROTOBUF);
            let head = Response::builder().status(if is_acceptable { code } else { 406 });
            let response = head.header(CONTENT_TYPE, content_type).body(Body::from(body.clone())).unwrap();
            std::future::ready(Ok::<_, Infallible>(response))
        };
        Client::new(tower::service_fn(answer), "default")
    }

    async fn list(client: Client) -> kube::Result<Page<PodFacts>> {
        PodLister::new(client).page(&ListParams::default()).await
    }

    fn status_of(error: Error) -> Status {
        let Error::Api(status) = error else { panic!("not the API server's error: {error}") };
        *status
    }

    #[tokio::test]
    async fn a_compressed_page_is_read_and_one_that_was_cut_short_is_an_error() {
        let mut compressed = Vec::new();
        flate2::read::GzEncoder::new(&json_page()[..], Default::default())
            .read_to_end(&mut compressed)
            .unwrap();
        let sending = |body: Vec<u8>| {
            let answer = move |request: http::Request<Body>| {
                assert_eq!(request.headers()[ACCEPT_ENCODING], GZIP);
                std::future::ready(
                    Response::builder().header(CONTENT_ENCODING, GZIP).body(Body::from(body.clone())),
                )
            };
            Client::new(tower::service_fn(answer), "default")
        };
        assert_eq!(&*list(sending(compressed.clone())).await.unwrap().items[0].name, "web-0");
        compressed.pop();
        assert!(list(sending(compressed)).await.is_err());
    }

    fn json_page() -> Vec<u8> {
        let metadata = json!({"resourceVersion": "5", "continue": "next"});
        let items = json!([{"metadata": {"name": "web-0"}}]);
        json!({"apiVersion": "v1", "kind": "PodList", "metadata": metadata, "items": items})
            .to_string()
            .into()
    }

    #[tokio::test]
    async fn a_page_reads_the_same_in_protobuf_and_in_json() {
        let metadata = [field(2, b"5"), field(3, b"next")].concat();
        let pod = field(1, &field(1, b"web-0"));
        let protobuf_page = reply("PodList", &[field(1, &metadata), field(2, &pod)].concat());
        for server in [client(200, PROTOBUF, protobuf_page), client(200, JSON, json_page())] {
            let page = list(server).await.unwrap();
            let names: Vec<_> = page.items.iter().map(|pod| &*pod.name).collect();
            assert_eq!(names, ["web-0"]);
            assert_eq!(page.resource_version, "5");
            assert_eq!(page.continue_token, "next");
        }
    }

    #[tokio::test]
    async fn an_error_in_protobuf_keeps_its_code_reason_and_message() {
        let content = [field(2, b"Failure"), field(3, b"too old"), field(4, b"Expired"), number(6, 410)];
        let server = client(410, PROTOBUF, reply("Status", &content.concat()));
        let status = status_of(list(server).await.unwrap_err());
        assert_eq!(status.code, 410);
        assert_eq!(status.reason, "Expired");
        assert_eq!(status.message, "too old");
    }

    #[tokio::test]
    async fn an_error_in_json_or_plain_text_reads_as_in_any_other_call() {
        let in_json = json!({"code": 403, "reason": "Forbidden", "message": "no"}).to_string();
        for server in [client(403, JSON, in_json.into()), client(404, "text/plain", b"no route\n".to_vec())] {
            let by_kube = Api::<SlimPod>::all(server.clone()).list(&ListParams::default()).await.unwrap_err();
            assert_eq!(status_of(list(server).await.unwrap_err()), status_of(by_kube));
        }
    }

    #[tokio::test]
    async fn a_json_reply_that_was_cut_short_is_never_a_list() {
        let whole = json_page();
        for length in 0..whole.len() {
            assert!(list(client(200, JSON, whole[..length].to_vec())).await.is_err());
        }
    }
}
