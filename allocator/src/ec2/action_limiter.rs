//! One EC2 action: its budget, the queue for its tokens, and the bookkeeping around each call.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use berth_pool::{Budget, Failure, Priority, Ticket, TokenQueue, Turn};
use berth_runtime::backoff;
use berth_runtime::metrics::{Label, Metrics};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::failure::{Ec2Error, classify, quote};
use crate::quota::Quota;
use crate::{clock, diagnosis};

const LONGEST_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct LimiterMetrics {
    call_seconds: Family<Label, Histogram>,
    queue_seconds: Family<Label, Histogram>,
    throttles: Family<Label, Counter>,
    failures: Family<Label, Counter>,
    errors: Family<Label, Counter>,
}

impl LimiterMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let seconds = || {
            Family::<Label, Histogram>::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.01, 2.0, 14))
            })
        };
        Self {
            call_seconds: metrics.register(
                "berth_ec2_call_seconds",
                "Time that EC2 took to answer each `action`",
                seconds(),
            ),
            queue_seconds: metrics.register(
                "berth_ec2_queue_seconds",
                "Time that each `action` waited for Berth's own rate limit",
                seconds(),
            ),
            throttles: metrics.add("berth_ec2_throttles", "Calls that EC2 throttled, by `action`"),
            failures: metrics.add("berth_ec2_failures", "Calls that failed for any cause, by `action`"),
            errors: metrics
                .add("berth_ec2_errors", "Failures other than throttling and a full subnet, by `action`"),
        }
    }
}

pub struct ActionLimiter {
    quota: Quota,
    action: &'static str,
    metrics: LimiterMetrics,
    /// Each holder of a ticket has the signal that tells it that it is now first.
    tokens: Mutex<TokenQueue<Arc<Notify>>>,
}

/// A place in the queue. Dropping it gives the place up, and wakes whoever is then first.
struct Place<'a> {
    limiter: &'a ActionLimiter,
    ticket: Ticket,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Some(next) = self.limiter.tokens.lock().leave(self.ticket) {
            next.notify_one();
        }
    }
}

/// One reply to a paged Describe.
pub struct Page<T> {
    items: Vec<T>,
    /// `None` on the last page.
    next_token: Option<String>,
}

impl<T> Page<T> {
    pub fn new(items: Option<Vec<T>>, next_token: Option<String>) -> Self {
        Self { items: items.unwrap_or_default(), next_token: next_token.filter(|token| !token.is_empty()) }
    }
}

impl ActionLimiter {
    pub fn new(quota: Quota, metrics: &LimiterMetrics) -> Self {
        let Quota { action, burst, rate } = quota;
        let budget = Budget::new(burst, rate, clock::now());
        // Export the counters at zero, or a query for their rate would miss the first failure.
        for counters in [&metrics.throttles, &metrics.failures, &metrics.errors] {
            counters.get_or_create_owned(&[("action", action)]);
        }
        Self { quota, action, metrics: metrics.clone(), tokens: Mutex::new(TokenQueue::new(budget)) }
    }

    /// Waits for a token: by priority, then in order of arrival.
    pub async fn token(&self, priority: Priority) {
        let queued = Instant::now();
        let is_first = Arc::new(Notify::new());
        let place = Place { limiter: self, ticket: self.tokens.lock().join(priority, is_first.clone()) };
        loop {
            let turn = self.tokens.lock().ask(place.ticket, clock::now());
            match turn {
                Turn::Granted => break,
                Turn::RefillAt(refilled) => sleep_until(clock::instant(refilled)).await,
                Turn::Behind => is_first.notified().await,
            }
        }
        self.note_queued(queued.elapsed());
    }

    /// A full bucket, for a caller that queues by itself.
    pub fn budget(&self) -> Budget {
        Budget::new(self.quota.burst, self.quota.rate, clock::now())
    }

    pub fn note_queued(&self, time: Duration) {
        self.metrics.queue_seconds.get_or_create(&self.label()).observe(time.as_secs_f64());
    }

    pub fn span(&self) -> Span {
        tracing::info_span!(
            "ec2",
            otel.name = format!("EC2.{}", self.action),
            otel.kind = "client",
            rpc.system = "aws-api",
            rpc.service = "EC2",
            rpc.method = self.action,
            otel.status_code = Empty,
            error.type = Empty,
        )
    }

    /// Sends one request. Take a token first.
    pub async fn send<T, E>(
        &self,
        span: Span,
        request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    ) -> Result<T, Ec2Error>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let action = self.action;
        let began = Instant::now();
        let reply = request.instrument(span.clone()).await;
        self.metrics.call_seconds.get_or_create(&self.label()).observe(began.elapsed().as_secs_f64());
        let error = match reply {
            Ok(reply) => {
                self.tokens.lock().budget.call_ended(None, clock::now());
                return Ok(reply);
            }
            Err(error) => error,
        };
        let failure = classify(&error);
        self.tokens.lock().budget.call_ended(Some(failure), clock::now());
        self.metrics.failures.get_or_create(&self.label()).inc();
        span.record("otel.status_code", "error");
        span.record("error.type", error.code().unwrap_or("_OTHER"));
        if matches!(failure, Failure::Denied | Failure::Rejected | Failure::Unknown) {
            self.metrics.errors.get_or_create(&self.label()).inc();
        }
        let detail = quote(&error);
        match failure {
            Failure::Throttled => _ = self.metrics.throttles.get_or_create(&self.label()).inc(),
            Failure::Denied => {
                span.in_scope(|| tracing::error!(detail, "{}", diagnosis::denied(action).message))
            }
            _ => span.in_scope(|| tracing::warn!(action, code = error.code(), detail, "EC2 call failed")),
        }
        Err(Ec2Error { action, failure })
    }

    /// Fetches every page, each with a token of its own.
    pub async fn pages<P, T, E, F>(
        &self,
        priority: Priority,
        fetch: impl Fn(Option<String>) -> F,
        open: impl Fn(P) -> Page<T>,
    ) -> Result<Vec<T>, Ec2Error>
    where
        F: Future<Output = Result<P, SdkError<E, HttpResponse>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let mut items = Vec::new();
        self.visit_pages(priority, 0, fetch, open, |item| items.push(item)).await?;
        Ok(items)
    }

    /// Like [`Self::pages`], but keeps no page. One that is throttled or goes unanswered has so many `retries`.
    pub async fn visit_pages<P, T, E, F>(
        &self,
        priority: Priority,
        retries: u32,
        fetch: impl Fn(Option<String>) -> F,
        open: impl Fn(P) -> Page<T>,
        mut visit: impl FnMut(T),
    ) -> Result<(), Ec2Error>
    where
        F: Future<Output = Result<P, SdkError<E, HttpResponse>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let mut next_token = None;
        let mut failures = 0;
        loop {
            self.token(priority).await;
            let page = match self.send(self.span(), fetch(next_token.clone())).await {
                Ok(reply) => open(reply),
                Err(Ec2Error { failure: Failure::Throttled | Failure::Unknown, .. })
                    if failures < retries =>
                {
                    failures += 1;
                    sleep(backoff::delay(failures, LONGEST_RETRY)).await;
                    continue;
                }
                Err(error) => return Err(error),
            };
            failures = 0;
            page.items.into_iter().for_each(&mut visit);
            // A page may be empty and not the last.
            next_token = page.next_token;
            if next_token.is_none() {
                return Ok(());
            }
        }
    }

    fn label(&self) -> Label {
        [("action", self.action)]
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn waiting_pods_overtake_a_top_up_that_queued_first() {
        let limiter = ActionLimiter::new(
            Quota { burst: 2, ..crate::quota::ASSIGN },
            &LimiterMetrics::new(&Metrics::default()),
        );
        while limiter.token(Priority::WaitingPods).now_or_never().is_some() {}
        let order = Mutex::new(Vec::new());
        let take = async |priority| {
            limiter.token(priority).await;
            order.lock().push(priority);
        };
        tokio::join!(take(Priority::TopUp), take(Priority::WaitingPods), take(Priority::WaitingPods));
        assert_eq!(*order.lock(), [Priority::WaitingPods, Priority::WaitingPods, Priority::TopUp]);
    }
}
