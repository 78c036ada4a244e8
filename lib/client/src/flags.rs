//! The flags that say where the allocator is, and how to talk to it.

use std::path::PathBuf;

use anyhow::ensure;

use crate::target::Target;

#[derive(Debug, clap::Args)]
pub struct AllocatorFlags {
    /// The allocator's https://HOST:PORT. Every address of its host is tried. May be repeated
    #[arg(long = "allocator", value_name = "URL", required = true)]
    pub(super) urls: Vec<Target>,

    /// Talk to the allocator without TLS or a token, on loopback only
    #[arg(long, conflicts_with_all = ["allocator_ca", "allocator_token"])]
    insecure_loopback: bool,

    /// CA certificates that the allocator's certificate is checked against. Required unless insecure
    #[arg(long, value_name = "FILE")]
    pub(super) allocator_ca: Option<PathBuf>,

    /// ServiceAccount token with the audience berth.internal/allocator. Required unless insecure
    #[arg(long, value_name = "FILE")]
    pub(super) allocator_token: Option<PathBuf>,
}

impl AllocatorFlags {
    /// Fails if the flags do not fit together.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        for target in &self.urls {
            target.check(self.insecure_loopback)?;
        }
        let has_credentials = self.allocator_ca.is_some() && self.allocator_token.is_some();
        ensure!(
            self.insecure_loopback || has_credentials,
            "pass --allocator-ca and --allocator-token, or --insecure-loopback"
        );
        Ok(())
    }
}
