//! Decides what each chaperon needs: its pod created, its pod's state copied to it, or nothing.
//!
//! Each pass reads the chaperon uncached, since a stale status could make a finished pod run again.

use std::sync::Arc;
use std::time::Duration;

use berth_objects::installation::Installation;
use berth_runtime::backoff::Failure;
use berth_runtime::events::REPEAT_AFTER;
use berth_runtime::kubernetes::{self, call};
use berth_runtime::lease::{Elector, Term};
use berth_runtime::mirror::{Mirror, Update};
use berth_runtime::process::Process;
use berth_runtime::queue::{Next, Queue};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, ObjectMeta, PostParams};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};

use crate::chaperon::Chaperon;
use crate::flags::Recreate;
use crate::pass::Pass;
use crate::pods::{Chaperoned, FinishedPods, WatchedPod};

const CONCURRENCY: usize = 16;
const RECREATION_DELAY: Duration = Duration::from_secs(60);

/// Each chaperon's metadata, which is enough to notice a change.
type Chaperons = Mirror<String, ObjectMeta>;
/// `None` for a pod that no chaperon controls.
type PodEntry = Option<Box<Chaperoned>>;
type Pods = Mirror<String, PodEntry>;

pub async fn run(process: Process, recreate: Recreate) -> anyhow::Result<()> {
    kubernetes::require_crd::<Chaperon>(&process.client).await?;
    let queue = Queue::new();
    let finished = Arc::new(FinishedPods::default());
    let chaperons = follow_chaperons(process.client.clone(), queue.clone(), finished.clone());
    let pods = follow_pods(process.client.clone(), queue.clone(), finished.clone(), chaperons.clone());
    let installation = Installation::follow(&process).await;
    tokio::join!(chaperons.listed(), pods.listed());
    let reconciler = Arc::new(Reconciler { process: process.clone(), recreate, pods, finished });
    let reconcile = |key| reconciler.clone().reconcile(key);
    let lead = async |term: Term| {
        let work =
            async || queue.run(&term, &process.health, CONCURRENCY, || chaperons.keys(), reconcile).await;
        installation.while_first(work).await;
    };
    Elector::new(&process).run(lead).await;
    Ok(())
}

fn follow_chaperons(
    client: Client,
    queue: Arc<Queue<String>>,
    finished: Arc<FinishedPods>,
) -> Arc<Chaperons> {
    let api = Api::<PartialObjectMeta<Chaperon>>::all(client);
    let changed = move |(key, _, new): Update<String, ObjectMeta>| {
        if new.is_none() {
            finished.forget(&key);
        }
        queue.push(key);
    };
    // A write of the status alone starts no pass. A refusal is written there, and its retry must wait for the backoff.
    let without_versions = |chaperon: PartialObjectMeta<Chaperon>| ObjectMeta {
        resource_version: None,
        managed_fields: None,
        ..chaperon.metadata
    };
    Mirror::start(api, watcher::Config::default(), without_versions, changed)
}

/// A pod has the same key as its chaperon.
fn follow_pods(
    client: Client,
    queue: Arc<Queue<String>>,
    finished: Arc<FinishedPods>,
    chaperons: Arc<Chaperons>,
) -> Arc<Pods> {
    let changed = move |(key, _, new): Update<String, PodEntry>| {
        if chaperons.get(&key).is_none() {
            return;
        }
        if let Some(Some(pod)) = new.as_deref() {
            finished.note(&key, pod);
        }
        queue.push(key);
    };
    Mirror::start(Api::all(client), watcher::Config::default(), WatchedPod::chaperoned, changed)
}

struct Reconciler {
    process: Process,
    recreate: Recreate,
    pods: Arc<Pods>,
    finished: Arc<FinishedPods>,
}

impl Reconciler {
    #[tracing::instrument(name = "reconcile PodChaperon", skip(self))]
    async fn reconcile(self: Arc<Self>, key: String) -> anyhow::Result<Next> {
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        let api = Api::<Chaperon>::namespaced(self.process.client.clone(), namespace);
        let chaperon = match kubernetes::find(&api, name).await {
            Ok(Some(chaperon)) => chaperon,
            Ok(None) => return Ok(Next::Done),
            Err(kube::Error::SerdeError(problem)) => {
                return self.report_unreadable(namespace, name, &problem).await;
            }
            Err(error) => return Err(error.into()),
        };
        let mut pass = Pass::new(api, chaperon);
        let next = self.advance(&key, &mut pass).await?;
        if pass.has_written {
            let note = "The PodChaperon and its pod are in step.";
            self.process.events.each(pass.chaperon.object_ref(&()), "Synced", note);
        }
        Ok(next)
    }

    async fn report_unreadable(
        &self,
        namespace: &str,
        name: &str,
        problem: &serde_json::Error,
    ) -> anyhow::Result<Next> {
        let api = Api::<PartialObjectMeta<Chaperon>>::namespaced(self.process.client.clone(), namespace);
        let regarding = kubernetes::get(&api, name).await?.object_ref(&());
        let note = format!("The PodChaperon cannot be read, so it gets no pod: {problem}.");
        self.process.events.warning(regarding, "Unreadable", note);
        Ok(Next::Again(REPEAT_AFTER))
    }

    async fn advance(&self, key: &str, pass: &mut Pass) -> anyhow::Result<Next> {
        let uid = pass.chaperon.uid().unwrap_or_default();
        if !pass.chaperon.status.is_finished()
            && let Some(status) = self.finished.status(key, &uid)
        {
            pass.set_status(status).await?;
        }
        anyhow::ensure!(!self.pods.is_unknown(key), "its pod is unreadable");
        let namesake = self.pods.get(key);
        if let Some(Some(pod)) = namesake.as_deref()
            && pod.chaperon_uid == uid
        {
            pass.reflect(pod).await?;
            // Nothing else would undo another's write of the status.
            return Ok(Next::Again(REPEAT_AFTER));
        }
        if pass.chaperon.metadata.deletion_timestamp.is_some() {
            return Ok(Next::Done);
        }
        if namesake.is_some() {
            let note = "A pod of this name exists, and this PodChaperon does not control it. Delete or \
                        rename one of them.";
            self.process.events.warning(pass.chaperon.object_ref(&()), "ErrResourceExists", note);
            // The other pod's deletion queues this chaperon at once, so the retry can be slow.
            return Ok(Next::Again(RECREATION_DELAY));
        }
        self.create_pod_if_due(pass).await
    }

    async fn create_pod_if_due(&self, pass: &mut Pass) -> anyhow::Result<Next> {
        if pass.chaperon.status.is_finished() {
            return Ok(Next::Done);
        }
        let had_pod = pass.chaperon.status.phase().is_some();
        if had_pod && self.recreate == Recreate::Delayed {
            // Admiralty's source side acts on this mark, whether or not the pod is to come back.
            let missing_for = pass.missing_for().await?;
            if !pass.chaperon.restarts_always() {
                return Ok(Next::Done);
            }
            if missing_for < RECREATION_DELAY {
                return Ok(Next::Again(RECREATION_DELAY - missing_for));
            }
        }
        self.create_pod(pass).await
    }

    async fn create_pod(&self, pass: &mut Pass) -> anyhow::Result<Next> {
        let namespace = pass.chaperon.namespace().unwrap_or_default();
        let pods = Api::<DynamicObject>::namespaced_with(
            self.process.client.clone(),
            &namespace,
            &ApiResource::erase::<Pod>(&()),
        );
        let pod: DynamicObject = serde_json::from_value(pass.chaperon.new_pod())?;
        let Err(error) = call(pods.create(&PostParams::default(), &pod)).await else {
            pass.has_written = true;
            return Ok(Next::Done);
        };
        let is_refused = kubernetes::is_denial(&error) || kubernetes::status(&error) == Some(404);
        if !is_refused {
            return Err(error.into());
        }
        let message = format!("The pod could not be created: {}", kubernetes::explain(&error));
        self.process.events.warning(pass.chaperon.object_ref(&()), "FailedCreate", &message);
        let status = pass.chaperon.status.clone().refused(&message);
        pass.set_status(status).await?;
        // The chaperon has no pod, so this pass must not be announced as `Synced`.
        pass.has_written = false;
        Ok(Next::Retry(Failure::Lasting))
    }
}
