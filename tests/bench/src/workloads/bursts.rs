//! Many pods in a short time, on nodes that have none.

use std::iter::repeat_n;
use std::time::Duration;

use berth_ec2_sim::ASSIGN;
use berth_sandbox::Controllers;
use tokio::time::{Instant, sleep};

use super::{CUT_OFF, WIDE_NODES};
use crate::contender::{Entrant, SLOTS};
use crate::figures::{Figure, Figures};
use crate::layout::Layout;
use crate::load::{Load, idle_addresses};
use crate::schedule;
use crate::stage::{Stage, WARM_TARGET};

const PODS_PER_SECOND: u32 = 50;
const PODS_PER_WIDE_NODE: usize = 12;
const JOINS_PER_SECOND: u32 = 20;
const PODS_FOLLOW_AFTER: Duration = Duration::from_secs(2);

/// A burst is over after this long with no Assign call. That is longer than a top-up waits for the bucket to
/// be half full, so the top-ups that follow the burst are counted too.
const AFTERMATH: Duration = Duration::from_secs(12);

#[derive(Clone, Copy)]
pub struct Burst {
    /// Each group is a number of nodes, and the pods that each of them gets.
    pub groups: &'static [(usize, usize)],
    pub prefixes: bool,
}

pub const EVEN: Burst = Burst { groups: &[(50, 25)], prefixes: false };
pub const UNEVEN: Burst = Burst { groups: &[(80, 12), (120, 2)], ..EVEN };
pub const IN_PREFIXES: Burst = Burst { prefixes: true, ..EVEN };

/// The pods come in the same random order in every run.
pub async fn run(entrant: &Entrant, burst: Burst) -> anyhow::Result<Figures> {
    let counts: Vec<_> = burst.groups.iter().flat_map(|(nodes, pods)| repeat_n(*pods, *nodes)).collect();
    let layout = Layout {
        windows_nodes: counts.len(),
        prefixes: burst.prefixes,
        slots: warm_slots(entrant, burst),
        controllers: Controllers::Scheduler,
        ..Layout::default()
    };
    let mut stage = Stage::set(entrant, layout).await?;
    stage.start_and_settle().await?;
    let mut places: Vec<_> =
        stage.nodes.iter().zip(counts).flat_map(|(node, count)| repeat_n(node, count)).collect();
    fastrand::Rng::with_seed(0).shuffle(&mut places);
    let arrivals = schedule::evenly(PODS_PER_SECOND, places).collect();
    let figures = measure(&stage, arrivals, stage.nodes.len()).await?;
    Ok(stage.finish(figures))
}

fn warm_slots(entrant: &Entrant, burst: Burst) -> usize {
    match (entrant.contender.is_tuned(), burst.prefixes) {
        (true, _) => SLOTS,
        (false, true) => 1,
        (false, false) => WARM_TARGET,
    }
}

/// New nodes join, launched with `slots` addresses, and each gets its pods a moment later.
pub async fn scale_out(entrant: &Entrant, slots: usize) -> anyhow::Result<Figures> {
    // The one node that is there shows when the contender is ready.
    let layout =
        Layout { windows_nodes: 1, late_nodes: WIDE_NODES, slots, cut_off: CUT_OFF, ..Layout::default() };
    let mut stage = Stage::set(entrant, layout).await?;
    stage.start_and_settle().await?;
    let figures = measure(&stage, scale_out_arrivals(&stage), WIDE_NODES).await?;
    Ok(stage.finish(figures))
}

fn joins(stage: &Stage) -> impl Iterator<Item = (Duration, &String)> {
    schedule::evenly(JOINS_PER_SECOND, &stage.late_nodes)
}

fn scale_out_arrivals(stage: &Stage) -> Vec<(Duration, &String)> {
    joins(stage)
        .flat_map(|(joined, node)| repeat_n((joined + PODS_FOLLOW_AFTER, node), PODS_PER_WIDE_NODE))
        .collect()
}

/// Each arrival is a pod's time and its node. The stage's late nodes join meanwhile.
async fn measure(stage: &Stage, arrivals: Vec<(Duration, &String)>, nodes: usize) -> anyhow::Result<Figures> {
    let pods = arrivals.len();
    let mut peak = 0;
    let watch_peak = async {
        loop {
            peak = stage.addresses_held().max(peak);
            sleep(Duration::from_secs(1)).await;
        }
    };
    let mut figures = tokio::select! {
        figures = serve(stage, arrivals) => figures?,
        never = watch_peak => never,
    };
    figures.extend([
        (Figure::AssignsPerNode, stage.sandbox.ec2.count(ASSIGN) as f64 / nodes as f64),
        (
            Figure::HeldPerNeeded,
            peak.max(stage.addresses_held()) as f64 / (pods + WARM_TARGET * nodes) as f64,
        ),
    ]);
    Ok(figures)
}

async fn serve(stage: &Stage, arrivals: Vec<(Duration, &String)>) -> anyhow::Result<Figures> {
    let pods = arrivals.len();
    let numbered = arrivals.into_iter().enumerate().map(|(serial, (after, node))| (after, (serial, node)));
    let load = Load::begin(stage).await?;
    let start = Instant::now();
    tokio::try_join!(
        schedule::follow(start, joins(stage), async |_, node| stage.join(node).await),
        schedule::follow(start, numbered, async |due, (serial, node)| {
            load.add_pod(format!("burst-{serial}"), node, due).await
        }),
    )?;
    let mut figures = load.finish(pods).await?;
    if figures[&Figure::PodsCutOff] == 0.0 {
        stage.assigns_end(AFTERMATH).await;
        figures.insert(Figure::IdleAfter, idle_addresses(stage));
    }
    Ok(figures)
}
