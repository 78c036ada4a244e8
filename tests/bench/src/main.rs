//! Runs each workload in a fresh sandbox, for Berth and for the VPC resource controller.

mod chart;
mod contender;
mod figures;
mod heartbeats;
mod journal;
mod layout;
mod load;
mod outcome;
mod progress;
mod publish;
mod report;
mod schedule;
mod stage;
mod usage;
mod workloads;

use std::num::NonZeroUsize;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Context, ensure};
use berth_objects::names::{ALLOCATOR, CERTIFIER, CNINODE_RECONCILER, NODE_RECONCILER, POD_RECONCILER};
use berth_runtime::flags;
use berth_sandbox::processes::output;
use berth_sandbox::{PLUGIN, binary, build_binaries, tools};
use clap::ValueEnum;

use contender::{Contender, Entrant};
use figures::{Figure, rounded};
use journal::Journal;
use workloads::Workload;

/// Measures Berth from outside, on a real control plane with a simulated EC2.
#[derive(Debug, clap::Parser)]
#[command(name = "berth-bench", version)]
struct Flags {
    /// A binary of aws/amazon-vpc-resource-controller-k8s to run on the same workloads
    #[arg(long, value_name = "PATH")]
    reference: Option<PathBuf>,

    /// The workloads to run [default: all]
    #[arg(long, value_name = "NAME,NAME", value_delimiter = ',', ignore_case = true)]
    only: Vec<Workload>,

    /// Run only the shortest workloads, once each, in under ten minutes
    #[arg(long, conflicts_with_all = ["only", "runs", "publish"])]
    quick: bool,

    /// The most runs of each contender on each workload [default: up to 5]
    #[arg(long, value_name = "COUNT")]
    runs: Option<NonZeroUsize>,

    /// The folder for the table, the JSON and the chart. Runs that this build has saved there are not repeated
    #[arg(long, default_value = "target/bench", value_name = "DIR")]
    out: PathBuf,

    /// Also write the results into the README and the docs of the checkout in the current folder
    #[arg(long, requires = "reference")]
    publish: bool,

    /// Set when this program has started itself in a network namespace
    #[arg(long, hide = true)]
    isolated: bool,
}

impl Flags {
    fn includes(&self, workload: Workload) -> bool {
        let named = if self.quick { &workloads::QUICK[..] } else { &self.only };
        named.is_empty() || named.contains(&workload)
    }

    fn most_runs(&self) -> usize {
        if self.quick { 1 } else { self.runs.map_or(usize::MAX, NonZeroUsize::get) }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    run(flags::parse()).await.unwrap_or_else(|error| {
        eprintln!("berth-bench: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    ensure!(!cfg!(debug_assertions), "this is a debug build: run `cargo berth-bench`");
    let reference = flags.reference.as_deref().map(find_reference).transpose()?;
    ensure!(
        !flags.publish || Path::new("docs/performance.md").exists(),
        "--publish needs the checkout's top folder"
    );
    build_binaries().await?;
    if reference.is_some() && !flags.isolated {
        return isolate().await;
    }
    let machine = machine()?;
    let mut journal = Journal::open(&flags.out, &machine, &binaries(reference.clone())?)?;
    let origin = format!("Commit {}, on {machine}", commit().await?);
    let is_chosen = |workload: &Workload| flags.includes(*workload);
    let mut failed_runs = 0;
    for workload in Workload::value_variants().iter().copied().filter(is_chosen) {
        for (round, contender) in turns(workload, &flags) {
            // The round is saved already, or an earlier one has failed.
            if journal.count(workload, contender) != round {
                continue;
            }
            eprintln!("{}: {}, run {}", workload.title(), contender.name(), round + 1);
            let began = Instant::now();
            match workload.run(&Entrant { contender, reference_binary: reference.clone() }).await {
                Ok(mut figures) => {
                    figures.insert(Figure::RunSeconds, began.elapsed().as_secs_f64());
                    for (figure, value) in &figures {
                        eprintln!("  {}: {}", figure.label(), rounded(*value));
                    }
                    journal.add(workload, contender, figures)?;
                }
                Err(error) => {
                    eprintln!("  failed: {error:#}");
                    failed_runs += 1;
                }
            }
        }
    }
    let outcomes = &journal.outcomes;
    publish::to_folder(&flags.out, outcomes, &origin)?;
    ensure!(failed_runs == 0, "{failed_runs} runs failed: repeat the command to try them again");
    if flags.publish {
        publish::to_docs(Path::new("."), outcomes, &origin)?;
    }
    println!("{}", report::results(outcomes, &origin));
    println!("The table, the JSON and the chart are in {}", flags.out.display());
    let has_miss =
        outcomes.iter().any(|(workload, it)| is_chosen(workload) && it.misses_any(&workload.targets()));
    Ok(if has_miss { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn find_reference(path: &Path) -> anyhow::Result<PathBuf> {
    path.canonicalize().with_context(|| format!("cannot find --reference {}", path.display()))
}

/// Each run, with its round. The contenders take turns, so that a machine that drifts affects all alike.
fn turns(workload: Workload, flags: &Flags) -> Vec<(usize, Contender)> {
    let mut turns = Vec::new();
    for &(contender, runs) in workload.contenders() {
        if contender.is_berth() || flags.reference.is_some() {
            turns.extend((0..runs.min(flags.most_runs())).map(|round| (round, contender)));
        }
    }
    turns.sort();
    turns
}

/// Every program of ours that a figure depends on, and the reference.
fn binaries(reference: Option<PathBuf>) -> anyhow::Result<Vec<PathBuf>> {
    let mut binaries = vec![std::env::current_exe()?];
    for name in [ALLOCATOR, NODE_RECONCILER, POD_RECONCILER, CNINODE_RECONCILER, CERTIFIER, PLUGIN] {
        binaries.push(binary(name)?);
    }
    binaries.extend(reference);
    Ok(binaries)
}

async fn commit() -> anyhow::Result<String> {
    let mut git = tokio::process::Command::new("git");
    git.current_dir(env!("CARGO_MANIFEST_DIR")).args(["describe", "--always", "--dirty", "--exclude=*"]);
    Ok(output(&mut git).await.context("cannot name the commit")?.trim().to_owned())
}

fn machine() -> anyhow::Result<String> {
    let cores = std::thread::available_parallelism()?;
    let info = std::fs::read_to_string("/proc/cpuinfo")?;
    let field =
        |name| info.lines().find(|line| line.starts_with(name))?.split_once(": ").map(|(_, value)| value);
    let [name, family] = ["model name", "cpu family"].map(|name| field(name).unwrap_or("unknown"));
    Ok(format!("{cores} cores of {name}, family {family}"))
}

/// Starts again with no network but loopback, because the reference listens on every interface.
async fn isolate() -> anyhow::Result<ExitCode> {
    for tool in ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl", "helm"] {
        tools::path(tool).await?;
    }
    let mut command = Command::new("unshare");
    if !rustix::process::getuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--net", "sh", "-c", r#"ip link set lo up && exec "$@" --isolated"#, "sh"]);
    let error =
        command.arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).env_remove("CARGO").exec();
    Err(error).context("--reference needs `unshare` and `ip`, for a network namespace")
}
