//! Pods arrive on two subnets, one of which has no free address. A third are a Deployment's, a third have no
//! controller, and a third are Jobs that a lost pod would fail.

use std::time::Duration;

use anyhow::Context;
use berth_ec2_sim::ASSIGN;
use berth_objects::names::{ADDRESS, NO_ADDRESSES_TAINT};
use berth_sandbox::api::{DEPLOYMENTS, JOBS, NODES, PODS, items};
use berth_sandbox::objects::{brittle_job, merged, windows_spec, workload};
use berth_sandbox::{Controllers, waiting};
use ipnet::Ipv4Net;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::contender::Entrant;
use crate::figures::{Figure, Figures};
use crate::layout::Layout;
use crate::stage::{Stage, WARM_TARGET};

const POD_COUNT: usize = 200;
/// The nodes of one subnet have room for every pod.
const NODES_PER_SUBNET: usize = 8;
const DEADLINE: Duration = Duration::from_secs(30);
const LIST_NODES_EVERY: Duration = Duration::from_millis(200);

pub async fn run(entrant: &Entrant) -> anyhow::Result<Figures> {
    let scale_up = ScaleUp::begin(entrant).await?;
    if !entrant.contender.is_berth() {
        let hanging = scale_up.pods_hanging().await;
        return Ok(scale_up.stage.finish([(Figure::PodsHanging, hanging)]));
    }
    let (hanging, tainted_at) =
        tokio::join!(scale_up.pods_hanging(), scale_up.until_tainted(NODES_PER_SUBNET));
    let sandbox = &scale_up.stage.sandbox;
    let tainted_after = tainted_at? - scale_up.first_refusal()?;
    let pods: Vec<_> = sandbox.pods.all().values().cloned().collect();
    let last_start = pods.iter().filter_map(|pod| pod.started).max().context("no pod started")?;
    let evicted = pods.iter().filter(|pod| pod.was_evicted).count();

    for block in &scale_up.crowd {
        sandbox.ec2.world().vacate(&scale_up.stage.subnets[0], *block);
    }
    let supplied_at = Instant::now();
    let untainted_after = scale_up.until_tainted(0).await? - supplied_at;
    Ok(scale_up.stage.finish([
        (Figure::PodsHanging, hanging),
        (Figure::LastPodRunningSeconds, (last_start - scale_up.began).as_secs_f64()),
        (Figure::PodsEvicted, evicted as f64),
        (Figure::TaintedAfterSeconds, tainted_after.as_secs_f64()),
        (Figure::UntaintedAfterSeconds, untainted_after.as_secs_f64()),
    ]))
}

struct ScaleUp {
    stage: Stage,
    /// What fills the first subnet.
    crowd: Vec<Ipv4Net>,
    began: Instant,
}

impl ScaleUp {
    /// The subnet fills once its nodes are warm, so they look as healthy as the others.
    async fn begin(entrant: &Entrant) -> anyhow::Result<Self> {
        let layout = Layout {
            windows_nodes: 2 * NODES_PER_SUBNET,
            nodes_per_subnet: Some(NODES_PER_SUBNET),
            slots: WARM_TARGET,
            controllers: Controllers::SchedulerAndManager,
            ..Layout::default()
        };
        let is_berth = entrant.contender.is_berth();
        let values = json!({"admissionPolicy": {"enabled": is_berth}});
        let mut stage = Stage::set_with(entrant, layout, values).await?;
        stage.start_and_settle().await?;
        let mut spec = windows_spec();
        if !is_berth {
            // The reference's webhook does not run, so the pods have the request themselves.
            spec["containers"][0]["resources"] = json!({"limits": {ADDRESS: "1"}});
        }
        let crowd = stage.sandbox.ec2.world().crowd(&stage.subnets[0], 0);
        let third = POD_COUNT / 3;
        let deployment =
            merged(workload("web", spec.clone()), json!({"spec": {"replicas": POD_COUNT - 2 * third}}));
        let bare =
            (0..third).map(|index| json!({"metadata": {"name": format!("bare-{index}")}, "spec": spec}));
        let jobs = (0..third).map(|index| brittle_job(&format!("job-{index}"), spec.clone()));
        let began = Instant::now();
        tokio::try_join!(
            stage.create(DEPLOYMENTS, 1, [deployment]),
            stage.create(PODS, third, bare),
            stage.create(JOBS, third, jobs),
        )?;
        Ok(Self { stage, crowd, began })
    }

    /// How many pods do not run by the deadline.
    async fn pods_hanging(&self) -> f64 {
        let running = || self.stage.sandbox.pods.live().iter().filter(|pod| pod.started.is_some()).count();
        let time_left = DEADLINE.saturating_sub(self.began.elapsed());
        // Missing the deadline is a result, and no error.
        _ = waiting::within(time_left, "every pod", async || running() == POD_COUNT).await;
        POD_COUNT.saturating_sub(running()) as f64
    }

    /// EC2 refuses every Assign for a node of the full subnet.
    fn first_refusal(&self) -> anyhow::Result<Instant> {
        let starved: Vec<_> =
            self.stage.nodes[..NODES_PER_SUBNET].iter().map(|node| self.stage.instance(node)).collect();
        let mut assigns = self.stage.sandbox.ec2.calls().into_iter().filter(|call| call.action == ASSIGN);
        let refused = assigns.find(|call| call.instance.as_deref().is_some_and(|it| starved.contains(&it)));
        Ok(refused.context("EC2 refused nothing")?.at)
    }

    /// When exactly so many nodes have the taint.
    async fn until_tainted(&self, count: usize) -> anyhow::Result<Instant> {
        let is_tainted =
            |node: &&Value| items(&node["spec"]["taints"]).any(|it| it["key"] == NO_ADDRESSES_TAINT);
        let is_reached = async || {
            sleep(LIST_NODES_EVERY).await;
            let nodes = self.stage.sandbox.api.list(NODES).await;
            nodes.is_ok_and(|nodes| nodes.iter().filter(is_tainted).count() == count)
        };
        waiting::until(&format!("{count} tainted nodes"), is_reached).await?;
        Ok(Instant::now())
    }
}
