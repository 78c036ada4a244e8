//! Freeing addresses, and only on proof that the pod has ended or is bound elsewhere: the watch saw it, or an
//! uncached read shows it. An unbound pod keeps its claims, since a Binding that carries one may yet land.

use std::sync::Arc;

use berth_client::{Allocator, rpc};
use berth_proto::Refusal;
use berth_proto::v1::{self, FreeAddressRequest, Reason};
use berth_runtime::queue::{Next, Queue};

use crate::caches::Caches;
use crate::pod_api::PodApi;
use crate::work::Work;

pub struct Freer {
    allocator: Allocator,
    caches: Arc<Caches>,
    pod_api: Arc<PodApi>,
    queue: Arc<Queue<Work>>,
}

impl Freer {
    pub fn new(
        allocator: Allocator,
        caches: Arc<Caches>,
        pod_api: Arc<PodApi>,
        queue: Arc<Queue<Work>>,
    ) -> Self {
        Self { allocator, caches, pod_api, queue }
    }

    /// Frees the address of a pod that the watch saw end, or leave this node.
    pub async fn free(&self, uid: &str, node: &str) -> anyhow::Result<Next> {
        for instance in self.caches.instances_of(node) {
            // A restore of etcd can bring the pod back while this is being retried.
            if !self.caches.explains_claim(uid, &instance) {
                self.free_on(instance, uid).await?;
            }
        }
        Ok(Next::Done)
    }

    /// Frees the address of a pod that the cache does not explain, if an uncached read agrees.
    pub async fn confirm_and_free(&self, instance: String, pod: v1::Pod) -> anyhow::Result<Next> {
        // The cache has the pod after all, so the watch will report its end.
        if self.caches.explains_claim(&pod.uid, &instance) {
            return Ok(Next::Done);
        }
        if self.pod_api.read(&pod).await?.is_none_or(|found| self.caches.is_elsewhere(&found, &instance)) {
            self.free_on(instance, &pod.uid).await?;
        }
        Ok(Next::Done)
    }

    #[tracing::instrument(name = "free address", skip_all, fields(k8s.pod.uid = uid, host.id = instance_id))]
    async fn free_on(&self, instance_id: String, uid: &str) -> Result<(), tonic::Status> {
        let request = FreeAddressRequest { instance_id: instance_id.clone(), pod_uid: uid.to_owned() };
        let outcome = rpc!(self.allocator, free_address, "FreeAddress", request).await;
        // A restore of etcd brought the pod back during the call. A sync makes its claim again.
        if self.caches.explains_claim(uid, &instance_id) {
            self.queue.push(Work::Sync(instance_id));
        }
        match outcome {
            Ok(_) => Ok(()),
            // No retry is needed: once the allocator runs its pools again, a sync finds the leftover claim.
            Err(status) if is_standing_by(&status) => Ok(()),
            Err(status) => Err(status),
        }
    }
}

fn is_standing_by(status: &tonic::Status) -> bool {
    Refusal::of(status).is_some_and(|refusal| refusal.reason == Reason::StandingBy)
}
