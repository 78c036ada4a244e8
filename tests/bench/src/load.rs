//! Pods that arrive on a schedule: how long they waited, and what serving them cost.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context;
use berth_sandbox::api::PODS;
use berth_sandbox::objects::bound_pod;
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
        let pod = bound_pod(&name, node);
        self.due.lock().insert(name, due);
        self.stage.sandbox.api.create(PODS, &pod).await?;
        Ok(())
    }

    /// Waits until `total` live pods have addresses.
    pub async fn finish(self, total: usize) -> anyhow::Result<Figures> {
        let Self { stage, meters, idle_before, due } = self;
        stage.served(total).await?;
        sleep(LAST_WRITES).await;
        let due = due.into_inner();
        let mut figures = meters.per_pod(due.len(), &stage.sandbox, &stage.processes()).await?;
        let waits = waits_ms(stage, &due);
        figures.extend([
            (Figure::WaitP50Ms, percentile(waits.clone(), 50)),
            (Figure::WaitP99Ms, percentile(waits, 99)),
            (Figure::IdleBefore, idle_before),
            (Figure::IdleAfter, idle_addresses(stage)),
        ]);
        Ok(figures)
    }

    pub fn first_due(&self) -> anyhow::Result<Instant> {
        self.due.lock().values().min().copied().context("no pod has arrived")
    }
}

pub fn idle_addresses(stage: &Stage) -> f64 {
    stage.addresses_held() as f64 - stage.sandbox.pods.served() as f64
}

/// A pod that ended unserved waited until then.
fn waits_ms(stage: &Stage, due: &HashMap<String, Instant>) -> Vec<f64> {
    let mut waits = Vec::new();
    for pod in stage.sandbox.pods.all().values() {
        let Some(due) = due.get(&pod.name) else { continue };
        let end = pod.served.map(|(at, _)| at).or(pod.ended).unwrap_or_else(Instant::now);
        waits.push((end - *due).as_secs_f64() * 1e3);
    }
    waits
}
