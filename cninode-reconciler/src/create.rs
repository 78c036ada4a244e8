//! Creates a Node's missing CNINode, from its backup if there is one.

use berth_objects::cninode::CniNode;
use berth_objects::node::NodeFacts;
use berth_runtime::events::Events;
use berth_runtime::kubernetes;
use berth_runtime::metrics::ExactCounter;
use berth_runtime::process::Process;
use tonic::Status;

use crate::backup::Backups;
use crate::need::{self, Creation};
use crate::objects::{Objects, is_conflict};
use crate::seal::Sealer;
use crate::shape::{self, Tags};

pub struct Creator {
    objects: Objects,
    backups: Backups,
    events: Events,
    recreations: ExactCounter,
    failed_recreations: ExactCounter,
}

impl Creator {
    pub fn new(process: &Process) -> Self {
        let metrics = &process.metrics;
        Self {
            objects: Objects::new(&process.client),
            backups: Backups::new(process),
            events: process.events.clone(),
            recreations: metrics
                .add("recreate_cniNode_call_count", "Attempts to bring a deleted CNINode back"),
            failed_recreations: metrics
                .add("recreate_cniNode_err_count", "Attempts to bring a deleted CNINode back that failed"),
        }
    }

    /// `tags` were fetched for `mirrored`. If that failed, it matters only when a CNINode is to be
    /// created, and is then reported as a failed creation.
    pub async fn create(
        &self,
        name: &str,
        mirrored: Option<&NodeFacts>,
        tags: Result<Tags, Status>,
        sealer: &Sealer,
    ) -> anyhow::Result<()> {
        let saved = self.backups.load(name).await?;
        let live = self.objects.live_node(name).await?;
        match need::creation(mirrored, live.as_ref(), saved.as_ref(), sealer) {
            Creation::Nothing => Ok(()),
            Creation::DiscardBackup => Ok(self.backups.discard(name).await?),
            Creation::Create { node, saved } => {
                let outcome = self.attempt(node, saved, tags, sealer).await;
                self.report(node, saved.is_some(), &outcome);
                outcome
            }
        }
    }

    async fn attempt(
        &self,
        node: &NodeFacts,
        saved: Option<&CniNode>,
        tags: Result<Tags, Status>,
        sealer: &Sealer,
    ) -> anyhow::Result<()> {
        let mut cninode = shape::fresh(node, saved.cloned(), &tags?);
        sealer.seal(&mut cninode, node);
        self.objects.create(&cninode).await?;
        Ok(())
    }

    fn report(&self, node: &NodeFacts, is_recreation: bool, outcome: &anyhow::Result<()>) {
        // The CNINode exists already and the mirror is behind, so nothing was created and nothing is wrong.
        if outcome.as_ref().is_err_and(is_conflict) {
            return;
        }
        if let Err(error) = outcome {
            let explanation = kubernetes::explain_chain(error);
            let note =
                format!("The node's CNINode could not be created, and Berth keeps trying: {explanation}");
            self.events.warning(node.reference(), "CNINodeCreationFailed", note);
        }
        if is_recreation {
            self.recreations.inc();
            if outcome.is_err() {
                self.failed_recreations.inc();
            }
        }
    }
}
