//! The manual's tables of flags, metrics and methods, which are written from the product's own words.
//!
//! With `BERTH_WRITE_DOCS=1` these tests rewrite the pages instead of failing.

use std::collections::BTreeMap;

use berth_e2e::{Setup, in_repository, read};
use berth_objects::names::{
    ALLOCATOR, CERTIFIER, CHAPERON, CNINODE_RECONCILER, NODE_RECONCILER, POD_RECONCILER,
};
use berth_sandbox::pages::filled_in;
use berth_sandbox::processes::output;
use berth_sandbox::{binary, build_binaries};
use serde_json::json;
use tokio::process::Command;

const PROCESSES: [&str; 6] =
    [ALLOCATOR, NODE_RECONCILER, POD_RECONCILER, CNINODE_RECONCILER, CHAPERON, CERTIFIER];

fn assert_written(path: &str, content: &str) {
    let wanted = filled_in(&read(path), "the tests", content).unwrap();
    if std::env::var_os("BERTH_WRITE_DOCS").is_some() {
        std::fs::write(in_repository(path), &wanted).unwrap();
    }
    assert!(read(path) == wanted, "{path} is out of date: rerun with BERTH_WRITE_DOCS=1");
}

fn table(titles: &[&str], rows: &[String]) -> String {
    format!("| {} |\n|{}\n{}", titles.join(" | "), "---|".repeat(titles.len()), rows.concat())
}

/// Takes the rows of each of `PROCESSES`. Processes that share a row share a table, and the widest come first.
fn tables_by_process(titles: &[&str], rows: &[Vec<String>]) -> String {
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for row in rows.iter().flatten() {
        let owners: Vec<_> = (0..PROCESSES.len()).filter(|index| rows[*index].contains(row)).collect();
        let group = groups.entry((PROCESSES.len() - owners.len(), owners)).or_default();
        if !group.contains(row) {
            group.push(row.clone());
        }
    }
    let section = |((others, owners), rows): ((usize, Vec<usize>), Vec<String>)| {
        let names: Vec<_> = owners.iter().map(|index| PROCESSES[*index]).collect();
        let heading = if others == 0 { "Every process".to_owned() } else { names.join(", ") };
        format!("### {heading}\n\n{}", table(titles, &rows))
    };
    groups.into_iter().map(section).collect::<Vec<_>>().join("\n")
}

fn flag_rows(help: &str) -> Vec<String> {
    let usage = help.lines().find(|line| line.starts_with("Usage:")).unwrap();
    let row = |line: &str| {
        let (flag, words) = line.split_once("  ").unwrap();
        let flag = format!("--{}", flag.replace(['<', '>'], ""));
        let is_required = usage.split(' ').any(|word| flag.split(' ').next() == Some(word));
        let (meaning, default) = match words.split_once(" [default: ") {
            Some((meaning, rest)) => {
                let (default, values) = rest.split_once(']').unwrap();
                (format!("{meaning}{values}"), default)
            }
            None => (words.to_owned(), if is_required { "required" } else { "" }),
        };
        format!("| `{flag}` | {default} | {} |\n", meaning.trim())
    };
    help.lines().filter_map(|line| line.strip_prefix("      --")).map(row).collect()
}

#[tokio::test]
async fn the_flags_are_those_of_each_help() {
    build_binaries().await.unwrap();
    let mut rows = Vec::new();
    for process in PROCESSES {
        // So wide that no line is wrapped.
        let help = output(Command::new(binary(process).unwrap()).env("COLUMNS", "1000").arg("-h")).await;
        rows.push(flag_rows(&help.unwrap()));
    }
    assert_written("docs/configuration.md", &tables_by_process(&["Flag", "Default", "Meaning"], &rows));
}

fn metric_rows(page: &str) -> Vec<String> {
    let comments = |prefix| page.lines().filter_map(move |line| line.strip_prefix(prefix)?.split_once(' '));
    let helps: BTreeMap<_, _> = comments("# HELP ").collect();
    let row = |(name, kind): (&str, &str)| {
        let help = helps[name].trim_end_matches('.');
        let (name, kind) = match kind {
            "counter" => (format!("{name}_total"), kind),
            "unknown" => (name.to_owned(), "counter"),
            _ => (name.to_owned(), kind),
        };
        for label in labels(page, &name) {
            assert!(
                help.contains(&format!("`{label}`")),
                "the help of {name} does not name its label {label}"
            );
        }
        format!("| `{name}` | {kind} | {help} |\n")
    };
    comments("# TYPE ").collect::<BTreeMap<_, _>>().into_iter().map(row).collect()
}

/// Of the metric's first series, if it has one.
fn labels<'a>(page: &'a str, name: &str) -> Vec<&'a str> {
    let series = |line: &'a str| line.strip_prefix(name)?.trim_start_matches("_count").strip_prefix('{');
    let pairs = page.lines().find_map(series).unwrap_or_default();
    pairs.split(',').filter_map(|pair| Some(pair.split_once('=')?.0)).collect()
}

#[tokio::test]
async fn the_metrics_are_those_that_each_process_exposes() {
    let cluster = Setup::default().values(json!({"chaperon": {"enabled": true}})).start().await;
    cluster.warm_node("node", "m5.large").await;
    let mut rows = Vec::new();
    for process in PROCESSES {
        rows.push(metric_rows(&cluster.leader(process).await.unwrap().fetch("/metrics").await.unwrap()));
    }
    assert_written("docs/observability.md", &tables_by_process(&["Metric", "Type", "Meaning"], &rows));
}

#[test]
fn the_methods_are_those_of_the_proto_file() {
    let row = |paragraph: &str| {
        let (comment, rpc) = paragraph.split_once("  rpc ")?;
        let words: Vec<_> = comment.lines().filter_map(|line| line.strip_prefix("  // ")).collect();
        Some(format!("| `{}` | {} |\n", rpc.split_once('(')?.0, words.join(" ")))
    };
    let rows: Vec<_> = read("proto/berth/v1/allocator.proto").split("\n\n").filter_map(row).collect();
    assert_written("docs/api.md", &table(&["Method", "What it does"], &rows));
}
