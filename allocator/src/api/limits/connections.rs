//! The open connections. Each can hold a window of unread data, so their number has a limit.
//!
//! At the limit a new connection is still accepted, or idle ones could lock a reconciler out.
//! Whoever has the most connections loses one instead.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::transport::server::Connected;

use super::caller::Caller;
use super::tally::{Tallies, Tally};

pub const MOST_CONNECTIONS: usize = 128;
/// The most methods that one reconciler calls. Each needs a review.
const REVIEWS_IN_FLIGHT: usize = 4;

/// What the calls on one connection have in common.
pub struct Connection {
    /// Stands in for the caller of a call whose token has not been reviewed.
    pub client: Caller,
    pub review_turns: Arc<Semaphore>,
    /// The client without its port, which all connections from one host have in common.
    host: Caller,
    /// The first user who was let through to the allocator on it.
    user: OnceLock<Caller>,
    last_call: Mutex<Instant>,
    closed: CancellationToken,
}

impl Connection {
    pub fn new(peer: SocketAddr) -> Self {
        Self {
            client: Caller::at(peer),
            review_turns: Arc::new(Semaphore::new(REVIEWS_IN_FLIGHT)),
            host: Caller::at(peer.ip()),
            user: OnceLock::new(),
            last_call: Mutex::new(Instant::now()),
            closed: CancellationToken::new(),
        }
    }

    pub fn note_call(&self) {
        *self.last_call.lock() = Instant::now();
    }

    pub fn note_user(&self, user: &Caller) {
        self.user.get_or_init(|| user.clone());
    }

    fn owner(&self) -> &Caller {
        self.user.get().unwrap_or(&self.host)
    }
}

pub struct Connections {
    open: Vec<Weak<Connection>>,
    tally: Tally,
}

impl Connections {
    pub fn new(tallies: &Tallies) -> Self {
        Self { open: Vec::new(), tally: tallies.of("connections") }
    }

    pub fn add<Io>(&mut self, io: Io, peer: SocketAddr) -> Closable<Io> {
        self.open.retain(|weak| weak.upgrade().is_some_and(|open| !open.closed.is_cancelled()));
        if self.open.len() >= MOST_CONNECTIONS {
            self.close_one();
        }
        let connection = Arc::new(Connection::new(peer));
        self.open.push(Arc::downgrade(&connection));
        let closed = Box::pin(connection.closed.clone().cancelled_owned());
        Closable { io, connection, closed }
    }

    /// Of the connections of whoever has the most, closes the one that has gone longest without a call.
    fn close_one(&self) {
        let mut by_owner = HashMap::<Caller, Vec<Arc<Connection>>>::new();
        for connection in self.open.iter().filter_map(Weak::upgrade) {
            by_owner.entry(connection.owner().clone()).or_default().push(connection);
        }
        let Some(most) = by_owner.into_values().max_by_key(Vec::len) else { return };
        let Some(idlest) = most.iter().min_by_key(|connection| *connection.last_call.lock()) else { return };
        idlest.closed.cancel();
        let owner = idlest.owner();
        self.tally
            .record(&format!("Closed a connection of {owner}, who has the most of {MOST_CONNECTIONS}."));
    }
}

/// A connection's socket, whose reads and writes fail once it has been closed to make room.
pub struct Closable<Io> {
    io: Io,
    connection: Arc<Connection>,
    closed: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl<Io: Unpin> Closable<Io> {
    /// Also has the task woken when the connection is closed.
    fn unless_closed(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut Io>> {
        if self.closed.as_mut().poll(context).is_ready() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(Pin::new(&mut self.io))
    }
}

/// tonic puts this into the extensions of every request on the connection.
impl<Io> Connected for Closable<Io> {
    type ConnectInfo = Arc<Connection>;

    fn connect_info(&self) -> Arc<Connection> {
        self.connection.clone()
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for Closable<Io> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().unless_closed(context)?.poll_read(context, buffer)
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Closable<Io> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().unless_closed(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().unless_closed(context)?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().unless_closed(context)?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().unless_closed(context)?.poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, duplex};
    use tokio::time::{advance, timeout};

    use super::*;

    fn peer(host: u8) -> SocketAddr {
        SocketAddr::from(([127, 0, 0, host], 1))
    }

    fn add_many(connections: &mut Connections, count: usize) -> Vec<Closable<()>> {
        (0..count).map(|_| connections.add((), peer(1))).collect()
    }

    fn is_open(socket: &Closable<()>) -> bool {
        !socket.connection.closed.is_cancelled()
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_connections_closes_only_its_own() {
        let mut connections = Connections::new(&Tallies::default());
        let reconciler = connections.add((), peer(1));
        reconciler.connection.note_user(&Caller::user("reconciler"));
        let other_host = connections.add((), peer(2));
        let flood = add_many(&mut connections, 3 * MOST_CONNECTIONS);
        assert!(is_open(&reconciler));
        assert!(is_open(&other_host));
        assert_eq!(flood.iter().filter(|socket| is_open(socket)).count(), MOST_CONNECTIONS - 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_in_use_outlasts_an_idle_one() {
        let mut connections = Connections::new(&Tallies::default());
        let sockets = add_many(&mut connections, MOST_CONNECTIONS);
        advance(Duration::from_secs(1)).await;
        sockets[0].connection.note_call();
        let _newcomer = connections.add((), peer(1));
        assert!(is_open(&sockets[0]));
        assert!(!is_open(&sockets[1]));
    }

    #[tokio::test(start_paused = true)]
    async fn connections_that_have_ended_make_room() {
        let mut connections = Connections::new(&Tallies::default());
        let first = connections.add((), peer(1));
        for _ in 0..2 {
            drop(add_many(&mut connections, MOST_CONNECTIONS - 1));
        }
        assert!(is_open(&first));
    }

    #[tokio::test(start_paused = true)]
    async fn closing_a_connection_ends_a_read_that_waits() {
        let mut connections = Connections::new(&Tallies::default());
        let (_client, server) = duplex(1);
        let mut socket = connections.add(server, peer(1));
        let reading = tokio::spawn(async move { socket.read_u8().await });
        tokio::task::yield_now().await;
        let _flood = add_many(&mut connections, MOST_CONNECTIONS);
        let read = timeout(Duration::from_secs(1), reading).await.unwrap().unwrap();
        assert_eq!(read.unwrap_err().kind(), io::ErrorKind::ConnectionAborted);
    }
}
