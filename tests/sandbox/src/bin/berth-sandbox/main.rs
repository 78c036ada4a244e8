//! Starts a sandbox, shows Berth at work in it, and leaves it up to play with.

mod conditions;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use berth_ec2_sim::Behaviour;
use berth_objects::names::ADDRESS;
use berth_runtime::flags;
use berth_sandbox::api::{CHAPERONS, DEPLOYMENTS, NODES};
use berth_sandbox::objects::{self, Node};
use berth_sandbox::{Options, Sandbox, build_binaries, waiting};
use ipnet::Ipv4Net;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use conditions::Conditions;

const INSTANCE_TYPES: [&str; 3] = ["m5.large", "c5.4xlarge", "t3.medium"];

/// Runs Berth on a real Kubernetes control plane on loopback. EC2 and the kubelet are simulated.
#[derive(Debug, clap::Parser)]
#[command(name = "berth-sandbox", version)]
struct Flags {
    /// Exit after the demonstration, with a failure if a pod went unserved
    #[arg(long)]
    once: bool,

    /// Apply these manifests instead of the demonstration's. May be repeated
    #[arg(long, value_name = "FILE")]
    apply: Vec<PathBuf>,

    /// How many Windows nodes to add
    #[arg(long, default_value_t = 3, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=1000))]
    nodes: u16,

    /// Take /28 prefixes instead of single addresses
    #[arg(long)]
    prefix_delegation: bool,

    /// Also evict the pods that wait on a node that is out of addresses
    #[arg(long)]
    steer: bool,

    /// Run Berth from this image, a folder in the OCI layout. Needs bwrap
    #[arg(long, value_name = "FOLDER")]
    image: Option<PathBuf>,

    #[command(flatten)]
    conditions: Conditions,

    /// How long to wait for pods to be served
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = flags::interval)]
    timeout: Duration,
}

#[tokio::main]
async fn main() -> ExitCode {
    run(flags::parse()).await.unwrap_or_else(|error| {
        eprintln!("berth-sandbox: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    flags.conditions.check(flags.nodes.into())?;
    for file in &flags.apply {
        std::fs::metadata(file).with_context(|| format!("cannot read --apply {}", file.display()))?;
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = demonstrate(&flags) => return outcome,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(if flags.once { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn demonstrate(flags: &Flags) -> anyhow::Result<ExitCode> {
    build_binaries().await?;
    println!("Starting etcd, the Kubernetes control plane, a simulated EC2 and Berth ...");
    let mut values =
        json!({"chaperon": {"enabled": true}, "addresses": {"prefixDelegation": flags.prefix_delegation}});
    if flags.steer {
        values = objects::merged(values, objects::evictions());
    }
    let subnet = flags.conditions.subnets[0];
    let sandbox =
        Sandbox::start(Options { values, subnet, image: flags.image.clone(), ..Options::default() }).await?;
    *sandbox.ec2.behaviour() = Behaviour::typical();
    flags.conditions.upset(&sandbox.ec2);
    add_nodes(&sandbox, flags.nodes, &flags.conditions.subnets[1..]).await?;
    if !flags.conditions.keep_nodes_unmanaged() {
        wait_for_capacity(&sandbox, flags.nodes).await?;
    }
    if flags.apply.is_empty() {
        println!("Applying a Windows Deployment and a PodChaperon ...");
        sandbox
            .api
            .create(DEPLOYMENTS, &objects::windows_deployment("web", usize::from(flags.nodes) * 4))
            .await?;
        sandbox.api.create(CHAPERONS, &objects::chaperon("chaperoned", objects::windows_spec())).await?;
    }
    for file in &flags.apply {
        let path = std::path::absolute(file)?;
        let applied =
            sandbox.control_plane.run("kubectl", &["apply", "--filename", &path.to_string_lossy()]).await;
        print!("{}", applied.with_context(|| format!("cannot apply {}", file.display()))?);
    }
    let are_all_served = report::pods(&sandbox, flags.timeout).await?;
    println!("\n{}", sandbox.control_plane.run("kubectl", &["get", "nodeaddresspools"]).await?);
    if flags.once {
        return Ok(if are_all_served { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    report::things_to_try(&sandbox).await?;
    std::future::pending().await
}

async fn add_nodes(sandbox: &Sandbox, count: u16, more_subnets: &[Ipv4Net]) -> anyhow::Result<()> {
    println!("Adding {count} Windows nodes and a Linux one ...");
    let mut subnets = vec![sandbox.subnet.clone()];
    subnets.extend(more_subnets.iter().map(|range| sandbox.ec2.world().add_subnet(*range)));
    sandbox.add_node(Node::linux("linux-1")).await?;
    // Every instance is launched before Berth sees any, or warm pools could take a small subnet's last address.
    let mut nodes = Vec::new();
    for index in 0..usize::from(count) {
        let instance_type = INSTANCE_TYPES[index % INSTANCE_TYPES.len()];
        let instance = sandbox.ec2.world().launch(instance_type, &subnets[index % subnets.len()]);
        nodes.push(Node::windows(&format!("windows-{}", index + 1), instance_type).on(&instance));
    }
    for node in &nodes {
        sandbox.api.create(NODES, node).await.context("cannot add a Node")?;
    }
    Ok(())
}

async fn wait_for_capacity(sandbox: &Sandbox, count: u16) -> anyhow::Result<()> {
    let are_ready = async || {
        let nodes = sandbox.api.list(NODES).await.unwrap_or_default();
        nodes.iter().filter(|node| node["status"]["allocatable"][ADDRESS].is_string()).count()
            == usize::from(count)
    };
    waiting::until("the nodes' capacity", are_ready).await
}
