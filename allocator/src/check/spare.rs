//! Makes sure that the interface to probe is spare. A node's pool could give the probe's address to a pod.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::NetworkInterface;
use berth_objects::node::{NodeFacts, SlimNode};
use berth_pool::{EniId, Slot, VpcId};
use berth_runtime::kubernetes;
use kube::Api;

use super::report::explain;
use crate::ec2::{self, OWNER_TAG};

pub struct Held {
    pub primary: Option<Slot>,
    pub others: Vec<Slot>,
}

impl Held {
    fn by(interface: &NetworkInterface) -> Self {
        let primary = interface.private_ip_address().and_then(|address| address.parse().ok());
        let others = ec2::slots_of(interface).into_iter().filter(|slot| Some(*slot) != primary).collect();
        Self { primary, others }
    }
}

/// Returns what the interface holds. An error says why it must not be probed.
pub async fn inspect(
    client: &Client,
    eni: &EniId,
    vpc: &VpcId,
    kubeconfig: Option<&Path>,
) -> Result<Held, String> {
    let inspection = async {
        let interface = describe(client, eni).await?;
        ensure!(interface.vpc_id() == Some(vpc.as_str()), "{eni} is not in {vpc}");
        if interface.tag_set().iter().any(|tag| tag.key() == Some(OWNER_TAG)) {
            bail!("{eni} has the tag {OWNER_TAG}, so it serves some node's pods");
        }
        ensure!(interface.requester_managed() != Some(true), "{eni} belongs to an AWS service");
        let held = Held::by(&interface);
        if let Some(instance) = interface.attachment().and_then(|attachment| attachment.instance_id()) {
            let unknown = || format!("{eni} is attached to {instance}, which may be a Node");
            if let Some(node) = node_on(instance, kubeconfig).await.with_context(unknown)? {
                bail!("{eni} belongs to the Node {node}");
            }
            // The kubeconfig may be of the wrong cluster, but a managed node always has warm addresses.
            ensure!(held.others.is_empty(), "{eni} has secondary addresses, as another cluster's node would");
        }
        Ok(held)
    };
    let refusal =
        |error| format!("{}. Name a detached ENI that is spare.", kubernetes::explain_chain(&error));
    inspection.await.map_err(refusal)
}

pub async fn describe(client: &Client, eni: &EniId) -> anyhow::Result<NetworkInterface> {
    let reply = client.describe_network_interfaces().network_interface_ids(eni.as_str()).send().await;
    let reply = reply.map_err(|error| anyhow!(explain("DescribeNetworkInterfaces", &error)))?;
    let mut listed = reply.network_interfaces.into_iter().flatten();
    let found = listed.find(|interface| interface.network_interface_id() == Some(eni.as_str()));
    found.with_context(|| format!("EC2 does not show {eni}"))
}

async fn node_on(instance: &str, kubeconfig: Option<&Path>) -> anyhow::Result<Option<String>> {
    let nodes = Api::<SlimNode>::all(kubernetes::connect(kubeconfig).await?);
    let mut found = None;
    let look = |node: SlimNode| {
        let node = NodeFacts::from(node);
        if node.instance_id.as_deref() == Some(instance) {
            found = Some(node.name);
        }
    };
    kubernetes::visit_list(&nodes, Default::default(), look).await?;
    Ok(found)
}
