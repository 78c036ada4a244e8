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
    pub measured: f64,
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

    /// Whether the figure is a wait, and the contender was cut off while pods still waited.
    pub fn is_lower_bound(&self, contender: Contender, figure: Figure) -> bool {
        figure.is_wait() && self.spread(contender, Figure::PodsCutOff).is_some_and(|pods| pods.worst > 0.0)
    }

    /// `None` if a contender was not run, or if the reference was cut off too soon to tell.
    pub fn judge(&self, berth: Contender, target: Target) -> Option<Verdict> {
        let own = self.spread(berth, target.figure())?;
        let (measured, limit) = match target {
            Target::AtMost(_, limit) => (own.worst, limit),
            Target::TimesReference(figure, times) => {
                (own.median / self.spread(berth.rival(), figure)?.median, times)
            }
        };
        let is_met = measured <= limit;
        let is_upper_bound =
            matches!(target, Target::TimesReference(figure, _) if self.is_lower_bound(berth.rival(), figure));
        (is_met || !is_upper_bound).then_some(Verdict { measured, is_met })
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
    fn a_ratio_compares_medians_and_a_limit_holds_for_every_run() {
        let runs = [
            (Berth, 4.0),
            (Berth, 5.0),
            (Berth, 9.0),
            (Reference, 10.0),
            (Reference, 50.0),
            (Reference, 60.0),
        ];
        let outcome = outcome(Figure::WaitP99Ms, &runs);
        let judge = |berth, target| outcome.judge(berth, target).map(|it| (it.measured, it.is_met));
        assert_eq!(judge(Berth, Target::TimesReference(Figure::WaitP99Ms, 0.1)), Some((0.1, true)));
        assert_eq!(judge(Berth, Target::TimesReference(Figure::WaitP99Ms, 0.09)), Some((0.1, false)));
        assert_eq!(judge(Berth, Target::AtMost(Figure::WaitP99Ms, 8.0)), Some((9.0, false)));
        assert_eq!(judge(TunedBerth, Target::AtMost(Figure::WaitP99Ms, 8.0)), None);
    }

    #[test]
    fn a_rival_that_was_cut_off_can_show_that_a_target_is_met_but_not_that_it_is_missed() {
        let mut outcome = outcome(Figure::WaitP99Ms, &[(Berth, 5.0)]);
        outcome.0.insert(Reference, vec![[(Figure::WaitP99Ms, 50.0), (Figure::PodsCutOff, 1.0)].into()]);
        let is_met = |times| {
            outcome.judge(Berth, Target::TimesReference(Figure::WaitP99Ms, times)).map(|it| it.is_met)
        };
        assert_eq!([is_met(0.1), is_met(0.05)], [Some(true), None]);
    }

    #[test]
    fn a_breach_by_berth_is_always_a_miss() {
        assert!(outcome(Figure::Breaches, &[(Berth, 0.0), (TunedBerth, 1.0)]).misses_any(&[]));
        assert!(!outcome(Figure::Breaches, &[(Berth, 0.0), (Reference, 1.0)]).misses_any(&[]));
    }
}
