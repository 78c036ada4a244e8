//! Reading and changing what an ENI holds.

use std::sync::Arc;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::operation::RequestId;
use aws_sdk_ec2::operation::assign_private_ip_addresses::AssignPrivateIpAddressesOutput;
use aws_sdk_ec2::operation::assign_private_ip_addresses::builders::AssignPrivateIpAddressesFluentBuilder;
use aws_sdk_ec2::operation::unassign_private_ip_addresses::builders::UnassignPrivateIpAddressesFluentBuilder;
use aws_sdk_ec2::types::NetworkInterface;
use berth_pool::{EniId, Failure, InstanceId, Mode, Moment, Mutation, Priority, Shown, Slot, VpcId};
use futures::FutureExt;
use tracing::Span;

use super::sdk::{Sdk, filter};
use crate::clock;

/// What one Describe showed of an ENI, and when it was sent.
pub struct Observation {
    pub asked: Moment,
    pub slots: Result<Shown, Failure>,
}

/// What one Describe showed of the ENIs of a batch of instances, and when it was sent.
#[derive(Clone)]
pub struct Listing {
    asked: Moment,
    interfaces: Result<Arc<[NetworkInterface]>, Failure>,
}

impl Listing {
    pub fn has_failed(&self) -> bool {
        self.interfaces.is_err()
    }

    /// An ENI in another VPC or on another instance is not found, so that its pool leaves it alone.
    pub fn observation(self, vpc: &VpcId, instance: &InstanceId, eni: &EniId) -> Observation {
        let slots = self.interfaces.and_then(|interfaces| {
            let found = interfaces.iter().find(|interface| is_wanted(interface, vpc, instance, eni));
            found
                .map(|it| Shown { slots: slots_of(it), elastic: with_elastic_ip(it) })
                .ok_or(Failure::NotFound)
        });
        Observation { asked: self.asked, slots }
    }
}

fn is_wanted(interface: &NetworkInterface, vpc: &VpcId, instance: &InstanceId, eni: &EniId) -> bool {
    let attached_to = interface.attachment().and_then(|attachment| attachment.instance_id());
    interface.network_interface_id() == Some(eni.as_str())
        && interface.vpc_id() == Some(vpc.as_str())
        && attached_to == Some(instance.as_str())
}

/// Its primary address included.
pub fn slots_of(interface: &NetworkInterface) -> Vec<Slot> {
    let singles = interface.private_ip_addresses().iter().map(|single| single.private_ip_address());
    let prefixes = interface.ipv4_prefixes().iter().map(|prefix| prefix.ipv4_prefix());
    parse_slots(singles.chain(prefixes))
}

fn with_elastic_ip(interface: &NetworkInterface) -> Vec<Slot> {
    let associated = interface.private_ip_addresses().iter().filter(|single| single.association().is_some());
    parse_slots(associated.map(|single| single.private_ip_address()))
}

fn parse_slots<'a>(listed: impl Iterator<Item = Option<&'a str>>) -> Vec<Slot> {
    listed.filter_map(|text| text?.parse().ok()).collect()
}

/// Describes the ENIs of all the instances at once, and returns that one listing for each instance.
pub async fn list(sdk: Arc<Sdk>, instances: Vec<InstanceId>) -> Vec<Listing> {
    let asked = clock::now();
    // As a filter value, an unknown id matches nothing. As an id, it would fail the whole call.
    let filters = vec![filter("attachment.instance-id", &instances)];
    let found = sdk.network_interfaces(filters, Priority::WaitingPods).await;
    let interfaces = found.map(Arc::from).map_err(|error| error.failure);
    vec![Listing { asked, interfaces }; instances.len()]
}

/// How an Assign or an Unassign ended.
pub struct Mutated {
    /// The slots that an Assign's reply lists.
    pub outcome: Result<Vec<Slot>, Failure>,
    /// Absent if EC2 did not answer.
    pub request_id: Option<String>,
}

pub async fn mutate(sdk: &Sdk, eni: &EniId, mutation: &Mutation, span: Span) -> Mutated {
    let limiter = sdk.limiter(mutation.action());
    let mut request_id = None;
    let outcome = match mutation {
        Mutation::Assign { kind, count } => {
            let call = assign(&sdk.client, eni, *kind, *count).send();
            let call = call.inspect(|reply| request_id = reply.request_id().map(str::to_owned));
            limiter.send(span, call).await.map(|reply| listed_by(&reply))
        }
        Mutation::Unassign(slots) => {
            let call = unassign(&sdk.client, eni, slots).send();
            let call = call.inspect(|reply| request_id = reply.request_id().map(str::to_owned));
            limiter.send(span, call).await.map(|_| Vec::new())
        }
    };
    Mutated { outcome: outcome.map_err(|error| error.failure), request_id }
}

/// The request for `count` more slots.
pub fn assign(
    client: &Client,
    eni: &EniId,
    kind: Mode,
    count: usize,
) -> AssignPrivateIpAddressesFluentBuilder {
    let request = client.assign_private_ip_addresses().network_interface_id(eni.as_str());
    match kind {
        Mode::Secondary => request.secondary_private_ip_address_count(count as i32),
        Mode::Prefix => request.ipv4_prefix_count(count as i32),
    }
}

pub fn listed_by(reply: &AssignPrivateIpAddressesOutput) -> Vec<Slot> {
    let singles = reply.assigned_private_ip_addresses().iter().map(|single| single.private_ip_address());
    let prefixes = reply.assigned_ipv4_prefixes().iter().map(|prefix| prefix.ipv4_prefix());
    parse_slots(singles.chain(prefixes))
}

/// The request to give these slots back.
pub fn unassign(client: &Client, eni: &EniId, slots: &[Slot]) -> UnassignPrivateIpAddressesFluentBuilder {
    let mut request = client.unassign_private_ip_addresses().network_interface_id(eni.as_str());
    for slot in slots {
        request = match slot.kind() {
            Mode::Secondary => request.private_ip_addresses(slot.to_string()),
            Mode::Prefix => request.ipv4_prefixes(slot.to_string()),
        };
    }
    request
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::types::{NetworkInterfaceAttachment, NetworkInterfacePrivateIpAddress};

    use super::*;

    /// What the pool of `i-1` in `vpc-ours` sees of its ENI, when EC2 lists that ENI here.
    fn seen(vpc: Option<&str>, instance: &str) -> Result<Vec<Slot>, Failure> {
        let address = NetworkInterfacePrivateIpAddress::builder().private_ip_address("10.0.0.7").build();
        let interface = NetworkInterface::builder()
            .network_interface_id("eni-1")
            .set_vpc_id(vpc.map(str::to_owned))
            .attachment(NetworkInterfaceAttachment::builder().instance_id(instance).build())
            .private_ip_addresses(address)
            .build();
        let listing = Listing { asked: Moment::START, interfaces: Ok(Arc::from(vec![interface])) };
        let ours = "vpc-ours".parse().unwrap();
        listing
            .observation(&ours, &"i-1".parse().unwrap(), &"eni-1".parse().unwrap())
            .slots
            .map(|shown| shown.slots)
    }

    #[test]
    fn an_interface_is_shown_only_in_the_clusters_vpc() {
        assert_eq!(seen(Some("vpc-ours"), "i-1"), Ok(vec!["10.0.0.7".parse::<Slot>().unwrap()]));
        assert_eq!(seen(Some("vpc-other"), "i-1"), Err(Failure::NotFound));
        assert_eq!(seen(None, "i-1"), Err(Failure::NotFound));
    }

    #[test]
    fn an_interface_that_has_moved_to_another_instance_of_the_batch_is_not_shown() {
        assert_eq!(seen(Some("vpc-ours"), "i-2"), Err(Failure::NotFound));
    }
}
