//! Carries out the plan for a deleted CNINode: saves it or has its instance cleaned up, and then
//! removes Berth's finalizer.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use berth_client::{Allocator, rpc};
use berth_objects::cninode::CniNode;
use berth_proto::v1::CleanUpNodeRequest;
use berth_runtime::backoff::Failure;
use berth_runtime::events::Events;
use berth_runtime::kubernetes;
use berth_runtime::process::Process;
use berth_runtime::queue::Next;
use kube::{Resource, ResourceExt};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Semaphore;
use tonic::Code;

use crate::backup::Backups;
use crate::cluster::Cluster;
use crate::deletion::{self, Doubt, Step, Timing};
use crate::objects::Objects;
use crate::seal::Sealer;
use crate::shape;
use crate::waits::Waits;

pub struct Finalizer {
    allocator: Allocator,
    cluster: Arc<Cluster>,
    objects: Objects,
    backups: Backups,
    events: Events,
    turns: Arc<Semaphore>,
    waits: Arc<Waits>,
    clean_up_deadline: Duration,
    clean_up_failures: Counter,
}

impl Finalizer {
    /// It holds one of `turns` whenever it calls the API server.
    pub fn new(
        process: &Process,
        allocator: Allocator,
        cluster: Arc<Cluster>,
        turns: Arc<Semaphore>,
        waits: Arc<Waits>,
        clean_up_deadline: Duration,
    ) -> Self {
        let metrics = &process.metrics;
        Self {
            allocator,
            cluster,
            objects: Objects::new(&process.client),
            backups: Backups::new(process),
            events: process.events.clone(),
            turns,
            waits,
            clean_up_deadline,
            clean_up_failures: metrics
                .add("node_termination_eni_cleanup_failures", "Clean-ups that were left to the sweep"),
        }
    }

    pub async fn finalize(&self, cninode: &CniNode, sealer: &Sealer) -> anyhow::Result<Next> {
        let timing = self.timing(cninode);
        let turn = self.turns.acquire().await;
        let namesake = self.objects.live_node(&cninode.name_any()).await?;
        let plan = deletion::plan(cninode, namesake.as_ref(), timing);
        if plan.save_backup {
            self.backups.save(cninode).await?;
        }
        match plan.step {
            Step::Nothing => {}
            Step::LookAgainIn(delay) => return Ok(Next::Again(delay)),
            Step::ReportHeld => self.report_held(cninode),
            Step::RemoveFinalizer => self.remove_finalizer(cninode).await?,
            Step::CleanUp { instance } => {
                let evidence = self.cluster.evidence(cninode, instance);
                if let Some(doubt) = deletion::doubt(cninode, evidence, sealer) {
                    self.report_skipped(cninode, instance, &doubt);
                    self.remove_finalizer(cninode).await?;
                    return Ok(Next::Done);
                }
                // EC2 may take long. Give the turn up meanwhile, so that no other CNINode waits for it.
                drop(turn);
                if let ControlFlow::Break(retry) = self.clean_up(cninode, instance, timing).await {
                    return Ok(retry);
                }
                let _turn = self.turns.acquire().await;
                self.remove_finalizer(cninode).await?;
            }
        }
        Ok(Next::Done)
    }

    fn timing(&self, cninode: &CniNode) -> Timing {
        Timing { waited: self.waits.waited_on(cninode), deadline: self.clean_up_deadline }
    }

    fn report_held(&self, cninode: &CniNode) {
        let note = format!(
            "The CNINode is still held by the finalizers {:?}. Berth creates it again as soon as it has gone.",
            cninode.finalizers()
        );
        self.events.warning(cninode.object_ref(&()), "CNINodeDeletionFailed", note);
    }

    fn report_skipped(&self, cninode: &CniNode, instance: &str, doubt: &Doubt) {
        let note = format!("The network interfaces of {instance} are left to the periodic sweep: {doubt}.");
        self.events.warning(cninode.object_ref(&()), "CleanUpSkipped", note);
    }

    async fn remove_finalizer(&self, cninode: &CniNode) -> kube::Result<()> {
        let name = cninode.name_any();
        match self.objects.patch(&name, &shape::without_finalizer(cninode)).await {
            Ok(()) => {}
            Err(error) if kubernetes::status(&error) == Some(404) => {}
            Err(error) => return Err(error),
        }
        self.waits.end(&name);
        Ok(())
    }

    /// A clean-up that is given up counts as done, so that the finalizer goes.
    async fn clean_up(&self, cninode: &CniNode, instance: &str, timing: Timing) -> ControlFlow<Next> {
        let timeout = deletion::clean_up_timeout(timing);
        let request = CleanUpNodeRequest { instance_id: instance.to_owned() };
        let Err(status) = rpc!(self.allocator, clean_up_node, "CleanUpNode", request, timeout).await else {
            return ControlFlow::Continue(());
        };
        let timing_after_call = self.timing(cninode);
        if deletion::should_retry_clean_up(status.code(), timing_after_call) {
            tracing::warn!(instance, error = status.message(), "cannot clean up yet");
            let left = self.clean_up_deadline.saturating_sub(timing_after_call.waited);
            // The allocator reports IAM's denial as a failed precondition.
            let is_denied = matches!(status.code(), Code::FailedPrecondition | Code::PermissionDenied);
            let failure = if is_denied { Failure::Lasting } else { Failure::Passing };
            return ControlFlow::Break(Next::RetryWithin(failure, left));
        }
        self.clean_up_failures.inc();
        let note = format!(
            "The network interfaces of {instance} are left to the periodic sweep: {}",
            status.message()
        );
        self.events.warning(cninode.object_ref(&()), "CleanUpFailed", note);
        ControlFlow::Continue(())
    }
}
