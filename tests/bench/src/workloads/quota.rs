//! A burst that needs one Assign on each of many nodes, under AWS's documented limit and under ten times that.

use berth_ec2_sim::ASSIGN;
use serde_json::json;
use tokio::time::Instant;

use crate::contender::Entrant;
use crate::figures::{Figure, Figures};
use crate::stage::{Layout, Stage};

const NODES: usize = 400;

pub async fn run(entrant: &Entrant) -> anyhow::Result<Figures> {
    let documented = burst(entrant, 100, 5).await?;
    let raised = burst(entrant, 1000, 50).await?;
    let seconds = |run: &Figures| run[&Figure::BurstSeconds];
    Ok(Figures::from([
        (Figure::BurstSeconds, seconds(&documented)),
        (Figure::RaisedBurstSeconds, seconds(&raised)),
        (Figure::RaisedPerDocumented, seconds(&raised) / seconds(&documented)),
        (Figure::Breaches, documented[&Figure::Breaches] + raised[&Figure::Breaches]),
    ]))
}

/// Each node has one warm address, and gets two pods.
async fn burst(entrant: &Entrant, burst: u32, rate: u32) -> anyhow::Result<Figures> {
    let values = json!({
        "addresses": {"warmIpTarget": 1, "minimumIpTarget": 0},
        "allocator": {"ec2Quota": {ASSIGN: {"burst": burst, "rate": rate}}},
    });
    let layout = Layout { windows_nodes: NODES, slots: 1, ..Layout::default() };
    let mut stage = Stage::set_with(entrant, layout, values).await?;
    stage.start_and_settle().await?;
    stage.sandbox.ec2.set_limit(ASSIGN, burst, rate);
    let places: Vec<_> = stage.nodes.iter().flat_map(|node| [node, node]).collect();
    let began = Instant::now();
    let total = stage.add_pods("burst", &places).await?;
    stage.served(total).await?;
    let seconds = (stage.last_served()? - began).as_secs_f64();
    Ok(stage.finish([(Figure::BurstSeconds, seconds)]))
}
