//! The loop that lists objects, watches them from the list's version, and lists again when it must.
//!
//! A restore of etcd stops the API server, so every outage is followed by a list. Until the outage ends only
//! the watch is retried, since that is the cheaper call.

use std::fmt::Debug;
use std::io::ErrorKind;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{AsyncBufRead, AsyncBufReadExt, StreamExt};
use kube::api::{ListParams, Request, WatchEvent, WatchParams};
use kube::runtime::watcher::{Config, Error};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::backoff::{Backoff, Failure};
use crate::decode::{Item, Unreadable};
use crate::kubernetes::{self, Lister, Listing, WATCH_SECONDS};
use crate::mirror::errors::{CAPS, delay_after, is_throttling, needs_list};
use crate::mirror::restore;

/// The API server ends a watch after `WATCH_SECONDS`. One that is silent for longer has lost its connection.
const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);

/// A watch that ends sooner, with no news, has not worked.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

/// A watch that lasts this long has worked, even if it had no news.
const FULL_WATCH: Duration = Duration::from_secs(WATCH_SECONDS as u64 - 5);

/// How long the first watch after an outage runs. It brings what was missed sooner than a long list does.
const CATCH_UP: Duration = Duration::from_secs(1);

pub trait Watchable:
    Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static
{
}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watchable
    for K
{
}

/// What a watch saw, with each object reduced to what the caller keeps of it.
pub enum Change<T> {
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
    /// These are now all the objects that cannot be read. No list has them, yet they are not deleted.
    Unreadable(Vec<Unreadable>),
}

/// Follows `api` for ever. A custom kind that the API server does not know has no objects.
///
/// Only the selectors and `bookmarks` of `config` are used. A list is always consistent and paged, and the
/// page size and the watch's timeout are fixed.
pub async fn follow<K: Watchable, T>(
    api: Api<K>,
    config: Config,
    reduce: impl Fn(K) -> Option<T>,
    report: impl FnMut(Change<T>),
) {
    let lister = api.clone();
    follow_with(api, lister, config, reduce, report).await;
}

/// Like [`follow`], but `lister` does the lists, and `api` the watches. Both must cover the same objects.
///
/// A watched object is converted to the lister's item, so `reduce` sees one type.
pub async fn follow_with<K, L, T>(
    api: Api<K>,
    lister: L,
    config: Config,
    reduce: impl FnMut(L::Item) -> Option<T>,
    report: impl FnMut(Change<T>),
) where
    K: Watchable,
    L: Lister,
    L::Item: From<K>,
{
    let backoff = Backoff::default();
    let mut follower = Follower { api, lister, config, reduce, report, backoff, unreadable: Vec::new() };
    loop {
        if let Err(error) = follower.list_and_watch().await {
            follower.back_off(error).await;
        }
    }
}

/// Follows one object. The outer `None` lasts until the first list; the inner one means absent.
pub fn watch_one<K: Watchable>(api: Api<K>, name: &str) -> watch::Receiver<Option<Option<K>>> {
    let (sender, receiver) = watch::channel(None);
    tokio::spawn(follow_one(api, name, move |current| _ = sender.send_replace(Some(current))));
    receiver
}

/// Reports each state of one object, where `None` means absent. It says nothing while that is unreadable.
pub fn follow_one<K: Watchable, R: FnMut(Option<K>)>(
    api: Api<K>,
    name: &str,
    mut report: R,
) -> impl Future<Output = ()> + use<K, R> {
    let mut is_unreadable = false;
    let by_name = Config::default().fields(&format!("metadata.name={name}"));
    follow(api, by_name, Some, move |change| match change {
        Change::Unreadable(objects) => is_unreadable = !objects.is_empty(),
        Change::Listed(_) if is_unreadable => {}
        Change::Listed(mut objects) => report(objects.pop()),
        Change::Applied(object) => report(Some(object)),
        Change::Deleted(_) => report(None),
    })
}

type Events<K> = BoxStream<'static, kube::Result<WatchEvent<Item<K>>>>;

struct Follower<K, L, Reduce, Report> {
    api: Api<K>,
    lister: L,
    config: Config,
    reduce: Reduce,
    report: Report,
    backoff: Backoff,
    unreadable: Vec<Unreadable>,
}

/// How a watch stopped, when its version is not known to be useless.
#[derive(PartialEq)]
enum Ending {
    Closed,
    Silent,
}

impl<K, L, T, Reduce, Report> Follower<K, L, Reduce, Report>
where
    K: Watchable,
    L: Lister,
    L::Item: From<K>,
    Reduce: FnMut(L::Item) -> Option<T>,
    Report: FnMut(Change<T>),
{
    /// Returns when a new list is needed.
    async fn list_and_watch(&mut self) -> Result<(), Error> {
        let version = self.list().await?;
        let why = tokio::select! {
            biased;
            () = restore::until_frozen() => "this process was frozen",
            outcome = self.watch_from(version) => outcome?,
        };
        tracing::info!(kind = %K::kind(&()), why, "listing again, in case etcd was restored");
        Ok(())
    }

    /// Reports a whole list and returns its version. If a page fails, nothing is reported.
    async fn list(&mut self) -> Result<String, Error> {
        let params = list_params(&self.config);
        let mut listed = Vec::new();
        let keep = |item: L::Item| {
            if let Some(reduced) = (self.reduce)(item) {
                listed.push(reduced);
            }
        };
        let outcome = kubernetes::visit_list(&self.lister, params, keep).await;
        let Listing { version, unreadable } = outcome.map_err(Error::InitialListFailed)?;
        if version.is_empty() {
            return Err(Error::NoResourceVersion);
        }
        // The watch after it may fail the same lasting way again.
        self.backoff.forget_passing();
        self.report_unreadable(unreadable);
        (self.report)(Change::Listed(listed));
        Ok(version)
    }

    /// Runs one watch after another, each from where the last stopped. Returns why a new list is needed.
    async fn watch_from(&mut self, mut version: String) -> Result<&'static str, Error> {
        let params = watch_params(&self.config);
        let mut had_outage = false;
        // Whether a list has shown that `version` is not undone. A quiet kind is not asked again and again.
        let mut is_checked = false;
        loop {
            let started = timeout(LONGEST_SILENCE, start_watch(&self.api, &params, &version)).await;
            let Ok(started) = started else {
                had_outage = true;
                continue;
            };
            let events = match started {
                Ok(events) => events,
                Err(error) if needs_list(&error) => return Err(error),
                Err(error) => {
                    had_outage |= !is_throttling(&error);
                    is_checked = false;
                    self.back_off(error).await;
                    continue;
                }
            };
            if had_outage {
                if let Ok(outcome) = timeout(CATCH_UP, self.read_watch(events, &mut version)).await {
                    outcome?;
                }
                return Ok("the API server was out of reach");
            }
            let began = Instant::now();
            let first_version = version.clone();
            if self.read_watch(events, &mut version).await? == Ending::Silent {
                had_outage = true;
                continue;
            }
            let lasted = began.elapsed();
            if lasted >= FULL_WATCH {
                self.backoff = Backoff::default();
            }
            if version != first_version {
                is_checked = false;
                continue;
            }
            if lasted < SHORTEST_WATCH {
                sleep(self.backoff.after(Failure::Passing, CAPS)).await;
            }
            if is_checked {
                continue;
            }
            match restore::is_undone(&self.lister, list_params(&self.config), &version).await {
                Ok(true) => return Ok("resource versions have gone backwards"),
                Ok(false) => is_checked = true,
                Err(error) => tracing::warn!(kind = %K::kind(&()), %error, "cannot check a quiet watch"),
            }
        }
    }

    /// Reports a watch's events, and moves `version` along with them, until the watch ends or falls silent.
    /// An error means that no watch can continue from `version`.
    async fn read_watch(&mut self, mut events: Events<K>, version: &mut String) -> Result<Ending, Error> {
        loop {
            let Ok(next) = timeout(LONGEST_SILENCE, events.next()).await else { return Ok(Ending::Silent) };
            let Some(event) = next else { return Ok(Ending::Closed) };
            let Err(error) = self.take_in(event, version) else { continue };
            if needs_list(&error) {
                return Err(error);
            }
            self.back_off(error).await;
        }
    }

    fn take_in(
        &mut self,
        event: kube::Result<WatchEvent<Item<K>>>,
        version: &mut String,
    ) -> Result<(), Error> {
        match event.map_err(Error::WatchFailed)? {
            WatchEvent::Added(Item(Ok(object))) | WatchEvent::Modified(Item(Ok(object))) => {
                *version = version_of(&object)?;
                self.backoff = Backoff::default();
                self.report_object(object, Change::Applied);
            }
            WatchEvent::Deleted(Item(Ok(object))) => {
                *version = version_of(&object)?;
                self.report_object(object, Change::Deleted);
            }
            WatchEvent::Added(Item(Err(object))) | WatchEvent::Modified(Item(Err(object))) => {
                tracing::warn!(kind = %K::kind(&()), "{object}");
                version.clone_from(&object.version);
                let mut unreadable = self.unreadable_but(&object.uid);
                unreadable.push(object);
                self.report_unreadable(unreadable);
            }
            // There is no item to report. A new list shows that it is gone.
            WatchEvent::Deleted(Item(Err(_))) => return Err(Error::NoResourceVersion),
            WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
            WatchEvent::Error(status) => return Err(Error::WatchError(status)),
        }
        Ok(())
    }

    fn report_object(&mut self, object: K, change: fn(T) -> Change<T>) {
        self.report_unreadable(self.unreadable_but(object.meta().uid.as_deref().unwrap_or_default()));
        if let Some(reduced) = (self.reduce)(object.into()) {
            (self.report)(change(reduced));
        }
    }

    fn unreadable_but(&self, uid: &str) -> Vec<Unreadable> {
        self.unreadable.iter().filter(|object| object.uid != uid).cloned().collect()
    }

    fn report_unreadable(&mut self, objects: Vec<Unreadable>) {
        if objects != self.unreadable {
            self.unreadable.clone_from(&objects);
            (self.report)(Change::Unreadable(objects));
        }
    }

    /// Makes the error known, and waits before the next try.
    async fn back_off(&mut self, error: Error) {
        if matches!(&error, Error::InitialListFailed(error) if kubernetes::is_missing_crd::<K>(error)) {
            self.report_unreadable(Vec::new());
            (self.report)(Change::Listed(Vec::new()));
        } else {
            tracing::warn!(kind = %K::kind(&()), %error, "watch interrupted");
        }
        sleep(delay_after(&error, &mut self.backoff)).await;
    }
}

fn list_params(config: &Config) -> ListParams {
    ListParams {
        label_selector: config.label_selector.clone(),
        field_selector: config.field_selector.clone(),
        ..ListParams::default()
    }
}

fn watch_params(config: &Config) -> WatchParams {
    WatchParams {
        label_selector: config.label_selector.clone(),
        field_selector: config.field_selector.clone(),
        timeout: Some(WATCH_SECONDS),
        bookmarks: config.bookmarks,
        ..WatchParams::default()
    }
}

async fn start_watch<K: Watchable>(
    api: &Api<K>,
    params: &WatchParams,
    version: &str,
) -> Result<Events<K>, Error> {
    let request = Request::new(api.resource_url());
    let request = if K::metadata_api() {
        request.watch_metadata(params, version)
    } else {
        request.watch(params, version)
    };
    let request = request.map_err(|error| Error::WatchStartFailed(kube::Error::BuildRequest(error)))?;
    let body = api.clone().into_client().request_stream(request).await.map_err(Error::WatchStartFailed)?;
    Ok(events_in(body))
}

/// One event a line. kube's own reader ends at bytes that are not UTF-8, and would meet them again in the next watch.
fn events_in<K: Watchable>(body: impl AsyncBufRead + Send + 'static) -> Events<K> {
    let lines = stream::unfold(Box::pin(body), |mut body| async move {
        let mut line = Vec::new();
        let outcome = body.read_until(b'\n', &mut line).await;
        let event = match outcome {
            // A connection that was cut may end within a line.
            Ok(_) if !line.ends_with(b"\n") => return None,
            Ok(_) => serde_json::from_str(&String::from_utf8_lossy(&line)).map_err(kube::Error::SerdeError),
            Err(error) if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::UnexpectedEof) => {
                return None;
            }
            Err(error) => Err(kube::Error::ReadEvents(error)),
        };
        Some((event, body))
    });
    lines.boxed()
}

fn version_of<K: Resource>(object: &K) -> Result<String, Error> {
    match object.resource_version() {
        Some(version) if !version.is_empty() => Ok(version),
        _ => Err(Error::NoResourceVersion),
    }
}
