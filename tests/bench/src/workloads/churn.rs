//! Everyday load on warm nodes.

use std::collections::VecDeque;
use std::time::Duration;

use berth_sandbox::Controllers;
use berth_sandbox::api::PODS;
use tokio::time::Instant;

use super::CUT_OFF;
use crate::contender::Entrant;
use crate::figures::{Figure, Figures};
use crate::layout::Layout;
use crate::load::Load;
use crate::schedule;
use crate::stage::{Stage, WARM_TARGET};

const HALF_FULL: usize = 14;
const REPLACED_PER_SECOND: u32 = 10;
/// Churn runs unmeasured for a cool-down and a release delay, so that the pools reach a steady state.
const SETTLING: Duration = Duration::from_secs(90);
const MEASURED: Duration = Duration::from_secs(60);

struct Replacement<'a> {
    node: &'a str,
    old: String,
    new: String,
}

/// Replaces the oldest pod of a random node, ten times a second.
pub async fn run(entrant: &Entrant) -> anyhow::Result<Figures> {
    let layout = Layout {
        windows_nodes: 100,
        slots: HALF_FULL + WARM_TARGET,
        controllers: Controllers::Scheduler,
        cut_off: CUT_OFF,
        ..Layout::default()
    };
    let mut stage = Stage::set(entrant, layout).await?;
    stage.add_running_pods(HALF_FULL, |pod| pod).await?;
    stage.start_and_settle().await?;
    let api = &stage.sandbox.api;
    let mut replacements = replacements(&stage.nodes);
    let mut schedule_for = |length: Duration| {
        let count = length.as_secs() as usize * REPLACED_PER_SECOND as usize;
        Vec::from_iter(schedule::evenly(REPLACED_PER_SECOND, replacements.by_ref().take(count)))
    };
    let settling = schedule::follow(Instant::now(), schedule_for(SETTLING), async |_, it: Replacement| {
        api.force_delete(PODS, &it.old).await?;
        api.create(PODS, &stage.pod(&it.new, it.node)).await?;
        Ok(())
    });
    settling.await?;

    let load = Load::begin(&stage).await?;
    stage.sandbox.ec2.forget_calls();
    let measured = schedule::follow(Instant::now(), schedule_for(MEASURED), async |due, it: Replacement| {
        api.force_delete(PODS, &it.old).await?;
        load.add_pod(it.new, it.node, due).await
    });
    measured.await?;
    let calls = stage.sandbox.ec2.count("") as f64 * 60.0 / MEASURED.as_secs_f64();
    let mut figures = load.finish(stage.nodes.len() * HALF_FULL).await?;
    figures.insert(Figure::Ec2CallsPerMinute, calls);
    drop(replacements);
    Ok(stage.finish(figures))
}

/// The same endless sequence in every run.
fn replacements(nodes: &[String]) -> impl Iterator<Item = Replacement<'_>> {
    let first_pods = |node| (0..HALF_FULL).map(|index| format!("{node}-{index}")).collect::<VecDeque<_>>();
    let mut pods: Vec<_> = nodes.iter().map(first_pods).collect();
    let mut rng = fastrand::Rng::with_seed(0);
    (0..).map(move |serial| {
        let chosen = rng.usize(..nodes.len());
        let new = format!("churn-{serial}");
        let old = pods[chosen].pop_front().expect("a node keeps its count");
        pods[chosen].push_back(new.clone());
        Replacement { node: &nodes[chosen], old, new }
    })
}
