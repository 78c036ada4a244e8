//! The VPC resource controller's introspection routes, with its JSON, for scripts that expect them.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use berth_platform::names::ADDRESS;
use berth_platform::process;
use berth_pool::{Mode, Pool, Record, Slot};
use serde::Serialize;
use serde_json::{Value, json};

use crate::clock;
use crate::role::Allocator;

const KINDS: [(Mode, &str); 2] =
    [(Mode::Secondary, ADDRESS), (Mode::Prefix, "vpc.amazonaws.com/PrivateIPv4AddressFromPrefix")];

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Detail {
    used_resources: BTreeMap<String, Value>,
    warm_resources: BTreeMap<String, Vec<Value>>,
    cooling_resources: Vec<Value>,
}

/// A pool's record, and when each cooling address was freed, which only the leader knows.
struct Snapshot(Arc<Record>, HashMap<Ipv4Addr, SystemTime>);

pub async fn start(allocator: &Arc<Allocator>) -> anyhow::Result<()> {
    let Some(address) = allocator.flags.introspect_bind_addr else { return Ok(()) };
    let routes = Router::new()
        .route(
            "/resources/all",
            get(|State(allocator)| answer(allocator, |pools| by_node(pools, |detail| json!(detail)))),
        )
        .route(
            "/resources/summary",
            get(|State(allocator)| answer(allocator, |pools| by_node(pools, summary))),
        )
        .route(
            "/node/{name}",
            get(|State(allocator), Path(name): Path<String>| {
                answer(allocator, move |pools| node(pools, &name))
            }),
        );
    let listener = process::bind("--introspect-bind-addr", address).await?;
    tokio::spawn(axum::serve(listener, routes.with_state(allocator.clone())).into_future());
    Ok(())
}

/// On a thread of its own, since a large cluster's answer would hold up pods and the Lease.
async fn answer(
    allocator: Arc<Allocator>,
    show: impl FnOnce(Vec<Snapshot>) -> Value + Send + 'static,
) -> Response {
    let answering = tokio::task::spawn_blocking(move || Json(show(snapshots(&allocator))).into_response());
    answering.await.unwrap_or_else(|_| StatusCode::SERVICE_UNAVAILABLE.into_response())
}

/// Draining pools come first, so that a live one of the same node name replaces them.
fn snapshots(allocator: &Allocator) -> Vec<Snapshot> {
    let live = |pool: &Pool| {
        let now = clock::now();
        let freed = pool
            .cooling()
            .map(|(address, until)| (address, clock::wall(until, now) - allocator.flags.cooldown));
        Snapshot(pool.record(now).into(), freed.collect())
    };
    let mut all: Vec<_> = match allocator.leader() {
        Ok(leader) => leader.all_pools().iter().map(|pool| pool.read(live)).collect(),
        Err(_) => {
            let ledgers = allocator.ledgers.mirror.items();
            ledgers
                .values()
                .filter_map(|ledger| Some(Snapshot(ledger.record.clone().ok()?, HashMap::new())))
                .collect()
        }
    };
    all.sort_by_key(|Snapshot(record, _)| !record.draining);
    all
}

fn by_node(snapshots: Vec<Snapshot>, show: fn(Detail) -> Value) -> Value {
    let nodes = |kind| {
        let named = snapshots.iter().flat_map(|pool| pool.0.nodes.iter().map(move |node| (node, pool)));
        named.map(|(node, pool)| (node.name.to_string(), show(pool.detail(kind)))).collect::<Value>()
    };
    KINDS.into_iter().map(|(kind, resource)| (resource, nodes(kind))).collect()
}

fn node(snapshots: Vec<Snapshot>, name: &str) -> Value {
    let is_named =
        |pool: &Snapshot| pool.0.nodes.iter().any(|node| node.name.eq_ignore_ascii_case(name.trim()));
    let pool = snapshots.into_iter().rfind(is_named);
    let show = |kind| pool.as_ref().map_or(json!({}), |pool| json!(pool.detail(kind)));
    KINDS.into_iter().map(|(kind, resource)| (resource, show(kind))).collect()
}

fn summary(detail: Detail) -> Value {
    json!({
        "UsedResourcesCount": detail.used_resources.len(),
        "WarmResourcesCount": detail.warm_resources.values().map(Vec::len).sum::<usize>(),
        "CoolingResourcesCount": detail.cooling_resources.len(),
    })
}

impl Snapshot {
    fn detail(&self, kind: Mode) -> Detail {
        let (Self(record, freed), mut detail) = (self, Detail::default());
        let holdings = &record.holdings;
        let resource = |address: Ipv4Addr| {
            let prefix = Slot::prefix_around(address);
            let is_from_prefix = [&holdings.held, &holdings.missing, &holdings.releasing]
                .iter()
                .any(|it| it.contains(&prefix));
            let id = format!(
                "{address}/{}",
                if is_from_prefix { 32 } else { record.interface.subnet_cidr.prefix_len() }
            );
            let group = if is_from_prefix { prefix.to_string() } else { id.clone() };
            (is_from_prefix == (kind == Mode::Prefix))
                .then(|| (json!({"GroupID": group, "ResourceID": id}), group))
        };
        for claim in &holdings.claims {
            detail
                .used_resources
                .extend(resource(claim.address).map(|(used, _)| (claim.pod.uid.to_string(), used)));
        }
        for (warm, group) in record.warm_addresses().into_iter().filter_map(resource) {
            detail.warm_resources.entry(group).or_default().push(warm);
        }
        for address in holdings.cooling.iter().chain(&holdings.quarantined) {
            let since =
                humantime::format_rfc3339(freed.get(address).copied().unwrap_or_else(SystemTime::now))
                    .to_string();
            detail.cooling_resources.extend(
                resource(*address).map(|(it, _)| json!({"Resource": it, "DeletionTimestamp": since})),
            );
        }
        detail
    }
}
