//! The controllers that are measured, and their settings.

use std::path::PathBuf;

use anyhow::Context;
use berth_ec2_sim::VPC;
use berth_sandbox::processes::Launch;
use berth_sandbox::{CLUSTER, Sandbox};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The slots of a c5.4xlarge's interface. A tuned contender has this as its `minimum-ip-target`.
pub const SLOTS: usize = 29;

/// With its own limits on calls to the API server, the reference would wait for itself.
const LIFTED_CLIENT_LIMITS: [&str; 3] =
    ["--apiserver-qps=10000", "--apiserver-burst=10000", "--user-client-qps=0"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Berth,
    Reference,
    TunedBerth,
    TunedReference,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Berth => "Berth",
            Self::Reference => "Reference",
            Self::TunedBerth => "Berth, tuned",
            Self::TunedReference => "Reference, tuned",
        }
    }

    pub fn is_berth(self) -> bool {
        matches!(self, Self::Berth | Self::TunedBerth)
    }

    /// Whether it fills each interface before any pod arrives.
    pub fn is_tuned(self) -> bool {
        matches!(self, Self::TunedBerth | Self::TunedReference)
    }

    /// The reference with the same targets.
    pub fn rival(self) -> Self {
        if self.is_tuned() { Self::TunedReference } else { Self::Reference }
    }
}

/// A contender, and what it takes to start it.
pub struct Entrant {
    pub contender: Contender,
    pub reference_binary: Option<PathBuf>,
}

impl Entrant {
    /// Gives the reference what it needs, and returns how to start it. The sandbox starts Berth.
    pub async fn install(&self, sandbox: &Sandbox, prefixes: bool) -> anyhow::Result<Option<Launch>> {
        if self.contender.is_berth() {
            return Ok(None);
        }
        let binary = self.reference_binary.as_ref().context("the reference needs --reference")?;
        let mut data =
            json!({"enable-windows-ipam": "true", "enable-windows-prefix-delegation": prefixes.to_string()});
        if self.contender.is_tuned() {
            data["minimum-ip-target"] = json!(SLOTS.to_string());
            data["warm-ip-target"] = json!("3");
        }
        let config_map = json!({"metadata": {"name": "amazon-vpc-cni"}, "data": data});
        sandbox.api.create("/api/v1/namespaces/kube-system/configmaps", &config_map).await?;
        let folder = sandbox.folder().join("k8s-webhook-server/serving-certs");
        let pair = rcgen::generate_simple_self_signed([])?;
        std::fs::create_dir_all(&folder)?;
        std::fs::write(folder.join("tls.crt"), pair.cert.pem())?;
        std::fs::write(folder.join("tls.key"), pair.signing_key.serialize_pem())?;
        let args = [
            format!("--kubeconfig={}", sandbox.control_plane.kubeconfig.display()),
            format!("--cluster-name={CLUSTER}"),
            format!("--vpc-id={VPC}"),
            format!("--metrics-bind-address={}", Sandbox::free_address()?),
            format!("--introspect-bind-addr={}", Sandbox::free_address()?),
            "--enable-windows-prefix-delegation".to_owned(),
        ];
        // The reference does not start without instance metadata. The sandbox points that at the simulator.
        let envs = [
            ("AWS_EC2_METADATA_DISABLED", "false".to_owned()),
            ("TMPDIR", sandbox.folder().display().to_string()),
        ];
        let launch = sandbox.launch("reference", binary.clone()).args(args).args(LIFTED_CLIENT_LIMITS);
        Ok(Some(launch.envs(envs.map(|(name, value)| (name.to_owned(), value)))))
    }
}
