//! Gauges over all pools. Only the leader reports them, so a sum over replicas is the cluster's.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_objects::reports::{Holders, SubnetReport};
use berth_pool::Subnet;
use berth_proto::v1::{Counts, Pool};
use berth_runtime::metrics::{Series, SeriesBy};

use crate::leader::Leader;
use crate::role::Allocator;
use crate::view;

/// The value of the label `starved` for pools that nothing starves.
const NOT_STARVED: &str = "NO";

pub fn register(allocator: &Arc<Allocator>) {
    let gauges = Gauges(allocator);
    let help = "Addresses by `state`: `used`, `warm`, `cooling` (doubted ones too), `releasing` or `foreign`. \
                `drifted` counts used ones that are doubled or off their ENI";
    gauges.by("berth_addresses", help, "state", addresses_by_state);
    let help = "Pools by the cause that keeps them `starved`, or `NO`";
    gauges.by("berth_pools", help, "starved", |leader| leader.feed().with_pools(pools_by_reason));
    let help = "Addresses by `subnet` and `state`";
    gauges.by_subnet_and("berth_subnet_addresses", help, "state", |leader| {
        leader.feed().with_pools(addresses_by_subnet)
    });
    let help = "Pools by `subnet` and `starved`";
    gauges.by_subnet_and("berth_subnet_pools", help, "starved", |leader| {
        leader.feed().with_pools(pools_by_subnet)
    });
    let help = "Each `subnet`'s addresses at the last survey, by `holder`: `berth`, `vpc_cni`, `instances`, \
                `load_balancers`, `other` or `unseen`";
    gauges.by_subnet_and("berth_subnet_held_addresses", help, "holder", held_by_subnet);
    let help = "Free addresses in each `subnet` that has a pool";
    gauges.by("berth_subnet_free_addresses", help, "subnet", |leader| leader.by_subnet(Subnet::free));
    let help = "Each `subnet`'s whole free /28s at the last survey";
    gauges.by("berth_subnet_free_prefixes", help, "subnet", |leader| reported(leader, |it| it.free_prefixes));
    let help = "Each `subnet`'s reserve";
    gauges.by("berth_subnet_reserve_addresses", help, "subnet", |leader| {
        reported(leader, |it| Some(it.reserve))
    });
    let help = "Addresses that each `subnet`'s reserve lacks";
    gauges.by("berth_subnet_reserve_missing", help, "subnet", |leader| {
        leader.by_subnet(|it| Some(it.missing_from_reserve()))
    });
    let help = "Each `subnet`'s floor";
    gauges.by("berth_subnet_floor_addresses", help, "subnet", |leader| reported(leader, |it| Some(it.floor)));
    let help = "Time until a `subnet` that is filling up reaches its floor";
    gauges.by("berth_subnet_full_in_seconds", help, "subnet", |leader| {
        reported(leader, |it| it.full_in_seconds?.try_into().ok())
    });
}

struct Gauges<'a>(&'a Arc<Allocator>);

impl Gauges<'_> {
    fn by(&self, name: &str, help: &str, label: &'static str, read: fn(&Leader) -> Series) {
        self.0.process.metrics.derive(name, help, label, self.while_leading(read));
    }

    fn by_subnet_and(&self, name: &str, help: &str, label: &'static str, read: fn(&Leader) -> SeriesBy<2>) {
        self.0.process.metrics.derive_by(name, help, ["subnet", label], self.while_leading(read));
    }

    fn while_leading<T: Default>(&self, read: fn(&Leader) -> T) -> impl Fn() -> T + use<T> {
        let allocator = self.0.clone();
        move || allocator.leader().map(|leader| read(&leader)).unwrap_or_default()
    }
}

fn reported(leader: &Leader, figure: fn(SubnetReport) -> Option<usize>) -> Series {
    leader.subnet_reports().into_iter().filter_map(|(id, report)| Some((id, figure(report)?))).collect()
}

fn held_by_subnet(leader: &Leader) -> SeriesBy<2> {
    let mut series = SeriesBy::new();
    for (id, report) in leader.subnet_reports() {
        let Some(Holders { berth, vpc_cni, instances, load_balancers, other, unseen }) = report.held else {
            continue;
        };
        let holders = [
            ("berth", berth),
            ("vpc_cni", vpc_cni),
            ("instances", instances),
            ("load_balancers", load_balancers),
            ("other", other),
            ("unseen", unseen),
        ];
        series.extend(holders.map(|(holder, count)| ([id.clone(), holder.to_owned()], count)));
    }
    series
}

fn states(counts: Counts) -> [(&'static str, u32); 6] {
    [
        ("used", counts.used),
        ("warm", counts.warm),
        ("cooling", counts.cooling),
        ("releasing", counts.releasing),
        ("foreign", counts.foreign),
        ("drifted", counts.drifted),
    ]
}

fn addresses_by_state(leader: &Leader) -> Series {
    let totals = leader.feed().with_pools(view::totals);
    states(totals).into_iter().map(|(state, count)| (state.to_owned(), count as usize)).collect()
}

fn addresses_by_subnet(pools: &BTreeMap<String, Pool>) -> SeriesBy<2> {
    let mut totals = BTreeMap::<[&str; 2], usize>::new();
    for pool in pools.values() {
        for (state, count) in states(pool.counts.unwrap_or_default()) {
            *totals.entry([&pool.subnet_id, state]).or_default() += count as usize;
        }
    }
    totals.into_iter().map(|(labels, count)| (labels.map(str::to_owned), count)).collect()
}

fn starved(pool: &Pool) -> &'static str {
    pool.starved.as_ref().map_or(NOT_STARVED, |diagnosis| diagnosis.reason().name())
}

fn pools_by_reason(pools: &BTreeMap<String, Pool>) -> Series {
    let mut counts = BTreeMap::from([(NOT_STARVED, 0)]);
    for pool in pools.values() {
        *counts.entry(starved(pool)).or_default() += 1;
    }
    counts.into_iter().map(|(reason, count)| (reason.to_owned(), count)).collect()
}

fn pools_by_subnet(pools: &BTreeMap<String, Pool>) -> SeriesBy<2> {
    let mut counts = BTreeMap::<[&str; 2], usize>::new();
    for pool in pools.values() {
        counts.entry([&pool.subnet_id, NOT_STARVED]).or_default();
        *counts.entry([&pool.subnet_id, starved(pool)]).or_default() += 1;
    }
    counts.into_iter().map(|(labels, count)| (labels.map(str::to_owned), count)).collect()
}
