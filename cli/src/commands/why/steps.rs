//! A pod's path to its address, as far as it has come.

use berth_objects::names::ADDRESS;

use super::case::Case;
use crate::cluster::Pool;
use crate::output::{Finding, Level};

pub fn of(case: &Case) -> Vec<Finding> {
    let mut steps = vec![admission(case), scheduling(case)];
    if case.windows_node().is_some() {
        steps.push(pool(case.pool.as_ref()));
    }
    steps.extend(case.pool.as_ref().map(|pool| subnet(case, pool)));
    steps
}

fn admission(case: &Case) -> Finding {
    let step = |level, text: &str| Finding::new(level, "admission", text);
    if case.pod.requests_address() {
        return step(Level::Ok, &format!("It requests {ADDRESS}"));
    }
    if case.pod.is_host_process || (case.node.is_some() && case.windows_node().is_none()) {
        return step(Level::Ok, "It requests no address");
    }
    if !case.has_webhook {
        return step(Level::Warning, "It requests no address, and Berth's webhook is not installed");
    }
    let text = "It requests no address. If it is for Windows, give it the nodeSelector kubernetes.io/os: windows. \
                If it has that, check that the API server can reach the webhook.";
    step(Level::Warning, text)
}

fn scheduling(case: &Case) -> Finding {
    let step = |level, text: String| Finding::new(level, "scheduling", text);
    let name = &case.pod.node;
    if name.is_empty() {
        return step(Level::Warning, "It has no node yet".to_owned());
    }
    let Some(node) = case.windows_node() else { return step(Level::Ok, format!("It is bound to {name}")) };
    let capacity = node.facts.capacity.as_deref().unwrap_or("0");
    step(Level::Ok, format!("It is bound to {name}, which has capacity for {capacity} pods"))
}

fn pool(pool: Option<&Pool>) -> Finding {
    let Some(pool) = pool else { return Finding::new(Level::Warning, "pool", "The node has none") };
    let status = &pool.status;
    let counts = format!(
        "{}: {} used of {}, {} warm, {} cooling",
        pool.instance(),
        status.used,
        status.capacity,
        status.warm,
        status.cooling
    );
    match &status.reason {
        _ if pool.spec.draining => Finding::new(Level::Warning, "pool", format!("{counts}, draining")),
        Some(reason) => Finding::new(Level::Warning, "pool", format!("{counts}, starved by {reason}")),
        None => Finding::new(Level::Ok, "pool", counts),
    }
}

fn subnet(case: &Case, pool: &Pool) -> Finding {
    let interface = &pool.spec.interface;
    let free = case.config.berth.free_addresses(&interface.subnet_id);
    let count = free.map(|free| format!(": {free} free")).unwrap_or_default();
    let is_short = free == Some(0) || pool.subnet_shortage().is_some();
    let level = if is_short { Level::Warning } else { Level::Ok };
    Finding::new(level, "subnet", format!("{} ({}){count}", interface.subnet_id, interface.subnet_cidr))
}
