//! A TLS listener whose certificate can be replaced while it runs.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::metrics::Metrics;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
const MOST_HANDSHAKES: usize = 256;
const RELOAD_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug)]
struct Reloaded(Mutex<Arc<CertifiedKey>>);

impl ResolvesServerCert for Reloaded {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.lock().clone())
    }
}

/// Whichever certificate a listener serves just now.
#[derive(Clone)]
pub struct Certificate(Arc<Reloaded>);

impl Certificate {
    pub fn expiry(&self) -> Option<Timestamp> {
        let pair = self.0.0.lock().clone();
        let (_, parsed) = x509_parser::parse_x509_certificate(pair.cert.first()?).ok()?;
        Timestamp::from_second(parsed.validity.not_after.timestamp()).ok()
    }

    pub fn export(&self, metrics: &Metrics) {
        let certificate = self.clone();
        let read = move || {
            let expiry = certificate.expiry().and_then(|expiry| usize::try_from(expiry.as_second()).ok());
            Vec::from_iter(expiry.map(|seconds| ([], seconds)))
        };
        let help = "When the certificate that this replica serves expires";
        metrics.derive_by("berth_certificate_expiry_timestamp_seconds", help, [], read);
    }
}

/// The two files, as they were read.
#[derive(Default, PartialEq)]
struct Pem {
    chain: Vec<u8>,
    key: Vec<u8>,
}

impl Pem {
    fn read(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            chain: std::fs::read(folder.join("tls.crt"))?,
            key: std::fs::read(folder.join("tls.key"))?,
        })
    }

    /// Fails unless the key matches the certificate, so a half-replaced pair is never served.
    fn parse(&self) -> anyhow::Result<Arc<CertifiedKey>> {
        let chain = CertificateDer::pem_slice_iter(&self.chain).collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(&self.key)?;
        Ok(Arc::new(CertifiedKey::from_der(chain, key, &default_provider())?))
    }
}

fn load(folder: &Path) -> anyhow::Result<Arc<CertifiedKey>> {
    Pem::read(folder)?.parse()
}

async fn reload(folder: PathBuf, served: Arc<Reloaded>) {
    let mut in_use = Pem::default();
    // Checking a key takes milliseconds, in which no call is answered. So only a changed one is checked.
    let mut load_if_changed = || {
        let found = Pem::read(&folder)?;
        if found != in_use {
            *served.0.lock() = found.parse()?;
            in_use = found;
        }
        anyhow::Ok(())
    };
    let mut was_failing = false;
    loop {
        tokio::time::sleep(RELOAD_EVERY).await;
        match load_if_changed() {
            Ok(()) => was_failing = false,
            Err(error) => {
                if !was_failing {
                    tracing::warn!(%error, ?folder, "the new certificate is unusable; the last good one stays");
                }
                was_failing = true;
            }
        }
    }
}

pub struct TlsListener {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
    certificate: Certificate,
    /// Handshakes run side by side, so that a silent client holds up nobody.
    handshakes: JoinSet<io::Result<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl TlsListener {
    /// Serves `tls.crt` and `tls.key` from `folder`.
    pub fn new(tcp: TcpListener, folder: &Path, protocol: &[u8]) -> anyhow::Result<Self> {
        let pair = load(folder)
            .with_context(|| format!("{} needs a matching tls.crt and tls.key in PEM", folder.display()))?;
        let served = Arc::new(Reloaded(Mutex::new(pair)));
        tokio::spawn(reload(folder.to_owned(), served.clone()));
        let mut config = rustls::ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(served.clone());
        config.alpn_protocols = vec![protocol.to_vec()];
        let certificate = Certificate(served);
        Ok(Self { tcp, acceptor: Arc::new(config).into(), certificate, handshakes: JoinSet::new() })
    }

    pub fn certificate(&self) -> Certificate {
        self.certificate.clone()
    }

    pub fn into_stream(self) -> impl futures::Stream<Item = io::Result<TlsStream<TcpStream>>> {
        futures::stream::unfold(self, |mut listener| async move {
            let (connection, _) = axum::serve::Listener::accept(&mut listener).await;
            Some((Ok(connection), listener))
        })
    }
}

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let has_room = self.handshakes.len() < MOST_HANDSHAKES;
            tokio::select! {
                (tcp, peer) = axum::serve::Listener::accept(&mut self.tcp), if has_room => {
                    _ = tcp.set_nodelay(true);
                    let handshake = timeout(HANDSHAKE_DEADLINE, self.acceptor.accept(tcp));
                    self.handshakes.spawn(async move { Ok((handshake.await??, peer)) });
                }
                Some(done) = self.handshakes.join_next() => match done {
                    Ok(Ok(connection)) => return connection,
                    failed => tracing::debug!(error = ?failed.map(Result::err), "TLS handshake failed"),
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
