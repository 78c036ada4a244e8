//! The status reports of idle kubelets. If the reference fails to set a node up, it tries again only when
//! that node next reports.

use std::time::Duration;

use berth_runtime::kubernetes;
use berth_sandbox::api::{Api, NODES};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval};

/// The kubelet's default `nodeStatusReportFrequency`.
const REPORT_EVERY: Duration = Duration::from_secs(300);

pub async fn send(api: Api, nodes: Vec<String>) {
    let mut ticks = interval(REPORT_EVERY / nodes.len() as u32);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for (serial, node) in nodes.iter().cycle().enumerate() {
        ticks.tick().await;
        let ready = json!({"type": "Ready", "status": "True", "message": format!("report {serial}")});
        let report = json!({"status": {"conditions": [ready]}});
        match api.patch(NODES, &format!("{node}/status"), report).await {
            // A node that has not joined yet has nothing to report.
            Err(error) if kubernetes::status(&error) != Some(404) => {
                eprintln!("  {node} could not report its status: {error}");
            }
            _ => {}
        }
    }
}
