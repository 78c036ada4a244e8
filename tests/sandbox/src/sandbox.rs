//! Starts the parts of a sandbox in order, and owns them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use berth_ec2_sim::{Ec2Sim, REGION, VPC};
use berth_objects::names::{ALLOCATOR, CERTIFIER, TOKEN_AUDIENCE};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::api::{Api, NODES};
use crate::binaries::{build_binaries, other_build};
use crate::control_plane::{ControlPlane, Controllers};
use crate::grpc::Grpc;
use crate::image::Image;
use crate::kubelet::Kubelet;
use crate::names::CLUSTER;
use crate::objects::Node;
use crate::observer::Observer;
use crate::processes::{Launch, Supervisor, free_port};
use crate::replica::{self, Replica};
use crate::{chart, volumes, waiting};

/// A subnet of a simulated EC2 that runs already, so that two sandboxes can share a VPC.
#[derive(Clone)]
pub struct Network {
    pub ec2: Ec2Sim,
    pub subnet: String,
}

impl Network {
    async fn start(range: ipnet::Ipv4Net) -> std::io::Result<Self> {
        let ec2 = Ec2Sim::start().await?;
        let subnet = ec2.world().add_subnet(range);
        Ok(Self { ec2, subnet })
    }
}

#[derive(Clone)]
pub struct Options {
    /// Helm values, on top of those that keep everything on loopback.
    pub values: Value,
    pub controllers: Controllers,
    /// Whether the stand-in kubelet runs.
    pub kubelet: bool,
    pub subnet: ipnet::Ipv4Net,
    /// Another sandbox's EC2 and subnet to use, instead of new ones.
    pub network: Option<Network>,
    /// The folder of another build for every replica to run. `$BERTH_BINARIES` by default.
    pub binaries: Option<PathBuf>,
    /// An OCI image layout for every replica to run from.
    pub image: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        let subnet = "10.0.0.0/16".parse().expect("a valid range");
        Self {
            values: json!({}),
            controllers: Controllers::SchedulerAndManager,
            kubelet: true,
            subnet,
            network: None,
            binaries: other_build(),
            image: None,
        }
    }
}

/// Dropping it ends every process that it started.
pub struct Sandbox {
    pub ec2: Ec2Sim,
    pub subnet: String,
    pub api: Api,
    pub pods: Arc<Observer>,
    pub control_plane: ControlPlane,
    /// The Helm values in force, and what they rendered to.
    pub values: Value,
    pub manifests: Vec<Value>,
    replicas: BTreeMap<String, Vec<Replica>>,
    _tasks: JoinSet<()>,
    supervisor: Arc<Supervisor>,
    folder: TempDir,
}

impl Sandbox {
    pub async fn start(options: Options) -> anyhow::Result<Self> {
        let mut sandbox = Self::prepare(options).await?;
        match sandbox.start_berth().await {
            Ok(()) => Ok(sandbox),
            Err(error) => Err(error
                .context(format!("Berth did not start; logs are in {}", sandbox.keep_folder().display()))),
        }
    }

    /// A cluster with the chart installed and its certificates made, where Berth does not run yet.
    pub async fn prepare(options: Options) -> anyhow::Result<Self> {
        build_binaries().await?;
        let folder = tempfile::Builder::new().prefix("berth-sandbox-").tempdir()?;
        let supervisor = Supervisor::start(folder.path())?;
        let image = match &options.image {
            Some(layout) => Some(Image::unpack(layout, folder.path().join("image")).await?),
            None => None,
        };
        let Network { ec2, subnet } = match options.network {
            Some(shared) => shared,
            None => Network::start(options.subnet).await?,
        };
        let webhook = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let mut values = json!({
            "clusterName": CLUSTER,
            "vpcId": VPC,
            "tls": {"extraNames": ["127.0.0.1"]},
            "webhook": {"url": format!("https://{}/mutate-v1-pod", webhook.local_addr()?)},
        });
        json_patch::merge(&mut values, &options.values);
        let pods = Arc::<Observer>::default();
        let kubelet = Kubelet::new(pods.clone(), options.kubelet);
        let (control_plane, manifests) =
            tokio::try_join!(ControlPlane::start(&supervisor, kubelet), chart::render(&values))?;
        let api = control_plane.admin().await?;
        chart::install(&control_plane, &api, &manifests).await?;
        control_plane.start_controllers(options.controllers).await?;
        let mut tasks = JoinSet::new();
        let replicas = replica::plan(
            &manifests,
            &supervisor,
            &control_plane,
            &api,
            &aws_environment(&ec2),
            image.as_ref(),
        )
        .await?;
        if let Some(build) = &options.binaries {
            chart::grant_rights_of_last_release(&api).await?;
            for replica in replicas.values().flatten() {
                replica.use_binaries(build);
            }
        }
        tasks.spawn(replica::forward_webhook(
            webhook,
            replicas.values().flatten().filter_map(Replica::webhook_port).collect(),
        ));
        tasks.spawn(volumes::keep_current(
            api.clone(),
            replicas.values().flatten().map(Replica::volumes).collect(),
        ));
        let sandbox = Self {
            ec2,
            subnet,
            api,
            pods,
            control_plane,
            values,
            manifests,
            replicas,
            _tasks: tasks,
            supervisor,
            folder,
        };
        chart::policy_ready(&sandbox.api, &sandbox.values).await?;
        try_join_all(sandbox.replicas(CERTIFIER).iter().map(Replica::start)).await?;
        Ok(sandbox)
    }

    /// Starts each replica that does not run, and waits until the webhook is in the API server's path.
    pub async fn start_berth(&self) -> anyhow::Result<()> {
        try_join_all(self.all_replicas().map(Replica::start)).await?;
        chart::webhook_ready(&self.api, &self.values).await
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Keeps the logs and the kubeconfig after the sandbox has gone.
    pub fn keep_folder(&mut self) -> PathBuf {
        self.folder.disable_cleanup(true);
        self.folder.path().to_owned()
    }

    pub fn replicas(&self, process: &str) -> &[Replica] {
        self.replicas.get(process).map_or(&[], Vec::as_slice)
    }

    pub fn all_replicas(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.values().flatten()
    }

    /// Waits for a replica of `process` to hold its Lease.
    pub async fn leader(&self, process: &str) -> anyhow::Result<&Replica> {
        let find = async || {
            for replica in self.replicas(process) {
                if replica.metric("berth_leader").await == Some(1.0) {
                    return Some(replica);
                }
            }
            None
        };
        waiting::until(&format!("a leader of {process}"), find).await
    }

    /// A client of the leading allocator, with the rights of one of the chart's ServiceAccounts.
    pub async fn grpc_as(&self, account: &str) -> anyhow::Result<Grpc> {
        let token = self.api.token(account, Some(TOKEN_AUDIENCE)).await?;
        self.leader(ALLOCATOR).await?.grpc(Some(&token)).await
    }

    /// How to run any other program in the sandbox. Its AWS SDK can reach only the simulator.
    pub fn launch(&self, name: &str, program: PathBuf) -> Launch {
        self.supervisor.launch(name, program).envs(aws_environment(&self.ec2))
    }

    /// Launches an instance and registers it as a Node. Returns the instance's id.
    pub async fn add_node(&self, node: Node) -> anyhow::Result<String> {
        let instance =
            self.ec2.world().launch(&node.instance_type, node.subnet.as_ref().unwrap_or(&self.subnet));
        self.api.create(NODES, &node.on(&instance)).await.context("cannot add a Node")?;
        Ok(instance)
    }

    pub fn free_address() -> anyhow::Result<String> {
        Ok(format!("127.0.0.1:{}", free_port()?))
    }
}

/// With any of these missing, the SDK would fall back to the instance metadata address.
pub fn aws_environment(ec2: &Ec2Sim) -> Vec<(String, String)> {
    let variables = [
        ("AWS_ACCESS_KEY_ID", "sandbox"),
        ("AWS_SECRET_ACCESS_KEY", "sandbox"),
        ("AWS_REGION", REGION),
        ("AWS_ENDPOINT_URL", ec2.url()),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", ec2.url()),
    ];
    variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}
