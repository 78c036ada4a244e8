//! The question that follows a long time without a leader: can anyone else have run meanwhile?

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::{Instant, timeout};

use crate::backoff;

/// Room for a few slow calls, yet short enough that a standby that waits for them stays healthy.
const DEADLINE: Duration = Duration::from_secs(30);

type Ask = dyn Fn(Instant) -> BoxFuture<'static, anyhow::Result<bool>> + Send + Sync;

/// Answers true if no other controller can have run since a given time.
#[derive(Clone)]
pub struct GapCheck(Arc<Ask>);

impl GapCheck {
    pub fn new<F>(ask: impl Fn(Instant) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<bool>> + Send + 'static,
    {
        Self(Arc::new(move |since: Instant| ask(since).boxed()))
    }

    pub async fn ask(&self, since: Instant) -> anyhow::Result<bool> {
        let answer = timeout(DEADLINE, (self.0)(since)).await;
        answer.context("the check for other controllers did not end in time")?
    }

    pub async fn ask_until_answered(self, since: Instant) -> bool {
        backoff::until_answered("cannot tell whether another controller has run", || self.ask(since)).await
    }
}
