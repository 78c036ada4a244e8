//! Gives each name what it needs while this replica leads. It keeps up the CNINodes that exist, and
//! hands missing ones to `create` and deleted ones to `finalize`.

use std::sync::Arc;
use std::time::Duration;

use berth_client::{Allocator, AllocatorFlags, DEADLINE, rpc};
use berth_objects::cninode::CniNode;
use berth_objects::installation::Installation;
use berth_objects::node::NodeFacts;
use berth_objects::ownership::{self, Rival};
use berth_proto::v1::GetNodeTagsRequest;
use berth_runtime::kubernetes;
use berth_runtime::lease::{Elector, Term};
use berth_runtime::live::Live;
use berth_runtime::process::Process;
use berth_runtime::queue::{Next, Queue};
use kube::ResourceExt;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::backup::Backups;
use crate::cluster::Cluster;
use crate::create::Creator;
use crate::finalize::Finalizer;
use crate::need::{self, Need, Repair, Upkeep};
use crate::objects::Objects;
use crate::seal::Sealer;
use crate::shape::{self, Tags};
use crate::waits::Waits;

/// How many names may call the API server at once, and how many may ask the allocator for tags.
const NAMES_AT_WORK: usize = 32;

struct Reconciler {
    process: Process,
    allocator: Allocator,
    cluster: Arc<Cluster>,
    objects: Objects,
    backups: Backups,
    creator: Creator,
    finalizer: Finalizer,
    /// A name holds one while it calls the API server.
    turns: Arc<Semaphore>,
    /// If calls for tags used `turns`, they would hold them all while the allocator is down, and no
    /// finalizer could be removed.
    tag_calls: Semaphore,
    waits: Arc<Waits>,
    clean_up_deadline: Duration,
}

pub async fn run(
    process: Process,
    allocator: AllocatorFlags,
    clean_up_deadline: Duration,
) -> anyhow::Result<()> {
    let allocator = Allocator::connect(&allocator)?;
    kubernetes::require_crd::<CniNode>(&process.client).await?;
    let queue = Queue::<String>::new();
    let reconciler = Arc::new(Reconciler::new(&process, allocator, &queue, clean_up_deadline));
    let reference = ownership::reference_present(&process).await;
    ownership::announce(&process, reference.clone(), |present| present.then_some(Rival::CniNodesOfReference));
    let installation = Installation::follow(&process).await;
    reconciler.cluster.listed().await;
    let lead = async |term: Term| {
        let work = async || reconciler.lead(&term, &queue, reference.clone()).await;
        installation.while_first(work).await;
    };
    Elector::new(&process).run(lead).await;
    Ok(())
}

impl Reconciler {
    fn new(
        process: &Process,
        allocator: Allocator,
        queue: &Arc<Queue<String>>,
        clean_up_deadline: Duration,
    ) -> Self {
        let backups = Backups::new(process);
        let turns = Arc::new(Semaphore::new(NAMES_AT_WORK));
        let waits = Arc::new(Waits::default());
        let cluster = Arc::new(Cluster::follow(process, &backups, queue));
        let creator = Creator::new(process);
        let finalizer = Finalizer::new(
            process,
            allocator.clone(),
            cluster.clone(),
            turns.clone(),
            waits.clone(),
            clean_up_deadline,
        );
        Self {
            process: process.clone(),
            allocator,
            cluster,
            objects: Objects::new(&process.client),
            backups,
            creator,
            finalizer,
            turns,
            tag_calls: Semaphore::new(NAMES_AT_WORK),
            waits,
            clean_up_deadline,
        }
    }

    /// Works only while the VPC resource controller is absent, as `reference` tells. The work starts
    /// afresh when the term is live again after the leader was cut off.
    async fn lead(self: &Arc<Self>, term: &Term, queue: &Queue<String>, mut reference: Live<bool>) {
        let sealer = Sealer::read(&self.process).await;
        while term.until_live().await {
            _ = reference.wait_for(|present| !present).await;
            // Time spent not leading, cut off or standing by must not count towards a deadline.
            self.waits.end_all();
            let names = || self.cluster.names();
            let reconcile = |name| self.clone().reconcile(name, sealer.clone());
            tokio::select! {
                () = queue.run(term, &self.process.health, usize::MAX, names, reconcile) => {}
                _ = reference.changed() => {}
                () = term.until_cut_off() => {}
            }
        }
    }

    /// After a start, one of these futures exists for every name at once. The large steps are boxed,
    /// so that only the names that reach them pay for their memory.
    #[tracing::instrument(name = "reconcile CNINode", skip_all, fields(k8s.node.name = name))]
    async fn reconcile(self: Arc<Self>, name: String, sealer: Sealer) -> anyhow::Result<Next> {
        anyhow::ensure!(!self.cluster.is_unknown(&name), "an object of this name is unreadable");
        let facts = self.cluster.facts(&name);
        let node = facts.node.as_deref();
        let need = facts.need();
        if !need.is_timed() {
            self.waits.end(&name);
        }
        match need {
            Need::Nothing => Ok(Next::Done),
            Need::Finalizing(cninode) => Box::pin(self.finalizer.finalize(cninode, &sealer)).await,
            Need::Creation => self.create(&name, node, &sealer).await,
            Need::Upkeep(upkeep) => self.keep_up(&name, node, upkeep, &sealer).await,
        }
    }

    async fn create(&self, name: &str, node: Option<&NodeFacts>, sealer: &Sealer) -> anyhow::Result<Next> {
        let tags = self.tags(node).await;
        let _turn = self.turns.acquire().await;
        Box::pin(self.creator.create(name, node, tags, sealer)).await?;
        Ok(Next::Done)
    }

    async fn keep_up(
        &self,
        name: &str,
        node: Option<&NodeFacts>,
        upkeep: Upkeep<'_>,
        sealer: &Sealer,
    ) -> anyhow::Result<Next> {
        let tags = self.tags(node).await;
        let _turn = self.turns.acquire().await;
        // This needs no tags, so it is done even if they could not be fetched.
        if upkeep.has_stale_backup {
            self.backups.discard(name).await?;
        }
        Box::pin(self.repair(upkeep.cninode, node, &tags?, sealer)).await?;
        if upkeep.is_orphan {
            return self.collect_orphan(name, upkeep.cninode).await;
        }
        Ok(Next::Done)
    }

    async fn tags(&self, node: Option<&NodeFacts>) -> Result<Tags, tonic::Status> {
        // The wait for a permit counts towards the deadline. Otherwise, while the allocator is down, a
        // name would queue here for minutes, and could not be finalized in that time.
        let give_up = Instant::now() + DEADLINE;
        let _permit = self.tag_calls.acquire().await;
        let left = give_up.saturating_duration_since(Instant::now());
        let instance_id = node.and_then(|node| node.instance_id.clone()).unwrap_or_default();
        let request = GetNodeTagsRequest { instance_id };
        Ok(rpc!(self.allocator, get_node_tags, "GetNodeTags", request, left).await?.tags)
    }

    async fn repair(
        &self,
        cninode: &CniNode,
        node: Option<&NodeFacts>,
        tags: &Tags,
        sealer: &Sealer,
    ) -> anyhow::Result<()> {
        let name = cninode.name_any();
        match need::repair(cninode, node, tags, sealer) {
            Repair::Nothing => {}
            Repair::Patch(patch) => self.objects.patch(&name, &patch).await?,
            Repair::Delete => {
                // The mirrored Node may be the outdated one of the two, so the live Node must agree.
                let live = self.objects.live_node(&name).await?;
                if live.is_some_and(|live| shape::is_of_predecessor(cninode, &live)) {
                    self.objects.delete(cninode).await?;
                }
            }
        }
        Ok(())
    }

    /// An orphan's Node may be about to register, so it is deleted only after the deadline.
    async fn collect_orphan(&self, name: &str, cninode: &CniNode) -> anyhow::Result<Next> {
        let waited = self.waits.waited_on(cninode);
        if let Some(left) = self.clean_up_deadline.checked_sub(waited) {
            return Ok(Next::Again(left));
        }
        self.waits.end(name);
        if self.objects.live_node(name).await?.is_none() {
            self.objects.delete(cninode).await?;
        }
        Ok(Next::Done)
    }
}
