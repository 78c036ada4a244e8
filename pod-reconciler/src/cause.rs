//! Why a pod waits, and when to try again.

use std::time::Duration;

use berth_platform::{backoff, kubernetes};
use berth_proto::Refusal;
use berth_proto::v1::Reason;

/// A refusal by admission or RBAC lasts until someone changes a rule, and may hit hundreds of pods.
const LONGEST_REFUSED_BACKOFF: Duration = Duration::from_secs(120);
const LONGEST_FAILED_BACKOFF: Duration = Duration::from_secs(30);
/// Starts the backoff at about a second. The quick retries are over by the time that it applies.
const SKIPPED_DOUBLINGS: u32 = 4;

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
    ApiServer,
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
            retry_within: LONGEST_FAILED_BACKOFF,
            source: Source::ApiServer,
        }
    }

    /// The pause before the next attempt, when this many of the pod's earlier patches have failed.
    pub fn pause(&self, failed_patches: u32) -> Duration {
        let doublings = failed_patches.saturating_add(SKIPPED_DOUBLINGS);
        match self.source {
            Source::Allocator => self.retry_within,
            Source::ApiServer => backoff::delay(doublings, self.retry_within),
            Source::OverloadedApiServer { retry_after } => {
                retry_after.max(backoff::delay(doublings, LONGEST_FAILED_BACKOFF))
            }
        }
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
        let is_refused = kubernetes::is_denial(&error);
        Self {
            reason: "PATCH_REFUSED",
            message: format!(
                "The address annotation could not be written. Check the pod-reconciler's rights and the \
                 cluster's admission rules: {}",
                kubernetes::explain(&error)
            ),
            retry_within: if is_refused { LONGEST_REFUSED_BACKOFF } else { LONGEST_FAILED_BACKOFF },
            source: Source::ApiServer,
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
    fn an_overload_is_named_and_retried_no_sooner_than_it_asks() {
        let cause = cause_of(json!({"code": 429, "details": {"retryAfterSeconds": 5}}));
        assert!(cause.note().ends_with("(API_SERVER_OVERLOADED; retry within 60s)"), "{}", cause.note());
        assert_eq!(cause.pause(0), Duration::from_secs(5));
        assert!(cause.pause(20) >= Duration::from_secs(15));
    }

    #[test]
    fn a_refused_patch_backs_off_further_than_one_that_failed() {
        let refused = cause_of(json!({"code": 422}));
        assert_eq!(refused.reason, "PATCH_REFUSED");
        assert!(refused.pause(0) <= Duration::from_secs(2));
        assert!((60..=120).contains(&refused.pause(20).as_secs()));
        assert!((15..=30).contains(&cause_of(json!({"code": 504})).pause(20).as_secs()));
    }
}
