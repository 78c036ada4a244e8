//! One replica's dealings with the Lease: each kind of write, with every reply shown to its observer.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Resource;
use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;

use crate::events::Events;
use crate::lease::api::LeaseApi;
use crate::lease::gap::GapCheck;
use crate::lease::observer::{LeaseObserver, News, Voiding};
use crate::lease::snapshot::{LeaseSnapshot, NOBODY};
use crate::lease::term::Notes;
use crate::lease::timing::Timing;
use crate::process::Process;

const ROLLED_BACK: &str = "The Lease went backwards, as it does when etcd or a backup is restored. Its \
                           leader steps down, and the next one starts cold.";

pub struct Candidate {
    pub timing: Timing,
    pub observer: LeaseObserver,
    /// Notes that every write of this replica carries.
    pub fixed_notes: Notes,
    pub gap_check: Option<GapCheck>,
    api: LeaseApi,
    identity: Arc<str>,
    events: Events,
    rollbacks: Counter,
}

impl Candidate {
    pub fn new(process: &Process) -> Self {
        let timing = Timing::from(process.lease_flags);
        Self {
            timing,
            observer: LeaseObserver::new(process.identity.clone(), timing.duration),
            fixed_notes: Notes::new(),
            gap_check: None,
            api: LeaseApi::new(process, timing.call_deadline),
            identity: process.identity.clone(),
            events: process.events.clone(),
            rollbacks: process.metrics.add("berth_lease_rollbacks", "Times that the Lease went backwards"),
        }
    }

    pub async fn read(&mut self) -> anyhow::Result<Option<Lease>> {
        let asked = Instant::now();
        let found = self.api.read().await;
        match &found {
            Ok(Some(lease)) => {
                let news = self.observer.saw(LeaseSnapshot::from(lease), asked, Instant::now());
                if news == News::RolledBack {
                    self.report_rollback(lease.object_ref(&()));
                }
            }
            Ok(None) => {}
            Err(_) => self.observer.read_failed(asked),
        }
        found
    }

    fn report_rollback(&self, lease: ObjectReference) {
        self.rollbacks.inc();
        // A Warning event is logged as well.
        self.events.warning(lease, "LeaseRolledBack", ROLLED_BACK);
    }

    /// Takes the Lease that was found, or else creates one.
    pub async fn take(&mut self, found: Option<Lease>, notes: Notes) -> anyhow::Result<Lease> {
        let transitions =
            found.as_ref().map_or(0, |lease| LeaseSnapshot::from(lease).transitions.saturating_add(1));
        let mut lease = found.unwrap_or_default();
        lease.spec = Some(held_by(&self.identity, transitions, self.timing.duration));
        self.renew(lease, notes).await
    }

    pub async fn renew(&mut self, mut lease: Lease, notes: Notes) -> anyhow::Result<Lease> {
        let renew_time = self.observer.next_renew_time(Timestamp::now());
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(renew_time));
        self.write(lease, notes).await
    }

    /// Clears the holder, so that a standby takes over at once.
    pub async fn vacate(&mut self, mut lease: Lease, notes: Notes) -> anyhow::Result<()> {
        lease.spec.get_or_insert_default().holder_identity = None;
        self.write(lease, notes).await?;
        Ok(())
    }

    pub async fn void(&mut self, mut lease: Lease, voiding: Voiding) -> anyhow::Result<()> {
        lease.spec = Some(held_by(NOBODY, voiding.transitions, voiding.duration));
        self.renew(lease, Notes::new()).await?;
        Ok(())
    }

    pub async fn delete(&self) -> anyhow::Result<()> {
        self.api.delete().await
    }

    async fn write(&mut self, mut lease: Lease, mut notes: Notes) -> anyhow::Result<Lease> {
        notes.extend(self.fixed_notes.clone());
        lease.metadata.annotations = Some(notes);
        let written = self.api.write(lease).await?;
        self.observer.wrote(LeaseSnapshot::from(&written), Instant::now());
        Ok(written)
    }
}

fn held_by(holder: &str, transitions: i32, duration: Duration) -> LeaseSpec {
    LeaseSpec {
        holder_identity: Some(holder.to_owned()),
        // Rounded down, it could let a standby start before this holder stops.
        lease_duration_seconds: Some(duration.as_secs_f64().ceil() as i32),
        acquire_time: Some(MicroTime(Timestamp::now())),
        lease_transitions: Some(transitions),
        ..LeaseSpec::default()
    }
}
