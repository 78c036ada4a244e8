//! What the node-reconciler notes on its Lease, for the allocator and for its own next start.

use berth_runtime::backoff;
use berth_runtime::live::{ExistenceCheck, Followed, Live, Sighting, derive_with_grace, list_one};
use berth_runtime::mirror::watch_one;
use berth_runtime::process::Process;
use k8s_openapi::api::coordination::v1::Lease;
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};

use crate::names::NODE_RECONCILER;
use crate::settings::SHARED_CONFIG_MAP;

/// The note on the node-reconciler's Lease that tells the allocator which ConfigMap Berth reads.
pub const CONFIG_MAP_NOTE: &str = "berth.internal/config-map";

/// On the node-reconciler's Lease while the shared ConfigMap makes Berth stand by. By it, a process that
/// starts and finds no such ConfigMap can tell one that has just vanished from a cluster that has none.
pub const STANDING_BY_NOTE: &str = "berth.internal/standing-by-for";

fn leases(process: &Process) -> Api<PartialObjectMeta<Lease>> {
    Api::namespaced(process.client.clone(), &process.namespace)
}

/// Which ConfigMap Berth reads. It is empty while the Lease has been absent since the start, for less than
/// the grace.
pub async fn config_map(process: &Process) -> Live<String> {
    let existence_check = ExistenceCheck::of(leases(process), NODE_RECONCILER);
    config_map_on(watch_one(leases(process), NODE_RECONCILER), existence_check).await
}

async fn config_map_on(
    lease: Followed<PartialObjectMeta<Lease>>,
    existence_check: ExistenceCheck,
) -> Live<String> {
    let mut path = String::new();
    let read = move |sighting: &Sighting<PartialObjectMeta<Lease>>| {
        match sighting {
            Sighting::Present(lease) => {
                let noted = lease.annotations().get(CONFIG_MAP_NOTE);
                path = noted.map_or(SHARED_CONFIG_MAP, String::as_str).to_owned();
            }
            Sighting::Missing => {}
            Sighting::Gone => path = SHARED_CONFIG_MAP.to_owned(),
        }
        path.clone()
    };
    derive_with_grace(lease, existence_check, read).await
}

/// Whether the Lease has the [`STANDING_BY_NOTE`]. Tries until the API server answers.
pub(crate) async fn was_standing_by(process: &Process) -> bool {
    let leases = leases(process);
    let read = || list_one(&leases, NODE_RECONCILER);
    let lease = backoff::until_answered("cannot read the node-reconciler's Lease", read).await;
    lease.is_some_and(|lease| lease.annotations().contains_key(STANDING_BY_NOTE))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;
    use tokio::sync::watch;
    use tokio::time::sleep;

    use super::*;
    use berth_runtime::live::GRACE;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn the_noted_config_map_outlasts_a_short_absence_of_the_lease() {
        let noted = json!({"metadata": {"annotations": {CONFIG_MAP_NOTE: "berth/berth"}}});
        let lease: PartialObjectMeta<Lease> = serde_json::from_value(noted).unwrap();
        let (sender, source) = watch::channel(Some(Some(lease)));
        let path = config_map_on(source, ExistenceCheck::new(|| std::future::ready(Ok(false)))).await;

        sender.send_replace(Some(None));
        sleep(GRACE - SECOND).await;
        assert_eq!(*path.borrow(), "berth/berth");
        sleep(SECOND * 2).await;
        assert_eq!(*path.borrow(), SHARED_CONFIG_MAP);
    }
}
