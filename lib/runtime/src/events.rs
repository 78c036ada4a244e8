//! Kubernetes events, published off the hot path. An event never fails or slows a reconcile.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{backoff, kubernetes};

/// Room for one event per pod of a very large burst. Past it, events are dropped.
const BACKLOG: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
/// Events that are sent together cost less than one wake-up each.
const GATHER_FOR: Duration = Duration::from_millis(200);
const CONCURRENCY: usize = 2;
const ATTEMPTS: u32 = 4;
/// Events expire after an hour, so one that still applies is repeated well before.
pub const REPEAT_AFTER: Duration = Duration::from_secs(600);
/// The API server's limit.
const LONGEST_NOTE: usize = 1024;
/// Leaves room for a suffix within the 253 characters of an event's name.
const LONGEST_SUBJECT: usize = 200;

type Annotations = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<Report>,
    /// The last note for each object and reason, by a hash of the two. Only a repeat of the last
    /// note is held back, so an object's latest event always describes its present state.
    recent: Arc<Mutex<LruCache<u64, LastNote>>>,
}

struct LastNote {
    hash: u64,
    at: Instant,
}

struct Report {
    /// Its key in `Events::recent`. `None` for an event that is published every time.
    key: Option<u64>,
    regarding: ObjectReference,
    kind: &'static str,
    reason: &'static str,
    note: String,
    annotations: Option<Annotations>,
    at: jiff::Timestamp,
}

impl Events {
    pub(crate) fn start(
        client: Client,
        controller: &'static str,
        instance: Arc<str>,
        shutdown: CancellationToken,
    ) -> Self {
        let (queue, reports) = mpsc::channel::<Report>(BACKLOG.get());
        let recent = Arc::new(Mutex::new(LruCache::sparse(BACKLOG)));
        let events = Self { queue, recent: recent.clone() };
        tokio::spawn(async move {
            let deliver = async |report: Report| {
                let key = report.key;
                let is_settled = publish(&client, report.into_event(controller, &instance)).await;
                if is_settled {
                    return;
                }
                // The event may be lost. Forget its note, or the next report of it would be held back.
                if let Some(key) = key {
                    recent.lock().pop(&key);
                }
            };
            stream::unfold(reports, |reports| gather(reports, &shutdown))
                .flat_map(stream::iter)
                .for_each_concurrent(CONCURRENCY, deliver)
                .await;
        });
        events
    }

    pub fn normal(&self, regarding: ObjectReference, reason: &'static str, note: impl Into<String>) {
        self.record(regarding, "Normal", reason, note.into(), None);
    }

    /// A Normal event that is published every time, however like the last it is.
    pub fn each(&self, regarding: ObjectReference, reason: &'static str, note: &str) {
        let at = jiff::Timestamp::now();
        let report = Report {
            key: None,
            regarding,
            kind: "Normal",
            reason,
            note: note.to_owned(),
            annotations: None,
            at,
        };
        _ = self.queue.try_send(report);
    }

    pub fn warning(&self, regarding: ObjectReference, reason: &'static str, note: impl Into<String>) {
        self.record(regarding, "Warning", reason, note.into(), None);
    }

    /// The note is for people, and the annotations are for programs.
    pub fn annotated_warning(
        &self,
        regarding: ObjectReference,
        reason: &'static str,
        note: String,
        annotations: Annotations,
    ) {
        self.record(regarding, "Warning", reason, note, Some(annotations));
    }

    fn record(
        &self,
        regarding: ObjectReference,
        kind: &'static str,
        reason: &'static str,
        mut note: String,
        annotations: Option<Annotations>,
    ) {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let key = hasher.hash_one((&regarding.uid, &regarding.name, reason));
        let note_hash = hasher.hash_one(&note);
        let mut recent = self.recent.lock();
        let is_repeat =
            recent.get(&key).is_some_and(|last| last.hash == note_hash && last.at.elapsed() < REPEAT_AFTER);
        if is_repeat {
            return;
        }
        if kind == "Warning" {
            tracing::warn!(
                kind = regarding.kind,
                namespace = regarding.namespace,
                name = regarding.name,
                reason,
                "{note}"
            );
        }
        note.truncate(note.floor_char_boundary(LONGEST_NOTE));
        let report =
            Report { key: Some(key), regarding, kind, reason, note, annotations, at: jiff::Timestamp::now() };
        let is_queued = self.queue.try_send(report).is_ok();
        if is_queued {
            recent.put(key, LastNote { hash: note_hash, at: Instant::now() });
        }
    }
}

impl Report {
    fn into_event(self, controller: &str, instance: &str) -> Event {
        let subject = self.regarding.name.as_deref().unwrap_or(controller);
        let subject = subject[..subject.floor_char_boundary(LONGEST_SUBJECT)].trim_end_matches(['.', '-']);
        Event {
            metadata: ObjectMeta {
                // A retry sends the same name, so the API server cannot store the event twice.
                name: Some(format!("{subject}.{:016x}", fastrand::u64(..))),
                namespace: self.regarding.namespace.clone().or_else(|| Some("default".to_owned())),
                annotations: self.annotations,
                ..ObjectMeta::default()
            },
            event_time: Some(MicroTime(self.at)),
            reporting_controller: Some(controller.to_owned()),
            reporting_instance: Some(instance.to_owned()),
            action: Some("Reconcile".to_owned()),
            type_: Some(self.kind.to_owned()),
            reason: Some(self.reason.to_owned()),
            note: Some(self.note),
            regarding: Some(self.regarding),
            ..Event::default()
        }
    }
}

/// The next report, and those that follow within a moment of it.
async fn gather(
    mut reports: mpsc::Receiver<Report>,
    shutdown: &CancellationToken,
) -> Option<(Vec<Report>, mpsc::Receiver<Report>)> {
    let mut batch = vec![reports.recv().await?];
    shutdown.run_until_cancelled(tokio::time::sleep(GATHER_FOR)).await;
    batch.extend(std::iter::from_fn(|| reports.try_recv().ok()));
    Some((batch, reports))
}

/// Says whether the event is settled: stored, or rejected in a way that no retry would change.
async fn publish(client: &Client, event: Event) -> bool {
    let api =
        Api::<Event>::namespaced(client.clone(), event.metadata.namespace.as_deref().unwrap_or_default());
    let body = serde_json::to_vec(&event).expect("an event is plain data");
    for attempt in 1..=ATTEMPTS {
        let Err(error) = kubernetes::write(&api, |it| it.create(&PostParams::default(), body.clone())).await
        else {
            return true;
        };
        let is_final = kubernetes::status(&error).is_some_and(|code| code != 429 && code < 500);
        if is_final || attempt == ATTEMPTS {
            tracing::warn!(reason = event.reason, error = kubernetes::explain(&error), "event not published");
            return is_final;
        }
        let asked_for = kubernetes::retry_after(&error).unwrap_or_default();
        tokio::time::sleep(asked_for + backoff::delay(attempt, Duration::from_secs(2))).await;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_note_is_repeated_only_after_another_or_before_it_expires() {
        let (queue, mut reports) = mpsc::channel(8);
        let events = Events { queue, recent: Arc::new(Mutex::new(LruCache::new(BACKLOG))) };
        let say = |note| events.warning(ObjectReference::default(), "Waiting", note);
        for note in ["full", "full", "cooling", "full", "full"] {
            say(note);
        }
        tokio::time::advance(REPEAT_AFTER).await;
        say("full");
        let notes: Vec<_> = std::iter::from_fn(|| Some(reports.try_recv().ok()?.note)).collect();
        assert_eq!(notes, ["full", "cooling", "full", "full"]);
    }

    #[tokio::test(start_paused = true)]
    async fn events_are_gathered_for_a_moment_unless_the_process_is_ending() {
        let (queue, reports) = mpsc::channel(8);
        let events = Events { queue, recent: Arc::new(Mutex::new(LruCache::new(BACKLOG))) };
        let say = || events.each(ObjectReference::default(), "Served", "");
        let shutdown = CancellationToken::new();
        say();
        let say_again = async {
            tokio::time::sleep(GATHER_FOR / 2).await;
            say();
        };
        let (gathered, ()) = tokio::join!(gather(reports, &shutdown), say_again);
        let (batch, reports) = gathered.unwrap();
        assert_eq!(batch.len(), 2);

        shutdown.cancel();
        say();
        let began = Instant::now();
        assert_eq!(gather(reports, &shutdown).await.unwrap().0.len(), 1);
        assert_eq!(began.elapsed(), Duration::ZERO);
    }
}
