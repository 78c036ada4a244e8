//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use berth_pool::{EniId, PerSubnet, SubnetId, Timing, VpcId};
use berth_runtime::flags::{
    CommonFlags, Format, LeaseFlags, bind_address, duration, format, interval, switch,
};
use clap::ArgAction;

use crate::quota::Quota;

/// What AWS asks a subnet to keep free for a load balancer.
const DEFAULT_RESERVE: usize = 8;

/// Owns the address pools of Windows nodes, and makes every EC2 call.
#[derive(Debug, clap::Parser)]
#[command(name = "berth-allocator", version, subcommand_negates_reqs = true)]
pub struct Flags {
    #[command(flatten)]
    pub common: CommonFlags,
    #[command(flatten)]
    pub lease: LeaseFlags,
    #[command(flatten)]
    pub aws: AwsFlags,
    #[command(flatten)]
    pub serve: Option<ServeFlags>,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Wait until no allocator runs, then delete every NodeAddressPool. EC2 is not touched
    RemoveLedgers,
    /// Try the credentials, the region, the VPC and IAM. Without --probe-interface, nothing is changed
    Check(CheckFlags),
    /// Show how full each subnet of a VPC is, and who holds its addresses. It needs no cluster, and changes nothing
    Survey(SurveyFlags),
}

#[derive(Debug, clap::Args)]
pub struct AwsFlags {
    /// AWS region [default: the SDK's, such as $AWS_REGION]
    #[arg(long, global = true, value_name = "REGION")]
    pub(crate) aws_region: Option<String>,

    /// IAM role to assume for all EC2 calls
    #[arg(long, global = true, value_name = "ARN")]
    pub(crate) role_arn: Option<String>,

    /// The deadline of each EC2 call
    #[arg(long, global = true, default_value = "10s", value_name = "DURATION", value_parser = interval)]
    pub(crate) ec2_timeout: Duration,
}

#[derive(Debug, clap::Args)]
pub struct SurveyFlags {
    /// The VPC whose subnets to show
    #[arg(long, value_name = "ID")]
    pub(crate) vpc_id: VpcId,

    /// A table for people, or JSON for scripts
    #[arg(long, short, default_value = "table", value_name = "FORMAT", value_parser = format)]
    pub(crate) output: Format,

    /// An EC2 action's budget, such as DescribeNetworkInterfaces=20/5. May be repeated
    #[arg(long, value_name = "ACTION=BURST/RATE")]
    pub(crate) ec2_quota: Vec<Quota>,
}

#[derive(Debug, clap::Args)]
pub struct CheckFlags {
    /// The cluster's name, as in the tags of its network interfaces
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    pub(crate) cluster_name: String,

    /// The cluster's VPC
    #[arg(long, value_name = "ID")]
    pub(crate) vpc_id: VpcId,

    /// A spare network interface, on which to assign and give back one address and one /28
    #[arg(long, value_name = "ENI")]
    pub(crate) probe_interface: Option<EniId>,

    /// How long the probe waits for a Describe to show a change
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration)]
    pub(crate) describe_staleness: Duration,
}

#[derive(Debug, clap::Args)]
pub struct ServeFlags {
    /// The cluster's name, as in the tags of its network interfaces
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    pub cluster_name: String,

    /// The cluster's VPC. Berth changes nothing outside it
    #[arg(long, value_name = "ID")]
    pub vpc_id: VpcId,

    /// Serve the gRPC API here
    #[arg(long, value_name = "HOST:PORT", value_parser = bind_address)]
    pub listen: SocketAddr,

    /// Serve without TLS or authentication, on loopback only
    #[arg(long, conflicts_with = "tls_cert_dir")]
    pub insecure_loopback: bool,

    /// Folder with tls.crt and tls.key, which are reloaded when they change. Required unless insecure
    #[arg(long, value_name = "DIR", required_unless_present = "insecure_loopback")]
    pub tls_cert_dir: Option<PathBuf>,

    /// How long a freed address rests before it is reused or given back
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = duration)]
    pub cooldown: Duration,

    /// How long addresses beyond the targets are kept. A busy node keeps some for longer
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = duration)]
    pub release_delay: Duration,

    /// How often every pool is compared with EC2
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = interval)]
    pub resync_interval: Duration,

    /// In prefix mode, take single addresses while the subnet has no free /28
    #[arg(long, default_value = "true", value_name = "BOOL", action = ArgAction::Set, value_parser = switch)]
    pub prefix_fallback: bool,

    /// Free addresses that only a waiting pod may take, in every subnet or in one. May be repeated [default: 8]
    #[arg(long, value_name = "[SUBNET=]COUNT", allow_negative_numbers = true)]
    subnet_reserve: Vec<SubnetCount>,

    /// Free addresses that not even a waiting pod may take, in every subnet or in one. May be repeated [default: 0]
    #[arg(long, value_name = "[SUBNET=]COUNT", allow_negative_numbers = true)]
    subnet_floor: Vec<SubnetCount>,

    /// How often to find out who holds the addresses of each subnet that has a pool
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = interval)]
    pub survey_interval: Duration,

    /// An EC2 action's budget, such as AssignPrivateIpAddresses=500/50. May be repeated
    #[arg(long, value_name = "ACTION=BURST/RATE")]
    pub ec2_quota: Vec<Quota>,

    /// Serve the VPC resource controller's introspection routes here, without authentication
    #[arg(long, value_name = "HOST:PORT", value_parser = bind_address)]
    pub introspect_bind_addr: Option<SocketAddr>,

    /// How far a Describe may lag behind EC2's writes. Lowering it weakens the guarantees
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration)]
    pub describe_staleness: Duration,

    /// How often to look for leaked network interfaces
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = interval)]
    pub sweep_interval: Duration,

    /// The most network interfaces that one sweep deletes
    #[arg(long, default_value_t = 100, value_name = "COUNT")]
    pub sweep_limit: usize,

    /// Log what the sweep would delete, and delete nothing
    #[arg(long)]
    pub sweep_dry_run: bool,
}

impl ServeFlags {
    pub fn reserves(&self) -> PerSubnet {
        per_subnet(DEFAULT_RESERVE, &self.subnet_reserve)
    }

    pub fn floors(&self) -> PerSubnet {
        per_subnet(0, &self.subnet_floor)
    }

    pub fn timing(&self) -> Timing {
        Timing {
            cooldown: self.cooldown,
            release_delay: self.release_delay,
            staleness: self.describe_staleness,
        }
    }
}

#[derive(Clone, Debug)]
struct SubnetCount {
    subnet: Option<SubnetId>,
    /// The largest subnet is a /16.
    count: u16,
}

impl FromStr for SubnetCount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (subnet, count) =
            text.split_once('=').map_or((None, text), |(subnet, count)| (Some(subnet), count));
        Ok(Self {
            subnet: subnet
                .map(str::parse)
                .transpose()
                .map_err(|problem| format!("{problem} before the ="))?,
            count: count.trim().parse().or(Err("expected a number of addresses, from 0 to 65535"))?,
        })
    }
}

/// The last one wins, for every subnet and for each.
fn per_subnet(default: usize, given: &[SubnetCount]) -> PerSubnet {
    let mut counts = PerSubnet::all(default);
    for SubnetCount { subnet, count } in given.iter().cloned() {
        match subnet {
            Some(subnet) => _ = counts.exceptions.insert(subnet, count.into()),
            None => counts.default = count.into(),
        }
    }
    counts
}

/// Tags are case-sensitive, so the case is kept.
fn cluster_name(text: &str) -> Result<String, &'static str> {
    // What fits in a tag key after "kubernetes.io/cluster/".
    const LONGEST: usize = 106;
    let name = text.trim();
    if !(1..=LONGEST).contains(&name.chars().count()) {
        return Err("expected 1 to 106 characters");
    }
    Ok(name.to_owned())
}
