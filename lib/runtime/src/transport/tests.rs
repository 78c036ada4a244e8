//! The client, on top of pools that answer from a script.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{future, io};

use axum::body::Body;
use futures::stream;
use http::header::RETRY_AFTER;
use http::{Request, Response};
use kube::Client;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::kubernetes;

const POD: &str = "/api/v1/namespaces/shop/pods/web-0";
const ANOTHER_POD: &str = "/api/v1/namespaces/mail/pods/smtp-0";

enum Reply {
    AfterSeconds(u64),
    Never,
    HeadOnly,
    Pause { code: u16, header: &'static str },
}

/// A request that left the client: through which pool, and in which second.
struct Sent {
    pool: usize,
    second: u64,
}

/// Answers at once when the script has ended.
struct Server {
    script: Mutex<VecDeque<Reply>>,
    sent: Mutex<Vec<Sent>>,
    began: Instant,
}

impl Server {
    async fn answer(self: Arc<Self>, pool: usize) -> Result<Response<Body>, Infallible> {
        self.sent.lock().push(Sent { pool, second: self.began.elapsed().as_secs() });
        let reply = self.script.lock().pop_front();
        let response = match reply {
            None => Response::new(Body::from("answer")),
            Some(Reply::AfterSeconds(seconds)) => {
                sleep(Duration::from_secs(seconds)).await;
                Response::new(Body::from("answer"))
            }
            Some(Reply::Never) => future::pending().await,
            Some(Reply::HeadOnly) => {
                Response::new(Body::from_stream(stream::pending::<io::Result<String>>()))
            }
            Some(Reply::Pause { code, header }) => {
                let head = Response::builder().status(code).header(RETRY_AFTER, header);
                head.body(Body::from("Too many requests, please try again later.\n")).unwrap()
            }
        };
        Ok(response)
    }
}

struct Rig {
    server: Arc<Server>,
    client: Client,
}

impl Rig {
    fn new(script: Vec<Reply>) -> Self {
        let script = Mutex::new(VecDeque::from(script));
        let server = Arc::new(Server { script, sent: Mutex::default(), began: Instant::now() });
        let shared = server.clone();
        let pools_opened = AtomicUsize::new(0);
        let client = super::client(move || {
            let pool = pools_opened.fetch_add(1, Ordering::Relaxed);
            let server = shared.clone();
            let service =
                tower::service_fn(move |_: Request<kube::client::Body>| server.clone().answer(pool));
            Ok(Client::new(service, "default"))
        });
        Self { server, client: client.unwrap() }
    }

    async fn call(&self, method: &str, path: &str) -> kube::Result<String> {
        let request = Request::builder().method(method).uri(path).body(Vec::new()).unwrap();
        self.client.request_text(request).await
    }

    async fn give_up_after(&self, seconds: u64) {
        assert!(timeout(Duration::from_secs(seconds), self.call("GET", POD)).await.is_err());
    }

    fn pools(&self) -> Vec<usize> {
        self.server.sent.lock().iter().map(|sent| sent.pool).collect()
    }

    fn seconds(&self) -> Vec<u64> {
        self.server.sent.lock().iter().map(|sent| sent.second).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn the_call_after_an_unanswered_or_silent_one_uses_new_connections() {
    for reply in [Reply::Never, Reply::HeadOnly] {
        let rig = Rig::new(vec![reply]);
        rig.give_up_after(5).await;
        assert_eq!(rig.call("GET", POD).await.unwrap(), "answer");
        rig.call("GET", POD).await.unwrap();
        assert_eq!(rig.pools(), [0, 1, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn slow_answers_and_impatient_callers_keep_the_connections() {
    let rig = Rig::new(vec![Reply::AfterSeconds(4), Reply::AfterSeconds(9), Reply::Never]);
    rig.call("GET", POD).await.unwrap();
    rig.call("GET", POD).await.unwrap();
    rig.give_up_after(3).await;
    rig.call("GET", POD).await.unwrap();
    assert_eq!(rig.pools(), [0, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_hangs_on_discarded_connections_does_not_discard_the_new_ones() {
    let rig = Rig::new(vec![Reply::Never, Reply::Never]);
    let impatient = async {
        rig.give_up_after(5).await;
        rig.call("GET", POD).await.unwrap();
    };
    tokio::join!(impatient, rig.give_up_after(30));
    rig.call("GET", POD).await.unwrap();
    assert_eq!(rig.pools(), [0, 0, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_told_to_pause_is_not_resent_and_the_next_of_its_kind_waits() {
    for code in [429, 503] {
        let rig = Rig::new(vec![Reply::Pause { code, header: "5" }]);
        let error = rig.call("PATCH", POD).await.unwrap_err();
        assert_eq!(kubernetes::status(&error), Some(code));
        assert_eq!(kubernetes::retry_after(&error), Some(Duration::from_secs(5)));
        rig.call("PATCH", ANOTHER_POD).await.unwrap();
        assert_eq!(rig.seconds(), [0, 5]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_delays_no_other_kind_of_request() {
    let pause = || Reply::Pause { code: 429, header: "5" };
    let rig = Rig::new(vec![pause(), pause()]);
    rig.call("PATCH", POD).await.unwrap_err();
    rig.call("GET", "/api/v1/pods?&limit=500").await.unwrap_err();
    rig.call("GET", POD).await.unwrap();
    rig.call("GET", "/api/v1/pods?&watch=true").await.unwrap();
    rig.call("PATCH", "/api/v1/nodes/win-1/status").await.unwrap();
    rig.call("PUT", "/apis/berth.internal/v1/nodeaddresspools/i-1").await.unwrap();
    assert_eq!(rig.seconds(), [0; 6]);
}

#[tokio::test(start_paused = true)]
async fn a_call_during_a_long_pause_fails_unsent_and_a_pause_ends_after_a_minute() {
    let rig = Rig::new(vec![Reply::Pause { code: 429, header: "86400" }]);
    rig.call("PATCH", POD).await.unwrap_err();
    sleep(Duration::from_secs(20)).await;
    let error = rig.call("PATCH", POD).await.unwrap_err();
    assert_eq!(kubernetes::retry_after(&error), Some(Duration::from_secs(40)));
    sleep(Duration::from_secs(38)).await;
    rig.call("PATCH", POD).await.unwrap();
    assert_eq!(rig.seconds(), [0, 60]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_not_taken_for_a_dead_connection() {
    let rig = Rig::new(vec![Reply::Pause { code: 429, header: "5" }, Reply::Never]);
    rig.call("GET", POD).await.unwrap_err();
    rig.give_up_after(6).await;
    rig.call("GET", POD).await.unwrap();
    assert_eq!(rig.pools(), [0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_header_that_is_no_number_or_comes_with_another_error_pauses_nothing() {
    let rig =
        Rig::new(vec![Reply::Pause { code: 429, header: "soon" }, Reply::Pause { code: 500, header: "5" }]);
    let overloaded = rig.call("PATCH", POD).await.unwrap_err();
    assert_eq!(kubernetes::retry_after(&overloaded), Some(Duration::ZERO));
    let failed = rig.call("PATCH", POD).await.unwrap_err();
    assert_eq!(kubernetes::retry_after(&failed), None);
    rig.call("PATCH", POD).await.unwrap();
    assert_eq!(rig.seconds(), [0; 3]);
}
