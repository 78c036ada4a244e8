//! How long pods wait after a controller has gone.

use std::time::Duration;

use berth_ec2_sim::{ASSIGN, Effect, Fault};
use berth_objects::names::{ALLOCATOR, POD_RECONCILER};
use berth_sandbox::processes::Signal;
use tokio::time::{Instant, sleep};

use super::WIDE_NODES;
use crate::contender::Entrant;
use crate::figures::{Figure, Figures};
use crate::layout::Layout;
use crate::stage::{Stage, WARM_TARGET};

/// Long enough to show whether Berth is twenty times as fast.
const CUT_OFF: Duration = Duration::from_secs(160);
const PODS_PER_NODE: usize = 10;
const PROBES: usize = 20;
/// Long enough for a new leader's syncs to end, and for a restarted replica to be a standby again.
const BETWEEN_FAIL_OVERS: Duration = Duration::from_secs(10);

pub async fn restart(entrant: &Entrant) -> anyhow::Result<Figures> {
    start_cold(entrant, 1000, Signal::TERM).await
}

/// No replica is left to rule out a restore, so every pool is doubted.
pub async fn crash(entrant: &Entrant) -> anyhow::Result<Figures> {
    start_cold(entrant, WIDE_NODES, Signal::KILL).await
}

/// Every process stops, a pod arrives on every node, and everything starts again.
async fn start_cold(entrant: &Entrant, windows_nodes: usize, signal: Signal) -> anyhow::Result<Figures> {
    let layout = Layout { windows_nodes, slots: WARM_TARGET, cut_off: Some(CUT_OFF), ..Layout::default() };
    let mut stage = Stage::set(entrant, layout).await?;
    stage.start_and_settle().await?;
    stage.stop(signal).await?;
    let total = stage.add_pods("waiting", &Vec::from_iter(&stage.nodes)).await?;
    stage.sandbox.ec2.forget_calls();
    let began = Instant::now();
    stage.start().await?;
    let cut_off = stage.served_or_cut_off(total).await?;
    let mut figures = Figures::from([
        (Figure::LastNodeServedSeconds, began.elapsed().as_secs_f64()),
        (Figure::PodsCutOff, cut_off as f64),
    ]);
    if cut_off == 0 {
        let calls = |action| stage.sandbox.ec2.count(action) as f64;
        figures.insert(Figure::DescribeCalls, calls("Describe"));
        figures.insert(Figure::AssignsPerNode, calls(ASSIGN) / windows_nodes as f64);
    }
    Ok(stage.finish(figures))
}

/// With EC2 unreachable, each leader on a pod's path is stopped, and pods arrive on nodes all over the cluster.
pub async fn fail_over(entrant: &Entrant) -> anyhow::Result<Figures> {
    let layout = Layout {
        windows_nodes: 2000,
        slots: PODS_PER_NODE + WARM_TARGET,
        has_standbys: true,
        ..Layout::default()
    };
    let mut stage = Stage::set(entrant, layout).await?;
    stage.add_running_pods(PODS_PER_NODE, |pod| pod).await?;
    stage.start_and_settle().await?;
    stage.sandbox.ec2.inject(Fault::on("", Effect::Hang));
    let mut figures = Figures::new();
    let mut round = 0;
    for (signal, figure) in
        [(Signal::TERM, Figure::AfterSigtermSeconds), (Signal::KILL, Figure::AfterKillSeconds)]
    {
        for process in [ALLOCATOR, POD_RECONCILER].repeat(2) {
            round += 1;
            let probed: Vec<_> = stage.nodes.iter().skip(round).step_by(stage.nodes.len() / PROBES).collect();
            let leader = stage.sandbox.leader(process).await?;
            let began = Instant::now();
            leader.stop(signal).await?;
            stage.served(stage.add_pods(&format!("probe-{round}"), &probed).await?).await?;
            let took = (stage.last_served()? - began).as_secs_f64();
            eprintln!("  {process}, {}: {took:.2}", figure.label());
            let worst = figures.entry(figure).or_insert(took);
            *worst = took.max(*worst);
            leader.start().await?;
            sleep(BETWEEN_FAIL_OVERS).await;
        }
    }
    Ok(stage.finish(figures))
}
