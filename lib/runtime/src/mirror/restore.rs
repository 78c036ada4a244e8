//! Signs that etcd may have been restored under a mirror.
//!
//! A watch from a version that a restore has undone does not fail. The API server holds back every event and
//! bookmark until etcd passes that version again, and then sends the changes of another history.

use std::time::Duration;

use kube::api::ListParams;
use tokio::time::{Instant, sleep_until};

use crate::kubernetes::{self, Lister};

const TICK: Duration = Duration::from_secs(1);
/// No restore, with its restart of the API server, takes less.
const SHORTEST_RESTORE: Duration = Duration::from_secs(5);

/// Returns once this process has been frozen for long enough to miss a restore.
pub async fn until_frozen() {
    loop {
        let began = Instant::now();
        sleep_until(began + TICK).await;
        if began.elapsed() >= SHORTEST_RESTORE {
            return;
        }
    }
}

/// Whether `version` is later than etcd's own, which a consistent list of one object shows.
///
/// Silence alone proves nothing: a bookmark is sent only if the API server's cache of the kind has moved on.
pub async fn is_undone<L: Lister>(lister: &L, params: ListParams, version: &str) -> kube::Result<bool> {
    let params = params.limit(1);
    let page = kubernetes::call(lister.page(&params)).await?;
    let Ok(present) = page.resource_version.parse::<u64>() else { return Ok(false) };
    Ok(version.parse::<u64>().is_ok_and(|version| version > present))
}
