//! How long this process has waited on each CNINode that is being deleted or is an orphan.

use std::collections::HashMap;
use std::time::Duration;

use berth_objects::cninode::CniNode;
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Default)]
pub struct Waits {
    by_name: Mutex<HashMap<String, Wait>>,
}

struct Wait {
    uid: Option<String>,
    since: Instant,
}

impl Waits {
    /// The first call for a CNINode begins its wait. A later CNINode of the same name starts from zero.
    pub fn waited_on(&self, cninode: &CniNode) -> Duration {
        let begin = || Wait { uid: cninode.uid(), since: Instant::now() };
        let mut by_name = self.by_name.lock();
        let wait = by_name.entry(cninode.name_any()).or_insert_with(begin);
        if wait.uid != cninode.uid() {
            *wait = begin();
        }
        wait.since.elapsed()
    }

    pub fn end(&self, name: &str) {
        self.by_name.lock().remove(name);
    }

    pub fn end_all(&self) {
        self.by_name.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::advance;

    use super::*;
    use crate::fixtures::{cninode, cninode_with};

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn a_wait_runs_from_the_first_look_and_starts_over_for_a_later_cninode() {
        let waits = Waits::default();
        assert_eq!(waits.waited_on(&cninode()), Duration::ZERO);
        advance(MINUTE).await;
        assert_eq!(waits.waited_on(&cninode()), MINUTE);

        let later = cninode_with(json!({"metadata": {"uid": "later-uid"}}));
        assert_eq!(waits.waited_on(&later), Duration::ZERO);
        advance(MINUTE).await;
        assert_eq!(waits.waited_on(&later), MINUTE);
    }

    #[tokio::test(start_paused = true)]
    async fn waits_end_by_name_or_all_at_once() {
        let waits = Waits::default();
        let other = cninode_with(json!({"metadata": {"name": "other"}}));
        waits.waited_on(&cninode());
        waits.waited_on(&other);
        advance(MINUTE).await;

        waits.end("node");
        assert_eq!(waits.waited_on(&cninode()), Duration::ZERO);
        assert_eq!(waits.waited_on(&other), MINUTE);
        waits.end_all();
        assert_eq!(waits.waited_on(&other), Duration::ZERO);
    }
}
