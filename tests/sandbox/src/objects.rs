//! The objects that demonstrations, tests and benchmarks are made of.

use berth_objects::names::{ADDRESS, OS_LABELS};
use serde_json::{Value, json};

const WINDOWS_SERVER_2022: &str = "10.0.20348";

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub os: &'static str,
    pub instance_type: String,
    /// The sandbox's own by default.
    pub subnet: Option<String>,
}

impl Node {
    pub fn windows(name: &str, instance_type: &str) -> Self {
        Self { name: name.to_owned(), os: "windows", instance_type: instance_type.to_owned(), subnet: None }
    }

    pub fn linux(name: &str) -> Self {
        Self { os: "linux", ..Self::windows(name, "m5.large") }
    }

    /// As a kubelet registers it, but with no address that the API server could dial.
    pub fn on(&self, instance: &str) -> Value {
        let resources = json!({"cpu": "64", "memory": "256Gi", "pods": "1000"});
        let mut labels = json!({OS_LABELS[0]: self.os, "kubernetes.io/hostname": self.name});
        if self.os == "windows" {
            labels["node.kubernetes.io/windows-build"] = json!(WINDOWS_SERVER_2022);
        }
        json!({
            "metadata": {"name": self.name, "labels": labels},
            "spec": {"providerID": format!("aws:///us-west-2a/{instance}")},
            "status": {"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]},
        })
    }
}

/// `base`, with a merge patch applied.
pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// A pod that chooses no node and asks for nothing.
pub fn plain_pod(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "app", "image": "app"}]}})
}

/// A pod that is bound already and requests an address, so it needs neither scheduler nor webhook.
pub fn bound_pod(name: &str, node: &str) -> Value {
    let container = json!({"name": "app", "image": "app", "resources": {"limits": {ADDRESS: "1"}}});
    merged(plain_pod(name), json!({"spec": {"nodeName": node, "containers": [container]}}))
}

/// The Helm values that turn the evictions on.
pub fn evictions() -> Value {
    json!({"podReconciler": {"evictStarvedPods": true}})
}

/// An ordinary Windows pod's spec, which names no extended resource.
pub fn windows_spec() -> Value {
    merged(plain_pod("")["spec"].take(), json!({"nodeSelector": {OS_LABELS[0]: "windows"}}))
}

pub fn windows_pod(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": windows_spec()})
}

/// A Job that fails if its one pod is lost.
pub fn brittle_job(name: &str, pod_spec: Value) -> Value {
    let template = json!({"spec": merged(pod_spec, json!({"restartPolicy": "Never"}))});
    json!({"metadata": {"name": name}, "spec": {"backoffLimit": 0, "template": template}})
}

/// What a Deployment and a DaemonSet have in common.
pub fn workload(name: &str, pod_spec: Value) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec});
    json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}})
}

pub fn windows_deployment(name: &str, replicas: usize) -> Value {
    merged(workload(name, windows_spec()), json!({"spec": {"replicas": replicas}}))
}

pub fn chaperon(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "multicluster.admiralty.io/v1alpha1", "kind": "PodChaperon", "metadata": {"name": name}, "spec": spec})
}
