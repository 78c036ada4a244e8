//! A record's cause, as the ledger's status stores it.

use berth_objects::ledger::Status;
use berth_pool::{Cause, Interface};

use crate::diagnosis;

/// The value of `status.cause`. Stored ledgers hold these names, so never change one.
pub fn name(cause: Cause) -> &'static str {
    match cause {
        Cause::Syncing => "Syncing",
        Cause::Filling => "Filling",
        Cause::Cooling => "Cooling",
        Cause::NodeFull => "NodeFull",
        Cause::Draining => "Draining",
        Cause::SubnetFull => "SubnetFull",
        Cause::NoFreePrefix => "NoFreePrefix",
        Cause::Throttled => "Throttled",
        Cause::AssignDenied => "AssignDenied",
        Cause::UnassignDenied => "UnassignDenied",
        Cause::DescribeDenied => "DescribeDenied",
        Cause::InterfaceMissing => "InterfaceMissing",
        Cause::Ec2Failing => "Ec2Failing",
        Cause::LedgerUnwritable => "LedgerUnwritable",
    }
}

/// The cause that starves the pool, if the status shows one.
///
/// An older allocator writes no `status.cause`, and a newer one may write a name that this one does
/// not know. In both cases `status.reason` decides.
pub fn read(status: &Status, interface: &Interface) -> Option<Cause> {
    if let Some(cause) = status.cause.as_deref().and_then(by_name) {
        return Some(cause);
    }
    let reason = status.reason.as_deref()?;
    // No pool reports `Syncing` as what starves it, so the leader rewrites a status with an unknown reason.
    Some(by_reason(reason, interface).unwrap_or(Cause::Syncing))
}

fn by_name(stored: &str) -> Option<Cause> {
    Cause::ALL.into_iter().find(|&cause| name(cause) == stored)
}

/// The three IAM denials share one reason, so each of them reads as the first, `AssignDenied`. If
/// that is wrong, the leader finds that its pool's cause differs and rewrites the ledger. Until
/// then a standby's replies name the wrong EC2 action.
fn by_reason(reason: &str, interface: &Interface) -> Option<Cause> {
    Cause::ALL.into_iter().find(|&cause| diagnosis::of(cause, interface).reason.name() == reason)
}
