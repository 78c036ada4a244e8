//! A client's connections, which are all discarded when one of them falls silent.
//!
//! Connections die together, as when a load balancer forgets them. kube speaks HTTP/1.1, so a busy process
//! has dozens of idle ones, and each would cost a call its whole deadline. kube offers no way to reach its
//! pool, so the client that owns the pool is replaced. Calls in flight go on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use futures::{TryStreamExt, stream};
use http::{Request, Response};
use kube::Client;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Longer than the 4 s that a slow API server may take, and shorter than the deadline of a Lease call.
const SUSPECT_AFTER: Duration = Duration::from_millis(4500);

type Open = Box<dyn Fn() -> kube::Result<Client> + Send + Sync>;

pub struct Connections {
    /// Makes a client that has no connections yet.
    open: Open,
    pool: Mutex<Pool>,
}

#[derive(Clone)]
struct Pool {
    client: Client,
    suspicion: Suspicion,
}

impl Pool {
    fn new(client: Client) -> Self {
        Self { client, suspicion: Suspicion::default() }
    }
}

impl Connections {
    pub fn new(first: Client, open: Open) -> Self {
        Self { open, pool: Mutex::new(Pool::new(first)) }
    }

    pub async fn send(&self, request: Request<kube::client::Body>) -> kube::Result<Response<Body>> {
        let Pool { client, suspicion } = self.trusted_pool()?;
        let response = suspicion.raise_unless_answered(client.send(request)).await?;
        Ok(response.map(|body| guard_body(Body::new(body), suspicion)))
    }

    fn trusted_pool(&self) -> kube::Result<Pool> {
        let mut pool = self.pool.lock();
        if pool.suspicion.is_raised() {
            *pool = Pool::new((self.open)()?);
            tracing::info!("a call to the API server went unanswered, so new connections are used");
        }
        Ok(pool.clone())
    }
}

/// A connection can also die after the reply's head, as it does under a watch.
fn guard_body(body: Body, suspicion: Suspicion) -> Body {
    let next_chunk = move |mut chunks: BodyDataStream| {
        let suspicion = suspicion.clone();
        async move {
            let chunk = suspicion.raise_unless_answered(chunks.try_next()).await?;
            Ok::<_, axum::Error>(chunk.map(|chunk| (chunk, chunks)))
        }
    };
    Body::from_stream(stream::try_unfold(body.into_data_stream(), next_chunk))
}

/// Whether one pool's connections may be dead. Each pool has its own, so the calls that still hang on a
/// discarded pool do not discard its successor.
#[derive(Clone, Default)]
struct Suspicion(Arc<AtomicBool>);

impl Suspicion {
    fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Raises the suspicion if `answer` fails, or is dropped by its caller, after a long wait.
    async fn raise_unless_answered<T, E>(&self, answer: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let mut wait = Wait { suspicion: self, since: Instant::now(), is_answered: false };
        let outcome = answer.await;
        if outcome.is_ok() {
            wait.note_answer();
        }
        outcome
    }
}

struct Wait<'a> {
    suspicion: &'a Suspicion,
    since: Instant,
    is_answered: bool,
}

impl Wait<'_> {
    fn note_answer(&mut self) {
        self.is_answered = true;
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if !self.is_answered && self.since.elapsed() >= SUSPECT_AFTER {
            self.suspicion.0.store(true, Ordering::Relaxed);
        }
    }
}
