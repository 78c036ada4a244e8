//! Pods that arrive on a schedule: how long they waited, and what serving them cost.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context;
use berth_sandbox::api::PODS;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::figures::{Figure, Figures, percentile};
use crate::stage::Stage;
use crate::usage::Meters;

/// Time for what follows the last pod: its event, and a top-up that was held.
const LAST_WRITES: Duration = Duration::from_secs(3);

pub struct Load<'a> {
    stage: &'a Stage,
    meters: Meters,
    idle_before: f64,
    /// By the pod's name.
    due: Mutex<HashMap<String, Instant>>,
}

impl<'a> Load<'a> {
    pub async fn begin(stage: &'a Stage) -> anyhow::Result<Self> {
        let meters = Meters::start(&stage.sandbox, &stage.processes()).await?;
        Ok(Self { stage, meters, idle_before: idle_addresses(stage), due: Mutex::default() })
    }

    /// Creates a pod. Its wait counts from `due`.
    pub async fn add_pod(&self, name: String, node: &str, due: Instant) -> anyhow::Result<()> {
        let pod = self.stage.pod(&name, node);
        self.due.lock().insert(name, due);
        self.stage.sandbox.api.create(PODS, &pod).await?;
        Ok(())
    }

    /// Waits until `total` live pods have addresses. A run that is cut off has no costs for each pod.
    pub async fn finish(self, total: usize) -> anyhow::Result<Figures> {
        let Self { stage, meters, idle_before, due } = self;
        let due = due.into_inner();
        let cut_off = stage.served_or_cut_off(total).await?;
        let mut figures = waits(stage, &due)?;
        figures.extend([(Figure::PodsCutOff, cut_off as f64), (Figure::IdleBefore, idle_before)]);
        if cut_off == 0 {
            sleep(LAST_WRITES).await;
            figures.extend(meters.per_pod(due.len(), &stage.sandbox, &stage.processes()).await?);
            figures.insert(Figure::IdleAfter, idle_addresses(stage));
        }
        Ok(figures)
    }
}

pub fn idle_addresses(stage: &Stage) -> f64 {
    stage.addresses_held() as f64 - stage.sandbox.pods.served() as f64
}

/// A pod that ended unserved waited until then. One that is still unserved, or unbound, has waited until now.
fn waits(stage: &Stage, due: &HashMap<String, Instant>) -> anyhow::Result<Figures> {
    let now = Instant::now();
    let pods = stage.sandbox.pods.all();
    let bound_and_ended: HashMap<_, _> = pods
        .values()
        .map(|pod| (&pod.name, (pod.bound, pod.served.map(|(at, _)| at).or(pod.ended).unwrap_or(now))))
        .collect();
    let (mut whole, mut on_node) = (Vec::new(), Vec::new());
    let first_due = *due.values().min().context("no pod has arrived")?;
    let mut last_end = first_due;
    for (name, due) in due {
        let (bound, end) = bound_and_ended.get(name).copied().unwrap_or((now, now));
        whole.push((end - *due).as_secs_f64() * 1e3);
        on_node.push((end - bound).as_secs_f64() * 1e3);
        last_end = last_end.max(end);
    }
    Ok(Figures::from([
        (Figure::WaitP50Ms, percentile(whole.clone(), 50)),
        (Figure::WaitP99Ms, percentile(whole, 99)),
        (Figure::OnNodeP99Ms, percentile(on_node, 99)),
        (Figure::BurstSeconds, (last_end - first_due).as_secs_f64()),
    ]))
}
