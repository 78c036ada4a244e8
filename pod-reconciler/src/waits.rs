//! The pods that are being served: since when, under which trace, and why they still wait.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use berth_objects::names::ADDRESS;
use berth_objects::pod::{self, PodFacts, Uid};
use berth_proto::v1::Pool;
use berth_runtime::events::Events;
use berth_runtime::metrics::{Metrics, Series};
use berth_runtime::telemetry;
use parking_lot::Mutex;
use prometheus_client::metrics::exemplar::HistogramWithExemplars;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::time::Instant;
use tracing::Span;

/// The cause of a wait that the allocator has not explained yet.
const JUST_ARRIVED: &str = "JUST_ARRIVED";

struct Wait {
    began: Began,
    /// The reason that names its cause. `None` once the pod is served.
    cause: Option<&'static str>,
    subnet: Option<String>,
    /// The address in the last patch that was sent, whether or not that landed.
    offered: Option<String>,
    /// When the API server last confirmed the annotation. The cache shows it a moment later.
    annotated: Option<Instant>,
}

/// A pod that Berth keeps unscheduled.
pub struct Steered {
    pub since: Instant,
    pub cause: &'static str,
    /// Those in which it could run, if they had addresses.
    pub subnets: Vec<String>,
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

    /// The pod has gone without an address, and last waited for this cause.
    pub fn fail(&self, cause: &str) {
        telemetry::fail(&self.span, cause.to_owned(), "The pod got no address.");
    }
}

/// Tells the pod's owner that the wait is over.
pub fn announce(events: &Events, pod: &PodFacts, address: &str) {
    let note = format!("Allocated {ADDRESS} {address} to the pod.");
    events.normal(pod::reference(pod.identity()), "ResourceAllocated", note);
}

pub struct Waits {
    pods: Mutex<HashMap<Uid, Wait>>,
    steered: Mutex<HashMap<Uid, Steered>>,
    seconds: HistogramWithExemplars<[(&'static str, String); 1]>,
    unserved_seconds: Histogram,
}

impl Waits {
    pub fn new(metrics: &Metrics) -> Arc<Self> {
        let histogram = HistogramWithExemplars::new(exponential_buckets(0.005, 2.0, 17));
        let seconds = metrics.register(
            "berth_pod_wait_seconds",
            "Time from a pod's Binding to its address, with trace exemplars",
            histogram,
        );
        let unserved_seconds = metrics.register(
            "berth_pod_unserved_wait_seconds",
            "Time that a pod had waited when it ended without an address",
            Histogram::new(exponential_buckets(1.0, 2.0, 13)),
        );
        let waits =
            Arc::new(Self { pods: Mutex::default(), steered: Mutex::default(), seconds, unserved_seconds });
        let counted = waits.clone();
        let help = "Pods that wait, and unscheduled ones whose selectors allow a node that is out of addresses, \
                    by `cause`";
        metrics.derive("berth_waiting_pods", help, "cause", move || counted.by_cause());
        let counted = waits.clone();
        metrics.derive(
            "berth_subnet_waiting_pods",
            "Pods that wait, each counted in one `subnet`",
            "subnet",
            move || counted.by_subnet(),
        );
        let timed = waits.clone();
        metrics.derive_by(
            "berth_oldest_wait_seconds",
            "How long the oldest waiting pod has waited",
            [],
            move || {
                let mut oldest = Duration::ZERO;
                timed.for_each(|since, _, _| oldest = oldest.max(since.elapsed()));
                vec![([], oldest.as_secs() as usize)]
            },
        );
        waits
    }

    /// Shows each waiting pod: since when it waits, why, and for which subnets.
    fn for_each(&self, mut visit: impl FnMut(Instant, &str, &[String])) {
        let pods = self.pods.lock();
        for wait in pods.values() {
            if let Some(cause) = wait.cause {
                visit(wait.began.since, cause, wait.subnet.as_slice());
            }
        }
        for (_, steered) in self.steered.lock().iter().filter(|(uid, _)| !pods.contains_key(*uid)) {
            visit(steered.since, steered.cause, &steered.subnets);
        }
    }

    fn by_cause(&self) -> Series {
        let mut counts = BTreeMap::from([(JUST_ARRIVED.to_owned(), 0)]);
        self.for_each(|_, cause, _| *counts.entry(cause.to_owned()).or_default() += 1);
        counts.into_iter().collect()
    }

    fn by_subnet(&self) -> Series {
        let mut counts = BTreeMap::new();
        self.for_each(|_, _, subnets| {
            subnets.iter().for_each(|id| *counts.entry(id.clone()).or_default() += 1)
        });
        counts.into_iter().collect()
    }

    /// Replaces the pods that Berth keeps unscheduled.
    pub fn set_steered(&self, steered: HashMap<Uid, Steered>, has_ended: impl Fn(&Uid) -> bool) {
        let mut known = self.steered.lock();
        for (_, gone) in known.iter().filter(|(uid, _)| !steered.contains_key(*uid) && has_ended(uid)) {
            self.unserved_seconds.observe(gone.since.elapsed().as_secs_f64());
        }
        *known = steered;
    }

    /// Begins the pod's wait, unless an earlier attempt did.
    pub fn begin(&self, pod: &PodFacts, pool: Option<&Pool>) -> Began {
        let mut pods = self.pods.lock();
        let first = || Wait {
            began: Began::now(pod),
            cause: Some(JUST_ARRIVED),
            subnet: None,
            offered: None,
            annotated: None,
        };
        let wait = pods.entry(pod.uid.clone()).or_insert_with(first);
        if let Some(pool) = pool.filter(|_| wait.subnet.is_none()) {
            telemetry::set_interface(&wait.began.span, &pool.subnet_id, &pool.interface_id);
            wait.subnet = Some(pool.subnet_id.clone());
        }
        wait.began.clone()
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

    pub fn end(&self, uid: &Uid, has_address: bool) {
        let Some(wait) = self.pods.lock().remove(uid) else { return };
        if let Some(cause) = wait.cause.filter(|_| !has_address) {
            self.unserved_seconds.observe(wait.began.since.elapsed().as_secs_f64());
            wait.began.fail(cause);
        }
    }

    pub fn clear(&self) {
        self.pods.lock().clear();
        self.steered.lock().clear();
    }
}
