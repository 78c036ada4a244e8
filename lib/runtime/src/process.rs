//! The frame around every binary: start-up, background tasks, signals and exit.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kube::Client;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::events::Events;
use crate::flags::{CommonFlags, LeaseFlags};
use crate::health::Health;
use crate::metrics::Metrics;
use crate::{kubernetes, telemetry};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The longest that a process lingers after SIGTERM.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
const TRACE_FLUSH: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Process {
    pub name: &'static str,
    /// Unique to this run: the pod's name, the version and a random number, joined by underscores.
    pub identity: Arc<str>,
    pub namespace: Arc<str>,
    pub client: Client,
    pub events: Events,
    pub health: Health,
    pub metrics: Metrics,
    pub shutdown: CancellationToken,
    /// For reads and writes of the Lease alone, so that no other call or watch can hold a renewal up.
    pub(crate) lease_client: Client,
    pub(crate) lease_flags: LeaseFlags,
    /// Held while this process has a Lease, so that it does not exit before giving it up.
    pub(crate) leading: Arc<tokio::sync::Mutex<()>>,
}

impl Process {
    pub(crate) fn new(
        name: &'static str,
        namespace: &str,
        client: Client,
        lease_client: Client,
        lease_flags: LeaseFlags,
    ) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| name.to_owned());
        let identity: Arc<str> = format!("{host:.90}_{VERSION}_{:016x}", fastrand::u64(..)).into();
        let shutdown = CancellationToken::new();
        Self {
            name,
            events: Events::start(client.clone(), name, identity.clone(), shutdown.clone()),
            identity,
            namespace: namespace.into(),
            client,
            health: Health::default(),
            metrics: Metrics::default(),
            shutdown,
            lease_client,
            lease_flags,
            leading: Arc::default(),
        }
    }
}

/// Runs `body` until it ends or a signal arrives. A failure is reported in one line.
pub fn run(
    name: &'static str,
    flags: &CommonFlags,
    lease_flags: &LeaseFlags,
    body: impl AsyncFnOnce(Process) -> anyhow::Result<()>,
) -> ExitCode {
    if let Err(complaint) = lease_flags.check() {
        eprintln!("{name}: {complaint}");
        // The status of every other mistake on the command line.
        return ExitCode::from(2);
    }
    abort_on_panic();
    match run_and_flush(name, flags, lease_flags, body) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{name}: {}", kubernetes::explain_chain(&error).replace('\n', " "));
            ExitCode::FAILURE
        }
    }
}

/// Tokio would swallow a task's panic and leave the process half alive. No state is lost by ending
/// it, and a standby takes over.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

fn run_and_flush(
    name: &'static str,
    flags: &CommonFlags,
    lease_flags: &LeaseFlags,
    body: impl AsyncFnOnce(Process) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    // The work is mostly waiting. More threads cost more in wake-ups and memory than they gain.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let traces = runtime.block_on(async { telemetry::install(name, flags.log_level) })?;
    let outcome = runtime.block_on(supervise(name, flags, lease_flags, body));
    if let Some(traces) = traces {
        // The flush blocks its thread. It gets another, so that this one can drive its connection.
        let flush = runtime.spawn_blocking(move || traces.shutdown_with_timeout(TRACE_FLUSH));
        _ = runtime.block_on(flush);
    }
    runtime.shutdown_background();
    outcome
}

async fn supervise(
    name: &'static str,
    flags: &CommonFlags,
    lease_flags: &LeaseFlags,
    body: impl AsyncFnOnce(Process) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let client = kubernetes::connect(flags.kubeconfig.as_deref()).await?;
    let lease_client = kubernetes::connect(flags.kubeconfig.as_deref()).await?;
    let process = Process::new(name, &flags.namespace, client, lease_client, *lease_flags);
    let version = || vec![(VERSION.to_owned(), 1)];
    process.metrics.derive("berth_build_info", "Always 1, with this replica's `version`", "version", version);
    if let Some(address) = flags.metrics_bind_address {
        let listener = bind("--metrics-bind-address", address).await?;
        tokio::spawn(axum::serve(listener, process.metrics.routes(&process.health)).into_future());
    }
    let mut body = std::pin::pin!(body(process.clone()));
    tokio::select! {
        outcome = &mut body => return outcome,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("shutting down");
    process.shutdown.cancel();
    // Exit once the Lease has been given up, which unlocks `leading`, even if `body` has not ended.
    tokio::select! {
        outcome = body => outcome,
        _ = tokio::time::timeout(SHUTDOWN_GRACE, process.leading.lock()) => Ok(()),
    }
}

/// Listens on `address`. An error names the `flag` that chose it.
pub async fn bind(flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another {flag}"))
}
