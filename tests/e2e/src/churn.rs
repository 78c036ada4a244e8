//! Pods that come and go at random, whatever else happens.

use std::collections::HashMap;
use std::time::Duration;

use berth_runtime::kubernetes;
use berth_sandbox::api::{Api, PODS};
use berth_sandbox::objects::{bound_pod, merged, plain_pod};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

const PODS_PER_NODE: usize = 20;
/// A scheduler that does not exist, so the real one leaves the pod alone.
const BY_HAND: &str = "by-hand";
const STEP_EVERY: Duration = Duration::from_millis(100);

/// The lock is held through each step, so a change of what is spared waits for a deletion in flight.
pub(crate) struct Churn(Mutex<State>);

struct State {
    api: Api,
    rng: Rng,
    places: Vec<Place>,
    /// Pods are numbered in the order of their creation.
    next_number: usize,
    /// Pods with a lower number are not deleted.
    spared_below: usize,
    deletions: HashMap<String, Instant>,
}

/// Room for one pod.
struct Place {
    node: String,
    kind: Kind,
    pod: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// It requests an address on a node that has room for it.
    Ordinary,
    /// It requests an address and has a controller, so it may be evicted. The kubelet may reject it.
    Movable,
    /// The webhook missed it.
    Unrequesting,
    /// The scheduler chooses its node.
    Scheduled,
    /// It lands on its node after a dry run on another, and a Binding there that the API server refuses.
    Rebound,
}

fn unbound_pod(name: &str, scheduler: &str) -> Value {
    merged(bound_pod(name, ""), json!({"spec": {"nodeName": null, "schedulerName": scheduler}}))
}

fn movable_pod(name: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": true});
    merged(unbound_pod(name, BY_HAND), json!({"metadata": {"ownerReferences": [owner]}}))
}

/// Any of these calls may fail. The pod then stays unbound until it is deleted in its turn.
async fn bind_by_hand(api: Api, name: String, node: String, decoy: Option<String>) {
    if let Some(decoy) = decoy {
        let outdated = json!({"metadata": {"name": name, "resourceVersion": "1"}, "target": {"name": decoy}});
        for query in ["?dryRun=All", ""] {
            _ = api.create(&format!("{PODS}/{name}/binding{query}"), &outdated).await;
        }
    }
    _ = api.bind(&name, &node).await;
}

fn pod_name(number: usize) -> String {
    format!("pod-{number}")
}

impl Churn {
    pub fn new(api: Api, nodes: &[String], rng: Rng) -> Self {
        let mut places = Vec::new();
        for node in nodes {
            places.extend((0..PODS_PER_NODE).map(|_| Place {
                node: node.clone(),
                kind: Kind::Ordinary,
                pod: None,
            }));
        }
        Self(Mutex::new(State {
            api,
            rng,
            places,
            next_number: 0,
            spared_below: 0,
            deletions: HashMap::new(),
        }))
    }

    pub async fn add_places(&self, node: &str, kind: Kind, count: usize) {
        let places = (0..count).map(|_| Place { node: node.to_owned(), kind, pod: None });
        self.0.lock().await.places.extend(places);
    }

    /// Deletes every pod that is not ordinary. Says whether all have gone.
    pub async fn remove_unusual_pods(&self) -> bool {
        let mut state = self.0.lock().await;
        let mut have_all_gone = true;
        for place in 0..state.places.len() {
            if let Place { kind, pod: Some(number), .. } = state.places[place]
                && kind != Kind::Ordinary
            {
                state.delete(place, pod_name(number)).await;
                have_all_gone &= state.places[place].pod.is_none();
            }
        }
        have_all_gone
    }

    /// Churns until `work` is done.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let done = CancellationToken::new();
        let working = async {
            let outcome = work.await;
            done.cancel();
            outcome
        };
        let churning = async {
            while !done.is_cancelled() {
                self.0.lock().await.step().await;
                sleep(STEP_EVERY).await;
            }
        };
        let (outcome, ()) = tokio::join!(working, churning);
        outcome
    }

    /// From now on pods are only created.
    pub async fn spare_all(&self) {
        self.0.lock().await.spared_below = usize::MAX;
    }

    /// The pods created so far stay. Later ones come and go.
    pub async fn spare_existing(&self) {
        let mut state = self.0.lock().await;
        state.spared_below = state.next_number;
    }

    pub async fn spare_none(&self) {
        self.0.lock().await.spared_below = 0;
    }

    /// By pod name, when its deletion was first tried.
    pub async fn deletions(&self) -> HashMap<String, Instant> {
        self.0.lock().await.deletions.clone()
    }
}

impl State {
    async fn step(&mut self) {
        let place = self.rng.usize(..self.places.len());
        // A snapshot is about to be taken. A pod that it caught not yet rejected would not be the same pod
        // after the restore.
        let is_held_back = self.spared_below == usize::MAX && self.places[place].kind != Kind::Ordinary;
        match self.places[place].pod {
            None if is_held_back => {}
            None => self.create(place).await,
            Some(number) if number < self.spared_below => {}
            Some(number) => self.delete(place, pod_name(number)).await,
        }
    }

    async fn create(&mut self, place: usize) {
        let number = self.next_number;
        self.next_number += 1;
        self.places[place].pod = Some(number);
        let name = pod_name(number);
        let Place { node, kind, .. } = &self.places[place];
        let pod = match kind {
            Kind::Ordinary => bound_pod(&name, node),
            Kind::Movable => movable_pod(&name),
            Kind::Unrequesting => merged(plain_pod(&name), json!({"spec": {"schedulerName": BY_HAND}})),
            Kind::Scheduled => unbound_pod(&name, "default-scheduler"),
            Kind::Rebound => unbound_pod(&name, BY_HAND),
        };
        let decoy =
            self.rng.choice(&self.places).filter(|_| *kind == Kind::Rebound).map(|it| it.node.clone());
        // If the call fails, the pod may exist all the same, and is deleted in its turn.
        if self.api.create(PODS, &pod).await.is_ok() && pod["spec"]["schedulerName"] == BY_HAND {
            // A Binding can take seconds, and the churn goes on meanwhile.
            tokio::spawn(bind_by_hand(self.api.clone(), name, node.clone(), decoy));
        }
    }

    async fn delete(&mut self, place: usize, name: String) {
        self.deletions.entry(name.clone()).or_insert_with(Instant::now);
        let outcome = if self.rng.bool() {
            self.api.delete(PODS, &name).await
        } else {
            self.api.force_delete(PODS, &name).await
        };
        let is_gone = match outcome {
            Ok(_) => true,
            // It was never created, or a restore erased it.
            Err(error) => kubernetes::status(&error) == Some(404),
        };
        if is_gone {
            self.places[place].pod = None;
        }
    }
}
