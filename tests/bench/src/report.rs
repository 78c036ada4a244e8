//! The results as Markdown tables.

use std::collections::BTreeSet;

use clap::ValueEnum;

use crate::contender::Contender;
use crate::figures::{Figure, Target, rounded};
use crate::outcome::{Outcome, Outcomes};
use crate::workloads::Workload;

/// What every workload with scheduled pods gives.
const WAITS: [Figure; 8] = [
    Figure::WaitP50Ms,
    Figure::WaitP99Ms,
    Figure::IdleBefore,
    Figure::IdleAfter,
    Figure::CpuMsPerPod,
    Figure::ControlPlaneMsPerPod,
    Figure::RequestsPerPod,
    Figure::KbPerPod,
];

pub fn results(outcomes: &Outcomes, machine: &str) -> String {
    [summary(outcomes, machine), waits(outcomes), targets(outcomes)].join("\n")
}

/// One burst under each contender.
pub fn headline(outcomes: &Outcomes) -> String {
    const FIGURES: [Figure; 4] =
        [Figure::WaitP50Ms, Figure::WaitP99Ms, Figure::IdleBefore, Figure::IdleAfter];
    let mut table = head(&["Contender"], &FIGURES.map(Figure::label), &[]);
    for outcome in [Workload::ColdBurst, Workload::FullPools].iter().filter_map(|it| outcomes.get(it)) {
        for &contender in outcome.0.keys() {
            let median = |figure| outcome.spread(contender, figure).map(|spread| rounded(spread.median));
            table +=
                &row([contender.name().to_owned()].into_iter().chain(FIGURES.into_iter().filter_map(median)));
        }
    }
    table
}

fn summary(outcomes: &Outcomes, machine: &str) -> String {
    let breaches = |is_berth: bool| {
        let contenders = outcomes.values().flat_map(|outcome| &outcome.0);
        let runs = contenders.filter(|(it, _)| it.is_berth() == is_berth).flat_map(|(_, runs)| runs);
        runs.filter_map(|run| run.get(&Figure::Breaches)).fold(0.0, |sum, count| sum + count)
    };
    let own = breaches(true);
    let others = breaches(false);
    let mut text =
        format!("{machine}. Breaches of G1 and G2: {own} under Berth, {others} under the reference.\n");
    let absent = Workload::value_variants().iter().filter(|workload| !outcomes.contains_key(workload));
    let absent: Vec<_> = absent.map(|workload| workload.title()).collect();
    if !absent.is_empty() {
        text += &format!("**Not run:** {}.\n", absent.join(", "));
    }
    text
}

fn waits(outcomes: &Outcomes) -> String {
    let mut table = head(&["Workload", "Contender, runs"], &WAITS.map(Figure::label), &[]);
    for (workload, outcome) in outcomes.iter().filter(|(_, outcome)| has_waits(outcome)) {
        // Only the first row names the workload.
        let mut title = Some(workload.title());
        for (&contender, runs) in &outcome.0 {
            let labels = [
                title.take().unwrap_or_default().to_owned(),
                format!("{}, {}", contender.name(), runs.len()),
            ];
            table += &row(labels.into_iter().chain(WAITS.map(|figure| cell(outcome, contender, figure))));
        }
    }
    table
}

fn targets(outcomes: &Outcomes) -> String {
    let mut table = head(&["Workload", "Figure"], &["Berth", "Reference"], &["Target"]);
    for (workload, outcome) in outcomes {
        let targets = workload.targets();
        for berth in outcome.berths() {
            let tuning = if berth.is_tuned() { ", tuned" } else { "" };
            let mut title = Some(format!("{}{tuning}", workload.title()));
            for figure in figures_beside_waits(outcome, &targets) {
                let own_targets = targets.iter().filter(|target| target.figure() == figure);
                let verdicts: Vec<_> = own_targets.map(|target| verdict(outcome, berth, *target)).collect();
                table += &row([
                    title.take().unwrap_or_default(),
                    figure.label().to_owned(),
                    cell(outcome, berth, figure),
                    cell(outcome, berth.rival(), figure),
                    verdicts.join("; "),
                ]);
            }
        }
    }
    table
}

fn has_waits(outcome: &Outcome) -> bool {
    outcome.0.values().flatten().any(|run| run.contains_key(&Figure::WaitP50Ms))
}

/// Those with a target. A workload that is not in the table of waits shows all that it has.
fn figures_beside_waits(outcome: &Outcome, targets: &[Target]) -> BTreeSet<Figure> {
    let mut figures: BTreeSet<_> = targets.iter().map(Target::figure).collect();
    if !has_waits(outcome) {
        figures.extend(outcome.0.values().flatten().flat_map(|run| run.keys()));
    } else if figures.contains(&Figure::BurstSeconds) {
        figures.insert(Figure::AssignsPerNode);
    }
    figures.remove(&Figure::Breaches);
    figures
}

fn verdict(outcome: &Outcome, berth: Contender, target: Target) -> String {
    let limit = match target {
        Target::AtMost(_, limit) => format!("≤ {}", (limit * 100.0).round() / 100.0),
        Target::TimesReference(_, times) => format!("≤ {times} ×"),
    };
    let Some(verdict) = outcome.judge(berth, target) else { return format!("{limit}: not compared") };
    match target {
        _ if verdict.is_met => format!("{limit}: met"),
        Target::AtMost(..) => format!("{limit}: **missed**"),
        Target::TimesReference(..) => format!("{limit}: **missed**, {} ×", rounded(verdict.worst)),
    }
}

fn cell(outcome: &Outcome, contender: Contender, figure: Figure) -> String {
    outcome.spread(contender, figure).map(|spread| spread.to_string()).unwrap_or_default()
}

/// The columns of numbers stand between columns of words.
fn head(before: &[&str], numbers: &[&str], after: &[&str]) -> String {
    let titles = [before, numbers, after].concat();
    let rule = ["---|".repeat(before.len()), "--:|".repeat(numbers.len()), "---|".repeat(after.len())];
    format!("| {} |\n|{}\n", titles.join(" | "), rule.concat())
}

fn row(cells: impl IntoIterator<Item = String>) -> String {
    format!("| {} |\n", Vec::from_iter(cells).join(" | "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::tests::outcome;

    #[test]
    fn a_miss_and_what_was_not_run_are_both_shown() {
        let runs = [(Contender::Berth, 3.0), (Contender::Berth, 4.0), (Contender::Reference, 7.0)];
        let report =
            results(&[(Workload::Footprint, outcome(Figure::CpuSeconds, &runs))].into(), "A machine");
        assert!(report.contains("| CPU, s | 3 (3–4) | 7 | ≤ 0.5 ×: **missed**, 0.571 × |"), "{report}");
        assert!(report.contains("| peak memory, MB |  |  | ≤ 0.5 ×: not compared |"), "{report}");
        assert!(report.contains("**Not run:** Cold burst, Full pools"), "{report}");
    }
}
