//! Finds the leading allocator: the one replica whose health service says SERVING.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use berth_runtime::backoff;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::target::Target;
use crate::verdict::{HealthCheck, LeaderChange, judge};

pub const SEARCH_EVERY: Duration = Duration::from_millis(50);
/// A fail-over is over by then. A search that goes on may last for hours, and backs off.
const EAGER_FOR: Duration = Duration::from_secs(30);
const LONGEST_SEARCH_BACKOFF: Duration = Duration::from_secs(1);
/// Only a leader that falls silent needs this, and the default Lease outlasts it. Any other loss fails a call, which starts
/// a search at once.
const CONFIRM_EVERY: Duration = Duration::from_secs(2);
const PROBE_DEADLINE: Duration = Duration::from_millis(500);
const RESOLVE_EVERY: Duration = Duration::from_secs(1);
const COMPLAIN_EVERY: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Leader {
    pub channel: Channel,
    /// Cancelled when this replica stops being the leader. That ends the calls in flight, which a
    /// frozen replica would never answer.
    pub deposed: CancellationToken,
    address: SocketAddr,
}

/// A replica, and what its probe found.
struct Probed {
    address: SocketAddr,
    channel: Channel,
    probe: HealthCheck,
}

pub struct Discovery {
    targets: Vec<Target>,
    ca_file: Option<PathBuf>,
    ca: Option<Vec<u8>>,
    replicas: HashMap<SocketAddr, Channel>,
    leader: watch::Sender<Option<Leader>>,
    /// The latest error, for the warning that no leader is found.
    last_error: String,
}

impl Discovery {
    /// Looks for the leader for as long as the process runs, and at once when `doubt` is notified.
    pub fn start(
        targets: Vec<Target>,
        ca_file: Option<PathBuf>,
        doubt: Arc<Notify>,
    ) -> anyhow::Result<watch::Receiver<Option<Leader>>> {
        let (leader, found) = watch::channel(None);
        let mut discovery =
            Self { targets, ca_file, ca: None, replicas: HashMap::new(), leader, last_error: String::new() };
        discovery.reload_ca()?;
        tokio::spawn(discovery.run(doubt));
        Ok(found)
    }

    async fn run(mut self, doubt: Arc<Notify>) {
        let mut resolve_at = Instant::now();
        let mut complain_at = Instant::now() + COMPLAIN_EVERY;
        let mut leader_seen_at = Instant::now();
        loop {
            if resolve_at <= Instant::now() {
                resolve_at = Instant::now() + RESOLVE_EVERY;
                if let Err(error) = self.resolve().await {
                    self.last_error = format!("{error:#}");
                }
            }
            let leader_answered = self.probe_all().await;
            if leader_answered {
                leader_seen_at = Instant::now();
                complain_at = Instant::now() + COMPLAIN_EVERY;
            } else if complain_at <= Instant::now() {
                complain_at = Instant::now() + COMPLAIN_EVERY;
                tracing::warn!(last_error = self.last_error, "no leading allocator found");
            }
            sleep(search_pause(leader_seen_at.elapsed())).await;
            if leader_answered {
                _ = timeout(CONFIRM_EVERY, doubt.notified()).await;
            }
        }
    }

    fn reload_ca(&mut self) -> anyhow::Result<()> {
        let Some(path) = &self.ca_file else { return Ok(()) };
        let ca =
            std::fs::read(path).with_context(|| format!("cannot read --allocator-ca {}", path.display()))?;
        if self.ca.as_ref() != Some(&ca) {
            self.ca = Some(ca);
            // Each channel trusts the CA that it was made with, so all must be made again.
            self.replicas.clear();
        }
        Ok(())
    }

    /// On failure the known replicas stay: a DNS outage must not stop pods from being served.
    async fn resolve(&mut self) -> anyhow::Result<()> {
        self.reload_ca()?;
        let mut found = Vec::new();
        for target in &self.targets {
            let lookup = timeout(RESOLVE_EVERY, tokio::net::lookup_host((target.host.as_str(), target.port)));
            let addresses = lookup.await?.with_context(|| format!("cannot resolve {}", target.host))?;
            for address in addresses {
                // Plain text must not leave the machine, even if `localhost` resolves to another.
                if !target.uses_tls && !address.ip().is_loopback() {
                    continue;
                }
                if !self.replicas.contains_key(&address) {
                    self.replicas.insert(address, self.channel(target, address)?);
                }
                found.push(address);
            }
        }
        self.replicas.retain(|address, _| found.contains(address));
        Ok(())
    }

    fn channel(&self, target: &Target, address: SocketAddr) -> anyhow::Result<Channel> {
        let scheme = if target.uses_tls { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))?
            .connect_timeout(Duration::from_secs(2))
            .http2_keep_alive_interval(Duration::from_secs(5))
            .keep_alive_timeout(Duration::from_secs(5));
        if let Some(ca) = &self.ca {
            let tls =
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)).domain_name(&target.host);
            endpoint = endpoint.tls_config(tls)?;
        }
        Ok(endpoint.connect_lazy())
    }

    /// Probes the replicas side by side until one says that it leads. Says whether one did.
    async fn probe_all(&mut self) -> bool {
        let current = self.leader.borrow().as_ref().map(|leader| leader.address);
        let mut probes = FuturesUnordered::new();
        for (address, channel) in &self.replicas {
            probes.push(probe_replica(*address, channel.clone()));
        }
        while let Some(Probed { address, channel, probe }) = probes.next().await {
            if let HealthCheck::Unreachable(error) = &probe {
                self.last_error = format!("{address}: {error}");
            }
            match judge(current, address, &probe) {
                LeaderChange::Keep => {}
                LeaderChange::Depose => self.replace_leader(None),
                LeaderChange::Confirm => {
                    self.refresh_channel(channel);
                    return true;
                }
                LeaderChange::Replace => {
                    tracing::info!(%address, "found the leading allocator");
                    self.replace_leader(Some(Leader { channel, deposed: CancellationToken::new(), address }));
                    return true;
                }
            }
        }
        false
    }

    /// After a change of CA, the same leader is reached through a new channel.
    fn refresh_channel(&self, channel: Channel) {
        self.leader.send_modify(|leader| {
            if let Some(leader) = leader {
                leader.channel = channel;
            }
        });
    }

    fn replace_leader(&self, leader: Option<Leader>) {
        let previous = self.leader.send_replace(leader);
        if let Some(previous) = previous {
            previous.deposed.cancel();
        }
    }
}

fn search_pause(without_leader: Duration) -> Duration {
    if without_leader < EAGER_FOR { SEARCH_EVERY } else { backoff::jittered(LONGEST_SEARCH_BACKOFF) }
}

async fn probe_replica(address: SocketAddr, channel: Channel) -> Probed {
    let request = HealthCheckRequest { service: berth_proto::SERVICE.to_owned() };
    let mut client = HealthClient::new(channel.clone());
    let probe = match timeout(PROBE_DEADLINE, client.check(request)).await {
        Ok(Ok(reply)) if reply.get_ref().status() == ServingStatus::Serving => HealthCheck::Leads,
        Ok(Ok(_)) => HealthCheck::Follows,
        Ok(Err(status)) => HealthCheck::Unreachable(format!("{:#}", anyhow::Error::from(status))),
        Err(_) => HealthCheck::Silent,
    };
    Probed { address, channel, probe }
}
