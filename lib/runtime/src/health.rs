//! Liveness and readiness.
//!
//! Live means that every work loop still turns. It says nothing of EC2 or the API server, since a
//! restart would mend neither. Ready means that the caches are filled, on a standby too.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A loop beats at least this often, even with nothing to do.
pub const BEAT: Duration = Duration::from_secs(5);
const STALLED_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Health(Arc<State>);

#[derive(Default)]
struct State {
    ready: AtomicBool,
    loops: Mutex<Vec<Heartbeat>>,
}

/// Counts towards liveness until it is dropped.
pub struct Heartbeat {
    name: &'static str,
    last: Arc<Mutex<Instant>>,
}

impl Heartbeat {
    pub fn beat(&self) {
        *self.last.lock() = Instant::now();
    }
}

impl Health {
    pub fn heartbeat(&self, name: &'static str) -> Heartbeat {
        let last = Arc::new(Mutex::new(Instant::now()));
        self.0.loops.lock().push(Heartbeat { name, last: last.clone() });
        Heartbeat { name, last }
    }

    pub fn stalled_loop(&self) -> Option<&'static str> {
        let mut loops = self.0.loops.lock();
        // A loop that has ended has dropped its heartbeat, which leaves only the copy here.
        loops.retain(|heartbeat| Arc::strong_count(&heartbeat.last) > 1);
        let stalled = loops.iter().find(|heartbeat| heartbeat.last.lock().elapsed() > STALLED_AFTER)?;
        Some(stalled.name)
    }

    pub fn set_ready(&self) {
        self.0.ready.store(true, Ordering::Relaxed);
    }

    pub fn is_ready(&self) -> bool {
        self.0.ready.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_stops_turning_fails_liveness_until_it_ends() {
        let health = Health::default();
        let turning = health.heartbeat("turning");
        let stuck = health.heartbeat("stuck");
        tokio::time::advance(STALLED_AFTER * 2).await;
        turning.beat();
        assert_eq!(health.stalled_loop(), Some("stuck"));
        drop(stuck);
        assert_eq!(health.stalled_loop(), None);
    }
}
