//! Sends a ledger to the API server, and asks of it as little as it can. Every pod waits for one such write.

use std::sync::atomic::{AtomicBool, Ordering};

use berth_platform::{kubernetes, slim};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use kube::api::ObjectMeta;
use kube::{Client, Resource, ResourceExt};
use serde::Deserialize;

use super::schema::{NodeAddressPool, Seal};

const JSON: &str = "application/json";
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

pub struct Writer {
    client: Client,
    /// An older CRD drops the seal, which only a whole reply shows. While this is set, none is asked for.
    crd_keeps_seals: AtomicBool,
}

/// What the API server has stored.
pub struct Written {
    pub metadata: ObjectMeta,
    pub seal: Option<Seal>,
}

#[derive(Deserialize)]
struct Reply {
    #[serde(deserialize_with = "slim::metadata")]
    metadata: ObjectMeta,
    #[serde(default)]
    status: ReplyStatus,
}

#[derive(Default, Deserialize)]
struct ReplyStatus {
    seal: Option<Seal>,
}

impl Writer {
    pub fn new(client: Client) -> Self {
        Self { client, crd_keeps_seals: AtomicBool::new(false) }
    }

    /// The watch has shown a ledger. If that has no seal, the CRD may have been rolled back.
    pub fn note_seal(&self, is_there: bool) {
        self.crd_keeps_seals.fetch_and(is_there, Ordering::Relaxed);
    }

    /// Creates the ledger, or replaces the version that it names.
    pub async fn write(&self, ledger: &mut NodeAddressPool) -> kube::Result<Written> {
        // One empty entry tells the API server to track no field managers, which nothing reads.
        ledger.metadata.managed_fields = Some(vec![Default::default()]);
        if self.crd_keeps_seals.load(Ordering::Relaxed) {
            let reply = self.send(ledger, ONLY_METADATA).await?;
            return Ok(Written { metadata: reply.metadata, seal: ledger.seal().cloned() });
        }
        let reply = self.send(ledger, JSON).await?;
        self.crd_keeps_seals.store(reply.status.seal.is_some(), Ordering::Relaxed);
        Ok(Written { metadata: reply.metadata, seal: reply.status.seal })
    }

    async fn send(&self, ledger: &NodeAddressPool, accept: &str) -> kube::Result<Reply> {
        let ledgers = NodeAddressPool::url_path(&(), None);
        let (method, path) = match ledger.metadata.resource_version {
            Some(_) => (Method::PUT, format!("{ledgers}/{}", ledger.name_any())),
            None => (Method::POST, ledgers),
        };
        // By default the API server looks for unknown and repeated fields, only to warn of them.
        let request = Request::builder()
            .method(method)
            .uri(format!("{path}?fieldValidation=Ignore"))
            .header(CONTENT_TYPE, JSON)
            .header(ACCEPT, accept)
            .body(serde_json::to_vec(ledger).map_err(kube::Error::SerdeError)?)
            .map_err(kube::Error::HttpError)?;
        kubernetes::call(self.client.request(request)).await
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::Arc;

    use http::Response;
    use kube::client::Body;
    use parking_lot::Mutex;
    use serde_json::{Value, json};

    use super::*;

    const SEALED: &str = include_str!("../../tests/samples/v1alpha1-sealed.json");

    #[derive(Default)]
    struct ApiServer {
        drops_seals: bool,
        whole_replies: usize,
    }

    impl ApiServer {
        fn reply(&mut self, request: &Request<Body>) -> Value {
            let mut stored: Value = serde_json::from_str(SEALED).unwrap();
            if request.headers()[ACCEPT] == ONLY_METADATA {
                return json!({"metadata": stored["metadata"]});
            }
            self.whole_replies += 1;
            if self.drops_seals {
                stored["status"]["seal"].take();
            }
            stored
        }
    }

    #[tokio::test]
    async fn whole_replies_are_asked_for_only_while_the_crd_may_drop_seals() {
        let server = Arc::new(Mutex::new(ApiServer::default()));
        let serving = server.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let body = serving.lock().reply(&request).to_string().into_bytes();
            std::future::ready(Ok::<_, Infallible>(Response::new(Body::from(body))))
        });
        let writer = Writer::new(Client::new(service, "default"));
        let is_sealed = async || {
            let written = writer.write(&mut serde_json::from_str(SEALED).unwrap()).await;
            written.unwrap().seal.is_some()
        };
        for _ in 0..3 {
            assert!(is_sealed().await);
            writer.note_seal(true);
        }
        assert_eq!(server.lock().whole_replies, 1);

        server.lock().drops_seals = true;
        writer.note_seal(false);
        for _ in 0..3 {
            assert!(!is_sealed().await);
        }
    }
}
