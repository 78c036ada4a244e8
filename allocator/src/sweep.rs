//! The periodic sweep of the cluster's leaked network interfaces.
//!
//! An interface is detached for a moment between its creation and its first use, so only one that
//! two passes in a row saw detached counts as leaked.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_objects::names::CLUSTER_TAG;
use berth_pool::{EniId, Priority};
use berth_runtime::backoff;
use berth_runtime::lease::Term;
use prometheus_client::metrics::gauge::Gauge;

use crate::ec2::{Ec2Error, LeakedInterfaces};
use crate::flags::ServeFlags;
use crate::rounds::RoundBackoff;

/// While passes fail, a shorter interval than this grows to it.
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// Zeroes the gauge when the sweep stops, so that this replica does not keep an alert firing.
struct ResetOnDrop<'a>(&'a Gauge);

impl Drop for ResetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set(0);
    }
}

/// Interfaces that a pass failed to delete. Each is tried in fewer and fewer of the later passes.
#[derive(Default)]
struct Undeleted {
    pass: u64,
    backoffs: BTreeMap<EniId, RoundBackoff>,
}

impl Undeleted {
    /// Returns those of `leaked` that this pass may try.
    fn begin_pass(&mut self, leaked: &BTreeSet<EniId>) -> Vec<EniId> {
        self.pass += 1;
        self.backoffs.retain(|eni, _| leaked.contains(eni));
        leaked.iter().filter(|eni| self.is_due(eni)).cloned().collect()
    }

    fn is_due(&self, eni: &EniId) -> bool {
        self.backoffs.get(eni).is_none_or(|backoff| backoff.is_due(self.pass))
    }

    fn failed(&mut self, eni: EniId) {
        self.backoffs.entry(eni).or_default().failed(self.pass);
    }
}

pub async fn run(interfaces: &LeakedInterfaces, flags: &ServeFlags, term: &Term, leaked_count: &Gauge) {
    let _resets = ResetOnDrop(leaked_count);
    let mut last_pass: Option<BTreeSet<EniId>> = None;
    let mut undeleted = Undeleted::default();
    let mut failed_passes = 0;
    loop {
        // A failed pass is `None`, so nothing is deleted until two more have succeeded.
        let this_pass = detached(interfaces, &flags.cluster_name).await.ok();
        if let Some(seen_now) = &this_pass
            && let Some(seen_before) = &last_pass
        {
            let leaked = seen_now & seen_before;
            leaked_count.set(leaked.len() as i64);
            delete_up_to_limit(interfaces, &leaked, &mut undeleted, flags, term).await;
        }
        failed_passes = if this_pass.is_some() { 0 } else { failed_passes + 1 };
        last_pass = this_pass;
        tokio::time::sleep(pause(flags.sweep_interval, failed_passes)).await;
    }
}

fn pause(interval: Duration, failed_passes: u32) -> Duration {
    if failed_passes == 0 {
        return interval;
    }
    backoff::delay(failed_passes, LONGEST_BACKOFF).max(interval)
}

async fn detached(interfaces: &LeakedInterfaces, cluster: &str) -> Result<BTreeSet<EniId>, Ec2Error> {
    let mut found = interfaces.find(CLUSTER_TAG, cluster, Priority::Housekeeping).await?;
    let ownership_tag = format!("kubernetes.io/cluster/{cluster}");
    let owned = interfaces.find(&ownership_tag, "owned", Priority::Housekeeping).await?;
    found.extend(owned);
    Ok(found)
}

async fn delete_up_to_limit(
    interfaces: &LeakedInterfaces,
    leaked: &BTreeSet<EniId>,
    undeleted: &mut Undeleted,
    flags: &ServeFlags,
    term: &Term,
) {
    let due = undeleted.begin_pass(leaked);
    let count = flags.sweep_limit.min(due.len());
    // Chosen at random, so that interfaces that cannot be deleted do not use up every pass.
    for eni in fastrand::choose_multiple(due, count) {
        if flags.sweep_dry_run {
            tracing::info!(%eni, "dry run: would delete a leaked network interface");
            continue;
        }
        // A failure is already logged.
        let is_gone = interfaces.delete(&eni, Priority::Housekeeping, term).await.unwrap_or(false);
        if !is_gone {
            undeleted.failed(eni);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn eni(id: &str) -> EniId {
        id.parse().unwrap()
    }

    #[test]
    fn an_interface_that_cannot_be_deleted_is_tried_ever_less_often_and_holds_up_no_other() {
        let mut undeleted = Undeleted::default();
        let mut leaked = BTreeSet::from([eni("eni-stuck")]);
        let mut tried_in = Vec::new();
        for pass in 1..=50 {
            for stuck in undeleted.begin_pass(&leaked) {
                tried_in.push(pass);
                undeleted.failed(stuck);
            }
        }
        assert_eq!(tried_in, [1, 2, 4, 8, 16, 32, 48]);

        leaked.insert(eni("eni-new"));
        assert_eq!(undeleted.begin_pass(&leaked), [eni("eni-new")]);
    }

    #[test]
    fn failed_passes_lengthen_a_short_interval_and_never_shorten_a_long_one() {
        let second = Duration::from_secs(1);
        assert_eq!(pause(second, 0), second);
        assert!((LONGEST_BACKOFF / 2..=LONGEST_BACKOFF).contains(&pause(second, 20)));
        assert_eq!(pause(LONGEST_BACKOFF * 2, 20), LONGEST_BACKOFF * 2);
    }
}
