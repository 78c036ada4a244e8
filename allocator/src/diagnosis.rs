//! Each cause and its remedy, in the one wording that events, the API and the ledger share.

use berth_pool::{Cause, DriftKind, InstanceId, Interface, Mode, Moment, PodUid, Pool, SubnetId, VpcId};
use berth_proto::Refusal;
use berth_proto::v1::Reason;

use crate::clock;

/// Why a call that waits on `pool` has no answer. `pod` is the one that it asks an address for, if any.
pub fn waiting(pool: &Pool, pod: Option<&PodUid>, now: Moment) -> Refusal {
    match pod.filter(|_| pool.is_verified()) {
        Some(uid) if pool.awaits_own_address(uid) => own_address_unseen(),
        // A cool-down under a claim does not end before the pool's first sync.
        Some(uid) if pool.awaits_cool_down(uid) && pool.sync_token().is_some() => {
            of(Cause::Syncing, pool.interface())
        }
        Some(uid) if pool.awaits_cool_down(uid) => detailed(Cause::Cooling, pool, now),
        _ => detailed(pool.cause(now), pool, now),
    }
}

/// For a pod whose pool still waits for EC2, in a subnet that cannot serve every pod that waits.
pub fn subnet_too_small(subnet: &SubnetId) -> Refusal {
    let message = format!(
        "Subnet {subnet} has fewer free addresses than pods that wait for one. Add nodes in another subnet."
    );
    Refusal::new(Reason::SubnetFull, message)
}

/// What keeps `pool` from its pods or its targets, if that needs attention.
pub fn starved(pool: &Pool, now: Moment) -> Option<Refusal> {
    pool.starved(now).map(|cause| detailed(cause, pool, now))
}

/// Like [`of`], with what only a live pool knows.
fn detailed(cause: Cause, pool: &Pool, now: Moment) -> Refusal {
    let mut refusal = of(cause, pool.interface());
    if cause == Cause::NodeFull && pool.mode() == Mode::Secondary && pool.interface().supports_prefixes {
        refusal.message += " Prefix delegation would give it 16 times as many.";
    }
    if cause != Cause::Cooling {
        return refusal;
    }
    if let Some(first_end) = pool.cooling().map(|(_, until)| until).filter(|until| *until > now).min() {
        let time = humantime::format_rfc3339_seconds(clock::wall(first_end, now));
        refusal.message += &format!(" That is at {time}.");
    }
    refusal
}

pub fn of(cause: Cause, interface: &Interface) -> Refusal {
    let Interface { instance, instance_type, subnet, .. } = interface;
    match cause {
        Cause::Syncing => Refusal::new(
            Reason::PoolAdopting,
            "The node's pool is being checked against its pods and EC2. If this lasts, check that the \
             pod-reconciler runs and can list pods.",
        ),
        Cause::Filling => {
            Refusal::new(Reason::PoolFilling, "The node's pool is empty and is being filled from EC2.")
        }
        Cause::Cooling => Refusal::new(
            Reason::AddressesCooling,
            "Every free address of the node is cooling down after its last pod. The pod is served when the \
             first cool-down ends.",
        ),
        Cause::NodeFull => Refusal::new(
            Reason::NodeFull,
            format!(
                "The node is full: pods hold every address that a {instance_type} can take. Move pods \
                 elsewhere, or use a larger instance type."
            ),
        ),
        Cause::Draining => not_managed(instance),
        Cause::SubnetFull => Refusal::new(
            Reason::SubnetFull,
            format!(
                "Subnet {subnet} has no free address. Lower the warm targets, or add nodes in another subnet."
            ),
        ),
        Cause::NoFreePrefix => Refusal::new(
            Reason::NoFreePrefix,
            format!(
                "Subnet {subnet} has no free /28 (InsufficientCidrBlocks). Reserve space for prefixes in it, \
                 use another subnet, or turn prefix delegation off."
            ),
        ),
        Cause::Throttled => throttled(),
        Cause::AssignDenied => denied("AssignPrivateIpAddresses"),
        Cause::UnassignDenied => denied("UnassignPrivateIpAddresses"),
        Cause::DescribeDenied => denied("DescribeNetworkInterfaces"),
        Cause::InterfaceMissing => instance_not_found(instance),
        Cause::Ec2Failing => ec2_failing(),
        Cause::LedgerUnwritable => Refusal::new(
            Reason::LedgerUnavailable,
            format!(
                "The NodeAddressPool {instance} cannot be written. Check the API server and the allocator's log."
            ),
        ),
    }
}

fn own_address_unseen() -> Refusal {
    let message = "The pod was given an address that EC2 does not show yet. It may run with that address, so \
                   it gets no other until the allocator's --describe-staleness has passed.";
    Refusal::new(Reason::PoolAdopting, message)
}

pub fn not_managed(instance: &InstanceId) -> Refusal {
    let message = format!(
        "The node (instance {instance}) is not managed. Check that enable-windows-ipam is true in Berth's \
         ConfigMap, and read the Node's events."
    );
    Refusal::new(Reason::NodeNotManaged, message)
}

/// `shown` is the VPC that EC2 gives for the instance, if it gives one.
pub fn outside_vpc(instance: &InstanceId, shown: Option<&str>, ours: &VpcId) -> Refusal {
    let shown = shown.unwrap_or("a VPC that EC2 does not name");
    let message = format!(
        "Berth does not manage this node: instance {instance} is in {shown}, and the cluster is in {ours}. \
         Check the Node's providerID, and the allocator's --vpc-id."
    );
    Refusal::new(Reason::NodeNotManaged, message)
}

pub fn not_leader() -> Refusal {
    Refusal::new(Reason::NotLeader, "This allocator is a standby. Call the replica that holds the Lease.")
}

pub fn throttled() -> Refusal {
    let message = "EC2's rate limit is holding addresses up. Raise the warm targets, enable prefix \
                   delegation, or ask AWS for a higher limit.";
    Refusal::new(Reason::Ec2Throttled, message)
}

pub fn denied(action: &str) -> Refusal {
    Refusal::new(
        Reason::IamDenied,
        format!("IAM denies ec2:{action}. Add it to the policy of the allocator's role."),
    )
}

pub fn ec2_failing() -> Refusal {
    let message = "EC2 calls fail or time out. Check the allocator's credentials and its route to EC2; its \
                   log has the error.";
    Refusal::new(Reason::Ec2Unavailable, message)
}

pub fn instance_not_found(instance: &InstanceId) -> Refusal {
    let message = format!(
        "EC2 does not show instance {instance} with a primary network interface. Check the Node's \
         providerID, and the allocator's region and account."
    );
    Refusal::new(Reason::InstanceNotFound, message)
}

pub fn drift(kind: DriftKind, address: std::net::Ipv4Addr) -> Refusal {
    match kind {
        DriftKind::Doubled => Refusal::new(
            Reason::AddressDoubled,
            format!(
                "Another live pod also carries {address}, which Berth did not cause. Delete one of them."
            ),
        ),
        DriftKind::NotOnInterface => Refusal::new(
            Reason::AddressNotOnInterface,
            format!(
                "EC2 does not list {address} on the node's network interface. If the pod has lost its \
                 network, delete it so that it gets a new address."
            ),
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::time::Duration;

    use berth_pool::*;

    use super::*;

    const COOLDOWN: Duration = Duration::from_secs(30);

    /// A pool after a warm take-over, whose one claim has a cool-down under it.
    fn pool_with_cooling_claim(pod: PodRef) -> PoolMachine {
        let address = Ipv4Addr::new(10, 0, 1, 7);
        let record = Record {
            interface: Interface {
                instance: "i-1".parse().unwrap(),
                instance_type: "m5.large".into(),
                eni: "eni-1".parse().unwrap(),
                subnet: "subnet-1".parse().unwrap(),
                subnet_cidr: "10.0.0.0/19".parse().unwrap(),
                primary_address: Ipv4Addr::new(10, 0, 0, 4),
                slots: 9,
                supports_prefixes: true,
            },
            nodes: vec![NodeRef { name: "node".into(), uid: "node".into() }],
            is_complete: false,
            draining: false,
            settings: Settings {
                mode: Mode::Secondary,
                warm_addresses: None,
                minimum_addresses: None,
                warm_prefixes: None,
            },
            writer: "before".into(),
            epoch: Some("epoch".into()),
            holdings: Holdings {
                held: vec![Slot::single(address)],
                claims: vec![Claim { address, pod }],
                cooling: vec![address],
                ..Holdings::default()
            },
            starved: None,
        };
        let timing = Timing { cooldown: COOLDOWN, release_delay: COOLDOWN, staleness: COOLDOWN };
        let tenure = Tenure { writer: "now".into(), epoch: "epoch".into(), timing, prefix_fallback: true };
        let edition = ObjectGeneration { uid: "object".into(), generation: 1 };
        let seal = Some(Seal { edition: edition.clone(), history: "object".into(), serial: 1 });
        let ledger =
            Ledger { stored: Stored { version: Version("1".into()), record: record.into() }, edition, seal };
        let mut witness = Witness::new(COOLDOWN);
        witness.saw(&ledger, Moment::START);
        PoolMachine::inherit(&ledger, &witness, tenure, Start::Orderly, 1, Moment::START).unwrap()
    }

    #[test]
    fn a_pod_whose_cool_down_waits_for_a_sync_is_told_of_the_sync() {
        let pod = PodRef { uid: "web".into(), namespace: "default".into(), name: "web".into() };
        let mut machine = pool_with_cooling_claim(pod.clone());
        let now = Moment::START + 2 * COOLDOWN;
        machine.poll(now);
        assert_eq!(waiting(machine.pool(), Some(&pod.uid), now).reason, Reason::PoolAdopting);
        assert!(!detailed(Cause::Cooling, machine.pool(), now).message.contains("That is at"));

        machine.sync(machine.pool().sync_token(), &[], now);
        let refusal = waiting(machine.pool(), Some(&pod.uid), now);
        assert_eq!(refusal.reason, Reason::AddressesCooling);
        assert!(refusal.message.contains("That is at"));
    }
}
