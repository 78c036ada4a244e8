//! How long `kubectl berth` takes in a large cluster where every node has a pool and every pod a claim.

use berth_sandbox::processes::output;
use berth_sandbox::{PLUGIN, binary};
use tokio::process::Command;
use tokio::time::Instant;

use super::size::realistic;
use crate::contender::Entrant;
use crate::figures::{Figure, Figures};
use crate::layout::Layout;
use crate::stage::Stage;

const NODES: usize = 1000;
const PODS: usize = 30_000;
const ROUNDS: usize = 3;

pub async fn run(entrant: &Entrant) -> anyhow::Result<Figures> {
    let layout = Layout { windows_nodes: NODES, prefixes: true, slots: 2, ..Layout::default() };
    let mut stage = Stage::set(entrant, layout).await?;
    stage.add_running_pods(PODS / NODES, realistic).await?;
    stage.start_and_settle().await?;
    let node = &stage.nodes[NODES - 1];
    let pod = format!("{node}-0");
    let address = stage.slots(node)[0].addr().to_string();
    let commands: [(_, &[&str]); 5] = [
        (Figure::StatusSeconds, &["status"]),
        (Figure::WhySeconds, &["why", &pod]),
        (Figure::SubnetsSeconds, &["subnets"]),
        (Figure::WhoSeconds, &["who", &address]),
        (Figure::PreflightSeconds, &["preflight"]),
    ];
    let mut slowest = Figures::new();
    for (figure, args) in commands.repeat(ROUNDS) {
        let mut command = Command::new(binary(PLUGIN)?);
        command.env_clear().env("KUBECONFIG", &stage.sandbox.control_plane.kubeconfig).args(args);
        let began = Instant::now();
        output(&mut command).await?;
        let seconds = slowest.entry(figure).or_default();
        *seconds = seconds.max(began.elapsed().as_secs_f64());
    }
    Ok(stage.finish(slowest))
}
