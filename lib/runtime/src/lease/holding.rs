//! Keeping a Lease that this replica has taken: renewing it through lapses, and giving it up.

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::health::Health;
use crate::lease::candidate::Candidate;
use crate::lease::gap::GapCheck;
use crate::lease::observer::Continuity;
use crate::lease::snapshot::LeaseSnapshot;
use crate::lease::term::{Found, Notes, Term};

/// Why a term ended against its leader's will.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    Deleted,
    Taken,
    RolledBack,
    BrokenByGap,
}

impl Loss {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Deleted => "it was deleted",
            Self::Taken => "it was taken",
            Self::RolledBack => "it went backwards",
            Self::BrokenByGap => "another controller may have run while it was not renewed",
        }
    }
}

pub struct Holding {
    pub term: Term,
    lease: Lease,
    /// When the call that returned `lease` was sent. `None` after a write that failed, and may have landed.
    current_at: Option<Instant>,
    /// The gap check, while it runs.
    checking: Option<AbortOnDropHandle<bool>>,
}

/// A lapse that is too long to be over without a check.
struct Gap {
    since: Instant,
    check: GapCheck,
}

impl Holding {
    /// Takes the Lease that was found, or else creates one, and begins a term.
    pub async fn take(candidate: &mut Candidate, found: Option<Lease>, notes: Notes) -> anyhow::Result<Self> {
        let sent = Instant::now();
        let before = found.as_ref().map(|lease| Found {
            was_held: LeaseSnapshot::from(lease).holder.is_some(),
            notes: lease.metadata.annotations.clone().unwrap_or_default(),
        });
        let lease = candidate.take(found, notes.clone()).await?;
        candidate.observer.renewed(sent);
        let mut term = Term::begin(notes, sent, candidate.timing.renew_deadline);
        term.found = before.unwrap_or_default().into();
        Ok(Self { term, lease, current_at: Some(sent), checking: None })
    }

    /// Renews until the Lease is lost.
    pub async fn keep(&mut self, candidate: &mut Candidate, health: &Health) -> Loss {
        let heartbeat = health.heartbeat("renewal");
        let mut notes = self.term.watch_notes();
        let mut last_attempt = self.current_at.unwrap_or_else(Instant::now);
        loop {
            heartbeat.beat();
            // A changed note is written at once, without waiting for the next renewal.
            _ = timeout_at(last_attempt + candidate.timing.renew_every, notes.changed()).await;
            last_attempt = Instant::now();
            if let Err(loss) = self.try_renew(candidate).await {
                return loss;
            }
        }
    }

    /// A call that fails is no loss. It is logged, and the next attempt goes on from there.
    async fn try_renew(&mut self, candidate: &mut Candidate) -> Result<(), Loss> {
        if !self.is_current(candidate) {
            self.read_again(candidate).await?;
        }
        if !self.is_current(candidate) {
            return Ok(());
        }
        let may_act = match gap(candidate) {
            Some(gap) => self.is_harmless(gap, candidate).await?,
            None => true,
        };
        // A slow check must not cost the Lease, so renewals go on meanwhile. They leave the notes out,
        // since a standby that sees a leader at work would trust them.
        let notes = if may_act { self.term.notes() } else { Notes::new() };
        let sent = Instant::now();
        match candidate.renew(self.lease.clone(), notes).await {
            Ok(renewed) => {
                self.lease = renewed;
                self.current_at = Some(sent);
                if may_act {
                    candidate.observer.renewed(sent);
                    self.term.renewed(sent);
                }
                Ok(())
            }
            Err(error) => {
                tracing::warn!(%error, "cannot renew the Lease");
                self.read_again(candidate).await
            }
        }
    }

    /// An old copy is not written back. After a restore, its resourceVersion could name another's write.
    fn is_current(&self, candidate: &Candidate) -> bool {
        self.current_at.is_some_and(|sent| sent.elapsed() < candidate.timing.renew_deadline)
    }

    async fn read_again(&mut self, candidate: &mut Candidate) -> Result<(), Loss> {
        self.current_at = None;
        // The gap has grown since the check began, so its answer would not cover all of it.
        self.checking = None;
        let sent = Instant::now();
        match candidate.read().await {
            Ok(found) => {
                self.lease = self.still_held(found, candidate)?;
                self.current_at = Some(sent);
            }
            Err(error) => tracing::warn!(%error, "cannot read the Lease"),
        }
        Ok(())
    }

    fn still_held(&self, found: Option<Lease>, candidate: &Candidate) -> Result<Lease, Loss> {
        let lease = found.ok_or(Loss::Deleted)?;
        let look = LeaseSnapshot::from(&lease);
        if look.is_voided() || candidate.observer.voiding_due().is_some() {
            return Err(Loss::RolledBack);
        }
        if !look.is_same_term(&LeaseSnapshot::from(&self.lease)) {
            return Err(Loss::Taken);
        }
        Ok(lease)
    }

    /// Starts the gap check unless it runs, and waits a little for it. Returns false if it has no answer yet.
    async fn is_harmless(&mut self, gap: Gap, candidate: &Candidate) -> Result<bool, Loss> {
        let start = move || AbortOnDropHandle::new(tokio::spawn(gap.check.ask_until_answered(gap.since)));
        let checking = self.checking.get_or_insert_with(start);
        let Ok(answer) = timeout(candidate.timing.renew_every, checking).await else { return Ok(false) };
        self.checking = None;
        match answer {
            Ok(true) => Ok(true),
            Ok(false) | Err(_) => Err(Loss::BrokenByGap),
        }
    }

    /// Leaves the Lease as the next leader should find it. `loss` is `None` if the term ended by choice.
    pub async fn give_up(&self, candidate: &mut Candidate, loss: Option<Loss>) -> anyhow::Result<()> {
        if self.try_give_up(candidate, loss).await.is_ok() {
            return Ok(());
        }
        // Our last renewal may have been in flight, and landed between the read and the write.
        self.try_give_up(candidate, loss).await
    }

    async fn try_give_up(&self, candidate: &mut Candidate, loss: Option<Loss>) -> anyhow::Result<()> {
        let Some(lease) = candidate.read().await? else { return Ok(()) };
        if let Some(voiding) = candidate.observer.voiding_due() {
            return candidate.void(lease, voiding).await;
        }
        let Ok(lease) = self.still_held(Some(lease), candidate) else { return Ok(()) };
        if loss.is_some() {
            return candidate.vacate(lease, Notes::new()).await;
        }
        if gap(candidate).is_some() {
            // A standby would take the hand-over for a leader at work, and not check the gap itself.
            return Ok(());
        }
        candidate.vacate(lease, self.term.notes()).await
    }
}

/// A process that has no gap check resumes after a lapse of any length.
fn gap(candidate: &Candidate) -> Option<Gap> {
    let Continuity::GapSince(since) = candidate.observer.continuity(Instant::now()) else { return None };
    let check = candidate.gap_check.clone()?;
    Some(Gap { since, check })
}
