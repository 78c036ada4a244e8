//! Finding and deleting network interfaces that the VPC CNI or the VPC resource controller leaked.

use std::collections::BTreeSet;
use std::sync::Arc;

use aws_sdk_ec2::types::{Filter, NetworkInterface};
use berth_pool::{EniId, Failure, Priority, VpcId};
use berth_runtime::lease::Term;

use super::failure::Ec2Error;
use super::sdk::{Sdk, filter};

pub const OWNER_TAG: &str = "eks:eni:owner";
const OWNERS: [&str; 2] = ["eks-vpc-resource-controller", "amazon-vpc-cni"];

/// Selects the interfaces that Berth may delete once they leak.
pub fn made_by_a_cni() -> Filter {
    filter(format!("tag:{OWNER_TAG}"), OWNERS)
}

pub struct LeakedInterfaces {
    sdk: Arc<Sdk>,
    vpc: VpcId,
}

impl LeakedInterfaces {
    pub(super) fn new(sdk: Arc<Sdk>, vpc: VpcId) -> Self {
        Self { sdk, vpc }
    }

    /// Detached interfaces of this VPC with exactly this tag.
    pub async fn find(
        &self,
        key: &str,
        value: &str,
        priority: Priority,
    ) -> Result<BTreeSet<EniId>, Ec2Error> {
        let filters = vec![
            filter("status", ["available"]),
            filter("vpc-id", [&self.vpc]),
            made_by_a_cni(),
            filter(format!("tag:{key}"), [value]),
        ];
        let found = self.sdk.network_interfaces(filters, priority).await?;
        // Deletion cannot be undone, so check here too, in case EC2's filters matched too much.
        let ours = found.into_iter().filter(|eni| is_ours(eni, &self.vpc, key, value));
        Ok(ours.filter_map(|eni| eni.network_interface_id?.parse().ok()).collect())
    }

    /// Says whether the interface is gone. It stays if it was attached meanwhile, or if the term ended.
    /// While the term has lapsed, this waits.
    pub async fn delete(&self, eni: &EniId, priority: Priority, term: &Term) -> Result<bool, Ec2Error> {
        let limiter = &self.sdk.delete_interface;
        if !term.until_live().await {
            return Ok(false);
        }
        limiter.token(priority).await;
        // The term may have lapsed during the wait for the token.
        while !term.is_live() {
            if !term.until_live().await {
                return Ok(false);
            }
        }
        let request = self.sdk.client.delete_network_interface().network_interface_id(eni.as_str());
        match limiter.send(limiter.span(), request.send()).await {
            Ok(_) | Err(Ec2Error { failure: Failure::NotFound, .. }) => {
                tracing::info!(%eni, "deleted a leaked network interface");
                Ok(true)
            }
            Err(Ec2Error { failure: Failure::InUse, .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

fn is_ours(eni: &NetworkInterface, vpc: &VpcId, key: &str, value: &str) -> bool {
    let has_tag = eni.tag_set().iter().any(|tag| tag.key() == Some(key) && tag.value() == Some(value));
    has_tag && eni.vpc_id() == Some(vpc.as_str())
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::types::Tag;

    use super::*;

    fn may_delete(vpc: Option<&str>, cluster: &str) -> bool {
        let eni = NetworkInterface::builder()
            .set_vpc_id(vpc.map(str::to_owned))
            .tag_set(Tag::builder().key("cluster").value(cluster).build())
            .build();
        is_ours(&eni, &"vpc-ours".parse().unwrap(), "cluster", "ours")
    }

    #[test]
    fn an_interface_needs_both_the_tag_and_the_vpc_whatever_ec2_returned() {
        assert!(may_delete(Some("vpc-ours"), "ours"));
        assert!(!may_delete(Some("vpc-ours"), "other"));
        assert!(!may_delete(Some("vpc-other"), "ours"));
        assert!(!may_delete(None, "ours"));
    }
}
