//! Getting a pod its address, or telling it why not.
//!
//! Every pod that waits has a task suspended in [`Assigner::assign`]. Whatever that holds across an await
//! costs memory for each of them.

use std::sync::Arc;
use std::time::Duration;

use berth_platform::client::Allocator;
use berth_platform::events::Events;
use berth_platform::names::ADDRESS;
use berth_platform::node::NodeFacts;
use berth_platform::process::Process;
use berth_platform::queue::{Next, Queue};
use berth_platform::rpc;
use berth_proto::v1::{AssignAddressRequest, Phase};
use tokio::time::Instant;
use tracing::Instrument;

use crate::caches::Caches;
use crate::cause::{Cause, Source};
use crate::pod_api::PodApi;
use crate::waits::Waits;
use crate::work::Work;
use berth_platform::pod::{self, PodFacts, Uid};

/// A wait that ends sooner raises no Warning, unless the API server is overloaded.
const QUIET: Duration = Duration::from_secs(2);
/// The longest pause between a pod's attempts until `QUIET` is over.
const QUIET_RETRY: Duration = Duration::from_millis(250);
/// The allocator answers half a second before a deadline, so the first cause arrives as `QUIET` ends.
const FIRST_DEADLINE: Duration = Duration::from_millis(2500);
/// Each answer names the present cause, so a pod's events follow a change of cause within this time.
const LATER_DEADLINE: Duration = Duration::from_secs(10);
/// How long the watch may take to show an annotation before the pod is served again.
const WATCH_LAG: Duration = Duration::from_secs(10);

/// A pod that should get an address, and its node.
struct Candidate {
    pod: Arc<PodFacts>,
    node: Arc<NodeFacts>,
}

pub struct Assigner {
    allocator: Allocator,
    caches: Arc<Caches>,
    pod_api: Arc<PodApi>,
    queue: Arc<Queue<Work>>,
    events: Events,
    serve_unrequested: bool,
    waits: Arc<Waits>,
}

impl Assigner {
    pub fn new(
        process: &Process,
        allocator: Allocator,
        caches: Arc<Caches>,
        pod_api: Arc<PodApi>,
        queue: Arc<Queue<Work>>,
        serve_unrequested: bool,
    ) -> Self {
        let events = process.events.clone();
        let waits = Waits::new(&process.metrics);
        Self { allocator, caches, pod_api, queue, events, serve_unrequested, waits }
    }

    /// Whether the pod's wait has begun, and [`Self::assign`] has yet to end it.
    pub fn is_serving(&self, uid: &Uid) -> bool {
        self.waits.contains(uid)
    }

    /// Whether this is the address that was last sent to the pod in a patch.
    pub fn has_offered(&self, uid: &Uid, address: &str) -> bool {
        self.waits.offered(uid).as_deref() == Some(address)
    }

    pub fn waits(&self) -> &Arc<Waits> {
        &self.waits
    }

    pub fn forget_waits(&self) {
        self.waits.clear();
    }

    /// Makes one attempt to get the pod its address, and says when the next is due.
    pub async fn assign(&self, uid: Uid) -> Next {
        let Some(Candidate { pod, node }) = self.candidate(&uid) else {
            self.waits.end(&uid);
            return Next::Done;
        };
        // A change to the pod, its node or its pool can wake it before the cache shows its annotation.
        if let Some(lag_left) = self.waits.annotated_ago(&uid).and_then(|ago| WATCH_LAG.checked_sub(ago)) {
            return Next::Again(lag_left);
        }
        let wait = self.waits.begin(&pod);
        let attempt_started = Instant::now();
        let outcome =
            self.attempt(&pod, node.instance_id.clone(), wait.since).instrument(wait.span.clone()).await;
        let Some(current) = self.caches.pods.by_uid.get(&uid) else {
            // The pod ended meanwhile. Its `Free` may have run before the claim was made, so repeat it.
            self.queue.push(Work::Free { uid: uid.clone(), node: pod.node.clone() });
            self.waits.end(&uid);
            return Next::Done;
        };
        if !current.lacks_address() {
            // The next pass ends the wait.
            return Next::Again(Duration::ZERO);
        }
        let Err(cause) = outcome else {
            // The patch succeeded. Look again in case the watch never shows it.
            self.waits.note_annotated(&uid);
            return Next::Again(WATCH_LAG);
        };
        self.waits.explain(&uid, cause.reason);
        // An overloaded API server gets no quick retries.
        let is_overloaded = matches!(cause.source, Source::OverloadedApiServer { .. });
        if !is_overloaded && let Some(quiet_left) = QUIET.checked_sub(wait.since.elapsed()) {
            return Next::Again(quiet_left.min(QUIET_RETRY));
        }
        let regarding = pod::reference(pod.identity());
        wait.span.in_scope(|| self.events.warning(regarding, "ResourceAllocationFailed", cause.note()));
        if cause.source != Source::Allocator {
            let earlier_failures = self.waits.count_failed_patch(&uid);
            return Next::Again(cause.pause(earlier_failures));
        }
        // A slow answer means that the pod is in its pool's queue. Call again at once to keep its place.
        let is_waiter = attempt_started.elapsed() >= QUIET / 2;
        Next::Again(if is_waiter { Duration::ZERO } else { cause.retry_within })
    }

    fn candidate(&self, uid: &Uid) -> Option<Candidate> {
        let pod = self.caches.pods.by_uid.get(uid)?;
        if !pod.lacks_address() {
            return None;
        }
        let node = self.caches.windows_node(&pod.node)?;
        if !pod.requests_address() {
            if !self.is_managed(&node) {
                return None;
            }
            self.warn_unrequested(&pod);
            if !self.serve_unrequested {
                return None;
            }
        }
        Some(Candidate { pod, node })
    }

    fn is_managed(&self, node: &NodeFacts) -> bool {
        let Some(instance) = &node.instance_id else { return false };
        self.caches.pools.get(instance).is_some_and(|pool| pool.phase() != Phase::Draining)
    }

    /// Tells the owner of a pod without the request what to add.
    fn warn_unrequested(&self, pod: &PodFacts) {
        let fate = if self.serve_unrequested { "is served after pods that do" } else { "gets no address" };
        let note = format!(
            "The pod does not request {ADDRESS}, so the scheduler did not count it, and it {fate}. Add the \
             nodeSelector kubernetes.io/os: windows for Berth's webhook, or the limit {ADDRESS}: 1."
        );
        self.events.warning(pod::reference(pod.identity()), "ResourceNotRequested", note);
    }

    /// Claims an address and writes it on the pod, which has waited `since` then.
    async fn attempt(&self, pod: &PodFacts, instance: Option<String>, since: Instant) -> Result<(), Cause> {
        let request = AssignAddressRequest {
            instance_id: instance.ok_or_else(Cause::no_instance)?,
            pod: Some(pod.identity()),
            unrequested: !pod.requests_address(),
        };
        let deadline = if since.elapsed() < QUIET { FIRST_DEADLINE } else { LATER_DEADLINE };
        let address = rpc!(self.allocator, assign_address, "AssignAddress", request, deadline).await?.address;
        let offered_another = self.waits.offered(&pod.uid).is_some_and(|earlier| earlier != address);
        if offered_another {
            // The earlier patch may have landed without the cache showing it, and must not be overwritten.
            let found = self.pod_api.read(&pod.identity()).await?;
            let still_lacks_address = found.is_some_and(|found| PodFacts::from(found).lacks_address());
            if !still_lacks_address {
                return Ok(());
            }
        }
        self.waits.offer(&pod.uid, &address);
        // The claim stays if this fails, since a timeout does not prove that the patch did not land.
        self.pod_api.annotate(pod, &address).await?;
        self.waits.served(&pod.uid, since.elapsed());
        let note = format!("Allocated {ADDRESS} {address} to the pod.");
        self.events.normal(pod::reference(pod.identity()), "ResourceAllocated", note);
        Ok(())
    }
}
