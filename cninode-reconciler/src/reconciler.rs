//! Decides what each name needs, and creates and repairs CNINodes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use berth_platform::client::{Allocator, AllocatorFlags, DEADLINE};
use berth_platform::cninode::CniNode;
use berth_platform::kubernetes::{self, call};
use berth_platform::lease::{Elector, Term};
use berth_platform::metrics::ExactCounter;
use berth_platform::mirror::{self, Mirror};
use berth_platform::node::{NodeFacts, SlimNode};
use berth_platform::ownership::{self, Live, Rival};
use berth_platform::process::Process;
use berth_platform::queue::{Next, Queue};
use berth_platform::rpc;
use berth_proto::v1::GetNodeTagsRequest;
use kube::api::{DeleteParams, PatchParams, PostParams, Preconditions};
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::backup::{self, Backups};
use crate::shape::{self, Tags};

/// A clean-up holds no permit while it waits for EC2, so it delays no other CNINode.
const NAMES_AT_WORK: usize = 32;

pub struct Reconciler {
    pub process: Process,
    pub allocator: Allocator,
    pub api: Api<CniNode>,
    pub backups: Backups,
    pub turns: Semaphore,
    /// Apart from `turns`, or an absent allocator would keep every turn from the finalizers.
    tag_calls: Semaphore,
    pub clean_up_deadline: Duration,
    pub clean_up_failures: Counter,
    /// By name: the UID that is being deleted or has no Node, and since when this process has waited on it.
    pub waiting_since: Mutex<HashMap<String, (Option<String>, Instant)>>,
    nodes: Arc<Mirror<String, NodeFacts>>,
    cninodes: Arc<Mirror<String, CniNode>>,
    /// By `namespace/name`: the UID of the CNINode that each is a copy of.
    saved: Arc<Mirror<String, Option<String>>>,
    recreations: ExactCounter,
    failed_recreations: ExactCounter,
}

pub async fn run(
    process: Process,
    allocator: AllocatorFlags,
    clean_up_deadline: Duration,
) -> anyhow::Result<()> {
    let (allocator, queue, client) = (Allocator::connect(&allocator)?, Queue::new(), &process.client);
    kubernetes::require_crd::<CniNode>(client).await?;
    fn wake<T>(queue: &Arc<Queue<String>>) -> impl Fn(mirror::Update<String, T>) + use<T> {
        let queue = queue.clone();
        move |(key, ..)| queue.push(name_in(&key))
    }
    let (backups, metrics) = (Backups::new(&process), &process.metrics);
    let lighten = |mut cninode: CniNode| {
        cninode.metadata.managed_fields = None;
        cninode
    };
    let source = |revision| backup::content(revision).and_then(|saved| saved.uid());
    let reconciler = Arc::new(Reconciler {
        nodes: Mirror::start(
            Api::<SlimNode>::all(client.clone()),
            Default::default(),
            NodeFacts::from,
            wake(&queue),
        ),
        cninodes: Mirror::start(Api::all(client.clone()), Default::default(), lighten, wake(&queue)),
        saved: Mirror::start(
            backups.0.clone(),
            watcher::Config::default().labels(backup::LABEL),
            source,
            wake(&queue),
        ),
        recreations: metrics.add("recreate_cniNode_call_count", "Attempts to bring a deleted CNINode back"),
        failed_recreations: metrics
            .add("recreate_cniNode_err_count", "Attempts to bring a deleted CNINode back that failed"),
        clean_up_failures: metrics
            .add("node_termination_eni_cleanup_failures", "Clean-ups that were left to the sweep"),
        api: Api::all(client.clone()),
        process: process.clone(),
        allocator,
        backups,
        turns: Semaphore::new(NAMES_AT_WORK),
        tag_calls: Semaphore::new(NAMES_AT_WORK),
        clean_up_deadline,
        waiting_since: Mutex::default(),
    });
    let reference = ownership::reference_present(&process).await;
    ownership::announce(&process, reference.clone(), |present| present.then_some(Rival::CniNodesOfReference));
    tokio::join!(reconciler.nodes.listed(), reconciler.cninodes.listed(), reconciler.saved.listed());
    Elector::new(&process).run(async |term| reconciler.lead(term, &queue, reference.clone()).await).await;
    Ok(())
}

fn name_in(key: &str) -> String {
    key.rsplit('/').next().unwrap_or(key).to_owned()
}

/// The object has moved on since it was read, and the watch will bring the news.
fn is_outdated(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(kubernetes::status) == Some(409)
}

impl Reconciler {
    async fn lead(self: &Arc<Self>, term: Term, queue: &Queue<String>, mut reference: Live<bool>) {
        loop {
            _ = reference.wait_for(|present| !present).await;
            self.waiting_since.lock().clear();
            let names = || {
                [self.nodes.keys(), self.cninodes.keys(), self.saved.keys()]
                    .concat()
                    .iter()
                    .map(|key| name_in(key))
                    .collect()
            };
            let reconcile = |name| {
                let reconciler = self.clone();
                async move {
                    let again = |error| {
                        if is_outdated(&error) { Ok(Next::Again(Duration::from_secs(1))) } else { Err(error) }
                    };
                    reconciler.reconcile(name).await.or_else(again)
                }
            };
            tokio::select! {
                () = queue.run(&term, &self.process.health, usize::MAX, names, reconcile) => {}
                _ = reference.changed() => {}
            }
        }
    }

    /// Every name is here at once after a start, so the large steps are boxed.
    #[tracing::instrument(name = "reconcile CNINode", skip_all, fields(k8s.node.name = name))]
    async fn reconcile(&self, name: String) -> anyhow::Result<Next> {
        let cninode = self.cninodes.get(&name);
        if let Some(deleting) = cninode.as_ref().filter(|it| it.metadata.deletion_timestamp.is_some()) {
            return Box::pin(self.finalize(deleting)).await;
        }
        let (node, saved) =
            (self.nodes.get(&name), self.saved.get(&format!("{}/{name}", self.process.namespace)));
        let orphan = cninode.clone().filter(|it| node.is_none() && it.owner_references().is_empty());
        if orphan.is_none() {
            self.waiting_since.lock().remove(&name);
        }
        let is_wanted = node.as_ref().map_or(cninode.is_some(), |node| !node.is_auto_mode);
        if !is_wanted && (saved.is_none() || cninode.is_some()) {
            return Ok(Next::Done);
        }
        let tags = self.tags(node.as_deref()).await;
        let _turn = self.turns.acquire().await;
        let Some(cninode) = cninode else {
            return Box::pin(self.create(&name, node.as_deref(), tags)).await.map(|()| Next::Done);
        };
        if saved.is_some_and(|source| *source != cninode.uid()) {
            self.backups.discard(&name).await?;
        }
        Box::pin(self.repair(&cninode, node.as_deref(), &tags?)).await?;
        match orphan {
            Some(orphan) => self.collect_orphan(&orphan).await,
            None => Ok(Next::Done),
        }
    }

    /// Uncached, because the cache may lag behind the deletion that is being dealt with.
    pub async fn live_node(&self, name: &str) -> kube::Result<Option<NodeFacts>> {
        Ok(kubernetes::find(&Api::<SlimNode>::all(self.process.client.clone()), name)
            .await?
            .map(NodeFacts::from))
    }

    pub async fn delete(&self, cninode: &CniNode) -> kube::Result<()> {
        let this_one = DeleteParams::default()
            .preconditions(Preconditions { uid: cninode.uid(), resource_version: None });
        call(self.api.delete_opt(&cninode.name_any(), &this_one)).await.map(drop)
    }

    async fn tags(&self, node: Option<&NodeFacts>) -> Result<Tags, tonic::Status> {
        // The wait counts, or with no allocator a name would queue for minutes, and its finalizer with it.
        let give_up = Instant::now() + DEADLINE;
        let _permit = self.tag_calls.acquire().await;
        let left = give_up.saturating_duration_since(Instant::now());
        let request = GetNodeTagsRequest {
            instance_id: node.and_then(|node| node.instance_id.clone()).unwrap_or_default(),
        };
        Ok(rpc!(self.allocator, get_node_tags, "GetNodeTags", request, left).await?.tags)
    }

    async fn repair(&self, cninode: &CniNode, node: Option<&NodeFacts>, tags: &Tags) -> anyhow::Result<()> {
        let name = cninode.name_any();
        if node.is_some_and(|node| shape::may_be_of_predecessor(cninode, node)) {
            return Ok(());
        }
        if node.is_some_and(|node| shape::is_of_predecessor(cninode, node)) {
            if self.live_node(&name).await?.is_some_and(|node| shape::is_of_predecessor(cninode, &node)) {
                self.delete(cninode).await?;
            }
            return Ok(());
        }
        let repaired = shape::repaired(cninode.clone(), node, tags);
        if repaired != *cninode {
            call(self.api.patch(&name, &PatchParams::default(), &shape::repair_patch(&repaired))).await?;
        }
        Ok(())
    }

    async fn create(
        &self,
        name: &str,
        cached: Option<&NodeFacts>,
        tags: Result<Tags, tonic::Status>,
    ) -> anyhow::Result<()> {
        let saved = self.backups.load(name).await?;
        let Some(node) = self.live_node(name).await?.filter(|node| !node.is_auto_mode) else {
            if saved.is_some() {
                self.backups.discard(name).await?;
            }
            return Ok(());
        };
        // The tags are for another instance, and the watch will bring the news.
        if cached.and_then(|it| it.instance_id.as_ref()) != node.instance_id.as_ref() {
            return Ok(());
        }
        let saved = saved.filter(|saved| !shape::is_of_predecessor(saved, &node));
        let is_recreation = saved.is_some();
        let creation = async {
            let cninode = shape::fresh(&node, saved, &tags?);
            anyhow::Ok(call(self.api.create(&PostParams::default(), &cninode)).await.map(drop)?)
        };
        let outcome = creation.await;
        let failure = outcome.as_ref().err().filter(|error| !is_outdated(error));
        if let Some(error) = failure {
            let cause = kubernetes::explain_chain(error);
            let note = format!("The node's CNINode could not be created, and Berth keeps trying: {cause}");
            self.process.events.warning(node.reference(), "CNINodeCreationFailed", note);
        }
        if is_recreation && (outcome.is_ok() || failure.is_some()) {
            self.recreations.inc();
            failure.inspect(|_| self.failed_recreations.inc());
        }
        outcome
    }
}
