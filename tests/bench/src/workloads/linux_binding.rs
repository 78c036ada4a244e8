//! What the webhook adds to the Binding of a pod that needs nothing from Berth.

use berth_objects::names::POD_RECONCILER;
use berth_sandbox::api::{Api, NODES};
use berth_sandbox::objects::{Node, plain_pod};
use serde_json::json;
use tokio::time::Instant;

use crate::contender::Entrant;
use crate::figures::{Figure, Figures, percentile};
use crate::layout::Layout;
use crate::stage::Stage;

const PAIRS: usize = 1000;
const NODE: &str = "linux";
/// The webhook leaves this namespace out.
const UNREVIEWED: &str = "unreviewed";

/// Bindings with and without a review take turns, one at a time.
pub async fn run(entrant: &Entrant) -> anyhow::Result<Figures> {
    let others = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [UNREVIEWED]});
    let values = json!({"webhook": {"enabled": true, "namespaceSelector": {"matchExpressions": [others]}}});
    let mut stage =
        Stage::set_with(entrant, Layout { windows_nodes: 1, ..Layout::default() }, values).await?;
    let api = &stage.sandbox.api.clone();
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": UNREVIEWED}})).await?;
    let accounts = format!("/api/v1/namespaces/{UNREVIEWED}/serviceaccounts");
    api.create(&accounts, &json!({"metadata": {"name": "default"}})).await?;
    let instance = stage.sandbox.ec2.world().launch("m5.large", &stage.sandbox.subnet);
    api.create(NODES, &Node::linux(NODE).on(&instance)).await?;
    stage.start_and_settle().await?;

    let (mut with, mut without) = (Vec::new(), Vec::new());
    for serial in 0..PAIRS {
        with.push(binding_ms(api, "default", serial).await?);
        without.push(binding_ms(api, UNREVIEWED, serial).await?);
    }
    // The API server would let each Binding through if the webhook failed.
    let series = r#"berth_binding_seconds_count{outcome="unchanged"}"#;
    let reviews = stage.sandbox.replicas(POD_RECONCILER)[0].metric(series).await;
    anyhow::ensure!(reviews == Some(PAIRS as f64), "the webhook reviewed {reviews:?} of {PAIRS} Bindings");
    let [with, without] = [with, without].map(|times| percentile(times, 50));
    Ok(stage.finish([(Figure::BindingMs, without), (Figure::AddedToBindingMs, with - without)]))
}

async fn binding_ms(api: &Api, namespace: &str, serial: usize) -> anyhow::Result<f64> {
    let pods = format!("/api/v1/namespaces/{namespace}/pods");
    let name = format!("pod-{serial}");
    api.create(&pods, &plain_pod(&name)).await?;
    let binding = json!({"metadata": {"name": name}, "target": {"name": NODE}});
    let began = Instant::now();
    api.create(&format!("{pods}/{name}/binding"), &binding).await?;
    Ok(began.elapsed().as_secs_f64() * 1e3)
}
