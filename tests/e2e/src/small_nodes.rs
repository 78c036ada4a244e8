//! The chaos run's small nodes, which get more pods than fit, and its check of G8.
//!
//! Two share a tiny subnet, so they are tainted and their pods evicted. Two have plenty of prefixes, so a
//! change of mode leaves them with more pods than their limit.

use std::collections::HashMap;

use berth_objects::names::ADDRESS;
use berth_sandbox::api::{NODES, PODS, items, text};
use berth_sandbox::objects::Node;
use berth_sandbox::waiting;
use serde_json::{Value, json};

use crate::checker;
use crate::churn::Kind;
use crate::cluster::{Cluster, is_tainted};
use crate::trial::{HEALS_WITHIN, Trial};

/// The single addresses that an m5.large and a c5.4xlarge can hold.
const SMALL_LIMIT: u64 = 9;
const LARGE_LIMIT: u64 = 29;

pub(crate) struct SmallNodes {
    /// By node name.
    instances: HashMap<String, String>,
}

/// One node's capacity, and what its live pods ask of it.
#[derive(Debug)]
struct Account {
    node: String,
    capacity: Option<u64>,
    requested: u64,
    unrequested: u64,
}

impl SmallNodes {
    pub async fn add(trial: &Trial) -> Self {
        let cluster = &trial.cluster;
        let tiny = cluster.ec2.world().add_subnet("10.1.0.0/28".parse().unwrap());
        let roomy = cluster.ec2.world().add_subnet("10.2.0.0/22".parse().unwrap());
        let layout = [
            ("starved-0", &tiny, 10),
            ("starved-1", &tiny, 10),
            ("full-0", &roomy, 24),
            ("full-1", &roomy, 24),
        ];
        let mut instances = HashMap::new();
        for (name, subnet, places) in layout {
            let node = Node { subnet: Some(subnet.clone()), ..Node::windows(name, "m5.large") };
            instances.insert(name.to_owned(), cluster.add_node(node).await.unwrap());
            cluster.has_capacity(name, Some(SMALL_LIMIT as u32)).await;
            trial.churn.add_places(name, Kind::Movable, places).await;
            trial.churn.add_places(name, Kind::Unrequesting, 2).await;
        }
        Self { instances }
    }

    /// Berth follows a new pod within a moment, or within a fail-over. So this waits for that.
    pub async fn check(&self, cluster: &Cluster) {
        checker::check_safety(cluster, &self.instances);
        expect_of_all(cluster, |account| account.capacity >= Some(account.requested)).await;
    }

    /// Checks every node's exact capacity. Then empties the small nodes, which must lose their taints.
    pub async fn finish(&self, trial: &Trial) {
        let cluster = &trial.cluster;
        cluster.ec2.clear_faults();
        cluster.configure(json!({"enable-windows-prefix-delegation": "false"})).await;
        let is_exact = |account: &Account| {
            let limit = if self.instances.contains_key(&account.node) { SMALL_LIMIT } else { LARGE_LIMIT };
            account.capacity == Some((limit - account.unrequested).max(account.requested))
        };
        expect_of_all(cluster, is_exact).await;
        self.check(cluster).await;
        waiting::until("the small nodes to empty", async || trial.churn.remove_unusual_pods().await)
            .await
            .unwrap();
        let are_untainted =
            async || cluster.api.list(NODES).await.is_ok_and(|nodes| !nodes.iter().any(is_tainted));
        waiting::within(HEALS_WITHIN, "the taints to go", are_untainted).await.unwrap();
    }
}

async fn expect_of_all(cluster: &Cluster, holds: impl Fn(&Account) -> bool) {
    let mut wrong = Vec::new();
    let all_hold = async || {
        let Ok(accounts) = accounts(cluster).await else { return false };
        wrong = accounts.into_iter().filter(|account| !holds(account)).collect();
        wrong.is_empty()
    };
    let outcome = waiting::until("honest capacity", all_hold).await;
    assert!(outcome.is_ok(), "G8: {wrong:?}");
}

async fn accounts(cluster: &Cluster) -> kube::Result<Vec<Account>> {
    let (nodes, mut pods) = tokio::try_join!(cluster.api.list(NODES), cluster.api.list(PODS))?;
    pods.retain(|pod| pod["status"]["phase"] != "Failed");
    let account = |node: &Value| {
        let name = text(&node["metadata"]["name"]);
        let capacity = text(&node["status"]["capacity"][ADDRESS]).parse().ok();
        let mut account = Account { node: name.to_owned(), capacity, requested: 0, unrequested: 0 };
        for pod in pods.iter().filter(|pod| pod["spec"]["nodeName"] == name) {
            if items(&pod["spec"]["containers"]).any(|it| it["resources"]["limits"][ADDRESS] == "1") {
                account.requested += 1;
            } else {
                account.unrequested += 1;
            }
        }
        account
    };
    Ok(nodes.iter().map(account).collect())
}
