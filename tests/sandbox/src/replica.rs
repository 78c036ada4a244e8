//! One replica of a chart's Deployment, as a local process. Of its arguments only ports, mount
//! paths and the allocator's address are rewritten.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use berth_objects::names::ALLOCATOR;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::api::{Api, items, text};
use crate::binaries::{binary_in, own_binary};
use crate::control_plane::ControlPlane;
use crate::grpc::{self, Grpc};
use crate::image::Image;
use crate::processes::{Launch, Running, Signal, Supervisor, free_port};
use crate::volumes::Volumes;
use crate::waiting;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Replica {
    pub name: String,
    /// Read at each start, so a test can route the replica through a proxy.
    pub kubeconfig: PathBuf,
    /// The name of its binary.
    command: String,
    /// Runs the binary of this build.
    launch: Launch,
    /// The folder of the build to run instead.
    binaries: Mutex<Option<PathBuf>>,
    ports: BTreeMap<String, u16>,
    volumes: Arc<Volumes>,
    api: Api,
    http: reqwest::Client,
    running: Mutex<Option<Arc<Running>>>,
}

/// The replicas of each Deployment, none of them started.
pub(crate) async fn plan(
    manifests: &[Value],
    supervisor: &Arc<Supervisor>,
    control_plane: &ControlPlane,
    api: &Api,
    aws: &[(String, String)],
    image: Option<&Image>,
) -> anyhow::Result<BTreeMap<String, Vec<Replica>>> {
    let mut deployments: Vec<_> = manifests.iter().filter(|it| it["kind"] == "Deployment").collect();
    // The allocator goes first, because the other processes' arguments name its ports.
    deployments.sort_by_key(|deployment| deployment["metadata"]["name"] != ALLOCATOR);
    let http =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(3)).build()?;
    let mut all = BTreeMap::<String, Vec<Replica>>::new();
    for deployment in deployments {
        let process = text(&deployment["metadata"]["name"]);
        let pod = &deployment["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        let command = text(&container["command"][0]);
        let token = api.token(text(&pod["serviceAccountName"]), None).await?;
        for index in 0..deployment["spec"]["replicas"].as_u64().unwrap_or(1) {
            let name = format!("{process}-{index}");
            let folder = supervisor.folder.join(&name);
            let kubeconfig = folder.join("kubeconfig");
            let volumes = Arc::new(Volumes::new(pod, container, &folder));
            std::fs::create_dir(&folder)?;
            control_plane.write_kubeconfig(&kubeconfig, &token)?;
            let launch = if let Some(image) = image {
                let account = folder.join("serviceaccount");
                let api_server = control_plane.write_service_account(&account, &token)?;
                let mounts = volumes.all().chain([(SERVICE_ACCOUNT.to_owned(), account)]);
                image.launch(supervisor, &name, command, mounts)?.envs(api_server)
            } else {
                supervisor
                    .launch(&name, own_binary(command)?)
                    .args([format!("--kubeconfig={}", kubeconfig.display())])
            };
            let mut args = Vec::new();
            let mut ports = BTreeMap::new();
            for arg in items(&container["args"]).map(text) {
                let (flag, value) = arg.split_once('=').unwrap_or((arg, ""));
                if flag == "--allocator" {
                    args.extend(
                        all[ALLOCATOR].iter().map(|it| format!("{flag}=https://{}", it.address("--listen"))),
                    );
                } else if value.strip_prefix(':').is_some_and(|port| port.parse::<u16>().is_ok()) {
                    let port = ports.entry(flag.to_owned()).or_insert(free_port()?);
                    args.push(format!("{flag}=127.0.0.1:{port}"));
                } else if let Some(path) = volumes.locate(value).filter(|_| image.is_none()) {
                    args.push(format!("{flag}={}", path.display()));
                } else {
                    args.push(arg.to_owned());
                }
            }
            let envs = items(&container["env"])
                .map(|it| (text(&it["name"]).to_owned(), text(&it["value"]).to_owned()));
            let credentials = if process == ALLOCATOR { aws.to_vec() } else { Vec::new() };
            let launch = launch.args(args).envs(envs.chain(credentials));

            all.entry(process.to_owned()).or_default().push(Replica {
                name,
                kubeconfig,
                command: command.to_owned(),
                launch,
                binaries: Mutex::default(),
                ports,
                volumes,
                api: api.clone(),
                http: http.clone(),
                running: Mutex::default(),
            });
        }
    }
    Ok(all)
}

impl Replica {
    /// Where it serves what `flag` names, such as `--listen`.
    pub fn address(&self, flag: &str) -> String {
        format!("127.0.0.1:{}", self.ports[flag])
    }

    /// Where a path in its container is on this machine.
    pub fn mounted(&self, path: &str) -> Option<PathBuf> {
        self.volumes.locate(path)
    }

    pub fn ca_file(&self) -> anyhow::Result<PathBuf> {
        self.mounted("/etc/berth/tls/ca.crt").context("this process serves no TLS")
    }

    pub async fn grpc(&self, token: Option<&str>) -> anyhow::Result<Grpc> {
        let ca_file = self.ca_file()?;
        grpc::connect(&self.address("--listen"), &ca_file, token).await
    }

    pub(crate) fn webhook_port(&self) -> Option<u16> {
        self.ports.get("--webhook-bind-address").copied()
    }

    pub(crate) fn volumes(&self) -> Arc<Volumes> {
        self.volumes.clone()
    }

    pub fn process(&self) -> Option<Arc<Running>> {
        self.running.lock().clone()
    }

    /// Runs the build in `folder`, from its next start.
    pub fn use_binaries(&self, folder: impl AsRef<Path>) {
        *self.binaries.lock() = Some(folder.as_ref().to_owned());
    }

    /// The folder that [`Self::use_binaries`] last named.
    pub fn binaries(&self) -> Option<PathBuf> {
        self.binaries.lock().clone()
    }

    /// Starts it unless it has been started, without waiting for it.
    pub async fn spawn(&self) -> anyhow::Result<Arc<Running>> {
        if let Some(running) = self.process() {
            return Ok(running);
        }
        waiting::until(&format!("the Secrets of {}", self.name), async || {
            self.volumes.refresh(&self.api).await.is_ok()
        })
        .await?;
        let launch = match self.binaries() {
            Some(folder) => {
                let program = binary_in(&folder, &self.command)?;
                self.launch.for_build(program).await?
            }
            None => self.launch.clone(),
        };
        let mut slot = self.running.lock();
        let running = Arc::new(launch.spawn()?);
        *slot = Some(running.clone());
        Ok(running)
    }

    /// Starts it unless it has been started, and waits until it is ready.
    pub async fn start(&self) -> anyhow::Result<()> {
        let running = self.spawn().await?;
        let has_settled = async || running.exit_status().is_some() || self.fetch("/readyz").await.is_some();
        waiting::until(&format!("{} to be ready", self.name), has_settled)
            .await
            .with_context(|| self.log())?;
        ensure!(running.exit_status().is_none(), "{} has exited: {}", self.name, self.log());
        Ok(())
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(running) = self.process() {
            running.signal(signal);
        }
    }

    /// Sends `signal`, and waits for the exit.
    pub async fn stop(&self, signal: Signal) -> anyhow::Result<()> {
        let Some(running) = self.running.lock().take() else { return Ok(()) };
        running.signal(signal);
        running.exited().await.map(drop)
    }

    pub fn log(&self) -> String {
        self.launch.log()
    }

    /// The body of a route on its metrics port, if that answers with success.
    pub async fn fetch(&self, route: &str) -> Option<String> {
        let response =
            self.http.get(format!("http://{}{route}", self.address("--metrics-bind-address"))).send().await;
        response.ok()?.error_for_status().ok()?.text().await.ok()
    }

    /// The value of a series, written as it is exposed.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        self.fetch("/metrics")
            .await?
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}

/// Stands in for the webhook's Service, whose cluster IP the API server must not dial.
pub(crate) async fn forward_webhook(listener: TcpListener, mut ports: Vec<u16>) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        fastrand::shuffle(&mut ports);
        let replicas: Vec<_> =
            ports.iter().map(|port| std::net::SocketAddr::from(([127, 0, 0, 1], *port))).collect();
        connections.spawn(async move {
            let mut replica = TcpStream::connect(&replicas[..]).await?;
            client.set_nodelay(true)?;
            replica.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut replica).await
        });
    }
}
