//! What a pod's containers add up to, whether they came as JSON or as protobuf.

/// What Berth reads from one container.
pub struct ContainerFacts {
    /// Its limit of the extended resource. The API server refuses a request without an equal limit.
    request: u32,
    /// An init container that keeps running.
    is_sidecar: bool,
    is_host_process: bool,
}

impl ContainerFacts {
    pub fn new(limit: Option<&str>, restart_policy: &str, is_host_process: bool) -> Self {
        // Only 1k and more are not plain numbers. No node has that many, so such a pod never runs.
        let request = limit.map_or(0, |quantity| quantity.parse().unwrap_or(1));
        Self { request, is_sidecar: restart_policy == "Always", is_host_process }
    }
}

pub struct Containers {
    pub init: Vec<ContainerFacts>,
    pub regular: Vec<ContainerFacts>,
}

impl Containers {
    /// The most that the pod requests at any time, which is what the scheduler and the kubelet count.
    pub fn request(&self) -> u32 {
        let mut running: u32 = 0;
        let mut peak = 0;
        for container in &self.init {
            let with_this_one = running.saturating_add(container.request);
            peak = peak.max(with_this_one);
            if container.is_sidecar {
                running = with_this_one;
            }
        }
        for container in &self.regular {
            running = running.saturating_add(container.request);
        }
        peak.max(running)
    }

    /// The API server lets either all of a pod's containers be HostProcess, or none.
    pub fn are_host_processes(&self) -> bool {
        self.regular.iter().any(|container| container.is_host_process)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(init: &[(&str, &str)], regular: &[&str]) -> u32 {
        let init = init.iter().map(|(limit, policy)| ContainerFacts::new(Some(limit), policy, false));
        let regular = regular.iter().map(|limit| ContainerFacts::new(Some(limit), "", false));
        Containers { init: init.collect(), regular: regular.collect() }.request()
    }

    #[test]
    fn containers_and_sidecars_add_up_and_other_init_containers_take_turns() {
        assert_eq!(request(&[], &["1", "2"]), 3);
        assert_eq!(request(&[("1", ""), ("1", "")], &["1"]), 1);
        assert_eq!(request(&[("1", "Always")], &["1"]), 2);
        assert_eq!(request(&[("1", "Always"), ("4", ""), ("2", "Always")], &["1"]), 5);
        assert_eq!(request(&[], &["0"]), 0);
    }
}
