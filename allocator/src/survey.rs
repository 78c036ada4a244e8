//! `berth-allocator survey`: how full each subnet of a VPC is, and who holds its addresses.

use std::fmt::Write as _;
use std::io::{IsTerminal, Write as _};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use berth_proto::Refusal;
use berth_runtime::flags::Format;
use berth_runtime::metrics::Metrics;
use berth_runtime::table::{columns, or_dash, printable};
use serde_json::json;

use crate::ec2::{Access, Block, Sdk, SubnetSurvey, Surveyor, filter};
use crate::flags::{AwsFlags, SurveyFlags};

const SUBNETS_AT_ONCE: usize = 4;
/// A row of the map is a /22.
const BLOCKS_A_ROW: usize = 64;
const LEGEND: &str = "Each character is a /28:  · free   ░ 1 to 4 taken   ▒ 5 to 15   █ all 16";

#[tokio::main(flavor = "current_thread")]
pub async fn survey(flags: &SurveyFlags, aws: &AwsFlags) -> ExitCode {
    let subnets = match read(flags, aws).await {
        Ok(subnets) => subnets,
        Err(error) => {
            eprintln!("berth-allocator: {}", printable(&format!("{error:#}")));
            return ExitCode::FAILURE;
        }
    };
    let text = match flags.output {
        Format::Json => format!("{:#}\n", json!({"subnets": subnets})),
        Format::Table if std::io::stdout().is_terminal() => table(&subnets) + &maps(&subnets),
        Format::Table => table(&subnets),
    };
    // A closed pipe is the reader's choice.
    _ = anstream::stdout().write_all(text.as_bytes());
    if subnets.iter().all(|subnet| subnet.held.is_some()) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn read(flags: &SurveyFlags, aws: &AwsFlags) -> anyhow::Result<Vec<SubnetSurvey>> {
    let access = Access::load(aws).await?;
    let surveyor = Surveyor::new(Arc::new(Sdk::new(access.client, &flags.ec2_quota, &Metrics::default())));
    let vpc = &flags.vpc_id;
    let found = surveyor.survey(filter("vpc-id", [vpc]), SUBNETS_AT_ONCE).await;
    let subnets = found.map_err(|error| {
        anyhow!("cannot list the subnets. {} The command check tells more.", Refusal::from(error).message)
    })?;
    ensure!(
        !subnets.is_empty(),
        "{vpc} has no IPv4 subnets here: check --vpc-id, the region and the account"
    );
    Ok(subnets)
}

fn table(subnets: &[SubnetSurvey]) -> String {
    let headings = [
        "SUBNET",
        "ZONE",
        "CIDR",
        "SIZE",
        "FREE",
        "FREE /28",
        "BERTH",
        "VPC CNI",
        "INSTANCES",
        "ELB",
        "OTHER",
    ];
    let row = |subnet: &SubnetSurvey| {
        let held = subnet.held;
        [
            subnet.id.clone(),
            subnet.zone.clone(),
            subnet.cidr.clone(),
            subnet.size.to_string(),
            subnet.free.to_string(),
            or_dash(subnet.free_prefixes),
            or_dash(held.map(|held| held.berth)),
            or_dash(held.map(|held| held.vpc_cni)),
            or_dash(held.map(|held| held.instances)),
            or_dash(held.map(|held| held.load_balancers)),
            or_dash(held.map(|held| held.other)),
        ]
    };
    let mut remarks = String::new();
    for subnet in subnets {
        let reservations = subnet.reservations.iter().flatten();
        let reservations =
            reservations.map(|it| format!("{} has a reservation of type {}.", it.cidr, it.kind));
        for remark in reservations.chain(subnet.gaps.iter().cloned()) {
            _ = writeln!(remarks, "{}", printable(&format!("{}: {remark}", subnet.id)));
        }
    }
    columns(headings, subnets.iter().map(row)) + if remarks.is_empty() { "" } else { "\n" } + &remarks
}

fn maps(subnets: &[SubnetSurvey]) -> String {
    let mut out = format!("\n{LEGEND}\n");
    for subnet in subnets.iter().filter(|subnet| !subnet.blocks.is_empty()) {
        _ = writeln!(out, "\n{} {}", printable(&subnet.id), subnet.cidr);
        for row in subnet.blocks.chunks(BLOCKS_A_ROW) {
            _ = writeln!(out, "{}", String::from_iter(row.iter().copied().map(shade)));
        }
    }
    out
}

fn shade(block: Block) -> char {
    match block.unavailable() {
        0 => '·',
        1..=4 => '░',
        5..=15 => '▒',
        _ => '█',
    }
}
