//! The sandbox's etcd, with snapshots and restores.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Context;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::spawn_blocking;

use crate::api::text;
use crate::processes::{Launch, Running, Supervisor, free_port};
use crate::{tools, waiting};

const DATA_FOLDER: &str = "etcd";
/// `/scratch` in Base64, as etcd's HTTP gateway wants it. The API server's keys are under `/registry`.
const SCRATCH_KEY: &str = "L3NjcmF0Y2g=";

/// All that etcd held at one moment. It can be restored any number of times.
pub struct Snapshot(TempDir);

/// What a restore does to resourceVersions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revisions {
    /// They go on above every earlier one, and a watch from an earlier one is refused, as after
    /// `etcdutl snapshot restore --bump-revision --mark-compacted`. The pinned etcd has no such flags, so
    /// throw-away writes raise the revision, and a compaction follows.
    Bumped,
    /// They go back to the snapshot's. A watch from a later one stays open and shows nothing.
    AsSaved,
}

pub(crate) struct Etcd {
    pub url: String,
    /// The sandbox's, which holds the data folder and the snapshots.
    folder: PathBuf,
    launch: Launch,
    running: Mutex<Option<Arc<Running>>>,
    http: reqwest::Client,
    /// The highest revision that a restore has erased. Clients may remember it.
    highest_erased: AtomicU64,
}

impl Etcd {
    /// Does not wait until it answers.
    pub async fn start(supervisor: &Arc<Supervisor>) -> anyhow::Result<Self> {
        let url = format!("http://127.0.0.1:{}", free_port()?);
        let peer_url = format!("http://127.0.0.1:{}", free_port()?);
        let program = tools::path("etcd").await?;
        let launch = supervisor
            .launch("etcd", program)
            .args(["--unsafe-no-fsync", "--quota-backend-bytes=8000000000"])
            .envs(tools::go_settings())
            // The only member need not wait long to elect itself.
            .args(["--heartbeat-interval=50", "--election-timeout=250"])
            .args(["--logger=zap", "--log-level=warn"])
            .args([
                format!("--data-dir={DATA_FOLDER}"),
                format!("--listen-client-urls={url}"),
                format!("--advertise-client-urls={url}"),
                format!("--listen-peer-urls={peer_url}"),
                format!("--initial-advertise-peer-urls={peer_url}"),
                format!("--initial-cluster=default={peer_url}"),
            ]);
        let http =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(waiting::PATIENCE).build()?;
        let etcd = Self {
            url,
            folder: supervisor.folder.clone(),
            launch,
            running: Mutex::default(),
            http,
            highest_erased: AtomicU64::new(0),
        };
        etcd.spawn()?;
        Ok(etcd)
    }

    pub fn process_id(&self) -> Option<u32> {
        self.running.lock().as_ref().map(|running| running.id())
    }

    fn spawn(&self) -> anyhow::Result<()> {
        let running = self.launch.spawn()?;
        *self.running.lock() = Some(Arc::new(running));
        Ok(())
    }

    /// Copies the data folder while etcd is frozen. etcd recovers from that copy as it does from a crash.
    pub async fn snapshot(&self) -> anyhow::Result<Snapshot> {
        let running = self.running.lock().clone().context("etcd does not run")?;
        let snapshot = tempfile::Builder::new().prefix("snapshot-").tempdir_in(&self.folder)?;
        let data = self.folder.join(DATA_FOLDER);
        let copy = snapshot.path().to_owned();
        spawn_blocking(move || running.while_frozen(|| copy_data(&data, &copy))).await??;
        Ok(Snapshot(snapshot))
    }

    /// The API server must be stopped.
    pub async fn restore(&self, snapshot: &Snapshot, revisions: Revisions) -> anyhow::Result<()> {
        let erased = self.revision().await?;
        self.highest_erased.fetch_max(erased, Ordering::Relaxed);
        *self.running.lock() = None;
        let data = self.folder.join(DATA_FOLDER);
        let copy = snapshot.0.path().to_owned();
        spawn_blocking(move || {
            fs::remove_dir_all(&data)?;
            copy_data(&copy, &data)
        })
        .await??;
        self.spawn()?;
        let restored = waiting::until("etcd", async || self.revision().await.ok()).await;
        let restored = restored.with_context(|| self.launch.log())?;
        if revisions == Revisions::Bumped {
            let lost = self.highest_erased.load(Ordering::Relaxed).saturating_sub(restored);
            self.skip_revisions(lost + 1).await?;
            let bumped = self.revision().await?;
            self.call("compaction", json!({"revision": bumped})).await?;
        }
        Ok(())
    }

    pub async fn skip_revisions(&self, count: u64) -> anyhow::Result<()> {
        for _ in 0..count {
            self.call("put", json!({"key": SCRATCH_KEY})).await?;
        }
        Ok(())
    }

    async fn revision(&self) -> anyhow::Result<u64> {
        let reply = self.call("range", json!({"key": SCRATCH_KEY})).await?;
        text(&reply["header"]["revision"]).parse().context("etcd named no revision")
    }

    async fn call(&self, method: &str, request: Value) -> anyhow::Result<Value> {
        let reply = self.http.post(format!("{}/v3/kv/{method}", self.url)).json(&request).send().await?;
        Ok(reply.error_for_status()?.json().await?)
    }
}

/// Leaves out the empty 64 MB file that etcd keeps ready as its next log.
fn copy_data(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let original = entry.path();
        let copy = to.join(entry.file_name());
        if original.is_dir() {
            copy_data(&original, &copy)?;
        } else if original.extension().is_none_or(|extension| extension != "tmp") {
            fs::copy(&original, &copy)?;
        }
    }
    Ok(())
}
