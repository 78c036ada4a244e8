//! The pods that are being served: since when, under which trace, and why they still wait.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use berth_objects::names::ADDRESS;
use berth_objects::pod::{self, PodFacts, Uid};
use berth_runtime::events::Events;
use berth_runtime::metrics::{Metrics, Series};
use berth_runtime::telemetry;
use parking_lot::Mutex;
use prometheus_client::metrics::exemplar::HistogramWithExemplars;
use prometheus_client::metrics::histogram::exponential_buckets;
use tokio::time::Instant;
use tracing::Span;

/// The cause of a wait that the allocator has not explained yet.
const JUST_ARRIVED: &str = "JUST_ARRIVED";

struct Wait {
    began: Began,
    /// The reason that names its cause. `None` once the pod is served.
    cause: Option<&'static str>,
    /// The address in the last patch that was sent, whether or not that landed.
    offered: Option<String>,
    /// When the API server last confirmed the annotation. The cache shows it a moment later.
    annotated: Option<Instant>,
}

/// The beginning of a pod's wait.
#[derive(Clone)]
pub struct Began {
    pub since: Instant,
    /// Covers all the pod's attempts.
    pub span: Span,
}

impl Began {
    pub fn now(pod: &PodFacts) -> Self {
        let span = tracing::info_span!(
            parent: None,
            "serve pod",
            k8s.namespace.name = &*pod.namespace,
            k8s.pod.name = &*pod.name,
            k8s.pod.uid = &*pod.uid,
            k8s.node.name = pod.is_bound().then_some(&*pod.node),
        );
        Self { since: Instant::now(), span }
    }
}

/// Tells the pod's owner that the wait is over.
pub fn announce(events: &Events, pod: &PodFacts, address: &str) {
    let note = format!("Allocated {ADDRESS} {address} to the pod.");
    events.normal(pod::reference(pod.identity()), "ResourceAllocated", note);
}

pub struct Waits {
    pods: Mutex<HashMap<Uid, Wait>>,
    seconds: HistogramWithExemplars<[(&'static str, String); 1]>,
}

impl Waits {
    pub fn new(metrics: &Metrics) -> Arc<Self> {
        let histogram = HistogramWithExemplars::new(exponential_buckets(0.005, 2.0, 17));
        let seconds = metrics.register(
            "berth_pod_wait_seconds",
            "Time from first seeing a pod's Binding, or the bound pod, until it has its address",
            histogram,
        );
        let waits = Arc::new(Self { pods: Mutex::default(), seconds });
        let counted = waits.clone();
        metrics.derive("berth_waiting_pods", "Pods that wait for an address", "cause", move || {
            counted.count_by_cause()
        });
        waits
    }

    fn count_by_cause(&self) -> Series {
        let mut counts = BTreeMap::from([(JUST_ARRIVED, 0_usize)]);
        for wait in self.pods.lock().values() {
            if let Some(cause) = wait.cause {
                *counts.entry(cause).or_default() += 1;
            }
        }
        counts.into_iter().map(|(cause, count)| (cause.to_owned(), count)).collect()
    }

    /// Begins the pod's wait, unless an earlier attempt did.
    pub fn begin(&self, pod: &PodFacts) -> Began {
        let mut pods = self.pods.lock();
        let first =
            || Wait { began: Began::now(pod), cause: Some(JUST_ARRIVED), offered: None, annotated: None };
        pods.entry(pod.uid.clone()).or_insert_with(first).began.clone()
    }

    /// Notes why the pod waits. A pod that was served is not counted as waiting again.
    pub fn explain(&self, uid: &Uid, cause: &'static str) {
        let mut pods = self.pods.lock();
        let Some(wait) = pods.get_mut(uid) else { return };
        if wait.cause.is_some() {
            wait.cause = Some(cause);
        }
    }

    pub fn offer(&self, uid: &Uid, address: &str) {
        if let Some(wait) = self.pods.lock().get_mut(uid) {
            wait.offered = Some(address.to_owned());
        }
    }

    pub fn offered(&self, uid: &Uid) -> Option<String> {
        self.pods.lock().get(uid)?.offered.clone()
    }

    pub fn note_annotated(&self, uid: &Uid) {
        if let Some(wait) = self.pods.lock().get_mut(uid) {
            wait.annotated = Some(Instant::now());
        }
    }

    pub fn annotated_ago(&self, uid: &Uid) -> Option<Duration> {
        Some(self.pods.lock().get(uid)?.annotated?.elapsed())
    }

    /// Records how long the pod waited, once.
    pub fn served(&self, uid: &Uid, waited: Duration) {
        let mut pods = self.pods.lock();
        let Some(wait) = pods.get_mut(uid) else { return };
        if wait.cause.is_none() {
            return;
        }
        wait.cause = None;
        drop(pods);
        self.record(waited);
    }

    /// Call this within the pod's span, which the exemplar points to.
    pub fn record(&self, waited: Duration) {
        let exemplar = telemetry::trace_id().map(|id| [("trace_id", id)]);
        self.seconds.observe(waited.as_secs_f64(), exemplar, None);
    }

    /// The pods that have waited `at_least` this long, and now wait for one of `causes`. The oldest is first.
    pub fn stuck(&self, at_least: Duration, causes: &[&str]) -> Vec<Uid> {
        let is_stuck = |wait: &Wait| {
            wait.began.since.elapsed() >= at_least && wait.cause.is_some_and(|cause| causes.contains(&cause))
        };
        let pods = self.pods.lock();
        let mut stuck: Vec<_> = pods.iter().filter(|(_, wait)| is_stuck(wait)).collect();
        stuck.sort_by_key(|(_, wait)| wait.began.since);
        stuck.into_iter().map(|(uid, _)| uid.clone()).collect()
    }

    pub fn contains(&self, uid: &Uid) -> bool {
        self.pods.lock().contains_key(uid)
    }

    pub fn end(&self, uid: &Uid) {
        self.pods.lock().remove(uid);
    }

    pub fn clear(&self) {
        self.pods.lock().clear();
    }
}
