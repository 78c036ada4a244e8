//! etcd, the API server, the scheduler, the controller manager and the stand-in kubelet.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use rcgen::KeyPair;
use serde_json::json;
use tokio::process::Command;
use tokio::sync::Semaphore;

use crate::api::Api;
use crate::etcd::{Etcd, Revisions, Snapshot};
use crate::kubelet::Kubelet;
use crate::names::NAMESPACE;
use crate::processes::{Launch, Running, Supervisor, free_port, output};
use crate::{tools, waiting};

/// Each API server takes a whole core to start. Many at once would starve the other sandboxes of this
/// process until their leaders lost their Leases.
static STARTING: Semaphore = Semaphore::const_new(2);

/// Shared, since an RSA key takes half a second to make in a debug build.
static TOKEN_KEY: LazyLock<String> = LazyLock::new(|| {
    KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).expect("aws-lc makes RSA keys").serialize_pem()
});

/// The node controllers are left out. The stand-in kubelet keeps no Lease, so they would take its
/// nodes for dead.
const CONTROLLERS: &str = "garbagecollector,podgc,deployment,replicaset,statefulset,daemonset,job,cronjob,namespace,\
                           serviceaccount,resourcequota";

/// Which parts run beside etcd and the API server.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Controllers {
    #[default]
    None,
    Scheduler,
    SchedulerAndManager,
}

pub struct ControlPlane {
    pub url: String,
    pub etcd_url: String,
    /// An administrator's.
    pub kubeconfig: PathBuf,
    /// The API server's certificate, which signs itself.
    pub certificate: PathBuf,
    /// Signs ServiceAccount tokens.
    pub token_key: KeyPair,
    supervisor: Arc<Supervisor>,
    api_server: Launch,
    running_api_server: Mutex<Option<Running>>,
    etcd: Etcd,
    controllers: Mutex<Vec<(Launch, Running)>>,
    kubelet: Kubelet,
}

impl ControlPlane {
    pub(crate) async fn start(supervisor: &Arc<Supervisor>, kubelet: Kubelet) -> anyhow::Result<Self> {
        let port = free_port()?;
        let admin_token = format!("{:032x}", fastrand::u128(..));
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let token_key = KeyPair::from_pem(&TOKEN_KEY)?;
        let files = [
            ("apiserver.crt", serving.cert.pem()),
            ("apiserver.key", serving.signing_key.serialize_pem()),
            ("tokens.key", token_key.serialize_pem()),
            ("users.csv", format!("{admin_token},admin,admin,system:masters\n")),
        ];
        for (name, content) in files {
            std::fs::write(supervisor.folder.join(name), content)?;
        }
        let etcd = Etcd::start(supervisor).await?;
        let api_server = supervisor
            .launch("kube-apiserver", tools::path("kube-apiserver").await?)
            .envs(tools::go_settings())
            .args([
                &format!("--etcd-servers={}", etcd.url),
                &format!("--secure-port={port}"),
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=172.20.0.0/16",
                "--tls-cert-file=apiserver.crt",
                "--tls-private-key-file=apiserver.key",
                "--token-auth-file=users.csv",
                "--authorization-mode=RBAC",
                // HostProcess pods need this.
                "--allow-privileged",
                "--service-account-issuer=sandbox",
                "--service-account-key-file=tokens.key",
                "--service-account-signing-key-file=tokens.key",
                "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
                "--disable-admission-plugins=TaintNodesByCondition",
            ]);
        let plane = Self {
            url: format!("https://127.0.0.1:{port}"),
            etcd_url: etcd.url.clone(),
            kubeconfig: supervisor.folder.join("kubeconfig"),
            certificate: supervisor.folder.join("apiserver.crt"),
            token_key,
            supervisor: supervisor.clone(),
            api_server,
            running_api_server: Mutex::default(),
            etcd,
            controllers: Mutex::default(),
            kubelet,
        };
        plane.write_kubeconfig(&plane.kubeconfig, &admin_token)?;
        plane.restart_api_server().await?;
        plane.start_kubelet().await?;
        Ok(plane)
    }

    pub fn write_kubeconfig(&self, path: &Path, token: &str) -> std::io::Result<()> {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "clusters": [{"name": "sandbox", "cluster": {"server": self.url, "certificate-authority": self.certificate}}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
        });
        std::fs::write(path, format!("{config:#}"))
    }

    /// Writes a pod's ServiceAccount files, and returns the variables that name the API server to it.
    pub(crate) fn write_service_account(
        &self,
        folder: &Path,
        token: &str,
    ) -> std::io::Result<[(String, String); 2]> {
        std::fs::create_dir(folder)?;
        std::fs::write(folder.join("token"), token)?;
        std::fs::write(folder.join("namespace"), NAMESPACE)?;
        std::fs::copy(&self.certificate, folder.join("ca.crt"))?;
        let port = self.url.rsplit(':').next().unwrap_or_default();
        let variables = [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", port)];
        Ok(variables.map(|(name, value)| (name.to_owned(), value.to_owned())))
    }

    pub(crate) async fn admin(&self) -> anyhow::Result<Api> {
        let file = Kubeconfig::read_from(&self.kubeconfig)?;
        let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        Ok(Api::new(config.try_into()?))
    }

    /// The ids of its processes that run.
    pub fn process_ids(&self) -> Vec<u32> {
        let mut ids: Vec<_> = self.controllers.lock().iter().map(|(_, running)| running.id()).collect();
        ids.extend(self.running_api_server.lock().as_ref().map(Running::id));
        ids.extend(self.etcd.process_id());
        ids
    }

    /// Kills the API server. [`Self::restart_api_server`] starts it again.
    pub fn stop_api_server(&self) {
        *self.running_api_server.lock() = None;
    }

    /// Kills the API server if it runs, starts it, and waits until it is ready.
    pub async fn restart_api_server(&self) -> anyhow::Result<()> {
        let _turn = STARTING.acquire().await;
        self.stop_api_server();
        self.start_api_server().await
    }

    async fn start_api_server(&self) -> anyhow::Result<()> {
        let api = self.admin().await?;
        let running = self.api_server.spawn()?;
        let is_ready =
            async || api.client.request_text(http::Request::get("/readyz").body(Vec::new()).ok()?).await.ok();
        waiting::until("the API server", is_ready).await.with_context(|| self.api_server.log())?;
        *self.running_api_server.lock() = Some(running);
        Ok(())
    }

    async fn start_kubelet(&self) -> anyhow::Result<()> {
        let api = self.admin().await?;
        self.kubelet.start(api).await
    }

    /// As if every node's kubelet restarted, so that each admits its pods again.
    pub async fn restart_kubelets(&self) -> anyhow::Result<()> {
        self.kubelet.stop().await;
        self.start_kubelet().await
    }

    /// Saves all that etcd holds. Calls to the API server wait for a moment, and none fails.
    pub async fn snapshot(&self) -> anyhow::Result<Snapshot> {
        self.etcd.snapshot().await
    }

    /// Puts etcd back to `snapshot` while Berth keeps running. The rest of the control plane is stopped
    /// meanwhile and starts afresh. Returns once the observer has seen the restored pods.
    pub async fn restore(&self, snapshot: &Snapshot, revisions: Revisions) -> anyhow::Result<()> {
        // Taken first, so that waiting for other sandboxes does not lengthen the outage.
        let _turn = STARTING.acquire().await;
        let controllers: Vec<_> = self.controllers.lock().drain(..).map(|(launch, _)| launch).collect();
        self.stop_api_server();
        self.kubelet.stop().await;
        self.etcd.restore(snapshot, revisions).await?;
        self.kubelet.observer.note_restore();
        self.start_api_server().await?;
        self.start_kubelet().await?;
        controllers.into_iter().try_for_each(|launch| self.start_controller(launch))
    }

    /// Raises the next resourceVersion by `count`, as the other writes of a busy cluster would.
    pub async fn skip_revisions(&self, count: u64) -> anyhow::Result<()> {
        self.etcd.skip_revisions(count).await
    }

    /// Call this once the CRDs are installed. A running garbage collector takes half a minute to
    /// notice a new one.
    pub(crate) async fn start_controllers(&self, which: Controllers) -> anyhow::Result<()> {
        let common = [
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        ];
        let launch =
            async |name| anyhow::Ok(self.supervisor.launch(name, tools::path(name).await?).args(common));
        if which == Controllers::SchedulerAndManager {
            let manager = launch("kube-controller-manager").await?;
            self.start_controller(manager.args([format!("--controllers={CONTROLLERS}")]))?;
        }
        if which != Controllers::None {
            self.start_controller(launch("kube-scheduler").await?)?;
        }
        Ok(())
    }

    fn start_controller(&self, launch: Launch) -> anyhow::Result<()> {
        let running = launch.spawn()?;
        self.controllers.lock().push((launch, running));
        Ok(())
    }

    /// Runs `kubectl` or `helm` as the administrator, and returns what it printed.
    pub async fn run(&self, tool: &'static str, args: &[&str]) -> anyhow::Result<String> {
        let mut command = Command::new(tools::path(tool).await?);
        output(
            command
                .env_clear()
                .env("HOME", &self.supervisor.folder)
                .env("KUBECONFIG", &self.kubeconfig)
                .current_dir(&self.supervisor.folder)
                .args(args),
        )
        .await
    }
}
