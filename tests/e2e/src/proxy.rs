//! A proxy in front of the API server that can refuse, delay or hold a request, and lose, cut or silence a
//! reply.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures::{StreamExt, future, stream};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// With the query.
    pub path: String,
}

impl Request {
    pub fn is(&self, method: &str, path_part: &str) -> bool {
        self.method == method && self.path.contains(path_part)
    }
}

#[derive(Clone, Debug)]
pub enum Fate {
    Pass,
    Refuse(StatusCode),
    /// Refused as API Priority and Fairness does it: 429, with this `Retry-After` in whole seconds.
    Overloaded(Duration),
    /// Passes after this long, even if the client has given up by then.
    Delay(Duration),
    /// Passes once the token is cancelled.
    Hold(CancellationToken),
    /// It reaches the API server, but the client hears of a failure.
    LoseReply,
    /// The reply ends when the token is cancelled.
    CutAt(CancellationToken),
    /// The reply stays open, but carries nothing once the token is cancelled.
    SwallowAt(CancellationToken),
}

type Rule = Box<dyn FnMut(&mut Request) -> Fate + Send>;

struct Shared {
    upstream: String,
    client: reqwest::Client,
    rule: Mutex<Rule>,
    seen: Mutex<Vec<(Request, Option<StatusCode>)>>,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
    _server: JoinSet<std::io::Result<()>>,
}

impl Proxy {
    pub(crate) async fn start(upstream: &str, certificate: &Path) -> Self {
        let trusted = reqwest::Certificate::from_pem(&std::fs::read(certificate).unwrap()).unwrap();
        let shared = Arc::new(Shared {
            upstream: upstream.to_owned(),
            client: reqwest::Client::builder().no_proxy().tls_certs_only([trusted]).build().unwrap(),
            rule: Mutex::new(Box::new(|_| Fate::Pass)),
            seen: Mutex::default(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut server = JoinSet::new();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().fallback(handle).with_state(shared.clone());
        server.spawn(axum::serve(listener, routes).into_future());
        Self { url, shared, _server: server }
    }

    /// Decides the fate of each later request, and may rewrite it.
    pub fn rule(&self, rule: impl FnMut(&mut Request) -> Fate + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    /// Gives `fate` to later requests with this method and this text in their path.
    pub fn strike(&self, method: &'static str, path_part: &'static str, fate: Fate) {
        self.rule(move |request| if request.is(method, path_part) { fate.clone() } else { Fate::Pass });
    }

    pub fn behave(&self) {
        self.rule(|_| Fate::Pass);
    }

    /// Every request so far, with its status once it has one.
    pub fn seen(&self) -> Vec<(Request, Option<StatusCode>)> {
        self.shared.seen.lock().clone()
    }

    pub fn count(&self, method: &str, path_part: &str) -> usize {
        self.shared.seen.lock().iter().filter(|(request, _)| request.is(method, path_part)).count()
    }
}

async fn handle(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let mut request = Request { method, path: uri.to_string() };
    let fate = (shared.rule.lock())(&mut request);
    let index = {
        let mut seen = shared.seen.lock();
        seen.push((request.clone(), None));
        seen.len() - 1
    };
    let sending = shared.client.request(request.method, shared.upstream.clone() + &request.path);
    // Spawned, so that a held request still reaches the API server after its client has given up.
    let relaying = tokio::spawn(async move {
        let response = relay(sending.headers(headers).body(body), fate).await.unwrap_or_else(error_response);
        shared.seen.lock()[index].1 = Some(response.status());
        response
    });
    relaying.await.unwrap_or_else(|_| error_response(StatusCode::BAD_GATEWAY))
}

async fn relay(request: reqwest::RequestBuilder, fate: Fate) -> Result<Response, StatusCode> {
    match &fate {
        Fate::Refuse(status) => return Err(*status),
        Fate::Overloaded(retry_after) => return Ok(overloaded_response(*retry_after)),
        Fate::Delay(delay) => tokio::time::sleep(*delay).await,
        Fate::Hold(released) => released.cancelled().await,
        _ => {}
    }
    let reply = request.send().await.or(Err(StatusCode::BAD_GATEWAY))?;
    let passed_on = |name: &header::HeaderName| Some((name.clone(), reply.headers().get(name)?.clone()));
    let headers: HeaderMap =
        [header::CONTENT_TYPE, header::CONTENT_ENCODING].iter().filter_map(passed_on).collect();
    let status = reply.status();
    let chunks = reply.bytes_stream();
    let body = match fate {
        Fate::LoseReply => return Err(StatusCode::GATEWAY_TIMEOUT),
        Fate::CutAt(cut) => Body::from_stream(chunks.take_until(cut.cancelled_owned())),
        Fate::SwallowAt(from) => {
            let audible = chunks.take_until(from.clone().cancelled_owned());
            let silence = stream::pending().take_until(async move {
                if from.is_cancelled() {
                    future::pending().await
                }
            });
            Body::from_stream(audible.chain(silence))
        }
        _ => Body::from_stream(chunks),
    };
    Ok((status, headers, body).into_response())
}

/// The body is plain text and no Status, so only the header says when to come back.
fn overloaded_response(retry_after: Duration) -> Response {
    let headers = [(header::RETRY_AFTER, retry_after.as_secs().to_string())];
    (StatusCode::TOO_MANY_REQUESTS, headers, "Too many requests, please try again later.\n").into_response()
}

fn error_response(status: StatusCode) -> Response {
    let body = json!({"kind": "Status", "status": "Failure", "message": "struck by the proxy", "code": status.as_u16()});
    (status, Json(body)).into_response()
}
