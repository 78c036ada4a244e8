//! The list-then-watch loop, against an API server that answers from a script.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{future, io};

use axum::Router;
use axum::body::Body;
use axum::response::Response;
use futures::stream;
use http::header::ACCEPT;
use http::{HeaderMap, Uri};
use k8s_openapi::ClusterResourceScope;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, ObjectMeta, PartialObjectMeta};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, advance, sleep};

use super::{Change, Mirror, Watchable, follow, follow_with};
use crate::kubernetes::{Lister, Page};

const LIST: &str = "limit=500";
const CHECK: &str = "limit=1";

fn watch_from(version: &str) -> String {
    format!("watch=true&timeoutSeconds=25&allowWatchBookmarks=true&resourceVersion={version}")
}

enum Reply {
    Sent(Box<Response>),
    Withheld,
}

fn reply(code: u16, body: impl Into<Body>) -> Reply {
    let response = Response::builder().status(code).body(body.into()).unwrap();
    Reply::Sent(Box::new(response))
}

fn object(name: &str, version: &str) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": version}})
}

fn page(names: &[&str], version: &str, continue_token: &str) -> Reply {
    let items: Vec<_> = names.iter().map(|name| object(name, "1")).collect();
    let metadata = json!({"resourceVersion": version, "continue": continue_token});
    let list = json!({"apiVersion": "v1", "kind": "List", "metadata": metadata, "items": items});
    reply(200, list.to_string())
}

fn list(names: &[&str], version: &str) -> Reply {
    page(names, version, "")
}

fn error(code: u16) -> Reply {
    reply(code, json!({"code": code}).to_string())
}

fn line(kind: &str, object: Value) -> String {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n")
}

fn event(kind: &str, name: &str, version: &str) -> String {
    line(kind, object(name, version))
}

fn error_event(code: u16) -> String {
    line("ERROR", json!({"code": code}))
}

fn bookmark(version: &str) -> String {
    line(
        "BOOKMARK",
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"resourceVersion": version}}),
    )
}

/// A watch that sends these lines and ends.
fn watch(lines: &[String]) -> Reply {
    reply(200, lines.concat())
}

/// A watch that runs for its whole time, and sends neither event nor bookmark.
fn quiet_watch() -> Reply {
    let end = async {
        sleep(Duration::from_secs(25)).await;
        io::Result::Ok(String::new())
    };
    reply(200, Body::from_stream(stream::once(end)))
}

fn silent_watch() -> Reply {
    reply(200, Body::from_stream(stream::pending::<io::Result<String>>()))
}

struct Request {
    query: String,
    accept: String,
    at: Instant,
}

struct Server {
    script: Mutex<VecDeque<Reply>>,
    requests: Mutex<Vec<Request>>,
    script_ended: Notify,
}

impl Server {
    fn new(script: Vec<Reply>) -> Arc<Self> {
        Arc::new(Self {
            script: Mutex::new(script.into()),
            requests: Mutex::default(),
            script_ended: Notify::new(),
        })
    }

    fn client(self: &Arc<Self>) -> Client {
        let server = self.clone();
        let handler = move |uri: Uri, headers: HeaderMap| server.clone().answer(uri, headers);
        let service: Router = Router::new().fallback(handler);
        Client::new(service, "default")
    }

    async fn answer(self: Arc<Self>, uri: Uri, headers: HeaderMap) -> Response {
        let query = uri.query().unwrap().trim_start_matches('&').to_owned();
        let accept = headers.get(ACCEPT).map(|value| value.to_str().unwrap().to_owned()).unwrap_or_default();
        self.requests.lock().push(Request { query, accept, at: Instant::now() });
        let next = self.script.lock().pop_front();
        match next {
            Some(Reply::Sent(response)) => return *response,
            Some(Reply::Withheld) => {}
            None => self.script_ended.notify_one(),
        }
        future::pending().await
    }

    /// Runs `following` until it makes a request that the script has no reply for.
    async fn serve(&self, following: impl Future<Output = ()>) -> Vec<Request> {
        tokio::select! {
            () = self.script_ended.notified() => {}
            () = following => panic!("the loop ended"),
            () = sleep(Duration::from_secs(3600)) => panic!("the loop is stuck"),
        }
        std::mem::take(&mut *self.requests.lock())
    }
}

struct Run {
    requests: Vec<Request>,
    changes: Vec<String>,
}

impl Run {
    fn queries(&self) -> Vec<&str> {
        self.requests.iter().map(|request| request.query.as_str()).collect()
    }

    /// The time from the request with this index to the next.
    fn pause_after(&self, index: usize) -> Duration {
        self.requests[index + 1].at - self.requests[index].at
    }

    #[track_caller]
    fn assert_backoff_after(&self, index: usize, earlier_failures: u32) {
        let longest = Duration::from_millis(100 << earlier_failures);
        let timer_rounding = Duration::from_millis(2);
        let expected = longest / 2..=longest + timer_rounding;
        let pause = self.pause_after(index);
        assert!(expected.contains(&pause), "{pause:?} after request {index} is not in {expected:?}");
    }
}

fn describe(change: Change<String>) -> String {
    match change {
        Change::Unreadable(objects) => {
            format!("unreadable {:?}", objects.iter().map(|object| &object.key).collect::<Vec<_>>())
        }
        Change::Listed(names) => format!("listed [{}]", names.join(" ")),
        Change::Applied(name) => format!("applied {name}"),
        Change::Deleted(name) => format!("deleted {name}"),
    }
}

async fn run_as<K: Watchable>(config: Config, script: Vec<Reply>) -> Run {
    let server = Server::new(script);
    let mut changes = Vec::new();
    let reduce = |object: K| {
        let name = object.name_any();
        if name == "unwanted" { None } else { Some(name) }
    };
    let report = |change| changes.push(describe(change));
    let requests = server.serve(follow(Api::<K>::all(server.client()), config, reduce, report)).await;
    Run { requests, changes }
}

async fn run(script: Vec<Reply>) -> Run {
    run_as::<ConfigMap>(Config::default(), script).await
}

#[tokio::test(start_paused = true)]
async fn a_list_is_reported_once_it_is_whole_and_watched_from_its_version() {
    let run = run(vec![page(&["a", "unwanted"], "4", "next"), list(&["b"], "5")]).await;
    assert_eq!(run.changes, ["listed [a b]"]);
    assert_eq!(run.queries(), [LIST, "limit=500&continue=next", watch_from("5").as_str()]);
}

#[tokio::test(start_paused = true)]
async fn selectors_reach_the_list_and_the_watch_and_bookmarks_can_be_turned_off() {
    let config = Config::default().fields("field").labels("label").disable_bookmarks();
    let run = run_as::<ConfigMap>(config, vec![list(&[], "5")]).await;
    let expected = [
        "fieldSelector=field&labelSelector=label&limit=500",
        "watch=true&timeoutSeconds=25&fieldSelector=field&labelSelector=label&resourceVersion=5",
    ];
    assert_eq!(run.queries(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_failed_page_restarts_the_list() {
    let run = run(vec![page(&["stale"], "4", "next"), error(410), list(&["a"], "5")]).await;
    assert_eq!(run.changes, ["listed [a]"]);
    assert_eq!(run.queries()[2], LIST);
}

#[tokio::test(start_paused = true)]
async fn a_list_or_an_event_without_a_version_is_dropped_for_a_new_list() {
    let run = run(vec![list(&["a"], ""), list(&["b"], "5"), watch(&[event("ADDED", "c", "")])]).await;
    assert_eq!(run.changes, ["listed [b]"]);
    assert_eq!(run.queries(), [LIST, LIST, watch_from("5").as_str(), LIST]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_ends_is_resumed_at_once_from_the_last_version_seen() {
    let run = run(vec![
        list(&[], "5"),
        watch(&[event("ADDED", "a", "6"), event("MODIFIED", "a", "7")]),
        watch(&[event("DELETED", "a", "8")]),
        watch(&[event("ADDED", "unwanted", "9")]),
        watch(&[bookmark("10")]),
    ])
    .await;
    assert_eq!(run.changes, ["listed []", "applied a", "applied a", "deleted a"]);
    assert_eq!(run.queries()[1..], ["5", "7", "8", "9", "10"].map(watch_from));
    assert_eq!(run.pause_after(1), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_breaks_or_cannot_start_is_resumed_after_a_backoff() {
    let chunks = [Ok(event("ADDED", "a", "6")), Err(io::Error::other("connection reset"))];
    let broken = reply(200, Body::from_stream(stream::iter(chunks)));
    let run = run(vec![list(&[], "5"), broken, error(502)]).await;
    assert_eq!(run.changes, ["listed []", "applied a"]);
    assert_eq!(run.queries()[1..], ["5", "6", "6"].map(watch_from));
    run.assert_backoff_after(1, 0);
    run.assert_backoff_after(2, 1);
}

#[tokio::test(start_paused = true)]
async fn a_watch_goes_on_after_a_server_error_but_not_after_an_expired_version() {
    let lines = [error_event(500), event("ADDED", "a", "6"), error_event(410), event("ADDED", "unread", "7")];
    let run = run(vec![list(&[], "5"), watch(&lines), list(&["b"], "9")]).await;
    assert_eq!(run.changes, ["listed []", "applied a", "listed [b]"]);
    assert_eq!(run.queries(), [LIST, watch_from("5").as_str(), LIST, watch_from("9").as_str()]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_silent_or_unanswered_is_replaced_after_thirty_seconds() {
    let run = run(vec![list(&[], "5"), silent_watch(), Reply::Withheld]).await;
    assert_eq!(run.queries()[1..], ["5", "5", "5"].map(watch_from));
    assert_eq!(run.pause_after(1).as_secs(), 30);
    assert_eq!(run.pause_after(2).as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn the_backoff_grows_until_a_list_is_whole() {
    let run = run(vec![error(500), error(500), error(500), list(&[], "5"), error(500)]).await;
    run.assert_backoff_after(0, 0);
    run.assert_backoff_after(1, 1);
    run.assert_backoff_after(2, 2);
    run.assert_backoff_after(4, 0);
}

#[tokio::test(start_paused = true)]
async fn the_backoff_starts_over_when_a_watch_shows_a_changed_object() {
    let run = run(vec![
        list(&[], "5"),
        error(429),
        error(429),
        watch(&[bookmark("6")]),
        error(429),
        watch(&[event("MODIFIED", "a", "7")]),
        error(429),
    ])
    .await;
    run.assert_backoff_after(4, 2);
    run.assert_backoff_after(6, 0);
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_followed_by_a_list_as_soon_as_a_watch_starts_again() {
    for outage in [error(502), Reply::Withheld, silent_watch()] {
        let run = run(vec![list(&["erased"], "50"), outage, silent_watch(), list(&["restored"], "7")]).await;
        assert_eq!(run.changes, ["listed [erased]", "listed [restored]"]);
        assert_eq!(run.queries()[3..], [LIST, watch_from("7").as_str()]);
        assert_eq!(run.pause_after(2).as_secs(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_version_that_is_gone_or_too_large_leads_to_a_new_list() {
    let too_large = json!({"code": 504, "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}});
    let as_status = reply(504, too_large.to_string());
    let as_event = watch(&[line("ERROR", too_large)]);
    for refusal in [error(410), as_status, as_event] {
        let run = run(vec![list(&[], "50"), refusal]).await;
        assert_eq!(run.queries(), [LIST, watch_from("50").as_str(), LIST]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_that_cannot_be_read_leads_to_a_new_list() {
    for unreadable in ["not JSON\n".to_owned(), line("DELETED", json!({"metadata": 7}))] {
        let run = run(vec![list(&[], "5"), watch(&[unreadable, event("ADDED", "later", "7")])]).await;
        assert_eq!(run.changes, ["listed []"]);
        assert_eq!(run.queries(), [LIST, watch_from("5").as_str(), LIST]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_object_stops_no_other_and_is_not_taken_for_deleted() {
    let odd =
        |version| json!({"metadata": {"name": "odd", "uid": "u", "resourceVersion": version}, "data": 7});
    let listed = json!({"metadata": {"resourceVersion": "9"}, "items": [odd("6"), object("later", "7")]});
    let events = [line("MODIFIED", odd("6")), event("ADDED", "later", "7"), error_event(410)];
    let script = vec![
        list(&["odd"], "5"),
        watch(&events),
        reply(200, listed.to_string()),
        watch(&[line("DELETED", odd("10"))]),
        list(&["later"], "11"),
    ];
    let server = Server::new(script);
    let mirror = Mirror::<String, ()>::default();
    let mut seen = Vec::new();
    let report = |change| {
        let updates = mirror.apply(change).into_iter();
        seen.extend(updates.map(|(name, _, new)| (name, new.is_some(), mirror.is_unknown("odd"))));
    };
    let reduce = |object: ConfigMap| Some((object.name_any(), ()));
    server.serve(follow(Api::all(server.client()), Config::default(), reduce, report)).await;
    let expected = [("odd", true, false), ("later", true, true), ("odd", false, false)];
    assert_eq!(seen, expected.map(|(name, exists, is_unknown)| (name.to_owned(), exists, is_unknown)));
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_from_an_undone_version_leads_to_a_new_list() {
    let run = run(vec![list(&["erased"], "50"), quiet_watch(), list(&[], "7"), list(&["new"], "8")]).await;
    assert_eq!(run.changes, ["listed [erased]", "listed [new]"]);
    assert_eq!(run.queries()[2..], [CHECK, LIST, watch_from("8").as_str()]);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_kind_is_checked_until_one_check_succeeds() {
    let script =
        vec![list(&[], "5"), quiet_watch(), error(429), quiet_watch(), list(&[], "9"), quiet_watch()];
    let run = run(script).await;
    let watch = watch_from("5");
    let watch = watch.as_str();
    assert_eq!(run.queries(), [LIST, watch, CHECK, watch, CHECK, watch, watch]);
}

#[tokio::test(start_paused = true)]
async fn a_process_that_was_frozen_lists_again() {
    tokio::spawn(async {
        sleep(Duration::from_secs(2)).await;
        advance(Duration::from_secs(10)).await;
    });
    let run = run(vec![list(&[], "5"), quiet_watch()]).await;
    assert_eq!(run.queries(), [LIST, watch_from("5").as_str(), LIST]);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_watch_waits_as_long_as_it_is_told_and_leads_to_no_list() {
    let throttled = reply(429, json!({"code": 429, "details": {"retryAfterSeconds": 20}}).to_string());
    let run = run(vec![list(&[], "5"), throttled, watch(&[bookmark("6")])]).await;
    assert_eq!(run.queries()[1..], ["5", "5", "6"].map(watch_from));
    assert_eq!(run.pause_after(1).as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_ends_at_once_with_no_news_is_resumed_after_a_backoff() {
    let run = run(vec![list(&[], "5"), watch(&[]), list(&[], "5"), watch(&[]), watch(&[])]).await;
    run.assert_backoff_after(1, 0);
    run.assert_backoff_after(3, 1);
    run.assert_backoff_after(4, 2);
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_list_backs_off_further_than_one_that_meets_an_outage() {
    let forbidden = run((0..12).map(|_| error(403)).collect()).await;
    assert!((15..=30).contains(&forbidden.pause_after(11).as_secs()));
    let mut script: Vec<_> = (0..11).map(|_| error(502)).collect();
    script.push(error(403));
    assert!(run(script).await.pause_after(11).as_secs() <= 5);
}

/// A custom kind.
#[derive(Clone, Debug, Deserialize)]
struct Widget {
    metadata: ObjectMeta,
}

impl Resource for Widget {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "Widget".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        "example.com".into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        "widgets".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[tokio::test(start_paused = true)]
async fn a_404_means_no_objects_only_for_the_list_of_a_custom_kind() {
    let script = || vec![error(500), error(404), list(&["a"], "5"), error(404)];
    let custom = run_as::<Widget>(Config::default(), script()).await;
    assert_eq!(custom.changes, ["listed []", "listed [a]"]);
    let built_in = run(script()).await;
    assert_eq!(built_in.changes, ["listed [a]"]);
}

#[tokio::test(start_paused = true)]
async fn only_metadata_is_asked_for_when_only_metadata_is_followed() {
    let run = run_as::<PartialObjectMeta<ConfigMap>>(Config::default(), vec![list(&["a"], "5")]).await;
    assert_eq!(run.changes, ["listed [a]"]);
    assert!(run.requests[0].accept.contains("as=PartialObjectMetadataList;"));
    assert!(run.requests[1].accept.contains("as=PartialObjectMetadata;"));
}

struct Name(String);

impl From<ConfigMap> for Name {
    fn from(object: ConfigMap) -> Self {
        Self(object.name_any())
    }
}

/// Lists one object without asking the API server.
struct OwnLister;

impl Lister for OwnLister {
    type Item = Name;

    async fn page(&self, _: &ListParams) -> kube::Result<Page<Name>> {
        Ok(Page {
            items: vec![Name("own".to_owned())],
            unreadable: Vec::new(),
            resource_version: "5".to_owned(),
            continue_token: String::new(),
        })
    }
}

#[tokio::test(start_paused = true)]
async fn the_watch_continues_a_list_that_the_caller_made() {
    let server = Server::new(vec![watch(&[event("ADDED", "a", "6")])]);
    let api = Api::<ConfigMap>::all(server.client());
    let mut changes = Vec::new();
    let reduce = |name: Name| Some(name.0);
    let report = |change| changes.push(describe(change));
    let requests = server.serve(follow_with(api, OwnLister, Config::default(), reduce, report)).await;
    let run = Run { requests, changes };
    assert_eq!(run.changes, ["listed [own]", "applied a"]);
    assert_eq!(run.queries(), ["5", "6"].map(watch_from));
}
