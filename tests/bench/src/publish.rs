//! Writes the results to `--out`, and into the docs.

use std::path::Path;

use anyhow::Context;
use berth_sandbox::pages::filled_in;

use crate::outcome::Outcomes;
use crate::{chart, report};

pub fn to_folder(folder: &Path, outcomes: &Outcomes, origin: &str) -> anyhow::Result<()> {
    std::fs::write(folder.join("results.json"), serde_json::to_string_pretty(outcomes)?)?;
    std::fs::write(folder.join("results.md"), report::results(outcomes, origin))?;
    Ok(std::fs::write(folder.join("results.svg"), chart::draw(outcomes))?)
}

pub fn to_docs(checkout: &Path, outcomes: &Outcomes, origin: &str) -> anyhow::Result<()> {
    fill_in(&checkout.join("docs/performance.md"), &report::results(outcomes, origin))?;
    fill_in(&checkout.join("README.md"), &report::headline(outcomes))?;
    Ok(std::fs::write(checkout.join("docs/performance.svg"), chart::draw(outcomes))?)
}

fn fill_in(page: &Path, content: &str) -> anyhow::Result<()> {
    let rewrite = || {
        anyhow::Ok(std::fs::write(page, filled_in(&std::fs::read_to_string(page)?, "berth-bench", content)?)?)
    };
    rewrite().with_context(|| format!("cannot rewrite {}", page.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_pages_have_a_place_for_the_results() {
        for page in [include_str!("../../../README.md"), include_str!("../../../docs/performance.md")] {
            assert!(filled_in(page, "berth-bench", "RESULTS").unwrap().contains("RESULTS"));
        }
    }
}
