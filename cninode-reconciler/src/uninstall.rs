//! Removes Berth's finalizers and backups when it is uninstalled, so that no CNINode is left stuck.

use berth_objects::cninode::CniNode;
use berth_objects::installation::Installation;
use berth_objects::ownership::{self, Rival};
use berth_runtime::kubernetes;
use berth_runtime::lease::Elector;
use berth_runtime::process::Process;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use crate::backup::Backups;
use crate::objects::Objects;
use crate::shape;

/// The VPC CNI may write to a CNINode between the list and the patch. The patch then fails, and
/// another pass is needed.
const PASSES: usize = 5;

pub async fn remove_finalizers(process: Process) -> anyhow::Result<()> {
    let backups = Backups::new(&process);
    let reference = ownership::reference_present(&process).await;
    let installation = Installation::follow(&process).await;
    let first = installation.first();
    let remove = async || {
        backups.discard_all().await?;
        // The VPC resource controller uses the same finalizer, and still needs it.
        if *reference.borrow() {
            tracing::info!("finalizers are left as they are. {}", Rival::CniNodesOfReference);
            return Ok(());
        }
        // So does an earlier Berth in another namespace.
        let other_berth = first.borrow().clone();
        if let Some(other_berth) = other_berth {
            tracing::info!("finalizers are left as they are. {other_berth}");
            return Ok(());
        }
        tracing::info!("removing the finalizer from every CNINode");
        for _ in 0..PASSES {
            let is_complete = pass(&process.client).await?;
            if is_complete {
                return Ok(());
            }
        }
        anyhow::bail!("CNINodes keep changing: run this again")
    };
    Elector::new(&process).wind_up(remove).await
}

/// Removes the finalizer from each CNINode. Returns false if one changed or went before its patch.
async fn pass(client: &Client) -> kube::Result<bool> {
    let objects = Objects::new(client);
    let mut is_complete = true;
    for cninode in list_held(client).await? {
        match objects.patch(&cninode.name_any(), &shape::without_finalizer(&cninode)).await {
            Ok(()) => {}
            Err(error) if matches!(kubernetes::status(&error), Some(404 | 409)) => is_complete = false,
            Err(error) => return Err(error),
        }
    }
    Ok(is_complete)
}

/// The CNINodes that have Berth's finalizer.
async fn list_held(client: &Client) -> kube::Result<Vec<CniNode>> {
    let api = Api::<CniNode>::all(client.clone());
    let mut held = Vec::new();
    let keep_if_held = |cninode: CniNode| {
        if shape::has_finalizer(&cninode) {
            held.push(cninode);
        }
    };
    let listed = kubernetes::visit_list(&api, ListParams::default(), keep_if_held).await;
    match listed {
        Ok(_) => Ok(held),
        // The CRD has been deleted already, which is no reason to fail the uninstall.
        Err(error) if kubernetes::status(&error) == Some(404) => Ok(held),
        Err(error) => Err(error),
    }
}
