//! The workloads: who runs each, how often, and to which targets.

mod bursts;
mod full_subnet;
mod plugin;
mod quota;
mod restarts;
mod size;
mod steady;

use serde::{Deserialize, Serialize};

use crate::contender::{Contender, Entrant};
use crate::figures::{Figure, Figures, Target};

const ASSIGN_LATENCY_MS: f64 = 500.0;
/// One Assign for each node: 100 at once, then 5 a second, then the last one's latency.
const EC2_LIMIT_SECONDS: f64 = (bursts::WIDE_NODES - 100) as f64 / 5.0 + ASSIGN_LATENCY_MS / 1e3;
/// For a run that takes about a minute.
const QUICK: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    ColdBurst,
    FullPools,
    UnevenBurst,
    PrefixBurst,
    WideBurst,
    ScaleOut,
    Churn,
    OneAtATime,
    Restart,
    Footprint,
    FailOver,
    Scale,
    FullSubnet,
    RaisedQuota,
    Plugin,
}

impl Workload {
    pub fn title(self) -> &'static str {
        match self {
            Self::ColdBurst => "Cold burst",
            Self::FullPools => "Full pools",
            Self::UnevenBurst => "Uneven burst",
            Self::PrefixBurst => "Prefix burst",
            Self::WideBurst => "Wide burst",
            Self::ScaleOut => "Scale-out",
            Self::Churn => "Churn",
            Self::OneAtATime => "One at a time",
            Self::Restart => "Restart",
            Self::Footprint => "Footprint",
            Self::FailOver => "Fail-over",
            Self::Scale => "Scale",
            Self::FullSubnet => "Full subnet",
            Self::RaisedQuota => "Raised quota",
            Self::Plugin => "Plugin",
        }
    }

    /// Who runs it, and how many times.
    pub fn contenders(self) -> &'static [(Contender, usize)] {
        use Contender::*;
        match self {
            Self::ColdBurst => &[(Berth, QUICK), (Reference, 1)],
            Self::FullPools => &[(TunedBerth, QUICK), (TunedReference, QUICK)],
            Self::PrefixBurst | Self::OneAtATime => &[(Berth, QUICK), (Reference, QUICK)],
            Self::ScaleOut => &[(Berth, 1), (TunedBerth, 1), (TunedReference, 1)],
            Self::Footprint => &[(Berth, 3), (Reference, 3)],
            Self::UnevenBurst | Self::Churn | Self::Restart | Self::FullSubnet => {
                &[(Berth, 1), (Reference, 1)]
            }
            Self::WideBurst | Self::FailOver | Self::Scale | Self::RaisedQuota | Self::Plugin => {
                &[(Berth, 1)]
            }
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
                TimesReference(WaitP50Ms, 1.3),
                TimesReference(ControlPlaneMsPerPod, 1.15),
                TimesReference(CpuMsPerPod, 0.6),
            ],
            Self::UnevenBurst => vec![TimesReference(WaitP99Ms, 0.1), AtMost(HeldPerNeeded, 2.0)],
            Self::PrefixBurst => {
                vec![AtMost(WaitP99Ms, 3.0 * ASSIGN_LATENCY_MS), TimesReference(WaitP99Ms, 0.1)]
            }
            Self::WideBurst | Self::ScaleOut => vec![AtMost(BurstSeconds, 1.1 * EC2_LIMIT_SECONDS)],
            Self::Churn => vec![TimesReference(Ec2CallsPerMinute, 0.2), AtMost(WaitP99Ms, 100.0)],
            Self::OneAtATime => vec![TimesReference(WaitP50Ms, 2.5)],
            Self::Restart => vec![TimesReference(LastNodeServedSeconds, 1.0 / 20.0)],
            Self::Footprint => vec![TimesReference(PeakMemoryMb, 0.5), TimesReference(CpuSeconds, 0.5)],
            Self::FailOver => vec![AtMost(AfterSigtermSeconds, 1.0), AtMost(AfterKillSeconds, 8.0)],
            // The time per pod should not grow. The quarter allows for the noise of a busy machine.
            Self::Scale => {
                vec![AtMost(TimeGrowth, 1.25), AtMost(CpuGrowth, 1.15), AtMost(MemoryGrowth, 10.0)]
            }
            Self::RaisedQuota => vec![AtMost(RaisedPerDocumented, 0.2)],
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
            Self::WideBurst => bursts::run(entrant, bursts::WIDE).await,
            Self::ScaleOut => bursts::scale_out(entrant).await,
            Self::Churn => steady::churn(entrant).await,
            Self::OneAtATime => steady::one_at_a_time(entrant).await,
            Self::Restart => restarts::restart(entrant).await,
            Self::Footprint => size::footprint(entrant).await,
            Self::FailOver => restarts::fail_over(entrant).await,
            Self::Scale => size::scale(entrant).await,
            Self::FullSubnet => full_subnet::run(entrant).await,
            Self::RaisedQuota => quota::run(entrant).await,
            Self::Plugin => plugin::run(entrant).await,
        }
    }
}
