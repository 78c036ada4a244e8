//! The parts of the manual that programs write.

use anyhow::Context;

/// The page, with `content` between the writer's two marks.
pub fn filled_in(page: &str, writer: &str, content: &str) -> anyhow::Result<String> {
    let begin = format!("<!-- written by {writer} -->\n");
    let end = "<!-- end -->";
    let (before, rest) =
        page.split_once(&begin).with_context(|| format!("the page lacks {}", begin.trim()))?;
    let (_, after) = rest.split_once(end).with_context(|| format!("the page lacks {end}"))?;
    Ok(format!("{before}{begin}\n{content}\n{end}{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_writers_own_part_changes() {
        let page = |second| {
            format!("<!-- written by a -->\nA\n<!-- end -->\n<!-- written by b -->\n{second}<!-- end -->\nC")
        };
        assert_eq!(filled_in(&page("old\n"), "b", "new\n").unwrap(), page("\nnew\n\n"));
        assert!(filled_in(&page("old\n"), "c", "new\n").is_err());
    }
}
