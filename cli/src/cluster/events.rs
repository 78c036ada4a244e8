//! The events of one object.

use berth_objects::names::{CAUSE_ANNOTATION, MESSAGE_ANNOTATION};
use k8s_openapi::api::core::v1::Event;

use super::api::Cluster;

#[derive(Default)]
pub struct Events(pub Vec<Event>);

impl Events {
    pub async fn of(cluster: &Cluster, namespace: &str, uid: &str) -> anyhow::Result<Self> {
        let path = format!("/api/v1/namespaces/{namespace}/events");
        Ok(Self(cluster.list(&path, &format!("involvedObject.uid={uid},type=Warning")).await?))
    }

    /// The text of the latest Warning that has one of these reasons.
    pub fn latest(&self, reasons: &[&str]) -> Option<&str> {
        self.latest_event(reasons)?.message.as_deref()
    }

    /// The name and the message of the cause that the pod last waited for.
    pub fn latest_cause(&self) -> Option<(&str, &str)> {
        let annotations = self.latest_event(&["ResourceAllocationFailed"])?.metadata.annotations.as_ref()?;
        Some((annotations.get(CAUSE_ANNOTATION)?, annotations.get(MESSAGE_ANNOTATION)?))
    }

    fn latest_event(&self, reasons: &[&str]) -> Option<&Event> {
        let has_reason = |event: &&Event| event.reason.as_deref().is_some_and(|it| reasons.contains(&it));
        self.0.iter().filter(has_reason).max_by_key(|event| &event.event_time)
    }
}
