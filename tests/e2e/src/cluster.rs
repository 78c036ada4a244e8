//! A sandbox, with the steps and the expectations that tests are made of.

use std::ops::Deref;

use berth_ec2_sim::DESCRIBE_INTERFACES;
use berth_objects::names::{ADDRESS, NO_ADDRESSES_TAINT};
use berth_sandbox::api::{CONFIG_MAPS, LEDGERS, NODES, PODS, items, text};
use berth_sandbox::objects::{Node, bound_pod, merged, plain_pod};
use berth_sandbox::processes::Signal;
use berth_sandbox::{Sandbox, waiting};
use futures::future::join_all;
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use crate::fates::Fates;
use crate::plugin::{self, Printed};
use crate::proxy::Proxy;
use crate::repository::allowed_actions;
use crate::wait::until;
use crate::wire::Wire;

/// When it is dropped, G1, G2, G8 and the IAM policy are checked against all that has happened.
pub struct Cluster {
    sandbox: Sandbox,
    /// How many addresses the test itself took from under their pods.
    taken_from_pods: usize,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let breaches = self.pods.breaches(&self.ec2.world());
        let allowed = allowed_actions();
        let mut actions = self.ec2.calls().into_iter().map(|call| call.action);
        let forbidden = actions.find(|action| action != "AssumeRole" && !allowed.contains(action));
        let is_sound = breaches.len() == self.taken_from_pods && forbidden.is_none();
        if std::thread::panicking() || !is_sound {
            eprintln!("logs are in {}", self.sandbox.keep_folder().display());
        }
        assert!(is_sound || std::thread::panicking(), "{breaches:?}; not in the IAM policy: {forbidden:?}");
    }
}

/// Steps that change the cluster.
impl Cluster {
    pub(crate) fn new(sandbox: Sandbox) -> Self {
        Self { sandbox, taken_from_pods: 0 }
    }

    /// Adds a Windows node, and returns its instance once its pool has warm addresses.
    pub async fn warm_node(&self, name: &str, instance_type: &str) -> String {
        let instance = self.add_node(Node::windows(name, instance_type)).await.unwrap();
        self.ledger_where(&instance, "is warm", |it| it["status"]["warm"].as_u64() > Some(0)).await;
        instance
    }

    /// Adds a Linux node that is sure to run its pods.
    pub async fn linux_node(&self, name: &str) {
        self.add_node(Node::linux(name)).await.unwrap();
        // The stand-in passes over a pod whose Node it has not seen. When it starts, it lists Nodes first.
        self.control_plane.restart_kubelets().await.unwrap();
    }

    /// Returns once the scheduler has seen every change to a Node so far. Leaves a Linux node and its pod.
    pub async fn let_scheduler_catch_up(&self) {
        // Its watch shows Nodes in order, so it has seen the others once it binds a pod to a new one.
        self.add_node(Node::linux("marker")).await.unwrap();
        let on_marker = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "marker"}}});
        self.api.create(PODS, &merged(plain_pod("marker"), on_marker)).await.unwrap();
        self.object_where(PODS, "marker", "is bound", |pod| pod["spec"]["nodeName"] == "marker").await;
    }

    /// Creates a pod on `node`, and returns its UID.
    pub async fn create_pod(&self, name: &str, node: &str) -> String {
        text(&self.api.create(PODS, &bound_pod(name, node)).await.unwrap()["metadata"]["uid"]).to_owned()
    }

    /// Creates a pod that the webhook cannot know for a Windows pod, and then binds it to `node`.
    pub async fn create_unrequesting_pod(&self, name: &str, node: &str) {
        self.api.create(PODS, &plain_pod(name)).await.unwrap();
        self.api.bind(name, node).await.unwrap();
    }

    pub async fn serve(&self, pod: &str, node: &str) -> Ipv4Net {
        self.create_pod(pod, node).await;
        self.address(pod).await
    }

    /// Creates `prefix-0` and so on, and returns their addresses.
    pub async fn serve_many(&self, prefix: &str, node: &str, count: usize) -> Vec<Ipv4Net> {
        let names: Vec<_> = (0..count).map(|index| format!("{prefix}-{index}")).collect();
        for name in &names {
            self.create_pod(name, node).await;
        }
        let mut addresses = Vec::new();
        for name in &names {
            addresses.push(self.address(name).await);
        }
        addresses
    }

    pub async fn remove_pod(&self, name: &str) {
        self.api.force_delete(PODS, name).await.unwrap();
    }

    pub async fn finish_pod(&self, name: &str) {
        let finished = json!({"status": {"phase": "Succeeded"}});
        self.api.patch(PODS, &format!("{name}/status"), finished).await.unwrap();
    }

    /// Writes or removes the annotation, as the VPC resource controller.
    pub async fn annotate(&self, pod: &str, address: Option<String>) {
        let patch = json!({"metadata": {"annotations": {ADDRESS: address}}});
        self.api.as_user("eks:vpc-resource-controller").patch(PODS, pod, patch).await.unwrap();
    }

    /// Unassigns a live pod's address, as an outsider.
    pub fn take_from_pod(&mut self, instance: &str, address: Ipv4Net) {
        self.ec2.world().unassign(instance, address.addr().into());
        self.taken_from_pods += 1;
    }

    pub async fn configure(&self, data: Value) {
        self.api.patch(CONFIG_MAPS, "berth", json!({"data": data})).await.unwrap();
    }

    pub async fn stop(&self, process: &str, signal: Signal) {
        for replica in self.replicas(process) {
            replica.stop(signal).await.unwrap();
        }
    }

    pub async fn start(&self, process: &str) {
        for started in join_all(self.replicas(process).iter().map(|replica| replica.start())).await {
            started.unwrap();
        }
    }

    pub async fn restart(&self, process: &str) {
        self.stop(process, Signal::TERM).await;
        self.start(process).await;
    }

    pub async fn stop_berth(&self) {
        for stopped in join_all(self.all_replicas().map(|replica| replica.stop(Signal::TERM))).await {
            stopped.unwrap();
        }
    }

    /// Puts a proxy between `process` and the API server, from its next start.
    pub async fn proxy(&self, process: &str) -> Proxy {
        let proxy = Proxy::start(&self.control_plane.url, &self.control_plane.certificate).await;
        self.reroute(process, &proxy.url);
        proxy
    }

    /// Puts a TCP relay between `process` and the API server, from its next start.
    pub async fn wire(&self, process: &str) -> Wire {
        let api_server = self.control_plane.url.trim_start_matches("https://");
        let wire = Wire::start(api_server.parse().unwrap()).await;
        self.reroute(process, &format!("https://{}", wire.address));
        wire
    }

    fn reroute(&self, process: &str, url: &str) {
        for replica in self.replicas(process) {
            let direct = std::fs::read_to_string(&replica.kubeconfig).unwrap();
            std::fs::write(&replica.kubeconfig, direct.replace(&self.control_plane.url, url)).unwrap();
        }
    }
}

/// Reading the cluster. An expectation waits until it holds, and panics if it never does.
impl Cluster {
    pub async fn annotation(&self, pod: &str) -> Option<Ipv4Net> {
        let pod = self.api.get(PODS, pod).await.unwrap();
        pod["metadata"]["annotations"][ADDRESS].as_str().map(|text| text.parse().unwrap())
    }

    pub async fn address(&self, pod: &str) -> Ipv4Net {
        match waiting::until("an address", async || self.annotation(pod).await).await {
            Ok(address) => address,
            Err(_) => panic!("{pod} got no address: {:?}", self.notes(pod, "ResourceAllocationFailed").await),
        }
    }

    /// The texts of an object's events that have this reason.
    pub async fn notes(&self, object: &str, reason: &str) -> Vec<String> {
        let events = self.api.events(object).await.unwrap();
        events.iter().filter(|it| it["reason"] == reason).map(|it| text(&it["message"]).to_owned()).collect()
    }

    pub async fn event(&self, object: &str, reason: &str, words: &str) -> String {
        let find = async || self.notes(object, reason).await.into_iter().find(|note| note.contains(words));
        match waiting::until("an event", find).await {
            Ok(note) => note,
            Err(_) => {
                panic!("no {reason} on {object} says {words:?}: {:?}", self.notes(object, reason).await)
            }
        }
    }

    /// The event that says that the pod waits for this cause. `kubectl berth why` must name it too.
    pub async fn waits_for(&self, pod: &str, cause: &str) -> String {
        let note = self.event(pod, "ResourceAllocationFailed", &format!("({cause}; retry within ")).await;
        self.why_names(pod, cause).await;
        note
    }

    pub async fn why_names(&self, pod: &str, cause: &str) -> Printed {
        let cause = format!("{cause}: ");
        let names_it = |it: &Printed| it.has_line(&["failure", &cause]) && it.has_line(&["Remedy: "]);
        self.plugin_until(&["why", pod], |it| it.code == 1 && names_it(it)).await
    }

    pub async fn plugin(&self, args: &[&str]) -> Printed {
        plugin::run(self, args).await
    }

    pub async fn plugin_until(&self, args: &[&str], is_expected: impl Fn(&Printed) -> bool) -> Printed {
        plugin::run_until(self, args, is_expected).await
    }

    pub async fn object_where(
        &self,
        collection: &str,
        name: &str,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        match waiting::until(what, async || self.api.get(collection, name).await.ok().filter(&holds)).await {
            Ok(object) => object,
            Err(_) => panic!("{name} never {what}: {}", self.api.get(collection, name).await.unwrap()),
        }
    }

    pub async fn ledger_where(&self, instance: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.object_where(LEDGERS, instance, what, holds).await
    }

    pub async fn gone(&self, collection: &str, name: &str) {
        until(&format!("{name} to go"), async || self.api.is_gone(collection, name).await).await;
    }

    /// Waits until the pool has these counts and nothing else, and EC2 agrees.
    pub async fn rests_at(&self, instance: &str, used: u64, warm: u64) {
        let rests = |ledger: &Value| {
            let on_interface: usize =
                self.slots(instance).iter().map(|slot| 1 << (32 - slot.prefix_len())).sum();
            let status = &ledger["status"];
            (status["used"] == used && status["warm"] == warm && status["cooling"] == 0)
                && on_interface as u64 == used + warm
        };
        self.ledger_where(instance, &format!("rests at {used} used and {warm} warm"), rests).await;
    }

    pub async fn has_capacity(&self, node: &str, capacity: Option<u32>) {
        let expected = json!(capacity.map(|count| count.to_string()));
        let what = format!("has capacity {expected}");
        self.object_where(NODES, node, &what, |node| node["status"]["capacity"][ADDRESS] == expected).await;
    }

    pub async fn has_allocatable(&self, node: &str, count: u32) {
        let expected = json!(count.to_string());
        let what = format!("has allocatable {expected}");
        self.object_where(NODES, node, &what, |it| it["status"]["allocatable"][ADDRESS] == expected).await;
    }

    pub async fn has_taint(&self, node: &str, is_expected: bool) {
        let what = if is_expected { "has the taint" } else { "lacks the taint" };
        self.object_where(NODES, node, what, |node| is_tainted(node) == is_expected).await;
    }

    /// Waits until the pods whose names start with `prefix` are as expected, and returns them.
    pub async fn pods_are(&self, prefix: &str, expected: Fates) -> Vec<Value> {
        let list = async || {
            let mut pods = self.api.list(PODS).await.unwrap();
            pods.retain(|pod| text(&pod["metadata"]["name"]).starts_with(prefix));
            pods
        };
        let find = async || Some(list().await).filter(|pods| Fates::of(pods) == expected);
        match waiting::until("the pods", find).await {
            Ok(pods) => pods,
            Err(_) => panic!("the pods {prefix}* are {:?}, not {expected:?}", Fates::of(&list().await)),
        }
    }

    pub fn slots(&self, instance: &str) -> Vec<Ipv4Net> {
        self.ec2.world().slots(instance)
    }

    pub fn is_on(&self, instance: &str, address: Ipv4Net) -> bool {
        self.slots(instance).iter().any(|slot| slot.contains(&address.addr()))
    }

    /// Waits until the allocator has compared its pools with EC2 this many more times.
    pub async fn resyncs(&self, count: usize) {
        let wanted = self.ec2.count(DESCRIBE_INTERFACES) + count + 1;
        until("more resyncs", async || self.ec2.count(DESCRIBE_INTERFACES) >= wanted).await;
    }

    pub async fn metric(&self, process: &str, series: &str) -> f64 {
        let value = self.leader(process).await.unwrap().metric(series).await;
        value.unwrap_or_else(|| panic!("{process} has no {series}"))
    }
}

pub fn is_tainted(node: &Value) -> bool {
    items(&node["spec"]["taints"]).any(|taint| taint["key"] == NO_ADDRESSES_TAINT)
}
