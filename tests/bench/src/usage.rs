//! What processes have used so far, as the kernel and the API server count it.

use anyhow::Context;
use berth_sandbox::Sandbox;

use crate::figures::{Figure, Figures};

/// The unit of `/proc/PID/stat`, which Linux fixes.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// The sum of each process's own peak.
    pub peak_memory_mb: f64,
    pub largest_process_mb: f64,
    pub cpu_seconds: f64,
}

/// Sums what the processes have used, and prints each one's share.
pub fn of(processes: &[u32]) -> anyhow::Result<Usage> {
    let mut total = Usage::default();
    for &id in processes {
        let memory_mb = number_after("VmHWM:", &read(id, "status")?)? * 1024.0 / 1e6;
        let cpu_seconds = cpu_seconds(id)?;
        eprintln!("  {}: {memory_mb:.1} MB at its peak, {cpu_seconds:.2} s of CPU", read(id, "comm")?.trim());
        total.peak_memory_mb += memory_mb;
        total.largest_process_mb = total.largest_process_mb.max(memory_mb);
        total.cpu_seconds += cpu_seconds;
    }
    Ok(total)
}

/// The running totals of a controller and of its control plane.
pub struct Meters {
    cpu: CpuSeconds,
    requests: Requests,
}

impl Meters {
    /// Counting the requests costs the API server CPU, so that is kept outside the measured time.
    pub async fn start(sandbox: &Sandbox, controller: &[u32]) -> anyhow::Result<Self> {
        let requests = Requests::count(sandbox).await?;
        Ok(Self { requests, cpu: CpuSeconds::read(sandbox, controller)? })
    }

    /// What each of `pods` has cost since the start.
    pub async fn per_pod(
        self,
        pods: usize,
        sandbox: &Sandbox,
        controller: &[u32],
    ) -> anyhow::Result<Figures> {
        let cpu = CpuSeconds::read(sandbox, controller)?;
        let requests = Requests::count(sandbox).await?;
        let totals = [
            (Figure::CpuMsPerPod, (cpu.own - self.cpu.own) * 1e3),
            (Figure::ControlPlaneMsPerPod, (cpu.control_plane - self.cpu.control_plane) * 1e3),
            (Figure::RequestsPerPod, requests.all - self.requests.all),
            (Figure::LedgerWritesPerPod, requests.ledger_writes - self.requests.ledger_writes),
        ];
        Ok(totals.map(|(figure, total)| (figure, total / pods as f64)).into())
    }
}

struct CpuSeconds {
    own: f64,
    control_plane: f64,
}

impl CpuSeconds {
    fn read(sandbox: &Sandbox, controller: &[u32]) -> anyhow::Result<Self> {
        let sum = |processes: &[u32]| processes.iter().map(|id| cpu_seconds(*id)).sum::<anyhow::Result<_>>();
        Ok(Self { own: sum(controller)?, control_plane: sum(&sandbox.control_plane.process_ids())? })
    }
}

struct Requests {
    all: f64,
    ledger_writes: f64,
}

impl Requests {
    async fn count(sandbox: &Sandbox) -> anyhow::Result<Self> {
        let request = http::Request::get("/metrics").body(Vec::new())?;
        let page = sandbox.api.client.request_text(request).await?;
        let with_labels = |labels: &[&str]| {
            let series = page.lines().filter(|line| line.starts_with("apiserver_request_total{"));
            let matching = series.filter(|line| labels.iter().all(|label| line.contains(label)));
            matching
                .map(|line| line.rsplit(' ').next().unwrap_or_default().parse::<f64>())
                .sum::<Result<f64, _>>()
        };
        let ledger_writes = with_labels(&[r#"resource="nodeaddresspools""#, r#"verb="PUT""#])?;
        Ok(Self { all: with_labels(&[])?, ledger_writes })
    }
}

fn read(process: u32, file: &str) -> anyhow::Result<String> {
    let path = format!("/proc/{process}/{file}");
    std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
}

fn number_after(label: &str, text: &str) -> anyhow::Result<f64> {
    let rest =
        text.lines().find_map(|line| line.strip_prefix(label)).context("a measured process has exited")?;
    Ok(rest.split_whitespace().next().unwrap_or_default().parse()?)
}

fn cpu_seconds(process: u32) -> anyhow::Result<f64> {
    let stat = read(process, "stat")?;
    let after_name = stat.rsplit(") ").next().unwrap_or_default();
    let user_and_system = after_name.split(' ').skip(11).take(2);
    let ticks: f64 = user_and_system.map(str::parse::<f64>).sum::<Result<_, _>>()?;
    Ok(ticks / TICKS_PER_SECOND)
}
