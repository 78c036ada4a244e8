//! The results as Markdown tables.

use std::collections::BTreeSet;

use clap::ValueEnum;

use crate::contender::Contender;
use crate::figures::{Figure, Target, rounded};
use crate::outcome::{Outcome, Outcomes};
use crate::workloads::Workload;

/// What every workload gives whose pods arrive on a schedule.
const WAITS: [Figure; 8] = [
    Figure::WaitP50Ms,
    Figure::WaitP99Ms,
    Figure::OnNodeP99Ms,
    Figure::IdleBefore,
    Figure::IdleAfter,
    Figure::CpuMsPerPod,
    Figure::ControlPlaneMsPerPod,
    Figure::RequestsPerPod,
];

/// `origin` names the commit and the machine.
pub fn results(outcomes: &Outcomes, origin: &str) -> String {
    [summary(outcomes, origin), waits(outcomes), targets(outcomes)].join("\n")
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

fn summary(outcomes: &Outcomes, origin: &str) -> String {
    let total = |figure, is_berth: bool| {
        let contenders = outcomes.values().flat_map(|outcome| &outcome.0);
        let runs = contenders.filter(|(it, _)| it.is_berth() == is_berth).flat_map(|(_, runs)| runs);
        runs.filter_map(|run| run.get(&figure)).fold(0.0, |sum, value| sum + value)
    };
    let minutes = (total(Figure::RunSeconds, true) + total(Figure::RunSeconds, false)) / 60.0;
    let own = total(Figure::Breaches, true);
    let others = total(Figure::Breaches, false);
    let mut text = format!(
        "{origin}, in {minutes:.0} minutes. Breaches of G1 and G2: {own} under Berth, {others} under the reference.\n"
    );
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
    figures.retain(|figure| !matches!(figure, Figure::Breaches | Figure::PodsCutOff | Figure::RunSeconds));
    figures
}

fn verdict(outcome: &Outcome, berth: Contender, target: Target) -> String {
    let limit = match target {
        Target::AtMost(_, limit) => format!("≤ {}", (limit * 100.0).round() / 100.0),
        Target::TimesReference(_, times) => format!("≤ {times} ×"),
    };
    let Some(verdict) = outcome.judge(berth, target) else { return format!("{limit}: not compared") };
    let word = if verdict.is_met { "met" } else { "**missed**" };
    match target {
        Target::AtMost(..) => format!("{limit}: {word}"),
        Target::TimesReference(..) => format!("{limit}: {word}, {} ×", rounded(verdict.measured)),
    }
}

fn cell(outcome: &Outcome, contender: Contender, figure: Figure) -> String {
    let Some(spread) = outcome.spread(contender, figure) else { return String::new() };
    if outcome.is_lower_bound(contender, figure) { format!("≥ {spread}") } else { spread.to_string() }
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
        let runs = [(Contender::Berth, 3.0), (Contender::Berth, 4.0), (Contender::Reference, 4.0)];
        let report =
            results(&[(Workload::Footprint, outcome(Figure::CpuSeconds, &runs))].into(), "A machine");
        assert!(report.contains("| CPU, s | 3 (3–4) | 4 | ≤ 0.7 ×: **missed**, 0.750 × |"), "{report}");
        assert!(report.contains("| peak memory, MB |  |  | ≤ 0.5 ×: not compared |"), "{report}");
        assert!(report.contains("**Not run:** Cold burst, Full pools"), "{report}");
    }

    #[test]
    fn the_waits_of_a_run_that_was_cut_off_are_shown_as_lower_bounds() {
        let run = [(Figure::WaitP99Ms, 9.0), (Figure::PodsCutOff, 1.0), (Figure::IdleBefore, 3.0)];
        let outcome = Outcome([(Contender::Reference, vec![run.into()])].into());
        let cells =
            [Figure::WaitP99Ms, Figure::IdleBefore].map(|it| cell(&outcome, Contender::Reference, it));
        assert_eq!(cells, ["≥ 9", "3"]);
    }
}
