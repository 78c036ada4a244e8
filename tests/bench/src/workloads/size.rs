//! What large clusters cost.

use std::time::Duration;

use berth_sandbox::api::{NODES, PODS};
use berth_sandbox::objects::{Node, merged, plain_pod};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::contender::Entrant;
use crate::figures::{Figure, Figures};
use crate::layout::Layout;
use crate::stage::{Stage, WARM_TARGET};
use crate::usage;

const LINUX_NODES: usize = 750;
const LINUX_PODS: usize = 24_000;
const PODS_PER_WINDOWS_NODE: usize = 24;
/// One prefix holds these and the warm target.
const PODS_PER_NODE_AT_SCALE: usize = 15;

/// Adds what a Deployment's pod usually carries. The result is about 7 kB as JSON.
pub(super) fn realistic(pod: Value) -> Value {
    let env: Vec<_> = (0..20).map(|n| json!({"name": format!("SETTING_{n}"), "value": format!("service-{n}.shop.svc.cluster.local")})).collect();
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    let folders = ["config", "cache", "secrets"];
    let container = json!({
        "image": "registry.example/shop/checkout:2.41.7",
        "env": env,
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "1Gi"}},
        "livenessProbe": probe,
        "readinessProbe": probe,
        "volumeMounts": folders.map(|name| json!({"name": name, "mountPath": format!("/{name}")})),
    });
    let spec = json!({
        "containers": [merged(pod["spec"]["containers"][0].clone(), container)],
        "volumes": folders.map(|name| json!({"name": name, "configMap": {"name": name}})),
    });
    let labels = json!({"app.kubernetes.io/name": "checkout", "app.kubernetes.io/version": "2.41.7", "pod-template-hash": "7d9c6b58f4"});
    let annotations = json!({"prometheus.io/scrape": "true", "checksum/config": "9f".repeat(32)});
    merged(pod, json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}))
}

/// From a start on a full cluster, through a new pod on each Windows node, to 30 s of rest.
pub async fn footprint(entrant: &Entrant) -> anyhow::Result<Figures> {
    let layout = Layout {
        windows_nodes: 250,
        slots: PODS_PER_WINDOWS_NODE + WARM_TARGET,
        predates_berth: true,
        ..Layout::default()
    };
    let mut stage = Stage::set(entrant, layout).await?;
    let launch = || stage.sandbox.ec2.world().launch("c5.4xlarge", &stage.sandbox.subnet);
    let node = |index| Node::linux(&format!("linux-{index}")).on(&launch());
    stage.create(NODES, LINUX_NODES, (0..LINUX_NODES).map(node)).await?;
    let pod = |index| {
        realistic(merged(
            plain_pod(&format!("pod-{index}")),
            json!({"spec": {"nodeName": format!("linux-{}", index % LINUX_NODES)}}),
        ))
    };
    stage.create(PODS, LINUX_PODS, (0..LINUX_PODS).map(pod)).await?;
    stage.add_running_pods(PODS_PER_WINDOWS_NODE, realistic).await?;

    stage.start_and_settle().await?;
    stage.served(stage.add_pods("new", &Vec::from_iter(&stage.nodes)).await?).await?;
    sleep(Duration::from_secs(30)).await;
    let usage = usage::of(&stage.processes())?;
    Ok(stage.finish([(Figure::PeakMemoryMb, usage.peak_memory_mb), (Figure::CpuSeconds, usage.cpu_seconds)]))
}

pub async fn scale(entrant: &Entrant) -> anyhow::Result<Figures> {
    let mut small = fill(entrant, 500).await?;
    let large = fill(entrant, 5000).await?;
    let growths = [
        (Figure::TimeGrowth, Figure::MsPerPod),
        (Figure::CpuGrowth, Figure::CpuMsPerPod),
        (Figure::MemoryGrowth, Figure::PeakMemoryMb),
    ];
    small.extend(growths.map(|(growth, figure)| (growth, large[&figure] / small[&figure])));
    small.insert(Figure::LargestProcessMb, large[&Figure::LargestProcessMb]);
    *small.entry(Figure::Breaches).or_default() += large[&Figure::Breaches];
    Ok(small)
}

/// Fills nodes whose prefixes are on their interfaces already, as fast as the API server takes pods.
async fn fill(entrant: &Entrant, windows_nodes: usize) -> anyhow::Result<Figures> {
    let mut stage =
        Stage::set(entrant, Layout { windows_nodes, prefixes: true, slots: 1, ..Layout::default() }).await?;
    stage.start_and_settle().await?;
    let places = Vec::from_iter(&stage.nodes).repeat(PODS_PER_NODE_AT_SCALE);
    let before = usage::of(&stage.processes())?;
    let began = Instant::now();
    stage.served(stage.add_pods("pod", &places).await?).await?;
    let took = began.elapsed();
    let after = usage::of(&stage.processes())?;
    let per_pod = 1e3 / places.len() as f64;
    Ok(stage.finish([
        (Figure::MsPerPod, took.as_secs_f64() * per_pod),
        (Figure::CpuMsPerPod, (after.cpu_seconds - before.cpu_seconds) * per_pod),
        (Figure::PeakMemoryMb, after.peak_memory_mb),
        (Figure::LargestProcessMb, after.largest_process_mb),
    ]))
}
