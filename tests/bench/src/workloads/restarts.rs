//! How long pods wait after a controller has gone.

use std::time::Duration;

use berth_ec2_sim::{Effect, Fault};
use berth_objects::names::{ALLOCATOR, POD_RECONCILER};
use berth_sandbox::processes::Signal;
use tokio::time::{Instant, sleep};

use crate::contender::Entrant;
use crate::figures::{Figure, Figures};
use crate::stage::{Layout, Stage, WARM_TARGET};

const PODS_PER_NODE: usize = 10;
const PROBES: usize = 20;
/// Long enough for a new leader's syncs to end, and for a restarted replica to be a standby again.
const BETWEEN_FAIL_OVERS: Duration = Duration::from_secs(10);

/// Every process stops, a pod arrives on every node, and everything starts cold.
pub async fn restart(entrant: &Entrant) -> anyhow::Result<Figures> {
    let mut stage =
        Stage::set(entrant, Layout { windows_nodes: 1000, slots: WARM_TARGET, ..Layout::default() }).await?;
    stage.start_and_settle().await?;
    stage.stop().await?;
    let total = stage.add_pods("waiting", &Vec::from_iter(&stage.nodes)).await?;
    stage.sandbox.ec2.forget_calls();
    let began = Instant::now();
    stage.start().await?;
    stage.served(total).await?;
    let took = stage.last_served()? - began;
    let describes = stage.sandbox.ec2.count("Describe");
    Ok(stage.finish([
        (Figure::LastNodeServedSeconds, took.as_secs_f64()),
        (Figure::DescribeCalls, describes as f64),
    ]))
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
        for process in [ALLOCATOR, POD_RECONCILER].repeat(3) {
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
