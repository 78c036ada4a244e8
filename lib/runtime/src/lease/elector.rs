//! The election itself: wait for the Lease, run the work during each term, and report how the term fares.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::lease::api::watch_for_changes;
use crate::lease::candidate::Candidate;
use crate::lease::gap::GapCheck;
use crate::lease::holding::Holding;
use crate::lease::observer::Continuity;
use crate::lease::term::{Notes, Term};
use crate::process::Process;
use crate::{deployment, kubernetes};

/// A note with this prefix speaks only for the leader that wrote it, so no successor inherits it.
const REPORT_PREFIX: &str = "report.berth.internal/";

pub struct Elector {
    process: Process,
    candidate: Candidate,
    changed: Arc<Notify>,
    leading: Gauge,
    lapses: Counter,
}

/// How one attempt to take the Lease went.
#[allow(clippy::large_enum_variant, reason = "it is returned once an attempt, and never stored")]
enum Attempt {
    Won(Holding),
    HeldByAnother { expiry: Instant },
    Voided,
}

impl Elector {
    /// Starts to follow the Lease named after the process.
    pub fn new(process: &Process) -> Self {
        Self {
            process: process.clone(),
            candidate: Candidate::new(process),
            changed: watch_for_changes(process),
            leading: process.metrics.add("berth_leader", "Whether this replica holds its Lease"),
            lapses: process.metrics.add("berth_lease_lapses", "Times that a late renewal paused the leader"),
        }
    }

    pub fn with_note(mut self, key: &str, value: String) -> Self {
        self.candidate.fixed_notes.insert(key.to_owned(), value);
        self
    }

    /// After a long time without a leader at work, `check` is asked whether no other controller can
    /// have run since a given instant. It is asked again if it fails.
    ///
    /// If it says yes, a lapsed term resumes, and a take-over keeps the notes. If it says no, the term
    /// ends and the notes are dropped. Without a check, a term resumes, and a take-over drops them.
    pub fn with_gap_check<F>(mut self, check: impl Fn(Instant) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<bool>> + Send + 'static,
    {
        self.candidate.gap_check = Some(GapCheck::new(check));
        self
    }

    /// Runs `lead` during each term, and drops it when the term ends. Returns only on shutdown.
    /// Call it once the caches are filled: the process is ready from when it leads or sees a leader.
    pub async fn run(mut self, mut lead: impl AsyncFnMut(Term)) {
        while !self.process.shutdown.is_cancelled() {
            self.serve_term(&mut lead).await;
        }
    }

    /// Runs `work` once no replica leads any more, and then deletes the Lease. It does neither while the
    /// process's Deployment exists.
    pub async fn wind_up(mut self, work: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
        if !deployment::is_gone_soon(&self.process).await? {
            return Ok(());
        }
        tracing::info!("waiting until no replica leads");
        loop {
            if let Some(outcome) = self.serve_term(async |_| work().await).await {
                outcome?;
                tracing::info!("cleaned up, so deleting the Lease");
                return self.candidate.delete().await;
            }
            anyhow::ensure!(!self.process.shutdown.is_cancelled(), "interrupted");
        }
    }

    /// Returns `None` if a shutdown or the loss of the Lease came before `lead` finished.
    async fn serve_term<T>(&mut self, lead: impl AsyncFnOnce(Term) -> T) -> Option<T> {
        let shutdown = self.process.shutdown.clone();
        let exit_lock = self.process.leading.clone();
        let _delays_exit = exit_lock.lock().await;
        let mut holding = shutdown.run_until_cancelled(self.acquire()).await?;
        let term = holding.term.clone();
        tracing::info!(identity = &*self.process.identity, "leading");
        self.process.health.set_ready();
        let mut loss = None;
        let outcome = tokio::select! {
            biased;
            () = shutdown.cancelled() => None,
            () = report_lapses(&term, &self.leading, &self.lapses) => None,
            lost = holding.keep(&mut self.candidate, &self.process.health) => {
                tracing::warn!(cause = lost.cause(), "lost the Lease");
                loss = Some(lost);
                None
            }
            outcome = lead(term.clone()) => Some(outcome),
        };
        term.end();
        self.leading.set(0);
        tracing::info!("no longer leading");
        if let Err(error) = holding.give_up(&mut self.candidate, loss).await {
            tracing::warn!(%error, "the Lease could not be released, and will expire");
        }
        outcome
    }

    async fn acquire(&mut self) -> Holding {
        let heartbeat = self.process.health.heartbeat("election");
        loop {
            heartbeat.beat();
            let mut next_attempt = Instant::now() + self.candidate.timing.renew_every;
            match self.try_acquire().await {
                Ok(Attempt::Won(holding)) => return holding,
                Ok(Attempt::HeldByAnother { expiry }) => next_attempt = next_attempt.min(expiry),
                Ok(Attempt::Voided) => {}
                Err(error) => {
                    tracing::warn!(error = kubernetes::explain_chain(&error), "cannot take the Lease")
                }
            }
            tokio::select! {
                () = sleep_until(next_attempt) => {}
                () = self.changed.notified() => {}
            }
        }
    }

    async fn try_acquire(&mut self) -> anyhow::Result<Attempt> {
        let Some(lease) = self.candidate.read().await? else { return self.take(None, Notes::new()).await };
        // A rolling update stops the leader once this standby is ready. If the standby had not
        // seen the leader at work by then, its take-over would be a cold one.
        if self.candidate.observer.has_seen_a_leader() {
            self.process.health.set_ready();
        }
        if let Some(voiding) = self.candidate.observer.voiding_due() {
            self.candidate.void(lease, voiding).await?;
            return Ok(Attempt::Voided);
        }
        if let Some(expiry) = self.candidate.observer.held_by_another_until(Instant::now()) {
            return Ok(Attempt::HeldByAnother { expiry });
        }
        let notes = self.inherited_notes(&lease).await?;
        self.take(Some(lease), notes).await
    }

    async fn take(&mut self, found: Option<Lease>, mut notes: Notes) -> anyhow::Result<Attempt> {
        notes.extend(self.candidate.fixed_notes.clone());
        let holding = Holding::take(&mut self.candidate, found, notes).await?;
        Ok(Attempt::Won(holding))
    }

    /// The last leader's notes, or none if another controller may have run since.
    async fn inherited_notes(&self, lease: &Lease) -> anyhow::Result<Notes> {
        let mut notes = lease.metadata.annotations.clone().unwrap_or_default();
        notes.retain(|key, _| !key.starts_with(REPORT_PREFIX));
        if notes.is_empty() {
            return Ok(notes);
        }
        let still_hold = match self.candidate.observer.continuity(Instant::now()) {
            Continuity::Unbroken => true,
            Continuity::NoLeaderSeen => false,
            Continuity::GapSince(since) => match &self.candidate.gap_check {
                Some(check) => check.ask(since).await?,
                None => false,
            },
        };
        Ok(if still_hold { notes } else { Notes::new() })
    }
}

/// Shows the term's lapses in the log and the metrics. Never returns.
async fn report_lapses(term: &Term, leading: &Gauge, lapses: &Counter) {
    while term.until_live().await {
        leading.set(1);
        term.until_lapsed_for(Duration::ZERO).await;
        lapses.inc();
        tracing::warn!(cause = "no renewal succeeded in time", "the term has lapsed");
        term.settled().await;
        if !term.is_live() {
            leading.set(0);
        }
        if term.until_live().await {
            tracing::info!("the term is live again");
        }
    }
    pending().await
}
