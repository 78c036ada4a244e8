//! The pauses that the API server asks for with `Retry-After`, one for each kind of request.
//!
//! kube drops a failed reply's headers, and API Priority and Fairness puts the delay nowhere else. So such a
//! reply becomes an error here, with the delay in `details.retry_after_seconds`.

use std::collections::HashMap;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use http::header::RETRY_AFTER;
use http::{Method, Request, Response, StatusCode};
use kube::core::Status;
use kube::core::response::StatusDetails;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// A header that asks for more, by mistake, must not stop the process for hours.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A longer wait would use up the caller's deadline, and the caller would report a timeout instead of the
/// overload. So a call that would have to wait longer fails at once, unsent.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

const LARGEST_STATUS: usize = 64 * 1024;

/// A verb and a resource, which is how a FlowSchema tells one user's requests apart. So a pause of pod
/// patches delays neither pod watches nor ledger writes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Kind {
    method: Method,
    group: String,
    resource: String,
    names_an_object: bool,
    is_watch: bool,
}

impl Kind {
    pub fn of<B>(request: &Request<B>) -> Self {
        let segments: Vec<&str> = request.uri().path().split('/').filter(|part| !part.is_empty()).collect();
        let (group, in_group) = match segments.as_slice() {
            ["apis", group, _version, rest @ ..] => (*group, rest),
            ["api", _version, rest @ ..] => ("", rest),
            other => ("", other),
        };
        let from_resource = match in_group {
            ["namespaces", _namespace, rest @ ..] if !rest.is_empty() => rest,
            other => other,
        };
        let query = request.uri().query().unwrap_or_default();
        Self {
            method: request.method().clone(),
            group: group.to_owned(),
            resource: from_resource.first().copied().unwrap_or_default().to_owned(),
            names_an_object: from_resource.len() > 1,
            is_watch: query.split('&').any(|pair| pair == "watch=true"),
        }
    }
}

/// When each kind's latest pause ends.
#[derive(Default)]
pub struct Pauses(Mutex<HashMap<Kind, Instant>>);

impl Pauses {
    /// Returns once a request of this kind may be sent, or fails with 429 if that is not soon.
    pub async fn wait_out(&self, kind: &Kind) -> kube::Result<()> {
        let give_up = Instant::now() + LONGEST_WAIT;
        // The reply to a call in flight may lengthen the pause meanwhile.
        while let Some(end) = self.end_of_pause(kind) {
            if end > give_up {
                let message = "the API server is overloaded, and has asked for a pause".to_owned();
                let status = Status { message, ..Status::default() };
                return Err(overload(StatusCode::TOO_MANY_REQUESTS, status, end - Instant::now()));
            }
            sleep_until(end).await;
        }
        Ok(())
    }

    /// Passes the reply on, unless it asks for a pause.
    pub async fn obey(&self, kind: Kind, response: Response<Body>) -> kube::Result<Response<Body>> {
        let Some(pause) = requested_pause(&response) else { return Ok(response) };
        self.extend(kind, Instant::now() + pause);
        let code = response.status();
        let body = to_bytes(response.into_body(), LARGEST_STATUS).await.unwrap_or_default();
        let status = match serde_json::from_slice::<Status>(&body) {
            Ok(status) => status,
            Err(_) => Status { message: code.to_string(), ..Status::default() },
        };
        Err(overload(code, status, pause))
    }

    fn end_of_pause(&self, kind: &Kind) -> Option<Instant> {
        let end = *self.0.lock().get(kind)?;
        if end > Instant::now() { Some(end) } else { None }
    }

    fn extend(&self, kind: Kind, end: Instant) {
        let mut ends = self.0.lock();
        let latest = ends.entry(kind).or_insert(end);
        *latest = end.max(*latest);
    }
}

/// The API server gives the delay in seconds, never as a date.
fn requested_pause(response: &Response<Body>) -> Option<Duration> {
    if !matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        return None;
    }
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok()?;
    Some(Duration::from_secs(seconds).min(LONGEST_PAUSE))
}

fn overload(code: StatusCode, status: Status, pause: Duration) -> kube::Error {
    let details = StatusDetails {
        name: String::new(),
        group: String::new(),
        kind: String::new(),
        uid: String::new(),
        causes: Vec::new(),
        retry_after_seconds: pause.as_secs_f64().ceil() as u32,
    };
    kube::Error::Api(status.with_code(code.as_u16()).with_details(details).boxed())
}
