//! The AddressPolicies in force.
//!
//! One that vanishes may only be being replaced. So it stays in force for a while, as the ConfigMap does.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use berth_objects::policy::{self, AddressPolicy, Labels, Policy};
use berth_runtime::kubernetes;
use berth_runtime::live::{self, ExistenceCheck, GRACE};
use berth_runtime::mirror::{Mirror, Update};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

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

pub type InForce = BTreeMap<String, Arc<Policy>>;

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
        // Dropping one ends it, as when its policy comes back.
        let mut expiries = HashMap::<String, AbortOnDropHandle<()>>::new();
        let take_in = move |(name, _, new): Update<String, Watched>| {
            expiries.retain(|vanished, expiry| *vanished != name && !expiry.is_finished());
            let Some(Watched { policy, .. }) = new.as_deref() else {
                let expiry = tokio::spawn(expire(reader.clone(), sender.clone(), name.clone()));
                expiries.insert(name, AbortOnDropHandle::new(expiry));
                return;
            };
            sender
                .send_if_modified(|in_force| in_force.insert(name, policy.clone()).as_ref() != Some(policy));
        };
        let watched = Mirror::start(api.clone(), Default::default(), Watched::from, take_in);
        watched.listed().await;
        Self { api, watched, in_force, listed_at: Instant::now() }
    }

    pub fn governing(&self, labels: &Labels) -> Option<Arc<Policy>> {
        policy::governing(self.in_force.borrow().values(), labels)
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
        let is_unseen = !name.is_empty() && !self.in_force.borrow().contains_key(name);
        GRACE.checked_sub(self.listed_at.elapsed()).filter(|_| is_unseen)
    }
}

async fn expire(api: Api<AddressPolicy>, in_force: watch::Sender<InForce>, name: String) {
    tracing::warn!(
        "The AddressPolicy {name} is gone. It stays in force for {GRACE:?}, in case it comes back."
    );
    live::until_gone(&ExistenceCheck::of(api, &name)).await;
    in_force.send_modify(|in_force| drop(in_force.remove(&name)));
}
