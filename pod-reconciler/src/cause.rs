//! Why a pod waits, and when to try again.

use std::time::Duration;

use berth_objects::names::{CAUSE_ANNOTATION, MESSAGE_ANNOTATION};
use berth_objects::pod::{self, PodFacts};
use berth_proto::Refusal;
use berth_proto::v1::Reason;
use berth_runtime::backoff::Failure;
use berth_runtime::events::Events;
use berth_runtime::{kubernetes, queue};

pub struct Cause {
    pub reason: &'static str,
    pub message: String,
    /// The longest pause before the next attempt. It is in the event, so it must not vary between attempts.
    pub retry_within: Duration,
    pub source: Source,
}

/// Who did not do what the attempt needed.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Allocator,
    ApiServer(Failure),
    OverloadedApiServer { retry_after: Duration },
}

impl Cause {
    pub fn no_instance() -> Self {
        let message = "The node is not managed: its providerID names no EC2 instance.";
        Self::from(Refusal::new(Reason::NodeNotManaged, message))
    }

    pub fn share_is_taken() -> Self {
        let message = "The pod selects no OS, and such pods hold their share of this Windows node. Add the \
                       nodeSelector kubernetes.io/os, with linux or windows.";
        Self { reason: "NOT_REQUESTED", ..Self::from(Refusal::new(Reason::NodeFull, message)) }
    }

    pub fn patches_backed_up() -> Self {
        Self {
            reason: "API_SERVER_OVERLOADED",
            message: "The API server is so slow that address annotations back up. Check its load.".to_owned(),
            retry_within: queue::CAPS.passing,
            source: Source::ApiServer(Failure::Passing),
        }
    }

    pub fn warn(&self, events: &Events, pod: &PodFacts) {
        let data = [(CAUSE_ANNOTATION, self.reason), (MESSAGE_ANNOTATION, &self.message)];
        let annotations = data.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        events.annotated_warning(
            pod::reference(pod.identity()),
            "ResourceAllocationFailed",
            self.note(),
            annotations,
        );
    }

    pub fn note(&self) -> String {
        let Self { reason, message, retry_within, .. } = self;
        format!("{message} ({reason}; retry within {retry_within:?})")
    }
}

impl From<kube::Error> for Cause {
    fn from(error: kube::Error) -> Self {
        if let Some(retry_after) = kubernetes::retry_after(&error) {
            return Self {
                reason: "API_SERVER_OVERLOADED",
                message: "The API server is overloaded, and turned the address annotation away. Check its \
                          load, and the FlowSchema that Berth's requests match."
                    .to_owned(),
                retry_within: kubernetes::LONGEST_RETRY_AFTER,
                source: Source::OverloadedApiServer { retry_after },
            };
        }
        let failure = Failure::of(&error);
        Self {
            reason: "PATCH_REFUSED",
            message: format!(
                "The address annotation could not be written. Check the pod-reconciler's rights and the \
                 cluster's admission rules: {}",
                kubernetes::explain(&error)
            ),
            retry_within: if failure == Failure::Lasting { queue::CAPS.lasting } else { queue::CAPS.passing },
            source: Source::ApiServer(failure),
        }
    }
}

impl From<Refusal> for Cause {
    fn from(Refusal { reason, message }: Refusal) -> Self {
        Self { reason: reason.name(), message, retry_within: reason.retry_hint(), source: Source::Allocator }
    }
}

impl From<tonic::Status> for Cause {
    fn from(status: tonic::Status) -> Self {
        if let Some(refusal) = Refusal::of(&status) {
            return Self::from(refusal);
        }
        Self {
            reason: "ALLOCATOR_UNREACHABLE",
            message: format!(
                "The allocator cannot be reached: {}. Check that berth-allocator runs, and read the \
                 pod-reconciler's log.",
                status.message().trim_end_matches('.')
            ),
            retry_within: Duration::from_secs(2),
            source: Source::Allocator,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cause_of(status: Value) -> Cause {
        Cause::from(kube::Error::Api(serde_json::from_value(status).unwrap()))
    }

    #[test]
    fn a_failed_patch_names_its_cause_and_how_long_its_retry_may_take() {
        for (status, ending) in [
            (
                json!({"code": 429, "details": {"retryAfterSeconds": 5}}),
                "(API_SERVER_OVERLOADED; retry within 60s)",
            ),
            (json!({"code": 422}), "(PATCH_REFUSED; retry within 120s)"),
            (json!({"code": 504}), "(PATCH_REFUSED; retry within 10s)"),
        ] {
            let note = cause_of(status).note();
            assert!(note.ends_with(ending), "{note}");
        }
    }
}
