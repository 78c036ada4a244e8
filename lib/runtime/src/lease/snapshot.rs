//! The parts of a Lease that the election goes by, and how two looks at it compare.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;

/// The holder of a voided Lease. No replica has this identity, so all wait for the Lease to expire.
pub const NOBODY: &str = "nobody-after-a-restore";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeaseSnapshot {
    pub uid: Option<String>,
    /// Only ever compared for equality. A restore of etcd may move it either way.
    pub version: Option<String>,
    /// `None` if the Lease is vacant.
    pub holder: Option<String>,
    pub transitions: i32,
    pub renew_time: Option<Timestamp>,
    pub duration: Duration,
}

impl From<&Lease> for LeaseSnapshot {
    fn from(lease: &Lease) -> Self {
        let spec = lease.spec.clone().unwrap_or_default();
        let seconds = spec.lease_duration_seconds.unwrap_or(0);
        Self {
            uid: lease.metadata.uid.clone(),
            version: lease.metadata.resource_version.clone(),
            holder: spec.holder_identity.filter(|identity| !identity.is_empty()),
            transitions: spec.lease_transitions.unwrap_or(0),
            renew_time: spec.renew_time.map(|time| time.0),
            duration: Duration::from_secs(u64::try_from(seconds).unwrap_or(0)),
        }
    }
}

impl LeaseSnapshot {
    pub fn is_held_by(&self, identity: &str) -> bool {
        self.holder.as_deref() == Some(identity)
    }

    pub fn is_voided(&self) -> bool {
        self.is_held_by(NOBODY)
    }

    /// Whether the Lease has not changed hands between the two looks.
    pub fn is_same_term(&self, other: &Self) -> bool {
        self.uid == other.uid && self.holder == other.holder && self.transitions == other.transitions
    }

    /// Whether this shows an older state of the Lease than a look that was taken before it.
    pub fn is_behind(&self, before: &Self) -> bool {
        // Transitions come first, since two holders' clocks may disagree. A Lease that was created
        // again counts them from zero, so then only the time tells.
        if self.uid == before.uid && self.transitions != before.transitions {
            return self.transitions < before.transitions;
        }
        self.renew_time < before.renew_time
    }

    /// Whether a leader has renewed, taken or vacated the Lease. An edit of its metadata is none of those.
    pub fn shows_work_since(&self, before: &Self) -> bool {
        self.holder != before.holder || self.renew_time != before.renew_time
    }
}
