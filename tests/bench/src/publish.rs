//! Writes the results to `--out`, and into the docs.

use std::path::Path;

use anyhow::Context;

use crate::outcome::Outcomes;
use crate::{chart, report};

const BEGIN: &str = "<!-- written by berth-bench -->\n";
const END: &str = "<!-- end -->";

pub fn to_folder(folder: &Path, outcomes: &Outcomes, machine: &str) -> anyhow::Result<()> {
    std::fs::write(folder.join("results.json"), serde_json::to_string_pretty(outcomes)?)?;
    std::fs::write(folder.join("results.md"), report::results(outcomes, machine))?;
    Ok(std::fs::write(folder.join("results.svg"), chart::draw(outcomes))?)
}

pub fn to_docs(checkout: &Path, outcomes: &Outcomes, machine: &str) -> anyhow::Result<()> {
    fill_in(&checkout.join("docs/performance.md"), &report::results(outcomes, machine))?;
    fill_in(&checkout.join("README.md"), &report::headline(outcomes))?;
    Ok(std::fs::write(checkout.join("docs/performance.svg"), chart::draw(outcomes))?)
}

/// Replaces what stands between the page's two marks.
fn fill_in(page: &Path, content: &str) -> anyhow::Result<()> {
    let text = std::fs::read_to_string(page).with_context(|| format!("cannot read {}", page.display()))?;
    let lacks = |mark: &str| format!("{} lacks the line {}", page.display(), mark.trim());
    let (before, rest) = text.split_once(BEGIN).with_context(|| lacks(BEGIN))?;
    let (_, after) = rest.split_once(END).with_context(|| lacks(END))?;
    Ok(std::fs::write(page, format!("{before}{BEGIN}\n{content}\n{END}{after}"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_marked_part_of_each_page_changes() {
        for text in [include_str!("../../../README.md"), include_str!("../../../docs/performance.md")] {
            let page = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&page, text).unwrap();
            fill_in(page.path(), "first\n").unwrap();
            fill_in(page.path(), "second\n").unwrap();
            let written = std::fs::read_to_string(&page).unwrap();
            let (before, after) = written.split_once("\nsecond\n\n").unwrap();
            assert!(before.ends_with(BEGIN) && text.starts_with(before));
            assert!(after.starts_with(END) && text.ends_with(after));
        }
    }
}
