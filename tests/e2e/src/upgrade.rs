//! An upgrade from the released binaries, a rollback and a second upgrade, while pods churn.
//!
//! The chart, and so the CRDs and the roles, are this build's throughout.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use berth_ec2_sim::{ASSIGN, UNASSIGN};
use berth_objects::names::{
    ALLOCATOR, CERTIFIER, CHAPERON, CNINODE_RECONCILER, NODE_RECONCILER, POD_RECONCILER,
};
use berth_sandbox::api::{LEDGERS, text};
use berth_sandbox::observer::Sighting;
use berth_sandbox::{own_binary, waiting};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::cluster::Cluster;
use crate::rollout::{Deployment, REPLICAS_NEEDED};
use crate::setup::Setup;
use crate::trial::Trial;

/// In the order in which their leaders are replaced. So the allocator is ahead of its clients during an
/// upgrade, and behind them during a rollback.
pub const PROCESSES: [&str; 6] =
    [ALLOCATOR, POD_RECONCILER, NODE_RECONCILER, CNINODE_RECONCILER, CERTIFIER, CHAPERON];
/// The least time spent in each mix of versions.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Tally {
    /// How many times the run lingered, and saw pods served on every node.
    pub stages: usize,
    pub ledgers_kept: usize,
    pub pods_served: usize,
    pub longest_wait: Duration,
    pub assign_calls: usize,
    pub unassign_calls: usize,
}

/// `released` is the folder of the released binaries.
pub async fn run(released: &Path, seed: u64) -> Tally {
    println!("upgrade check with --seed {seed}");
    let setup = Setup::default().replicas(REPLICAS_NEEDED).values(json!({"chaperon": {"enabled": true}}));
    let trial = Trial::start(setup.binaries(released), Rng::with_seed(seed)).await;
    let cluster = &trial.cluster;
    let own_allocator = own_binary(ALLOCATOR).unwrap();
    let current = own_allocator.parent().unwrap();
    assert_ne!(released, current, "the released binaries must be another build");

    let mut deployments = Vec::new();
    for process in PROCESSES {
        deployments.push(Deployment::new(cluster, process).await);
    }
    let ledgers = ledger_uids(cluster).await;
    let mut upgrade = Upgrade { trial: &trial, released, deployments, ledgers, stages: 0 };
    let rolling = async {
        upgrade.linger("released").await;
        upgrade.roll_out("upgrade", current).await;
        upgrade.roll_out("rollback", released).await;
        upgrade.roll_out("second upgrade", current).await;
    };
    trial.churn.during(Box::pin(rolling)).await;

    trial.finish().await;
    for instance in trial.instances.values() {
        cluster.ledger_where(instance, "is sealed", is_sealed).await;
    }
    upgrade.check().await;
    let longest_wait = cluster.pods.all().values().filter_map(Sighting::wait).max();
    Tally {
        stages: upgrade.stages,
        ledgers_kept: upgrade.ledgers.len(),
        pods_served: trial.pods_served(),
        longest_wait: longest_wait.unwrap_or_default(),
        assign_calls: cluster.ec2.count(ASSIGN),
        unassign_calls: cluster.ec2.count(UNASSIGN),
    }
}

struct Upgrade<'a> {
    trial: &'a Trial,
    released: &'a Path,
    deployments: Vec<Deployment<'a>>,
    /// The UID of each ledger that the released binaries made, by name.
    ledgers: BTreeMap<String, String>,
    stages: usize,
}

impl Upgrade<'_> {
    async fn roll_out(&mut self, name: &str, build: &Path) {
        for deployment in &mut self.deployments {
            deployment.replace_standby(build).await;
        }
        self.linger(&format!("{name}, standbys replaced")).await;
        for (index, process) in PROCESSES.into_iter().enumerate() {
            self.deployments[index].replace_the_other(build).await;
            self.linger(&format!("{name}, {process} replaced")).await;
        }
    }

    /// Stays in this mix of versions until it has shown that it serves pods on every node.
    async fn linger(&mut self, stage: &str) {
        let mut old_leaders = Vec::new();
        for deployment in &self.deployments {
            if deployment.is_led_by(self.released).await {
                old_leaders.push(deployment.process);
            }
        }
        println!("{stage}; led by the released binaries: {old_leaders:?}");
        let began = Instant::now();
        sleep(LINGER).await;
        let trial = self.trial;
        let served = waiting::until("pods", async || stalled_nodes(trial, began).is_empty()).await;
        assert!(served.is_ok(), "{stage}: pods are not served on {:?}", stalled_nodes(trial, began));
        self.check().await;
        self.stages += 1;
    }

    async fn check(&self) {
        for deployment in &self.deployments {
            deployment.check_running();
        }
        self.trial.check_safety();
        assert_eq!(ledger_uids(&self.trial.cluster).await, self.ledgers, "a ledger went or was replaced");
    }
}

/// The nodes that have served no pod that came after `since`, or where an earlier pod still waits.
fn stalled_nodes(trial: &Trial, since: Instant) -> Vec<String> {
    let pods = trial.cluster.pods.all();
    let mut stalled = Vec::new();
    for node in &trial.nodes {
        let on_node: Vec<_> = pods.values().filter(|pod| pod.node == *node).collect();
        let has_served = on_node.iter().any(|pod| pod.bound >= since && pod.served.is_some());
        let has_old_waiter =
            on_node.iter().any(|pod| pod.bound < since && pod.served.is_none() && pod.ended.is_none());
        if !has_served || has_old_waiter {
            stalled.push(node.clone());
        }
    }
    stalled
}

async fn ledger_uids(cluster: &Cluster) -> BTreeMap<String, String> {
    let mut uids = BTreeMap::new();
    for ledger in cluster.api.list(LEDGERS).await.unwrap() {
        let metadata = &ledger["metadata"];
        uids.insert(text(&metadata["name"]).to_owned(), text(&metadata["uid"]).to_owned());
    }
    uids
}

fn is_sealed(ledger: &Value) -> bool {
    let seal = &ledger["status"]["seal"];
    let metadata = &ledger["metadata"];
    seal["uid"] == metadata["uid"] && seal["generation"] == metadata["generation"]
}
