//! Keeps two things true: every managed Node has a pool and its capacity, and every pool that is
//! not draining has a managed Node.

use std::sync::Arc;

use berth_platform::client::{Allocator, AllocatorFlags, Pools};
use berth_platform::events::REPEAT_AFTER;
use berth_platform::flags::ObjectPath;
use berth_platform::lease::{Elector, Term};
use berth_platform::mirror::Update;
use berth_platform::node::NodeFacts;
use berth_platform::ownership::{self, CONFIG_MAP_NOTE, Live};
use berth_platform::process::Process;
use berth_platform::queue::{Next, Queue};
use berth_platform::rpc;
use berth_platform::settings::{self, Config};
use berth_proto::Refusal;
use berth_proto::v1::{
    self, Mode, Phase, Pool, Reason, RegisterNodeRequest, RegisterNodeResponse, RemoveNodeRequest,
};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Semaphore;
use tracing::Instrument;

use crate::capacity;
use crate::cluster::Cluster;

/// As many as the allocator joins into one Describe.
const CONCURRENCY: usize = 200;
/// Each one in flight is a connection to the API server.
const PATCHES_IN_FLIGHT: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Work {
    Node(String),
    Pool(String),
}

struct Reconciler {
    process: Process,
    allocator: Allocator,
    cluster: Arc<Cluster>,
    config: Live<Config>,
    queue: Arc<Queue<Work>>,
    pools: Pools,
    patches: Semaphore,
}

pub async fn run(process: Process, allocator: AllocatorFlags, config_map: ObjectPath) -> anyhow::Result<()> {
    let (allocator, queue, events) = (Allocator::connect(&allocator)?, Queue::new(), process.events.clone());
    let pushed = queue.clone();
    let node_changed = move |node: &NodeFacts| {
        pushed.push(Work::Node(node.name.clone()));
        node.instance_id.iter().for_each(|instance| pushed.push(Work::Pool(instance.clone())));
    };
    let cluster = Arc::new(Cluster::follow(&process, &config_map, node_changed).await);
    ownership::announce(&process, cluster.rival.clone(), |rival| *rival);
    let complain = move |config_map, complaint| events.warning(config_map, "InvalidSetting", complaint);
    let config = settings::follow(&process.client, &config_map, complain).await;
    show_settings(&process, config.clone());
    let lead = async |term: Term| {
        let (process, allocator, cluster) = (process.clone(), allocator.clone(), cluster.clone());
        let (config, queue, pools) = (config.clone(), queue.clone(), Pools::default());
        let patches = Semaphore::new(PATCHES_IN_FLIGHT);
        Arc::new(Reconciler { process, allocator, cluster, config, queue, pools, patches }).lead(term).await;
    };
    Elector::new(&process).with_note(CONFIG_MAP_NOTE, config_map.to_string()).run(lead).await;
    Ok(())
}

fn show_settings(process: &Process, mut config: Live<Config>) {
    let enabled: Gauge = process.metrics.add("windows_ipam_enabled", "Whether address management is on");
    let prefixes: Gauge =
        process.metrics.add("windows_prefix_delegation_enabled", "Whether prefix mode is on");
    config.mark_changed();
    tokio::spawn(async move {
        while config.changed().await.is_ok() {
            let config = *config.borrow();
            tracing::info!(?config, "settings in force");
            enabled.set(config.enabled.into());
            prefixes.set((config.enabled && config.prefix_delegation).into());
        }
    });
}

impl Reconciler {
    async fn lead(self: Arc<Self>, term: Term) {
        let reconciling = async {
            self.pools.listed().await;
            let reconcile = |work| self.clone().reconcile(work);
            self.queue.run(&term, &self.process.health, CONCURRENCY, || self.everything(), reconcile).await;
        };
        let following = self.allocator.follow_pools(&self.pools, |update| self.pool_changed(update));
        tokio::join!(reconciling, following, self.follow_settings());
    }

    fn everything(&self) -> Vec<Work> {
        let nodes = self.cluster.nodes.keys().into_iter().map(Work::Node);
        nodes.chain(self.pools.keys().into_iter().map(Work::Pool)).collect()
    }

    async fn follow_settings(&self) {
        let Cluster { rival, reference, .. } = &*self.cluster;
        let (mut config, mut rival, mut reference) = (self.config.clone(), rival.clone(), reference.clone());
        loop {
            tokio::select! {
                Ok(()) = config.changed() => {}
                Ok(()) = rival.changed() => {}
                Ok(()) = reference.changed() => {}
            }
            self.everything().into_iter().for_each(|work| self.queue.push(work));
        }
    }

    fn pool_changed(&self, (instance, old, new): Update<String, Pool>) {
        fn concerns(pool: &Pool) -> impl PartialEq {
            (&pool.nodes, pool.settings, pool.phase, &pool.starved)
        }
        if old.as_deref().map(concerns) != new.as_deref().map(concerns) {
            let nodes = old.iter().chain(&new).flat_map(|pool| &pool.nodes);
            nodes.for_each(|node| self.queue.push(Work::Node(node.name.clone())));
            self.queue.push(Work::Pool(instance));
        }
    }

    async fn reconcile(self: Arc<Self>, work: Work) -> anyhow::Result<Next> {
        match work {
            _ if self.cluster.rival.borrow().is_some() => Ok(Next::Done),
            Work::Node(name) => self.manage(&name).await,
            Work::Pool(instance) => self.prune(&instance).await,
        }
    }

    /// The instance that the Node should have a pool on. The error says why it cannot.
    fn instance_to_manage<'a>(&self, node: &'a NodeFacts) -> Result<Option<&'a String>, String> {
        if !self.config.borrow().enabled || !node.needs_addresses() {
            return Ok(None);
        }
        if self.cluster.is_kept_by_reference(node) {
            return Err(
                "Berth does not manage this node: the VPC resource controller keeps any node that has a \
                        trunk interface or security groups for pods."
                    .to_owned(),
            );
        }
        node.instance_id.as_ref().map(Some).ok_or_else(|| {
            format!(
                "Berth does not manage this node: its providerID {:?} names no EC2 instance. It should look \
                 like aws:///us-west-2c/i-0abc123.",
                node.provider_id
            )
        })
    }

    async fn manage(&self, name: &str) -> anyhow::Result<Next> {
        let Some(node) = self.cluster.nodes.get(name) else { return Ok(Next::Done) };
        let warn = |reason, note: String| self.process.events.warning(node.reference(), reason, note);
        let instance = match self.instance_to_manage(&node) {
            Ok(Some(instance)) => instance,
            Ok(None) => return Ok(Next::Done),
            Err(why_not) => {
                warn("NotManaged", why_not);
                return Ok(Next::Again(REPEAT_AFTER));
            }
        };
        let settings = self.config.borrow().settings();
        let registered = match self.register(&node, instance, settings).await {
            Ok(registered) => registered,
            Err(status) => {
                match Refusal::of(&status).map(|refusal| refusal.reason) {
                    None | Some(Reason::NotLeader | Reason::StandingBy) => {}
                    Some(Reason::InstanceUnsupported) => warn("Unsupported", status.message().to_owned()),
                    Some(_) => warn("NotManaged", status.message().to_owned()),
                }
                anyhow::bail!("cannot register {name}: {}", status.message());
            }
        };
        if settings.mode() == Mode::Prefix && registered.mode() != Mode::Prefix {
            let instance_type = &registered.instance_type;
            warn(
                "Unsupported",
                format!(
                    "{instance_type} is not a Nitro type, so this node uses single addresses, not prefixes."
                ),
            );
        }
        if let Some(starved) = self.pools.get(instance).and_then(|pool| pool.starved.clone()) {
            match starved.reason() {
                Reason::NoFreePrefix => warn("InsufficientCidrBlocks", starved.message),
                Reason::SubnetFull | Reason::IamDenied | Reason::InstanceNotFound => {
                    warn("PoolStarved", starved.message)
                }
                _ => {}
            }
        }
        self.advertise(&node, Some(registered.capacity)).await?;
        // For the warnings that still apply then. A settled node costs no call.
        Ok(Next::Again(REPEAT_AFTER))
    }

    async fn advertise(&self, node: &NodeFacts, capacity: Option<u32>) -> anyhow::Result<()> {
        let _permit = self.patches.acquire().await;
        anyhow::ensure!(self.cluster.rival.borrow().is_none(), "Berth began to stand by meanwhile");
        capacity::advertise(&self.process.client, node, capacity).await
    }

    async fn register(
        &self,
        node: &NodeFacts,
        instance: &str,
        settings: v1::Settings,
    ) -> Result<RegisterNodeResponse, tonic::Status> {
        let identity = v1::Node { name: node.name.clone(), uid: node.uid.clone() };
        let known = self
            .pools
            .get(instance)
            .filter(|pool| pool.phase() != Phase::Draining && pool.nodes.contains(&identity));
        if let Some(pool) = known.as_ref().filter(|pool| pool.settings == Some(settings)) {
            let capacity = pool.counts.unwrap_or_default().capacity;
            return Ok(RegisterNodeResponse {
                capacity,
                mode: pool.mode,
                instance_type: pool.instance_type.clone(),
            });
        }
        let request = RegisterNodeRequest {
            instance_id: instance.to_owned(),
            node: Some(identity),
            settings: Some(settings),
        };
        let span = tracing::info_span!("register node", k8s.node.name = node.name, host.id = instance);
        let registered =
            rpc!(self.allocator, register_node, "RegisterNode", request).instrument(span).await?;
        if known.is_none() {
            let note =
                format!("The node's pod addresses are managed by Berth {}.", env!("CARGO_PKG_VERSION"));
            self.process.events.normal(node.reference(), "ControllerVersionNotice", note);
        }
        Ok(registered)
    }

    async fn prune(&self, instance: &String) -> anyhow::Result<Next> {
        let Some(pool) = self.pools.get(instance) else { return Ok(Next::Done) };
        for listed in &pool.nodes {
            if let Some(node) = self.cluster.nodes.get(&listed.name).filter(|node| node.uid == listed.uid) {
                match self.instance_to_manage(&node) {
                    Ok(Some(managed)) if managed == instance => continue,
                    _ if self.cluster.is_kept_by_reference(&node) => {}
                    // First, since only the pool shows that this capacity is Berth's.
                    _ => self.advertise(&node, None).await?,
                }
            }
            // Its Node still gets the look above, since a capacity patch may have landed late.
            if pool.phase() == Phase::Draining {
                continue;
            }
            let request = RemoveNodeRequest { instance_id: instance.clone(), node_uid: listed.uid.clone() };
            let span = tracing::info_span!("remove node", k8s.node.name = listed.name, host.id = instance);
            rpc!(self.allocator, remove_node, "RemoveNode", request).instrument(span).await?;
        }
        Ok(Next::Done)
    }
}
