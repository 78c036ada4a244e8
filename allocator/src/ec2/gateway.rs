//! What the rest of the allocator may ask of EC2.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::config::Region;
use aws_sdk_ec2::types::Subnet;
use berth_pool::{Action, EniId, InstanceId, Mutation, SubnetId, VpcId};
use berth_proto::Refusal;
use berth_runtime::backoff;
use berth_runtime::metrics::Metrics;
use parking_lot::Mutex;
use tracing::Span;

use super::action_limiter::ActionLimiter;
use super::addresses::{self, Listing, Mutated, Observation};
use super::batcher::Batcher;
use super::catalog::{Catalog, Described};
use super::describe_backoff::DescribeBackoff;
use super::failure::Ec2Error;
use super::instances::Instances;
use super::leaked::LeakedInterfaces;
use super::sdk::{Access, MOST_FILTER_VALUES, Sdk, filter};
use super::surveyor::Surveyor;
use crate::flags::{AwsFlags, ServeFlags};

pub struct Gateway {
    pub leaked: LeakedInterfaces,
    pub surveyor: Surveyor,
    sdk: Arc<Sdk>,
    vpc: VpcId,
    instances: Arc<Instances>,
    listings: Batcher<Listing>,
    subnet_pace: Mutex<DescribeBackoff>,
}

impl Gateway {
    pub async fn connect(flags: &ServeFlags, aws: &AwsFlags, metrics: &Metrics) -> anyhow::Result<Self> {
        let sdk = Arc::new(Sdk::new(Access::load(aws).await?.client, &flags.ec2_quota, metrics));
        let catalog = Arc::new(Catalog::new(sdk.clone(), flags.vpc_id.clone()));
        let listing_sdk = sdk.clone();
        Ok(Self {
            instances: Instances::start(move |instances| catalog.clone().interfaces(instances)),
            listings: Batcher::start(
                move |instances| addresses::list(listing_sdk.clone(), instances),
                Listing::has_failed,
            ),
            subnet_pace: Mutex::default(),
            leaked: LeakedInterfaces::new(sdk.clone(), flags.vpc_id.clone()),
            surveyor: Surveyor::new(sdk.clone()),
            vpc: flags.vpc_id.clone(),
            sdk,
        })
    }

    /// The instance's primary ENI, and what EC2 allows on it. One outside the VPC is refused.
    ///
    /// An interface is always read afresh. A refusal may come from memory.
    pub async fn interface(&self, instance: InstanceId) -> Result<Described, Refusal> {
        self.instances.interface(instance).await
    }

    /// Reads what the ENI holds. One outside the VPC is not found.
    pub async fn observe(&self, instance: InstanceId, eni: EniId) -> Observation {
        let listing = self.listings.ask(instance.clone()).await;
        listing.observation(&self.vpc, &instance, &eni)
    }

    pub fn limiter(&self, action: Action) -> &ActionLimiter {
        self.sdk.limiter(action)
    }

    /// Sends the mutation once. The fleet has the tokens for it.
    pub async fn mutate(&self, eni: &EniId, mutation: &Mutation, span: Span) -> Mutated {
        addresses::mutate(&self.sdk, eni, mutation, span).await
    }

    /// The free addresses of each subnet that EC2 shows. After a failure, the next call waits.
    pub async fn free_addresses(&self, subnets: &[SubnetId]) -> Result<Vec<(SubnetId, usize)>, Ec2Error> {
        let mut counts = Vec::new();
        for batch in subnets.chunks(MOST_FILTER_VALUES) {
            let next_call = self.subnet_pace.lock().next_call();
            tokio::time::sleep_until(next_call).await;
            let found = self.sdk.subnets(filter("subnet-id", batch)).await;
            self.subnet_pace.lock().call_ended(found.is_err());
            counts.extend(found?.into_iter().filter_map(free_count));
        }
        Ok(counts)
    }

    /// Logs whether the credentials, the region and the VPC fit together, and tries until they do.
    pub async fn check_access(self: Arc<Self>) {
        let vpc = &self.vpc;
        let region = self.sdk.client.config().region().map(Region::to_string);
        // The count starts at 4 to skip the shortest delays: a mistake here takes a person to mend.
        for failures in 4.. {
            match self.sdk.subnets(filter("vpc-id", [vpc])).await {
                Ok(subnets) if subnets.is_empty() => {
                    tracing::error!(
                        region,
                        "{vpc} has no subnets here: check --vpc-id, the region and the account"
                    );
                }
                Ok(subnets) => {
                    let verdict = "DescribeSubnets works. To try the other actions, run helm test";
                    tracing::info!(region, %vpc, subnets = subnets.len(), "start-up check: {verdict}");
                    return;
                }
                Err(error) => tracing::error!(region, "start-up check: {}", Refusal::from(error).message),
            }
            tokio::time::sleep(backoff::delay(failures, Duration::from_secs(120))).await;
        }
    }
}

fn free_count(subnet: Subnet) -> Option<(SubnetId, usize)> {
    let id = subnet.subnet_id?.parse().ok()?;
    let free = usize::try_from(subnet.available_ip_address_count?).ok()?;
    Some((id, free))
}
