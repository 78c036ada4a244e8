//! A term: when a leader may act, and the notes that it leaves on the Lease.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// What a leader leaves on the Lease for others to read.
pub type Notes = BTreeMap<String, String>;

/// What the Lease said just before a term began.
#[derive(Default)]
pub(super) struct Found {
    pub was_held: bool,
    pub notes: Notes,
}

/// One replica's time as holder of a Lease. It lapses while renewals are late, and is live again
/// when one succeeds. Work keeps its memory through a lapse, but must not act.
#[derive(Clone)]
pub struct Term {
    renew_deadline: Duration,
    pub(super) found: Arc<Found>,
    live_until: watch::Sender<Instant>,
    ended: CancellationToken,
    notes: watch::Sender<Notes>,
}

impl Term {
    /// `sent` is when the write that took the Lease was sent.
    pub(crate) fn begin(notes: Notes, sent: Instant, renew_deadline: Duration) -> Self {
        Self {
            renew_deadline,
            found: Arc::default(),
            live_until: watch::Sender::new(sent + renew_deadline),
            ended: CancellationToken::new(),
            notes: watch::Sender::new(notes),
        }
    }

    /// Whether the Lease named a holder when this term began. Its last leader then did not give it up:
    /// it crashed, or the Lease is from a restore of etcd.
    pub fn found_lease_held(&self) -> bool {
        self.found.was_held
    }

    /// Whether the Lease had this note when the term began, even if the term did not inherit it.
    pub fn found_note(&self, key: &str) -> bool {
        self.found.notes.contains_key(key)
    }

    pub(crate) fn renewed(&self, sent: Instant) {
        self.live_until.send_replace(sent + self.renew_deadline);
    }

    pub(crate) fn end(&self) {
        self.ended.cancel();
    }

    /// Whether this replica may act at this instant. It reads the clock, so it is right even just
    /// after the process was frozen, when no timer has fired yet.
    pub fn is_live(&self) -> bool {
        !self.ended.is_cancelled() && Instant::now() < *self.live_until.borrow()
    }

    /// Waits out a lapse. Returns false once the term has ended.
    pub async fn until_live(&self) -> bool {
        let mut renewals = self.live_until.subscribe();
        while !self.is_live() {
            if self.ended.run_until_cancelled(renewals.changed()).await.is_none() {
                return false;
            }
        }
        true
    }

    /// Returns once a lapse has lasted for half the renew deadline, or the term has ended. A leader
    /// whose calls are only slow has shorter lapses.
    pub async fn until_cut_off(&self) {
        self.until_lapsed_for(self.renew_deadline / 2).await;
    }

    /// Waits out a lapse, but only until the leader counts as cut off.
    pub async fn settled(&self) {
        tokio::select! {
            biased;
            _ = self.until_live() => {}
            () = self.until_cut_off() => {}
        }
    }

    /// Also returns if the term has ended.
    pub(super) async fn until_lapsed_for(&self, length: Duration) {
        while !self.ended.is_cancelled() {
            let due = *self.live_until.borrow() + length;
            if due <= Instant::now() {
                return;
            }
            self.ended.run_until_cancelled(sleep_until(due)).await;
        }
    }

    /// Cancelled when the term ends.
    pub fn scope(&self) -> CancellationToken {
        self.ended.child_token()
    }

    /// A term starts with the last one's notes, unless another controller may have run between them.
    pub fn note(&self, key: &str) -> Option<String> {
        self.notes.borrow().get(key).cloned()
    }

    /// Sets the note, or removes it if `value` is `None`.
    pub fn set_note(&self, key: &str, value: Option<String>) {
        self.notes.send_modify(|notes| {
            if let Some(value) = value {
                notes.insert(key.to_owned(), value);
            } else {
                notes.remove(key);
            }
        });
    }

    pub(super) fn notes(&self) -> Notes {
        self.notes.borrow().clone()
    }

    pub(super) fn watch_notes(&self) -> watch::Receiver<Notes> {
        self.notes.subscribe()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{advance, sleep};

    use super::*;

    const RENEW_DEADLINE: Duration = Duration::from_secs(6);

    async fn lapsed_term() -> Term {
        let term = Term::begin(Notes::new(), Instant::now(), RENEW_DEADLINE);
        advance(RENEW_DEADLINE).await;
        assert!(!term.is_live());
        term
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_renewal_ends_a_lapse() {
        let term = lapsed_term().await;
        let began = Instant::now();
        let renewing = async {
            sleep(Duration::from_secs(1)).await;
            // One whose reply took longer than the deadline does not.
            term.renewed(began - RENEW_DEADLINE);
            sleep(Duration::from_secs(1)).await;
            term.renewed(Instant::now());
        };
        let waiting = async {
            assert!(term.until_live().await);
            assert_eq!(began.elapsed().as_secs(), 2);
        };
        tokio::join!(renewing, waiting);
    }

    #[tokio::test(start_paused = true)]
    async fn no_renewal_revives_a_term_that_has_ended() {
        let term = lapsed_term().await;
        term.end();
        term.renewed(Instant::now());
        assert!(!term.until_live().await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lapse_is_waited_for_only_until_half_the_deadline_has_passed() {
        let term = lapsed_term().await;
        let began = Instant::now();
        term.settled().await;
        term.settled().await;
        assert_eq!(began.elapsed().as_secs(), 3);
    }
}
