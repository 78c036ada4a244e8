//! The EC2 client, a limiter for each action, and the Describes that several modules make.
//!
//! The client never retries, because an Assign that is sent twice allocates twice.

use std::time::Duration;

use anyhow::Context;
use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_ec2::config::{Region, SharedCredentialsProvider};
use aws_sdk_ec2::types::{Filter, NetworkInterface, Subnet};
use berth_pool::{Action, Priority};
use berth_runtime::metrics::Metrics;

use super::action_limiter::{ActionLimiter, LimiterMetrics, Page};
use super::failure::Ec2Error;
use crate::flags::AwsFlags;
use crate::quota::{self, Quota};

pub const LARGEST_PAGE: i32 = 1000;
pub const MOST_FILTER_VALUES: usize = 200;

pub struct Sdk {
    pub client: aws_sdk_ec2::Client,
    assign: ActionLimiter,
    unassign: ActionLimiter,
    pub delete_interface: ActionLimiter,
    pub describe_instances: ActionLimiter,
    pub describe_instance_types: ActionLimiter,
    pub describe_interfaces: ActionLimiter,
    pub describe_subnets: ActionLimiter,
    pub get_reservations: ActionLimiter,
}

/// Matches the values literally, whatever wildcard characters they hold.
pub fn filter<V: ToString>(name: impl Into<String>, values: impl IntoIterator<Item = V>) -> Filter {
    let escape = |value: V| value.to_string().replace('\\', "\\\\").replace('*', "\\*").replace('?', "\\?");
    let escaped = values.into_iter().map(escape).collect();
    Filter::builder().name(name).set_values(Some(escaped)).build()
}

/// A flag that is blank counts as not given.
fn given(flag: Option<&str>) -> Option<&str> {
    let text = flag?.trim();
    if text.is_empty() { None } else { Some(text) }
}

/// Where EC2 is, and who calls it.
pub struct Access {
    pub client: aws_sdk_ec2::Client,
    pub credentials: Option<SharedCredentialsProvider>,
}

impl Access {
    pub async fn load(flags: &AwsFlags) -> anyhow::Result<Self> {
        let mut loader = aws_config::from_env();
        if let Some(region) = given(flags.aws_region.as_deref()) {
            loader = loader.region(Region::new(region.to_ascii_lowercase()));
        }
        let shared = loader.load().await;
        shared.region().context("no AWS region: pass --aws-region, or set AWS_REGION")?;
        let mut credentials = shared.credentials_provider();
        if let Some(role) = given(flags.role_arn.as_deref()) {
            let assumed =
                AssumeRoleProvider::builder(role).session_name("berth-allocator").configure(&shared);
            credentials = Some(SharedCredentialsProvider::new(assumed.build().await));
        }
        let timeouts = TimeoutConfig::builder()
            .operation_timeout(flags.ec2_timeout)
            .read_timeout(flags.ec2_timeout)
            .connect_timeout(Duration::from_secs(3))
            .build();
        let mut config = aws_sdk_ec2::config::Builder::from(&shared)
            .retry_config(RetryConfig::disabled())
            .timeout_config(timeouts);
        config.set_credentials_provider(credentials.clone());
        Ok(Self { client: aws_sdk_ec2::Client::from_conf(config.build()), credentials })
    }
}

impl Sdk {
    pub fn new(client: aws_sdk_ec2::Client, quotas: &[Quota], metrics: &Metrics) -> Self {
        let metrics = LimiterMetrics::new(metrics);
        let limiter = |documented: Quota| ActionLimiter::new(documented.unless_in(quotas), &metrics);
        Self {
            client,
            assign: limiter(quota::ASSIGN),
            unassign: limiter(quota::UNASSIGN),
            delete_interface: limiter(quota::DELETE_INTERFACE),
            describe_instances: limiter(quota::DESCRIBE_INSTANCES),
            describe_instance_types: limiter(quota::DESCRIBE_INSTANCE_TYPES),
            describe_interfaces: limiter(quota::DESCRIBE_INTERFACES),
            describe_subnets: limiter(quota::DESCRIBE_SUBNETS),
            get_reservations: limiter(quota::GET_RESERVATIONS),
        }
    }

    pub fn limiter(&self, action: Action) -> &ActionLimiter {
        match action {
            Action::Assign => &self.assign,
            Action::Unassign => &self.unassign,
        }
    }

    pub async fn subnets(&self, filter: Filter) -> Result<Vec<Subnet>, Ec2Error> {
        let request = self.client.describe_subnets().filters(filter).max_results(LARGEST_PAGE);
        let fetch = |token| request.clone().set_next_token(token).send();
        let limiter = &self.describe_subnets;
        limiter.pages(Priority::WaitingPods, fetch, |reply| Page::new(reply.subnets, reply.next_token)).await
    }

    pub async fn network_interfaces(
        &self,
        filters: Vec<Filter>,
        priority: Priority,
    ) -> Result<Vec<NetworkInterface>, Ec2Error> {
        let request =
            self.client.describe_network_interfaces().set_filters(Some(filters)).max_results(LARGEST_PAGE);
        let fetch = |token| request.clone().set_next_token(token).send();
        let limiter = &self.describe_interfaces;
        limiter.pages(priority, fetch, |reply| Page::new(reply.network_interfaces, reply.next_token)).await
    }
}
