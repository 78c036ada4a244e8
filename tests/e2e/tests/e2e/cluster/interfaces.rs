//! Leaked network interfaces, for the tests that need some.

use berth_e2e::Cluster;
use berth_objects::names::INSTANCE_TAG;

pub const OWNED: (&str, &str) = ("eks:eni:owner", "amazon-vpc-cni");

pub fn leak(cluster: &Cluster, instance: &str) -> String {
    cluster.ec2.world().add_detached_interface(&cluster.subnet, &[OWNED, (INSTANCE_TAG, instance)])
}
