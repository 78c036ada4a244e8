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
    own_cpu_seconds: f64,
    control_plane_cpu_seconds: f64,
    requests: f64,
    /// Read and written by the API server, so those to and from etcd too.
    bytes: f64,
}

impl Meters {
    /// Counting the requests costs the API server CPU and bytes, so that is kept outside the measured time.
    pub async fn start(sandbox: &Sandbox, controller: &[u32]) -> anyhow::Result<Self> {
        let requests = count_requests(sandbox).await?;
        Ok(Self { requests, ..Self::of_kernel(sandbox, controller)? })
    }

    /// What each of `pods` has cost since the start.
    pub async fn per_pod(
        self,
        pods: usize,
        sandbox: &Sandbox,
        controller: &[u32],
    ) -> anyhow::Result<Figures> {
        let end = Self::of_kernel(sandbox, controller)?;
        let requests = count_requests(sandbox).await?;
        let totals = [
            (Figure::CpuMsPerPod, (end.own_cpu_seconds - self.own_cpu_seconds) * 1e3),
            (
                Figure::ControlPlaneMsPerPod,
                (end.control_plane_cpu_seconds - self.control_plane_cpu_seconds) * 1e3,
            ),
            (Figure::RequestsPerPod, requests - self.requests),
            (Figure::KbPerPod, (end.bytes - self.bytes) / 1e3),
        ];
        Ok(totals.map(|(figure, total)| (figure, total / pods as f64)).into())
    }

    fn of_kernel(sandbox: &Sandbox, controller: &[u32]) -> anyhow::Result<Self> {
        let [api_server, etcd] =
            sandbox.control_plane.process_ids().context("the API server does not run")?;
        let io = read(api_server, "io")?;
        Ok(Self {
            own_cpu_seconds: controller.iter().map(|id| cpu_seconds(*id)).sum::<anyhow::Result<_>>()?,
            control_plane_cpu_seconds: cpu_seconds(api_server)? + cpu_seconds(etcd)?,
            requests: 0.0,
            bytes: number_after("rchar:", &io)? + number_after("wchar:", &io)?,
        })
    }
}

async fn count_requests(sandbox: &Sandbox) -> anyhow::Result<f64> {
    let request = http::Request::get("/metrics").body(Vec::new())?;
    let page = sandbox.api.client.request_text(request).await?;
    let series = page.lines().filter(|line| line.starts_with("apiserver_request_total{"));
    let counts = series.map(|line| line.rsplit(' ').next().unwrap_or_default().parse::<f64>());
    Ok(counts.sum::<Result<_, _>>()?)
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
