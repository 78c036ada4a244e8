//! The calls to the API server that concern one pod: counted, and bounded in number.

use std::time::Duration;

use berth_objects::names::ADDRESS;
use berth_objects::pod::{PodFacts, SlimPod};
use berth_proto::v1;
use berth_runtime::kubernetes;
use berth_runtime::metrics::{ExactCounter, Label, Metrics};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use prometheus_client::metrics::family::Family;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

/// Only calls to the API server are bounded. A pod that waits for an address holds no permit, so the pods of
/// a node without addresses cannot delay those of another.
const CALLS_IN_FLIGHT: usize = 32;

/// An older claim is made again first, since another controller may have taken over meanwhile.
const SEND_WITHIN: Duration = Duration::from_secs(5);

pub enum Annotation {
    Written,
    /// The pod has an address by now, or can no longer use one.
    Needless,
    /// No patch could be sent in time.
    TooLate,
}

pub struct PodApi {
    client: Client,
    permits: Semaphore,
    patches: Counters,
    reads: Counters,
}

struct Counters {
    calls: ExactCounter,
    errors: ExactCounter,
}

impl PodApi {
    pub fn new(client: Client, metrics: &Metrics) -> Self {
        let patch_counter = |name, help| {
            let family = metrics.add::<Family<Label, ExactCounter>>(name, help);
            family.get_or_create_owned(&[("annotate_key", ADDRESS)])
        };
        let patches = Counters {
            calls: patch_counter(
                "annotate_pod_request_call_count",
                "Attempts to annotate a pod, by `annotate_key`",
            ),
            errors: patch_counter(
                "annotate_pod_request_err_count",
                "Failures to annotate a pod, by `annotate_key`",
            ),
        };
        let reads = Counters {
            calls: metrics.add("get_pod_from_api_server_call_count", "Uncached reads of a pod"),
            errors: metrics.add("get_pod_from_api_server_err_count", "Uncached reads of a pod that failed"),
        };
        Self { client, permits: Semaphore::new(CALLS_IN_FLIGHT), patches, reads }
    }

    /// Reads the pod uncached. `None` if it has ended. Without a UID, it is whichever pod has the name.
    pub async fn read(&self, pod: &v1::Pod) -> kube::Result<Option<PodFacts>> {
        let _permit = self.permits.acquire().await;
        self.reads.calls.inc();
        let pods = Api::<SlimPod>::namespaced(self.client.clone(), &pod.namespace);
        let found = kubernetes::find(&pods, &pod.name).await;
        if found.is_err() {
            self.reads.errors.inc();
        }
        Ok(found?.and_then(SlimPod::live).filter(|found| pod.uid.is_empty() || *found.uid == *pod.uid))
    }

    /// Writes the address that has just been claimed for the pod.
    ///
    /// The patch names the version at which the pod lacked an address. So however late it lands, it replaces
    /// no annotation, and touches neither a pod that is being deleted nor a successor of the same name.
    #[tracing::instrument(name = "annotate pod", skip_all, fields(otel.kind = "client", address))]
    pub async fn annotate(&self, pod: &PodFacts, address: &str) -> kube::Result<Annotation> {
        let send_by = Instant::now() + SEND_WITHIN;
        let mut next_version = pod.version.clone();
        while let Some(version) = next_version {
            let permit = timeout_at(send_by, self.permits.acquire()).await;
            if Instant::now() >= send_by {
                return Ok(Annotation::TooLate);
            }
            match self.patch(pod, &version, address).await {
                Ok(()) => return Ok(Annotation::Written),
                // The kubelet writes a new pod's status at about this time.
                Err(error) if kubernetes::status(&error) == Some(409) => drop(permit),
                Err(error) => {
                    self.patches.errors.inc();
                    return Err(error);
                }
            }
            let current = self.read(&pod.identity()).await?.filter(|current| current.node == pod.node);
            next_version = current.and_then(|current| current.version);
        }
        Ok(Annotation::Needless)
    }

    async fn patch(&self, pod: &PodFacts, version: &str, address: &str) -> kube::Result<()> {
        let metadata = json!({"uid": pod.uid, "resourceVersion": version, "annotations": {ADDRESS: address}});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        self.patches.calls.inc();
        kubernetes::write(&pods, |it| it.patch_metadata(&pod.name, &PatchParams::default(), &patch)).await
    }
}
