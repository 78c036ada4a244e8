//! `berth-allocator check`: finds out, with no Berth running, whether EC2 and IAM are as Berth needs them.

mod probe;
mod report;
mod rights;
mod spare;

use std::path::Path;
use std::process::ExitCode;

use aws_config::retry::RetryConfig;
use aws_sdk_ec2::Client;
use aws_sdk_ec2::config::ProvideCredentials;
use berth_runtime::process::VERSION;
use tokio::time::timeout;

use crate::ec2::Access;
use crate::flags::{AwsFlags, CheckFlags};
use report::Report;

const CREDENTIALS: &str = "credentials";
const MUTATIONS: [&str; 2] = ["AssignPrivateIpAddresses", "UnassignPrivateIpAddresses"];

#[tokio::main(flavor = "current_thread")]
pub async fn check(flags: &CheckFlags, aws: &AwsFlags, kubeconfig: Option<&Path>) -> ExitCode {
    let report = Report::begin(format_args!("berth-allocator {VERSION} check"));
    let Some(client) = connect(aws, &report).await else {
        for step in rights::STEPS.into_iter().chain(MUTATIONS) {
            report.not_tried(step, "It needs a region and credentials.");
        }
        return report.exit_code();
    };
    rights::try_all(&patient(&client), flags, &report).await;
    let Some(eni) = &flags.probe_interface else {
        for action in MUTATIONS {
            report.not_tried(action, "It has no DryRun. To try it, name a spare ENI with --probe-interface.");
        }
        return report.exit_code();
    };
    match spare::inspect(&patient(&client), eni, &flags.vpc_id, kubeconfig).await {
        Ok(held) => {
            probe::run(&client, &patient(&client), eni, held, flags.describe_staleness, &report).await
        }
        Err(refusal) => report.failed("--probe-interface", refusal),
    }
    report.exit_code()
}

async fn connect(aws: &AwsFlags, report: &Report) -> Option<Client> {
    let Access { client, credentials } = match Access::load(aws).await {
        Ok(access) => access,
        Err(error) => {
            report.failed("region", error);
            report.not_tried(CREDENTIALS, "It needs a region.");
            return None;
        }
    };
    report.passed("region", client.config().region().map_or("", AsRef::as_ref));
    let fetch = async || {
        let provider = credentials.as_ref().ok_or_else(|| anyhow::anyhow!("the SDK has no provider"))?;
        anyhow::Ok(timeout(aws.ec2_timeout, provider.provide_credentials()).await??)
    };
    if let Err(error) = fetch().await {
        let remedy = "Give the allocator a role by Pod Identity, IRSA or its node's instance profile. \
                      With --role-arn, check that role's trust policy.";
        report.failed(CREDENTIALS, format_args!("{error:#}. {remedy}"));
        return None;
    }
    report.passed(CREDENTIALS, "The SDK found some. The calls below show whether EC2 accepts them.");
    Some(client)
}

/// For calls that are safe to repeat, so that a busy account does not fail the check.
fn patient(client: &Client) -> Client {
    Client::from_conf(client.config().to_builder().retry_config(RetryConfig::standard()).build())
}
