//! The metrics registry, and the HTTP routes for metrics and probes.

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use parking_lot::Mutex;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::{Metric, Registry};

use crate::health::Health;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// One label, from a closed set of values.
pub type Label = [(&'static str, &'static str); 1];

/// A count for each value of a label.
pub type Series = Vec<(String, usize)>;

/// A count for each combination of the values of several labels.
pub type SeriesBy<const N: usize> = Vec<([String; N], usize)>;

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Registry>>);

impl Metrics {
    pub fn register<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.0.lock().register(name, help, metric.clone());
        metric
    }

    pub fn add<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        self.register(name, help, M::default())
    }

    /// A gauge whose series are worked out at each scrape, so that none outlives what it counts.
    pub fn derive<F>(&self, name: &str, help: &str, label: &'static str, read: F)
    where
        F: Fn() -> Series + Send + Sync + 'static,
    {
        let read = move || read().into_iter().map(|(value, count)| ([value], count)).collect();
        self.derive_by(name, help, [label], read);
    }

    /// Like [`Self::derive`], with any number of labels.
    pub fn derive_by<const N: usize, F>(&self, name: &str, help: &str, labels: [&'static str; N], read: F)
    where
        F: Fn() -> SeriesBy<N> + Send + Sync + 'static,
    {
        self.0.lock().register(name, help, Derived { labels, read: Box::new(read) });
    }

    pub(crate) fn routes(&self, health: &Health) -> Router {
        let registry = self.0.clone();
        let metrics = async move || {
            let mut body = String::new();
            text::encode(&mut body, &registry.lock()).or(Err(StatusCode::INTERNAL_SERVER_ERROR))?;
            Ok::<_, StatusCode>(([(header::CONTENT_TYPE, OPEN_METRICS)], body))
        };
        let liveness = health.clone();
        let healthz = async move || match liveness.stalled_loop() {
            None => (StatusCode::OK, "ok\n".to_owned()),
            Some(name) => (StatusCode::SERVICE_UNAVAILABLE, format!("the {name} loop has stalled\n")),
        };
        let readiness = health.clone();
        let readyz = async move || {
            if readiness.is_ready() {
                (StatusCode::OK, "ok\n")
            } else {
                (StatusCode::SERVICE_UNAVAILABLE, "still reading from the API server\n")
            }
        };
        Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get(healthz))
            .route("/readyz", get(readyz))
    }
}

/// A counter under exactly its given name. OpenMetrics would append `_total` to a typed one, and
/// the names kept from the VPC resource controller do not end in that.
#[derive(Clone, Debug, Default)]
pub struct ExactCounter(Counter);

impl ExactCounter {
    pub fn inc(&self) {
        self.0.inc();
    }
}

impl TypedMetric for ExactCounter {
    const TYPE: MetricType = MetricType::Unknown;
}

impl EncodeMetric for ExactCounter {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> std::fmt::Result {
        encoder.encode_gauge(&self.0.get())
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}

struct Derived<const N: usize> {
    labels: [&'static str; N],
    read: Box<dyn Fn() -> SeriesBy<N> + Send + Sync>,
}

impl<const N: usize> std::fmt::Debug for Derived<N> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "gauge by {:?}", self.labels)
    }
}

impl<const N: usize> EncodeMetric for Derived<N> {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> std::fmt::Result {
        for (values, count) in (self.read)() {
            let labels: Vec<_> = self.labels.into_iter().zip(values).collect();
            if labels.is_empty() {
                encoder.encode_gauge(&(count as i64))?;
            } else {
                encoder.encode_family(&labels)?.encode_gauge(&(count as i64))?;
            }
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}
