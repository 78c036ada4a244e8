//! What is there before a workload's pods arrive, and the Helm values that go with it.

use std::time::Duration;

use berth_sandbox::Controllers;
use serde_json::{Value, json};

use crate::contender::{Contender, SLOTS};

#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub windows_nodes: usize,
    /// Further instances, which are no Nodes until they join.
    pub late_nodes: usize,
    pub prefixes: bool,
    /// The addresses or prefixes that each instance is launched with.
    pub slots: usize,
    /// The instances were launched before Berth first led, so it doubts their addresses.
    pub predates_berth: bool,
    pub has_standbys: bool,
    /// With a scheduler, pods go through it and Berth's webhook runs. With the manager, so does the stand-in kubelet.
    pub controllers: Controllers,
    /// By default, as few subnets as hold the nodes.
    pub nodes_per_subnet: Option<usize>,
    /// How long the reference may go on after the last pod has arrived. By default, until it has served them all.
    pub cut_off: Option<Duration>,
}

impl Layout {
    pub fn schedules(&self) -> bool {
        self.controllers != Controllers::None
    }

    pub fn values(&self, contender: Contender) -> Value {
        let mut values = json!({
            "addresses": {"prefixDelegation": self.prefixes},
            "webhook": {"enabled": contender.is_berth() && self.schedules()},
            // The reference's counterpart, its validating webhook, does not run either.
            "admissionPolicy": {"enabled": false},
        });
        for process in ["allocator", "nodeReconciler", "podReconciler", "cninodeReconciler", "certifier"] {
            values[process]["replicas"] = json!(1 + usize::from(self.has_standbys));
        }
        if self.predates_berth {
            values["allocator"]["extraArgs"] = json!(["--describe-staleness=20s"]);
        }
        if contender.is_tuned() {
            values["addresses"]["minimumIpTarget"] = json!(SLOTS);
        }
        values
    }
}
