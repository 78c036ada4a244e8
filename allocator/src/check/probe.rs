//! Assigns one address and one /28, gives them back, and compares what EC2 does with what Berth assumes.
//!
//! A signal only cuts the waits short. A mutation is always awaited, and what it got is always given back.

use std::time::Duration;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::operation::RequestId;
use berth_pool::{EniId, Failure, Mode, Slot};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::report::{Report, explain};
use super::spare::{self, Held};
use crate::ec2;

const ASSIGN: &str = "AssignPrivateIpAddresses";
const UNASSIGN: &str = "UnassignPrivateIpAddresses";
const READ_EVERY: Duration = Duration::from_millis(200);
/// One Describe can show a change that the next does not, so this many in a row must agree.
const AGREEING_READS: usize = 8;
/// How long to look for the slot of an Assign that did not name one.
const SEARCH_FOR: Duration = Duration::from_secs(15);
const REPORT_IT: &str = "Please report this output.";

struct LiveCheck<'a> {
    /// Never repeats a call.
    client: &'a Client,
    patient: &'a Client,
    eni: &'a EniId,
    /// What a Describe showed before the probe.
    held: Held,
    staleness: Duration,
    interrupted: CancellationToken,
    report: &'a Report,
}

pub async fn run(
    client: &Client,
    patient: &Client,
    eni: &EniId,
    held: Held,
    staleness: Duration,
    report: &Report,
) {
    let interrupted = match cancelled_by_signals() {
        Ok(interrupted) => interrupted,
        Err(error) => {
            return report.failed("--probe-interface", format_args!("Cannot catch signals: {error}"));
        }
    };
    let probe = LiveCheck { client, patient, eni, held, staleness, interrupted, report };
    let mut added = Vec::new();
    // The address stays while the prefix is assigned, to show whether a reply lists older slots.
    for kind in [Mode::Secondary, Mode::Prefix] {
        if !probe.interrupted.is_cancelled() {
            added.extend(probe.assign(kind).await);
        }
    }
    for slot in added {
        probe.unassign(slot).await;
    }
    if probe.interrupted.is_cancelled() {
        report.failed("--probe-interface", "Interrupted. The lines above show what was given back.");
    }
}

fn cancelled_by_signals() -> std::io::Result<CancellationToken> {
    let token = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut signals = signal(kind)?;
        let token = token.clone();
        tokio::spawn(async move {
            signals.recv().await;
            token.cancel();
        });
    }
    Ok(token)
}

fn words(slots: &[Slot]) -> String {
    format!("[{}]", slots.iter().map(Slot::to_string).collect::<Vec<_>>().join(", "))
}

impl LiveCheck<'_> {
    /// Returns the slot that the interface gained, if it is known.
    async fn assign(&self, kind: Mode) -> Option<Slot> {
        let reply = match ec2::assign(self.client, self.eni, kind, 1).send().await {
            Ok(reply) => reply,
            Err(error) => {
                self.report.call_failed(ASSIGN, &error);
                let may_have_landed = ec2::classify(&error) == Failure::Unknown;
                return if may_have_landed { self.search(kind).await } else { None };
            }
        };
        let listed = ec2::listed_by(&reply);
        let seen = format!("lists {} (request {})", words(&listed), reply.request_id().unwrap_or("unknown"));
        // A lone slot is the new one, even if a stale Describe showed it before.
        let lone = self.sole(&listed, kind, &[]);
        let Some(slot) = lone.or_else(|| self.sole(&listed, kind, &self.held.others)) else {
            let assumed = "Berth assumes that it lists exactly one new slot.";
            self.report.failed(ASSIGN, format_args!("The reply {seen}. {assumed} {REPORT_IT}"));
            return self.search(kind).await;
        };
        let scope = if listed.len() == 1 { "only the new slot" } else { "older slots too" };
        self.report.passed(ASSIGN, format_args!("Got {slot}. The reply {seen}: {scope}."));
        self.measure_lag(slot, true).await;
        Some(slot)
    }

    /// The one slot of this kind that is not `old`. Of several, one may be somebody else's.
    fn sole(&self, slots: &[Slot], kind: Mode, old: &[Slot]) -> Option<Slot> {
        let is_old = |slot: &Slot| Some(*slot) == self.held.primary || old.contains(slot);
        let mut new = slots.iter().filter(|slot| slot.kind() == kind && !is_old(slot));
        new.next().copied().filter(|_| new.next().is_none())
    }

    async fn search(&self, kind: Mode) -> Option<Slot> {
        let began = Instant::now();
        while began.elapsed() < SEARCH_FOR {
            let shown = self.read().await.unwrap_or_default();
            if let Some(slot) = self.sole(&shown, kind, &self.held.others) {
                return Some(slot);
            }
            sleep(READ_EVERY).await;
        }
        let advice = format!("Before the probe it had {}. Unassign any other.", words(&self.held.others));
        self.report.failed("clean-up", format_args!("{} may have gained a slot. {advice}", self.eni));
        None
    }

    async fn read(&self) -> anyhow::Result<Vec<Slot>> {
        Ok(ec2::slots_of(&spare::describe(self.patient, self.eni).await?))
    }

    async fn unassign(&self, slot: Slot) {
        match ec2::unassign(self.patient, self.eni, &[slot]).send().await {
            Ok(reply) => {
                let request = reply.request_id().unwrap_or("unknown");
                self.report.passed(UNASSIGN, format_args!("Gave {slot} back (request {request})."));
            }
            Err(error) => {
                let left = format!("{} may still hold {slot}: unassign it yourself.", self.eni);
                return self.report.failed(UNASSIGN, format_args!("{} {left}", explain(UNASSIGN, &error)));
            }
        }
        self.measure_lag(slot, false).await;
        if !self.interrupted.is_cancelled() {
            self.unassign_again(slot).await;
        }
    }

    /// Berth knows the words for an address. For a prefix it takes any refusal, and lets a Describe settle it.
    async fn unassign_again(&self, slot: Slot) {
        const STEP: &str = "second Unassign";
        let Err(error) = ec2::unassign(self.patient, self.eni, &[slot]).send().await else {
            let assumed = "Berth assumes that it is refused.";
            return self.report.failed(STEP, format_args!("Of {slot}: it succeeded. {assumed} {REPORT_IT}"));
        };
        let seen = format!("Of {slot}: {}", ec2::quote(&error));
        match (ec2::classify(&error), slot.kind()) {
            (Failure::NotAssigned, _) | (Failure::Rejected, Mode::Prefix) => self.report.passed(STEP, seen),
            _ => {
                let assumed = "Berth assumes a refusal that says \"not assigned to interface\".";
                self.report.failed(STEP, format_args!("{seen}. {assumed} {REPORT_IT}"));
            }
        }
    }

    async fn measure_lag(&self, slot: Slot, is_held: bool) {
        const STEP: &str = "Describe lag";
        let change = format!("After {slot} was {}", if is_held { "assigned" } else { "given back" });
        let assumed = format!("Berth assumes at most {}.", humantime::format_duration(self.staleness));
        match self.interrupted.run_until_cancelled(self.lag(slot, is_held)).await {
            Some(Ok(lag)) if lag <= self.staleness => {
                self.report.passed(STEP, format_args!("{change}: {:.1} s. {assumed}", lag.as_secs_f64()));
            }
            Some(Ok(_)) => {
                self.report.failed(STEP, format_args!("{change}: too long. {assumed} {REPORT_IT}"))
            }
            Some(Err(error)) => self.report.failed(STEP, format_args!("{change}: {error}")),
            None => self.report.not_tried(STEP, "Interrupted."),
        }
    }

    /// How long after the change the last stale Describe was sent. It gives up past the assumed staleness.
    async fn lag(&self, slot: Slot, is_held: bool) -> anyhow::Result<Duration> {
        let changed = Instant::now();
        let mut lag = Duration::ZERO;
        let mut agreeing = 0;
        while agreeing < AGREEING_READS && lag <= self.staleness {
            let sent_after = changed.elapsed();
            if self.read().await?.contains(&slot) == is_held {
                agreeing += 1;
            } else {
                agreeing = 0;
                lag = sent_after;
            }
            sleep(READ_EVERY).await;
        }
        Ok(lag)
    }
}
