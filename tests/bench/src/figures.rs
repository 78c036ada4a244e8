//! What is measured. Of every figure, less is better.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    WaitP50Ms,
    WaitP99Ms,
    OnNodeP99Ms,
    IdleBefore,
    IdleAfter,
    ControlPlaneMsPerPod,
    RequestsPerPod,
    LedgerWritesPerPod,
    AssignsPerNode,
    HeldPerNeeded,
    Ec2CallsPerMinute,
    LastNodeServedSeconds,
    AfterSigtermSeconds,
    AfterKillSeconds,
    DescribeCalls,
    PeakMemoryMb,
    CpuSeconds,
    MsPerPod,
    CpuMsPerPod,
    TimeGrowth,
    CpuGrowth,
    MemoryGrowth,
    LargestProcessMb,
    PodsHanging,
    LastPodRunningSeconds,
    PodsEvicted,
    TaintedAfterSeconds,
    UntaintedAfterSeconds,
    BurstSeconds,
    BindingMs,
    AddedToBindingMs,
    StatusSeconds,
    WhySeconds,
    SubnetsSeconds,
    WhoSeconds,
    PreflightSeconds,
    Breaches,
    /// How many pods still waited when the run was ended. Its times are then lower bounds.
    PodsCutOff,
    RunSeconds,
}

pub type Figures = BTreeMap<Figure, f64>;

impl Figure {
    pub fn label(self) -> &'static str {
        match self {
            Self::WaitP50Ms => "wait p50, ms",
            Self::WaitP99Ms => "wait p99, ms",
            Self::OnNodeP99Ms => "on its node with no address p99, ms",
            Self::IdleBefore => "idle addresses before",
            Self::IdleAfter => "idle after",
            Self::ControlPlaneMsPerPod => "control plane CPU a pod, ms",
            Self::RequestsPerPod => "requests a pod",
            Self::LedgerWritesPerPod => "ledger writes a pod",
            Self::AssignsPerNode => "Assign calls a node",
            Self::HeldPerNeeded => "peak addresses / (pods + warm targets)",
            Self::Ec2CallsPerMinute => "EC2 calls a minute",
            Self::LastNodeServedSeconds => "last node served, s",
            Self::AfterSigtermSeconds => "served after SIGTERM, s",
            Self::AfterKillSeconds => "served after kill -9, s",
            Self::DescribeCalls => "Describe calls after a restart",
            Self::PeakMemoryMb => "peak memory, MB",
            Self::CpuSeconds => "CPU, s",
            Self::MsPerPod => "time a pod, ms",
            Self::CpuMsPerPod => "own CPU a pod, ms",
            Self::TimeGrowth => "time a pod at ten times the size, times",
            Self::CpuGrowth => "CPU a pod at ten times the size, times",
            Self::MemoryGrowth => "memory at ten times the size, times",
            Self::LargestProcessMb => "largest process at ten times the size, MB",
            Self::PodsHanging => "pods not running after 30 s",
            Self::LastPodRunningSeconds => "last pod running, s",
            Self::PodsEvicted => "pods evicted",
            Self::TaintedAfterSeconds => "last taint set after EC2's first refusal, s",
            Self::UntaintedAfterSeconds => "last taint gone after supply returned, s",
            Self::BurstSeconds => "last pod served, s",
            Self::BindingMs => "Binding without the webhook p50, ms",
            Self::AddedToBindingMs => "added by the webhook p50, ms",
            Self::StatusSeconds => "status, s",
            Self::WhySeconds => "why, s",
            Self::SubnetsSeconds => "subnets, s",
            Self::WhoSeconds => "who, s",
            Self::PreflightSeconds => "preflight, s",
            Self::Breaches => "breaches of G1 and G2",
            Self::PodsCutOff => "pods cut off",
            Self::RunSeconds => "the run with its set-up, s",
        }
    }

    /// Whether it grows for as long as a pod waits.
    pub fn is_wait(self) -> bool {
        use Figure::*;
        matches!(self, WaitP50Ms | WaitP99Ms | OnNodeP99Ms | BurstSeconds | LastNodeServedSeconds)
    }
}

/// One figure over several runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub best: f64,
    pub median: f64,
    pub worst: f64,
}

impl Spread {
    pub fn of(values: Vec<f64>) -> Option<Self> {
        let best = values.iter().copied().reduce(f64::min)?;
        let worst = values.iter().copied().reduce(f64::max)?;
        Some(Self { best, median: percentile(values, 50), worst })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [best, median, worst] = [self.best, self.median, self.worst].map(rounded);
        if best == worst { f.write_str(&median) } else { write!(f, "{median} ({best}–{worst})") }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// In every run.
    AtMost(Figure, f64),
    /// Berth's median, as a multiple of the reference's with the same warm targets.
    TimesReference(Figure, f64),
}

impl Target {
    pub fn figure(&self) -> Figure {
        let (Self::AtMost(figure, _) | Self::TimesReference(figure, _)) = self;
        *figure
    }
}

/// Uses the nearest rank, so the result is always one of `values`.
pub fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}

/// Three significant digits, or all those before the point.
pub fn rounded(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.max(0.0) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_a_value_that_was_measured() {
        let values: Vec<_> = (1..=1250).rev().map(f64::from).collect();
        assert_eq!((percentile(values.clone(), 50), percentile(values, 99)), (625.0, 1238.0));
        assert_eq!([0.0, 0.04567, 12.34, 1234.6].map(rounded), ["0", "0.0457", "12.3", "1235"]);
    }

    #[test]
    fn a_range_is_shown_only_where_the_runs_differ() {
        let shown = |values: &[f64]| Spread::of(values.to_vec()).unwrap().to_string();
        assert_eq!(shown(&[3.5, 1.0, 9.25, 2.0, 4.0]), "3.50 (1–9.25)");
        assert_eq!(shown(&[150.0, 150.0]), "150");
    }
}
