//! Counts and logs each time that a caller reaches one of the API's limits.

use std::time::Duration;

use berth_proto::Refusal;
use berth_proto::v1::Reason;
use berth_runtime::metrics::{Label, Metrics};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::time::Instant;

/// A caller can be refused thousands of times a second, which would flood the log.
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Tallies(Family<Label, Counter>);

impl Tallies {
    pub fn register(metrics: &Metrics) -> Self {
        Self(metrics.add("berth_api_limit_hits", "Times that a caller reached each `limit` of the API"))
    }

    pub fn of(&self, limit: &'static str) -> Tally {
        let hits = self.0.get_or_create(&[("limit", limit)]).clone();
        Tally { limit, hits, logged_at: Mutex::new(None) }
    }
}

/// The hits of one limit.
pub struct Tally {
    limit: &'static str,
    hits: Counter,
    logged_at: Mutex<Option<Instant>>,
}

impl Tally {
    pub fn record(&self, message: &str) {
        self.hits.inc();
        let mut logged_at = self.logged_at.lock();
        if logged_at.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
            *logged_at = Some(Instant::now());
            tracing::warn!(limit = self.limit, "{message}");
        }
    }

    pub fn refuse(&self, message: String) -> Refusal {
        self.record(&message);
        Refusal::new(Reason::LimitExceeded, message)
    }

    #[cfg(test)]
    pub fn hits(&self) -> u64 {
        self.hits.get()
    }
}
