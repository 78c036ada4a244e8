//! What a probe's result or a failed call says about who leads. There is no IO here.

use std::net::SocketAddr;

use berth_proto::Refusal;
use berth_proto::v1::Reason;
use tonic::{Code, Status};

/// The result of one health check of one replica.
pub enum HealthCheck {
    Leads,
    Follows,
    /// It did not answer in time.
    Silent,
    Unreachable(String),
}

/// What becomes of the current leader.
#[derive(Debug, PartialEq, Eq)]
pub enum LeaderChange {
    /// The probe changes nothing.
    Keep,
    /// The leader says that it still leads.
    Confirm,
    /// The probed replica is the leader from now on.
    Replace,
    /// The leader no longer leads, and no other is known.
    Depose,
}

/// Judges the probe of the replica at `probed`.
pub fn judge(leader: Option<SocketAddr>, probed: SocketAddr, probe: &HealthCheck) -> LeaderChange {
    let is_the_leader = leader == Some(probed);
    match probe {
        HealthCheck::Leads if is_the_leader => LeaderChange::Confirm,
        HealthCheck::Leads => LeaderChange::Replace,
        HealthCheck::Follows | HealthCheck::Unreachable(_) if is_the_leader => LeaderChange::Depose,
        HealthCheck::Follows | HealthCheck::Unreachable(_) => LeaderChange::Keep,
        // A silent leader may only be busy, and deposing it would end every call in flight. If it
        // is frozen, another replica soon claims to lead, and replaces it.
        HealthCheck::Silent => LeaderChange::Keep,
    }
}

/// Whether a call failed because its replica no longer leads or cannot be reached.
pub fn is_leader_lost(status: &Status) -> bool {
    if let Some(refusal) = Refusal::of(status) {
        return refusal.reason == Reason::NotLeader;
    }
    // A status that the server sent has no source. One that comes from a broken connection has.
    let is_transport_error = std::error::Error::source(status).is_some();
    is_transport_error || status.code() == Code::Unavailable
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::net::{IpAddr, Ipv4Addr};
    use std::sync::Arc;

    use super::*;

    const FIRST: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1);
    const SECOND: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 2);

    fn no_connection() -> HealthCheck {
        HealthCheck::Unreachable("connection refused".to_owned())
    }

    #[test]
    fn the_first_replica_that_claims_to_lead_becomes_the_leader() {
        assert_eq!(judge(None, FIRST, &HealthCheck::Follows), LeaderChange::Keep);
        assert_eq!(judge(None, SECOND, &HealthCheck::Leads), LeaderChange::Replace);
    }

    #[test]
    fn a_leader_that_still_leads_is_confirmed_and_not_replaced() {
        assert_eq!(judge(Some(FIRST), FIRST, &HealthCheck::Leads), LeaderChange::Confirm);
    }

    #[test]
    fn a_leader_that_follows_or_is_unreachable_is_deposed() {
        assert_eq!(judge(Some(FIRST), FIRST, &HealthCheck::Follows), LeaderChange::Depose);
        assert_eq!(judge(Some(FIRST), FIRST, &no_connection()), LeaderChange::Depose);
    }

    #[test]
    fn a_silent_leader_is_kept_until_another_claims_to_lead() {
        assert_eq!(judge(Some(FIRST), FIRST, &HealthCheck::Silent), LeaderChange::Keep);
        assert_eq!(judge(Some(FIRST), SECOND, &HealthCheck::Leads), LeaderChange::Replace);
    }

    #[test]
    fn a_standby_in_trouble_does_not_unseat_the_leader() {
        for probe in [HealthCheck::Follows, HealthCheck::Silent, no_connection()] {
            assert_eq!(judge(Some(FIRST), SECOND, &probe), LeaderChange::Keep);
        }
    }

    #[test]
    fn of_the_refusals_only_not_leader_loses_the_leader() {
        let not_leader = Status::from(Refusal::new(Reason::NotLeader, "a standby"));
        assert!(is_leader_lost(&not_leader));

        let filling = Status::from(Refusal::new(Reason::PoolFilling, "waiting for EC2"));
        assert_eq!(filling.code(), not_leader.code());
        assert!(!is_leader_lost(&filling));
    }

    #[test]
    fn an_unavailable_replica_or_a_broken_connection_loses_the_leader() {
        assert!(is_leader_lost(&Status::unavailable("shutting down")));

        let mut broken = Status::unknown("transport error");
        broken.set_source(Arc::new(io::Error::from(io::ErrorKind::BrokenPipe)));
        assert!(is_leader_lost(&broken));
    }

    #[test]
    fn any_other_answer_keeps_the_leader() {
        for code in [Code::Unknown, Code::InvalidArgument, Code::Unauthenticated, Code::DeadlineExceeded] {
            assert!(!is_leader_lost(&Status::new(code, "no")), "{code:?}");
        }
    }
}
