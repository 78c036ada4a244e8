//! The workloads: who runs each, how often, and to which targets.

mod bursts;
mod churn;
mod full_subnet;
mod linux_binding;
mod plugin;
mod restarts;
mod size;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::contender::{Contender, Entrant, SLOTS};
use crate::figures::{Figure, Figures, Target};

/// For the workloads in which every node needs an Assign call at once.
const WIDE_NODES: usize = 400;
/// For the workloads in which the reference would go on for minutes.
const CUT_OFF: Option<Duration> = Some(Duration::from_secs(30));
const ASSIGN_LATENCY_MS: f64 = 500.0;
/// One Assign for each node: 100 at once, then 5 a second, then the last one's latency.
const EC2_LIMIT_SECONDS: f64 = (WIDE_NODES - 100) as f64 / 5.0 + ASSIGN_LATENCY_MS / 1e3;
/// After a crash, the Lease must run out first.
const FAIL_OVER_SECONDS: f64 = 8.0;

pub const QUICK: [Workload; 5] = [
    Workload::FullPools,
    Workload::PrefixBurst,
    Workload::LaunchedScaleOut,
    Workload::LinuxBinding,
    Workload::FullSubnet,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    ColdBurst,
    FullPools,
    UnevenBurst,
    PrefixBurst,
    ScaleOut,
    LaunchedScaleOut,
    Churn,
    LinuxBinding,
    Restart,
    Crash,
    Footprint,
    FailOver,
    Scale,
    FullSubnet,
    Plugin,
}

impl Workload {
    pub fn title(self) -> &'static str {
        match self {
            Self::ColdBurst => "Cold burst",
            Self::FullPools => "Full pools",
            Self::UnevenBurst => "Uneven burst",
            Self::PrefixBurst => "Prefix burst",
            Self::ScaleOut => "Scale-out",
            Self::LaunchedScaleOut => "Scale-out, launched with addresses",
            Self::Churn => "Churn",
            Self::LinuxBinding => "A Linux pod's Binding",
            Self::Restart => "Restart",
            Self::Crash => "Crash",
            Self::Footprint => "Footprint",
            Self::FailOver => "Fail-over",
            Self::Scale => "Scale",
            Self::FullSubnet => "Full subnet",
            Self::Plugin => "Plugin",
        }
    }

    /// Who runs it, and how many times.
    pub fn contenders(self) -> &'static [(Contender, usize)] {
        use Contender::*;
        match self {
            Self::ColdBurst => &[(Berth, 3), (Reference, 1)],
            Self::FullPools => &[(TunedBerth, 5), (TunedReference, 5)],
            Self::LaunchedScaleOut => &[(TunedBerth, 1), (TunedReference, 1)],
            Self::PrefixBurst | Self::Churn | Self::Restart | Self::Footprint | Self::FullSubnet => {
                &[(Berth, 1), (Reference, 1)]
            }
            Self::UnevenBurst
            | Self::ScaleOut
            | Self::LinuxBinding
            | Self::Crash
            | Self::FailOver
            | Self::Scale
            | Self::Plugin => &[(Berth, 1)],
        }
    }

    pub fn targets(self) -> Vec<Target> {
        use Figure::*;
        use Target::{AtMost, TimesReference};
        match self {
            Self::ColdBurst => vec![
                AtMost(WaitP99Ms, 4.0 * ASSIGN_LATENCY_MS),
                TimesReference(WaitP99Ms, 1.0 / 50.0),
                AtMost(AssignsPerNode, 2.5),
            ],
            Self::FullPools => vec![
                TimesReference(WaitP50Ms, 1.05),
                TimesReference(ControlPlaneMsPerPod, 1.05),
                TimesReference(CpuMsPerPod, 0.8),
            ],
            Self::UnevenBurst => vec![AtMost(WaitP99Ms, 4.0 * ASSIGN_LATENCY_MS), AtMost(HeldPerNeeded, 2.0)],
            Self::PrefixBurst => {
                vec![AtMost(WaitP99Ms, 3.0 * ASSIGN_LATENCY_MS), TimesReference(WaitP99Ms, 0.1)]
            }
            Self::ScaleOut => vec![AtMost(BurstSeconds, 1.1 * EC2_LIMIT_SECONDS)],
            Self::LaunchedScaleOut => vec![AtMost(AssignsPerNode, 0.0), AtMost(WaitP99Ms, 2000.0)],
            Self::Churn => vec![
                TimesReference(Ec2CallsPerMinute, 0.2),
                AtMost(WaitP99Ms, 100.0),
                AtMost(LedgerWritesPerPod, 1.5),
            ],
            Self::LinuxBinding => vec![AtMost(AddedToBindingMs, 2.0)],
            Self::Restart => vec![TimesReference(LastNodeServedSeconds, 1.0 / 20.0)],
            Self::Crash => vec![AtMost(LastNodeServedSeconds, FAIL_OVER_SECONDS + 1.1 * EC2_LIMIT_SECONDS)],
            Self::Footprint => vec![TimesReference(PeakMemoryMb, 0.5), TimesReference(CpuSeconds, 0.7)],
            Self::FailOver => {
                vec![AtMost(AfterSigtermSeconds, 1.0), AtMost(AfterKillSeconds, FAIL_OVER_SECONDS)]
            }
            // The time per pod should not grow. The quarter allows for the noise of a busy machine.
            Self::Scale => {
                vec![AtMost(TimeGrowth, 1.25), AtMost(CpuGrowth, 1.25), AtMost(MemoryGrowth, 10.0)]
            }
            Self::Plugin => [StatusSeconds, WhySeconds, SubnetsSeconds, WhoSeconds, PreflightSeconds]
                .map(|figure| AtMost(figure, 5.0))
                .into(),
            Self::FullSubnet => vec![
                AtMost(PodsHanging, 0.0),
                AtMost(PodsEvicted, 0.0),
                AtMost(LastPodRunningSeconds, 30.0),
                AtMost(TaintedAfterSeconds, 10.0),
                AtMost(UntaintedAfterSeconds, 30.0),
            ],
        }
    }

    pub async fn run(self, entrant: &Entrant) -> anyhow::Result<Figures> {
        match self {
            Self::ColdBurst | Self::FullPools => bursts::run(entrant, bursts::EVEN).await,
            Self::UnevenBurst => bursts::run(entrant, bursts::UNEVEN).await,
            Self::PrefixBurst => bursts::run(entrant, bursts::IN_PREFIXES).await,
            Self::ScaleOut => bursts::scale_out(entrant, 0).await,
            Self::LaunchedScaleOut => bursts::scale_out(entrant, SLOTS).await,
            Self::Churn => churn::run(entrant).await,
            Self::LinuxBinding => linux_binding::run(entrant).await,
            Self::Restart => restarts::restart(entrant).await,
            Self::Crash => restarts::crash(entrant).await,
            Self::Footprint => size::footprint(entrant).await,
            Self::FailOver => restarts::fail_over(entrant).await,
            Self::Scale => size::scale(entrant).await,
            Self::FullSubnet => full_subnet::run(entrant).await,
            Self::Plugin => plugin::run(entrant).await,
        }
    }
}
