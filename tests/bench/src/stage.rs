//! One contender in one fresh sandbox, and the steps that workloads share.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context;
use berth_ec2_sim::{ASSIGN, Behaviour};
use berth_objects::names::{ADDRESS, ALLOCATOR, CERTIFIER, POD_RECONCILER};
use berth_sandbox::api::{LEDGERS, NODES, PODS, text};
use berth_sandbox::objects::{Node, bound_pod, merged};
use berth_sandbox::processes::{Launch, Running, Signal};
use berth_sandbox::{Controllers, Options, Sandbox};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use ipnet::{Ipv4AddrRange, Ipv4Net};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::contender::{Entrant, SLOTS};
use crate::figures::{Figure, Figures};
use crate::heartbeats;
use crate::layout::Layout;
use crate::progress::{self, count_up};

pub const WARM_TARGET: usize = 3;
const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
const INSTANCE_TYPE: &str = "c5.4xlarge";
const CREATORS: usize = 4;
const NODES_PER_SUBNET: usize = 125;
const POLL_LISTS_EVERY: Duration = Duration::from_secs(1);
/// Time for the last writes and events of the set-up, which must not count as the load's.
const SET_UP_ENDS_WITHIN: Duration = Duration::from_secs(2);
const ASSIGN_BUCKET: usize = 100;
const TOKEN_REFILLS_IN: Duration = Duration::from_millis(200);

struct Reference {
    launch: Launch,
    running: Option<Running>,
}

pub struct Stage {
    tasks: JoinSet<()>,
    pub sandbox: Sandbox,
    pub nodes: Vec<String>,
    pub late_nodes: Vec<String>,
    pub subnets: Vec<String>,
    instances: HashMap<String, String>,
    layout: Layout,
    /// The slots that a warm node has at least.
    warm_slots: usize,
    /// `None` when Berth is the contender.
    reference: Option<Reference>,
}

impl Stage {
    pub async fn set(entrant: &Entrant, layout: Layout) -> anyhow::Result<Self> {
        Self::set_with(entrant, layout, json!({})).await
    }

    /// `own_values` are Helm values for Berth.
    pub async fn set_with(entrant: &Entrant, layout: Layout, own_values: Value) -> anyhow::Result<Self> {
        let options = Options {
            values: merged(layout.values(entrant.contender), own_values),
            controllers: layout.controllers,
            kubelet: layout.controllers == Controllers::SchedulerAndManager,
            ..Options::default()
        };
        let sandbox = Sandbox::prepare(options).await?;
        if entrant.contender.is_berth() && !layout.predates_berth {
            start_allocator(&sandbox).await?;
        }
        // It must not run beside the reference, or before the rest of Berth starts.
        try_join_all(sandbox.replicas(CERTIFIER).iter().map(|replica| replica.stop(Signal::TERM))).await?;
        sandbox.ec2.behaviour().has_no_rate_limits = true;
        let launch = entrant.install(&sandbox, layout.prefixes).await?;
        let reference = launch.map(|launch| Reference { launch, running: None });
        let mut nodes: Vec<_> =
            (0..layout.windows_nodes + layout.late_nodes).map(|index| format!("windows-{index}")).collect();
        let mut instances = HashMap::new();
        let mut subnets = Vec::new();
        let groups = nodes.chunks(layout.nodes_per_subnet.unwrap_or(NODES_PER_SUBNET));
        for (names, range) in groups.zip("10.64.0.0/10".parse::<Ipv4Net>()?.subnets(18)?) {
            let mut world = sandbox.ec2.world();
            let subnet = world.add_subnet(range);
            for name in names {
                let instance = world.launch(INSTANCE_TYPE, &subnet);
                for _ in 0..layout.slots {
                    world.assign(&instance, if layout.prefixes { 28 } else { 32 });
                }
                instances.insert(name.clone(), instance);
            }
            subnets.push(subnet);
        }
        let late_nodes = nodes.split_off(layout.windows_nodes);
        let warm_slots = if entrant.contender.is_tuned() { SLOTS } else { 1 };
        let tasks = JoinSet::new();
        let mut stage =
            Self { tasks, sandbox, nodes, late_nodes, subnets, instances, layout, warm_slots, reference };
        stage
            .create(NODES, stage.nodes.len(), stage.nodes.iter().map(|node| stage.node_object(node)))
            .await?;
        let all_nodes = [stage.nodes.clone(), stage.late_nodes.clone()].concat();
        stage.tasks.spawn(heartbeats::send(stage.sandbox.api.clone(), all_nodes));
        Ok(stage)
    }

    fn node_object(&self, node: &str) -> Value {
        Node::windows(node, INSTANCE_TYPE).on(self.instance(node))
    }

    /// A pod for this node, which requests an address. Every contender so gets the same pods on the same nodes.
    pub fn pod(&self, name: &str, node: &str) -> Value {
        let pod = bound_pod(name, node);
        let by_selector =
            json!({"spec": {"nodeName": null, "nodeSelector": {"kubernetes.io/hostname": node}}});
        if self.layout.schedules() { merged(pod, by_selector) } else { pod }
    }

    pub async fn join(&self, node: &str) -> anyhow::Result<()> {
        self.sandbox.api.create(NODES, &self.node_object(node)).await?;
        Ok(())
    }

    pub async fn create(
        &self,
        collection: &str,
        count: usize,
        objects: impl IntoIterator<Item = Value>,
    ) -> anyhow::Result<()> {
        let bar = progress::bar("creating objects", count);
        let create = async |object: Value| {
            self.sandbox.api.create(collection, &object).await?;
            bar.inc(1);
            anyhow::Ok(())
        };
        stream::iter(objects).map(Ok).try_for_each_concurrent(CREATORS, create).await
    }

    /// Creates `count` pods on each node that hold its first addresses, as after another controller's work.
    pub async fn add_running_pods(&self, count: usize, shape: fn(Value) -> Value) -> anyhow::Result<()> {
        let pods = self.nodes.iter().flat_map(|node| {
            let slots = self.slots(node).into_iter();
            let addresses = slots.flat_map(|slot| Ipv4AddrRange::new(slot.network(), slot.broadcast()));
            addresses.take(count).enumerate().map(move |(index, address)| {
                let annotated = json!({"metadata": {"annotations": {ADDRESS: format!("{address}/18")}}});
                shape(merged(bound_pod(&format!("{node}-{index}"), node), annotated))
            })
        });
        self.create(PODS, self.nodes.len() * count, pods).await?;
        self.served(self.nodes.len() * count).await
    }

    /// Creates a pod on each of `nodes`, which may repeat, and returns how many pods will then be served.
    pub async fn add_pods(&self, prefix: &str, nodes: &[&String]) -> anyhow::Result<usize> {
        let before = self.sandbox.pods.served();
        let pods = nodes.iter().enumerate().map(|(index, node)| self.pod(&format!("{prefix}-{index}"), node));
        self.create(PODS, nodes.len(), pods).await?;
        Ok(before + nodes.len())
    }

    pub async fn served(&self, total: usize) -> anyhow::Result<()> {
        count_up("pods served", total, Duration::from_millis(10), async || Ok(self.sandbox.pods.served()))
            .await
    }

    /// Returns how many pods still wait. Only the reference is ever cut off.
    pub async fn served_or_cut_off(&self, total: usize) -> anyhow::Result<usize> {
        let patience = self.layout.cut_off.filter(|_| self.reference.is_some()).unwrap_or(Duration::MAX);
        timeout(patience, self.served(total)).await.unwrap_or(Ok(()))?;
        Ok(total.saturating_sub(self.sandbox.pods.served()))
    }

    pub async fn start(&mut self) -> anyhow::Result<()> {
        if let Some(reference) = &mut self.reference {
            reference.running = Some(reference.launch.spawn()?);
        } else {
            try_join_all(self.sandbox.all_replicas().map(|replica| replica.spawn())).await?;
        }
        Ok(())
    }

    pub async fn stop(&mut self, signal: Signal) -> anyhow::Result<()> {
        if let Some(reference) = &mut self.reference {
            reference.running = None;
        } else {
            try_join_all(self.sandbox.all_replicas().map(|replica| replica.stop(signal))).await?;
        }
        Ok(())
    }

    /// Starts the controller, and waits until every node is warm. Only then does EC2 get its limits and latency.
    pub async fn start_and_settle(&mut self) -> anyhow::Result<()> {
        self.start().await?;
        let warm = async || {
            let nodes = self.sandbox.api.list(NODES).await?;
            let managed = nodes.iter().filter(|node| node["status"]["capacity"][ADDRESS].is_string()).count();
            Ok(managed
                .min(self.nodes.iter().filter(|node| self.slots(node).len() >= self.warm_slots).count()))
        };
        count_up("nodes warm", self.nodes.len(), POLL_LISTS_EVERY, warm).await?;
        // Berth does not use an address that it found on an interface until no Describe can be stale.
        if self.reference.is_none() {
            let is_warm = |ledger: &&Value| ledger["status"]["warm"] != 0 && ledger["status"]["cooling"] == 0;
            let adopted = async || Ok(self.sandbox.api.list(LEDGERS).await?.iter().filter(is_warm).count());
            count_up("pools adopted", self.nodes.len(), POLL_LISTS_EVERY, adopted).await?;
            self.call_webhook_directly().await?;
        }
        if self.layout.schedules() {
            self.make_capacity_allocatable().await?;
        }
        // Berth limits its own Assign calls, and warming the nodes has used its tokens. Let them refill.
        let tokens_used = self.sandbox.ec2.count(ASSIGN).min(ASSIGN_BUCKET);
        self.assigns_end(TOKEN_REFILLS_IN * tokens_used as u32).await;
        sleep(SET_UP_ENDS_WITHIN).await;
        *self.sandbox.ec2.behaviour() = Behaviour::typical();
        self.sandbox.ec2.forget_calls();
        Ok(())
    }

    /// The reference sets only the capacity, and leaves this to the kubelet.
    async fn make_capacity_allocatable(&self) -> anyhow::Result<()> {
        for node in self.sandbox.api.list(NODES).await? {
            let status = json!({"status": {"allocatable": node["status"]["capacity"]}});
            self.sandbox
                .api
                .patch(NODES, &format!("{}/status", text(&node["metadata"]["name"])), status)
                .await?;
        }
        Ok(())
    }

    /// A Service costs next to nothing. The sandbox's stand-in for it would add two hops through this process.
    async fn call_webhook_directly(&self) -> anyhow::Result<()> {
        if self.sandbox.values["webhook"]["enabled"] != true {
            return Ok(());
        }
        let address = self.sandbox.replicas(POD_RECONCILER)[0].address("--webhook-bind-address");
        let mut webhooks = self.sandbox.api.get(WEBHOOKS, "berth").await?["webhooks"].take();
        for webhook in webhooks.as_array_mut().context("the chart has no webhooks")? {
            webhook["clientConfig"]["url"] = json!(format!("https://{address}/mutate-v1-pod"));
        }
        self.sandbox.api.patch(WEBHOOKS, "berth", json!({"webhooks": webhooks})).await?;
        // It runs already. This waits for its webhook.
        self.sandbox.start_berth().await
    }

    /// Waits until there has been no Assign call for `quiet`.
    pub async fn assigns_end(&self, quiet: Duration) {
        let last =
            || self.sandbox.ec2.calls().into_iter().rfind(|call| call.action == ASSIGN).map(|call| call.at);
        while let Some(left) = last().and_then(|at| quiet.checked_sub(at.elapsed())) {
            sleep(left).await;
        }
    }

    pub fn instance(&self, node: &str) -> &str {
        &self.instances[node]
    }

    pub fn slots(&self, node: &str) -> Vec<Ipv4Net> {
        self.sandbox.ec2.world().slots(self.instance(node))
    }

    /// The addresses on all interfaces, beside their primary ones.
    pub fn addresses_held(&self) -> usize {
        let world = self.sandbox.ec2.world();
        let slots = self.instances.values().flat_map(|instance| world.slots(instance));
        slots.map(|slot| 1 << (32 - slot.prefix_len())).sum()
    }

    /// The ids of the contender's processes.
    pub fn processes(&self) -> Vec<u32> {
        match &self.reference {
            Some(reference) => reference.running.iter().map(Running::id).collect(),
            None => self.sandbox.all_replicas().filter_map(|it| Some(it.process()?.id())).collect(),
        }
    }

    /// When the latest pod got its address.
    pub fn last_served(&self) -> anyhow::Result<Instant> {
        self.sandbox
            .pods
            .all()
            .values()
            .filter_map(|pod| Some(pod.served?.0))
            .max()
            .context("no pod was served")
    }

    /// Adds what the observer saw of G1 and G2 throughout.
    pub fn finish(self, figures: impl IntoIterator<Item = (Figure, f64)>) -> Figures {
        let world = self.sandbox.ec2.world();
        let pods = &self.sandbox.pods;
        let breaches = [pods.breaches(&world), pods.stranded(&world, &self.instances)].concat();
        for breach in breaches.iter().take(5) {
            eprintln!("  {breach}");
        }
        figures.into_iter().chain([(Figure::Breaches, breaches.len() as f64)]).collect()
    }
}

/// Instances that are launched from now on are new to it.
async fn start_allocator(sandbox: &Sandbox) -> anyhow::Result<()> {
    try_join_all(sandbox.replicas(ALLOCATOR).iter().map(|replica| replica.start())).await?;
    sandbox.leader(ALLOCATOR).await?;
    // Its tenure begins a moment after it has the Lease.
    sleep(Duration::from_secs(1)).await;
    Ok(())
}
