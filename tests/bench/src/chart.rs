//! A group of bars for each figure that has a target against the reference, each group to its own scale.

use crate::contender::Contender;
use crate::figures::{Figure, Target, rounded};
use crate::outcome::{Outcome, Outcomes};

const WIDTH: usize = 760;
const LINE_HEIGHT: usize = 18;
const BARS_FROM: f64 = 130.0;
const LONGEST_BAR: f64 = 540.0;

pub fn draw(outcomes: &Outcomes) -> String {
    let mut lines = vec![text(16.0, "Medians. Shorter is better. EC2 is simulated.")];
    for (workload, outcome) in outcomes {
        for target in workload.targets() {
            let Target::TimesReference(figure, _) = target else { continue };
            let title = format!("{}: {}", workload.title(), figure.label());
            lines.push(String::new());
            lines.push(format!("<g font-weight='bold'>{}</g>", text(16.0, &title)));
            lines.extend(bars(outcome, figure));
        }
    }
    let place =
        |(index, line)| format!("<g transform='translate(0 {})'>{line}</g>\n", 8 + index * LINE_HEIGHT);
    let body: String = lines.iter().enumerate().filter(|(_, line)| !line.is_empty()).map(place).collect();
    let height = (lines.len() + 1) * LINE_HEIGHT;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         {body}</svg>\n"
    )
}

fn bars(outcome: &Outcome, figure: Figure) -> Vec<String> {
    let bound = |contender| if outcome.is_lower_bound(contender, figure) { "≥ " } else { "" };
    let median = |&contender| Some((contender, outcome.spread(contender, figure)?.median));
    let medians: Vec<_> = outcome.0.keys().filter_map(median).collect();
    let largest = medians.iter().map(|(_, value)| *value).fold(f64::MIN_POSITIVE, f64::max);
    let bar = |(contender, value): (Contender, f64)| {
        let length = (value / largest * LONGEST_BAR).max(1.0);
        let colour = if contender.is_berth() { "#1f6fb2" } else { "#9aa0a6" };
        let bar = format!("<rect x='{BARS_FROM}' width='{length:.1}' height='15' fill='{colour}'/>");
        let label = format!("{}{}", bound(contender), rounded(value));
        [text(16.0, contender.name()), bar, text(BARS_FROM + length + 6.0, &label)].concat()
    };
    medians.into_iter().map(bar).collect()
}

fn text(x: f64, words: &str) -> String {
    format!("<text x='{x:.1}' y='12'>{words}</text>")
}
