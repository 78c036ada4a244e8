//! The ServiceAccount token with which a reconciler proves itself to the allocator.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::metadata::AsciiMetadataValue;

/// The kubelet replaces a projected token long before it expires, so one this old is still good.
const REREAD_AFTER: Duration = Duration::from_secs(10);

pub struct Token {
    path: PathBuf,
    cached: Mutex<Option<Cached>>,
}

struct Cached {
    header: AsciiMetadataValue,
    read_at: Instant,
}

impl Token {
    /// Fails if the file cannot be read now, so that a wrong path shows at start-up.
    pub fn open(path: PathBuf) -> anyhow::Result<Self> {
        let token = Self { path, cached: Mutex::new(None) };
        token.header()?;
        Ok(token)
    }

    /// The value of the `authorization` header.
    pub fn header(&self) -> anyhow::Result<AsciiMetadataValue> {
        let mut cached = self.cached.lock();
        if let Some(cached) = &*cached
            && cached.read_at.elapsed() < REREAD_AFTER
        {
            return Ok(cached.header.clone());
        }
        let token = std::fs::read_to_string(&self.path)
            .with_context(|| format!("cannot read --allocator-token {}", self.path.display()))?;
        let mut header: AsciiMetadataValue = format!("Bearer {}", token.trim()).parse()?;
        header.set_sensitive(true);
        *cached = Some(Cached { header: header.clone(), read_at: Instant::now() });
        Ok(header)
    }

    /// Makes the next call read the file again.
    pub fn forget(&self) {
        *self.cached.lock() = None;
    }
}
