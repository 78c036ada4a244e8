//! The AddressPolicies in force.
//!
//! One that vanishes may only be being replaced. So it stays in force for a while, as the ConfigMap does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_platform::kubernetes;
use berth_platform::mirror::{Mirror, Update};
use berth_platform::policy::{self, AddressPolicy, Labels, Policy};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

const GRACE: Duration = Duration::from_secs(30);
const READ_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// A policy as the watch shows it.
#[derive(PartialEq)]
struct Watched {
    policy: Arc<Policy>,
    reported_nodes: Option<i64>,
}

impl From<AddressPolicy> for Watched {
    fn from(object: AddressPolicy) -> Self {
        let reported_nodes = object.status.as_ref().and_then(|status| status.nodes);
        Self { policy: Arc::new(Policy::from(object)), reported_nodes }
    }
}

#[derive(Default)]
pub struct InForce {
    by_name: BTreeMap<String, Arc<Policy>>,
    /// When each policy that is in its grace vanished.
    vanished: BTreeMap<String, Instant>,
}

pub struct Policies {
    api: Api<AddressPolicy>,
    watched: Arc<Mirror<String, Watched>>,
    in_force: watch::Receiver<InForce>,
    listed_at: Instant,
}

impl Policies {
    /// Returns once they have been read. Without the CRD there are none.
    pub async fn follow(client: &Client) -> Self {
        let api = Api::<AddressPolicy>::all(client.clone());
        let (sender, in_force) = watch::channel(InForce::default());
        let reader = api.clone();
        let take_in = move |(name, _, new): Update<String, Watched>| match new {
            Some(watched) => put_in_force(&sender, watched.policy.clone()),
            None => {
                let vanished = begin_grace(&sender, name.clone());
                tokio::spawn(expire(reader.clone(), sender.clone(), name, vanished));
            }
        };
        let watched = Mirror::start(api.clone(), Default::default(), Watched::from, take_in);
        watched.listed().await;
        Self { api, watched, in_force, listed_at: Instant::now() }
    }

    pub fn governing(&self, labels: &Labels) -> Option<Arc<Policy>> {
        policy::governing(self.in_force.borrow().by_name.values(), labels)
    }

    pub fn are_none(&self) -> bool {
        self.watched.items().is_empty()
    }

    /// Writes to each policy's status how many of these nodes it governs, where that has changed.
    pub async fn report<'a>(&self, nodes: impl Iterator<Item = &'a Labels>) -> kube::Result<()> {
        let mut counts = BTreeMap::<String, i64>::new();
        for policy in nodes.filter_map(|labels| self.governing(labels)) {
            *counts.entry(policy.name.clone()).or_default() += 1;
        }
        let watched: Vec<_> = self.watched.items().values().cloned().collect();
        for Watched { policy, reported_nodes } in watched.iter().map(Arc::as_ref) {
            let count = counts.get(&policy.name).copied().unwrap_or(0);
            if *reported_nodes != Some(count) {
                let patch = Patch::Merge(json!({"status": {"nodes": count}}));
                let params = PatchParams::default();
                kubernetes::write(&self.api, |it| {
                    it.patch_subresource("status", &policy.name, &params, &patch)
                })
                .await?;
            }
        }
        Ok(())
    }

    /// Is marked as changed whenever a node's settings may have.
    pub fn changes(&self) -> watch::Receiver<InForce> {
        self.in_force.clone()
    }

    /// How long to leave a pool alone whose policy has this name. This process may have started while that
    /// policy was being replaced, and so never have seen it.
    pub fn wait_for_unseen(&self, name: &str) -> Option<Duration> {
        if self.watched.is_unknown(name) {
            return Some(GRACE);
        }
        let is_unseen = !name.is_empty() && !self.in_force.borrow().by_name.contains_key(name);
        GRACE.checked_sub(self.listed_at.elapsed()).filter(|_| is_unseen)
    }
}

fn put_in_force(in_force: &watch::Sender<InForce>, policy: Arc<Policy>) {
    in_force.send_if_modified(|in_force| {
        in_force.vanished.remove(&policy.name);
        in_force.by_name.insert(policy.name.clone(), policy.clone()) != Some(policy)
    });
}

fn begin_grace(in_force: &watch::Sender<InForce>, name: String) -> Instant {
    tracing::warn!(
        "The AddressPolicy {name} is gone. It stays in force for {GRACE:?}, in case it comes back."
    );
    let now = Instant::now();
    in_force.send_if_modified(|in_force| {
        in_force.vanished.insert(name, now);
        false
    });
    now
}

/// Ends the policy after its grace. A read must confirm that it is absent, since a dead watch misses its return.
async fn expire(api: Api<AddressPolicy>, in_force: watch::Sender<InForce>, name: String, vanished: Instant) {
    let is_same_absence = |in_force: &InForce| in_force.vanished.get(&name) == Some(&vanished);
    sleep(GRACE).await;
    while is_same_absence(&in_force.borrow()) {
        match kubernetes::get(&api, &name).await {
            // A missing CRD answers 404 too.
            Err(error) if kubernetes::status(&error) == Some(404) => {
                in_force.send_if_modified(|in_force| {
                    let has_ended = is_same_absence(in_force);
                    if has_ended {
                        in_force.vanished.remove(&name);
                        in_force.by_name.remove(&name);
                    }
                    has_ended
                });
            }
            Err(error) => {
                tracing::warn!(error = kubernetes::explain(&error), "cannot tell whether a policy is back");
            }
            Ok(_) => {}
        }
        sleep(READ_AGAIN_AFTER).await;
    }
}
