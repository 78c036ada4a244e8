//! Pods coming and going, and what the two reconcilers do about them over a lossy network.

use std::net::Ipv4Addr;

use berth_pool::{Answer, LivePod, PodRef, Slot, SyncReport, SyncToken};

use crate::world::{Count, Event, Input, Pod, World, serial_of};

pub fn request(serial: usize, pod: &Pod) -> Input {
    Input::Request { serial, pod: pod.identity.clone(), unrequested: pod.unrequested }
}

impl World {
    pub fn send_to_any(&mut self, node: usize, input: Input) {
        if let Some(allocator) = self.any_allocator() {
            self.send(input.to(allocator, node));
        }
    }

    pub fn churn(&mut self) {
        if self.is_healed() {
            return;
        }
        let node = self.rng.usize(..self.nodes.len());
        if self.has_room(node) && self.rng.u8(..9) < 5 {
            self.create_pod(node);
        } else if let Some(serial) = self.rng.choice(self.residents(node)) {
            self.end_pod(serial);
        }
        let pause = self.rng.u64(..1_500);
        self.after(pause, Event::Churn);
    }

    fn residents(&self, node: usize) -> Vec<usize> {
        self.pods.iter().filter(|(_, pod)| pod.node == node).map(|(serial, _)| *serial).collect()
    }

    /// For two more than fit in secondary mode, so that some pods have to queue.
    pub fn has_room(&self, node: usize) -> bool {
        self.nodes[node].managed && self.residents(node).len() < self.nodes[node].interface.slots + 2
    }

    fn create_pod(&mut self, node: usize) {
        let serial = self.next_serial();
        let name = serial.to_string();
        let identity = PodRef { uid: name.as_str().into(), namespace: "a".into(), name: name.into() };
        let pod = Pod { identity, node, unrequested: self.rng.u8(..5) == 0, annotation: None };
        if self.rng.bool() {
            self.unbound.insert(serial, pod);
            return self.schedule(serial);
        }
        self.send_to_any(node, request(serial, &pod));
        self.pods.insert(serial, pod);
    }

    fn end_pod(&mut self, serial: usize) {
        let pod = self.pods.remove(&serial).unwrap();
        self.log(format_args!("pod {serial} ends with {:?}", pod.annotation));
        self.note_end(serial, &pod);
        self.send_to_any(pod.node, Input::Free(pod.identity.uid));
    }

    /// Retries whatever has not come about yet.
    pub fn reconcile(&mut self) {
        self.after(2_000, Event::Reconcile);
        let Some(allocator) = self.any_allocator() else { return };
        for node in 0..self.nodes.len() {
            let mut inputs = self.reconcile_node(allocator, node);
            let waiting = self.pods.iter().filter(|(_, pod)| pod.node == node && pod.annotation.is_none());
            inputs.extend(waiting.map(|(serial, pod)| request(*serial, pod)));
            for input in inputs {
                self.send(input.to(allocator, node));
            }
        }
    }

    fn reconcile_node(&self, allocator: usize, index: usize) -> Vec<Input> {
        let node = &self.nodes[index];
        let pool = self.allocators[&allocator].drivers.get(&index).map(|driver| driver.machine.pool());
        let active = pool.filter(|pool| !pool.is_draining());
        if !node.managed {
            let registered = active.into_iter().flat_map(|pool| pool.nodes());
            return registered.cloned().map(Input::Deregister).collect();
        }
        let settings = self.settings_of(index);
        let is_registered =
            active.is_some_and(|pool| pool.nodes().contains(&node.identity) && pool.settings() == settings);
        if is_registered { Vec::new() } else { vec![Input::Register(node.identity.clone(), settings)] }
    }

    /// `pod` is the one that the caller asked for, if it asked for an address.
    pub fn hear_answer(&mut self, pod: Option<usize>, node: usize, answer: Answer) {
        let Some(pod) = pod else { return assert_eq!(answer, Answer::Registered) };
        let is_here = self.pods.get(&pod).is_some_and(|pod| pod.node == node);
        match answer {
            Answer::Address(address) if is_here => self.send(Event::Patch { pod, address: address.addr() }),
            Answer::Address(address) => self.admit_binding(pod, node, address.addr()),
            Answer::PodEnded => assert!(!is_here, "G5: live pod {pod} was turned away"),
            Answer::Registered => panic!("pod {pod} got a Node's answer"),
        }
    }

    pub fn list_pods(&mut self, allocator: usize, node: usize, token: Option<SyncToken>) {
        let residents = self.pods.values().filter(|pod| pod.node == node);
        let live = residents.map(|pod| LivePod {
            pod: pod.identity.clone(),
            address: pod.annotation,
            reported: None,
        });
        self.send(Input::Sync(token, live.collect()).to(allocator, node));
    }

    /// Frees the unexplained claims whose pods an uncached read shows to be gone, or bound elsewhere.
    pub fn confirm(&mut self, node: usize, report: SyncReport) {
        self.evidence.warned.extend(report.drift.iter().map(|drift| serial_of(&drift.claim.pod)));
        for claim in report.unexplained {
            let serial = serial_of(&claim.pod);
            match self.pods.get(&serial) {
                Some(pod) if pod.node == node => continue,
                Some(_) => self.totals.add(Count::ClaimsOfPodsBoundElsewhere),
                None if self.unbound.contains_key(&serial) => continue,
                None => {}
            }
            self.send_to_any(node, Input::Free(claim.pod.uid));
        }
    }

    pub fn annotate(&mut self, serial: usize, address: Ipv4Addr) {
        let Some(pod) = self.pods.get_mut(&serial) else { return };
        if pod.annotation == Some(address) {
            return;
        }
        pod.annotation = Some(address);
        let node = pod.node;
        self.totals.add(Count::PodsServed);
        if pod.unrequested {
            self.totals.add(Count::UnrequestedPodsServed);
        }
        self.check_annotation_is_the_same(serial, address);
        self.check_reuse(serial, address);
        self.check_is_berths(node, Slot::single(address));
    }
}
