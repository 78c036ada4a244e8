//! Each contender's runs, and whether Berth's meet their targets.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::contender::Contender;
use crate::figures::{Figure, Figures, Spread, Target};
use crate::workloads::Workload;

/// One workload's runs.
#[derive(Default, Serialize, Deserialize)]
pub struct Outcome(pub BTreeMap<Contender, Vec<Figures>>);

pub type Outcomes = BTreeMap<Workload, Outcome>;

#[derive(Debug, PartialEq)]
pub struct Verdict {
    /// What was held against the target's number: a figure, or a multiple of the reference's.
    pub worst: f64,
    pub is_met: bool,
}

impl Outcome {
    pub fn runs(&self, contender: Contender) -> &[Figures] {
        self.0.get(&contender).map_or(&[], Vec::as_slice)
    }

    pub fn spread(&self, contender: Contender, figure: Figure) -> Option<Spread> {
        Spread::of(self.runs(contender).iter().filter_map(|run| run.get(&figure).copied()).collect())
    }

    /// Those that are Berth, tuned or not.
    pub fn berths(&self) -> impl Iterator<Item = Contender> {
        self.0.keys().copied().filter(|contender| contender.is_berth())
    }

    /// Holds Berth's worst run against the reference's best. `None` if either was not run.
    pub fn judge(&self, berth: Contender, target: Target) -> Option<Verdict> {
        let own = self.spread(berth, target.figure())?.worst;
        let (worst, limit) = match target {
            Target::AtMost(_, limit) => (own, limit),
            Target::TimesReference(figure, times) => (own / self.spread(berth.rival(), figure)?.best, times),
        };
        Some(Verdict { worst, is_met: worst <= limit })
    }

    pub fn misses_any(&self, targets: &[Target]) -> bool {
        let misses = |berth, target| self.judge(berth, target).is_some_and(|verdict| !verdict.is_met);
        let no_breach = Target::AtMost(Figure::Breaches, 0.0);
        self.berths().any(|berth| targets.iter().chain([&no_breach]).any(|target| misses(berth, *target)))
    }
}

#[cfg(test)]
pub mod tests {
    use Contender::*;

    use super::*;

    pub fn outcome(figure: Figure, runs: &[(Contender, f64)]) -> Outcome {
        let mut outcome = Outcome::default();
        for (contender, value) in runs {
            outcome.0.entry(*contender).or_default().push([(figure, *value)].into());
        }
        outcome
    }

    #[test]
    fn a_target_is_met_only_if_every_run_meets_it_against_every_run_of_the_rival() {
        let target = Target::TimesReference(Figure::WaitP99Ms, 0.1);
        let is_met = |runs| outcome(Figure::WaitP99Ms, runs).judge(Berth, target).map(|it| it.is_met);
        assert_eq!(is_met(&[(Berth, 5.0), (Reference, 90.0), (Reference, 60.0)]), Some(true));
        assert_eq!(is_met(&[(Berth, 5.0), (Reference, 90.0), (Reference, 40.0)]), Some(false));
        assert_eq!(is_met(&[(Berth, 5.0), (Berth, 5.0), (Berth, 7.0), (Reference, 60.0)]), Some(false));
        assert_eq!(is_met(&[(Berth, 5.0), (TunedReference, 90.0)]), None);
    }

    #[test]
    fn a_breach_by_berth_is_always_a_miss() {
        assert!(outcome(Figure::Breaches, &[(Berth, 0.0), (TunedBerth, 1.0)]).misses_any(&[]));
        assert!(!outcome(Figure::Breaches, &[(Berth, 0.0), (Reference, 1.0)]).misses_any(&[]));
    }
}
