//! A Node and its pool, for unit tests to vary.

use berth_objects::node::NodeFacts;
use berth_proto::v1::{self, Counts, Diagnosis, Mode, Phase, Pool, Reason, Settings};

pub const INSTANCE: &str = "i-0abc";

/// A Windows Node that Berth should manage.
pub fn node() -> NodeFacts {
    NodeFacts {
        name: "node".to_owned(),
        uid: "node-uid".to_owned(),
        os: Some("windows".to_owned()),
        provider_id: format!("aws:///us-west-2c/{INSTANCE}"),
        instance_id: Some(INSTANCE.to_owned()),
        is_auto_mode: false,
        has_trunk: false,
        capacity: None,
    }
}

/// [`node`], as a pool lists it.
pub fn identity() -> v1::Node {
    v1::Node { name: node().name, uid: node().uid }
}

pub fn settings(mode: Mode) -> Settings {
    Settings { mode: mode.into(), ..Settings::default() }
}

/// The pool of [`node`], serving single addresses.
pub fn pool() -> Pool {
    Pool {
        instance_id: INSTANCE.to_owned(),
        nodes: vec![identity()],
        instance_type: "m4.large".to_owned(),
        settings: Some(settings(Mode::Secondary)),
        mode: Mode::Secondary.into(),
        phase: Phase::Serving.into(),
        counts: Some(Counts { capacity: 9, ..Counts::default() }),
        ..Pool::default()
    }
}

pub fn pool_in(phase: Phase) -> Pool {
    Pool { phase: phase.into(), ..pool() }
}

pub fn starved_pool(reason: Reason) -> Pool {
    let diagnosis = Diagnosis { reason: reason.into(), message: "the diagnosis".to_owned() };
    Pool { starved: Some(diagnosis), ..pool() }
}
