//! The Kubernetes client: no hidden retries, and a deadline on every call.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::AsyncReadExt;
use kube::api::{DeleteParams, GetParams, ListParams, ObjectList, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource};
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::decode::{self, Item, Unreadable};
use crate::transport;

/// A pod's patch may land after its address was freed. This is far shorter than the default cool-down, so
/// no other pod has the address by then.
const CALL_DEADLINE: Duration = Duration::from_secs(10);

/// The API server ends each watch after this long, so a dead connection is noticed soon after.
pub(crate) const WATCH_SECONDS: u32 = 25;

pub const PAGE_SIZE: u32 = 500;

/// The most that [`retry_after`] returns.
pub const LONGEST_RETRY_AFTER: Duration = transport::LONGEST_PAUSE;

/// A client with connections of its own. It discards them when they die, and obeys `Retry-After`.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let file =
        read_kubeconfig(kubeconfig).context("give --kubeconfig or KUBECONFIG a readable kubeconfig file")?;
    let mut config = match file {
        Some(file) => Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
            .await
            .context("the kubeconfig needs a usable current-context")?,
        None => Config::incluster()
            .ok()
            .context("no cluster to talk to: pass --kubeconfig, set KUBECONFIG, or run in a pod")?,
    };
    // kube would resend a failed write by itself, and the copy could land after a newer write.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(5));
    config.read_timeout = Some(Duration::from_secs(u64::from(WATCH_SECONDS) + 10));
    // Otherwise a connection's idle time counts against its next call, and a slow answer times out early.
    config.reset_reader_on_write = true;
    Ok(transport::client(move || Client::try_from(config.clone()))?)
}

/// Reads the file that a flag names, or else those in `KUBECONFIG`. `None` if neither names any.
pub fn read_kubeconfig(flag: Option<&Path>) -> anyhow::Result<Option<Kubeconfig>> {
    let mut paths: Vec<_> = match flag {
        Some(path) => vec![path.to_owned()],
        None => std::env::split_paths(&std::env::var_os("KUBECONFIG").unwrap_or_default()).collect(),
    };
    paths.retain(|path| !path.as_os_str().is_empty());
    // kubectl skips missing files. If all are missing, reading the first says so.
    if paths.iter().any(|path| path.exists()) {
        paths.retain(|path| path.exists());
    }
    let mut merged = None;
    for path in paths {
        let file = Kubeconfig::read_from(&path)?;
        merged = Some(merged.unwrap_or_else(Kubeconfig::default).merge(file)?);
    }
    Ok(merged)
}

/// Runs one API call under the common deadline.
pub fn call<T>(request: impl Future<Output = kube::Result<T>>) -> impl Future<Output = kube::Result<T>> {
    // A request's future takes kilobytes. Unboxed, it would enlarge every task that may make the call,
    // even while that task only waits.
    let request = Box::pin(request);
    let timed_out = |_| kube::Error::Service("the API server did not answer in time".into());
    async move { tokio::time::timeout(CALL_DEADLINE, request).await.map_err(timed_out)? }
}

/// A request, as kube's builders return it.
pub type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// Makes one call under the common deadline. Unlike `Api`'s own methods, it decodes the reply with [`decode`].
pub async fn send<K: Resource + Clone, T: DeserializeOwned>(
    api: &Api<K>,
    build: impl FnOnce(Request) -> Built,
) -> kube::Result<T> {
    let request = build(Request::new(api.resource_url())).map_err(kube::Error::BuildRequest)?;
    let reply = call(text(&api.clone().into_client(), request)).await?;
    decode::object(&reply).map_err(kube::Error::SerdeError)
}

/// The body of a reply. The API server passes on bytes in `managedFields` that are not UTF-8, which kube refuses.
pub async fn text(client: &Client, request: http::Request<Vec<u8>>) -> kube::Result<String> {
    let mut body = Vec::new();
    let mut reply = std::pin::pin!(client.request_stream(request).await?);
    reply.read_to_end(&mut body).await.map_err(kube::Error::ReadEvents)?;
    Ok(String::from_utf8_lossy(&body).into_owned())
}

/// Like [`send`], where only success matters.
pub async fn write<K: Resource + Clone>(
    api: &Api<K>,
    build: impl FnOnce(Request) -> Built,
) -> kube::Result<()> {
    send(api, build).await.map(|IgnoredAny| ())
}

/// Deletes an object, unless it is gone already.
pub async fn delete<K: Resource + Clone>(
    api: &Api<K>,
    name: &str,
    params: &DeleteParams,
) -> kube::Result<()> {
    match write(api, |it| it.delete(name, params)).await {
        Err(kube::Error::Api(status)) if status.reason == "NotFound" => Ok(()),
        outcome => outcome,
    }
}

pub async fn get<K: Resource + Clone + DeserializeOwned>(api: &Api<K>, name: &str) -> kube::Result<K> {
    let params = GetParams::default();
    send(api, |it| if K::metadata_api() { it.get_metadata(name, &params) } else { it.get(name, &params) })
        .await
}

/// Reads one object. Unlike `get_opt`, it does not take a proxy's 404 for proof that there is none.
pub async fn find<K: Resource + Clone + DeserializeOwned>(
    api: &Api<K>,
    name: &str,
) -> kube::Result<Option<K>> {
    match get(api, name).await {
        Err(kube::Error::Api(status)) if status.reason == "NotFound" => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The HTTP status, if the API server itself answered.
pub fn status(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// Whether a list failed because the kind's CRD is not installed. A built-in kind always exists, so its 404
/// comes from something like a proxy, and does not show that its objects are gone.
pub fn is_missing_crd<K: Resource<DynamicType = ()>>(error: &kube::Error) -> bool {
    let group = K::group(&());
    group.contains('.') && !group.ends_with(".k8s.io") && status(error) == Some(404)
}

/// Whether admission, a quota, validation or RBAC turned the request down.
pub fn is_denial(error: &kube::Error) -> bool {
    matches!(status(error), Some(400 | 403 | 422))
}

/// How long to stay away, if the call failed because the API server is overloaded. Zero if it did not say.
pub fn retry_after(error: &kube::Error) -> Option<Duration> {
    let kube::Error::Api(status) = error else { return None };
    let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
    let is_overloaded = status.code == 429 || (status.code == 503 && seconds > 0);
    if !is_overloaded {
        return None;
    }
    Some(Duration::from_secs(u64::from(seconds)).min(LONGEST_RETRY_AFTER))
}

/// What to tell a user: the API server's own words where there are some.
pub fn explain(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error { status.message.clone() } else { error.to_string() }
}

/// An error and its causes in one line, without the dump that kube appends to the API server's words.
pub fn explain_chain(error: &anyhow::Error) -> String {
    let mut words = Vec::new();
    for cause in error.chain() {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            words.push(status.message.clone());
            break;
        }
        words.push(cause.to_string());
    }
    words.join(": ")
}

/// One page of a list.
#[derive(Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub unreadable: Vec<Unreadable>,
    /// The version from which a watch continues the list. Empty if the reply named none.
    pub resource_version: String,
    /// Empty on the last page.
    pub continue_token: String,
}

impl<T> Page<T> {
    pub fn new<K: Into<T>>(
        items: impl IntoIterator<Item = Item<K>>,
        resource_version: String,
        continue_token: String,
    ) -> Self {
        let mut page = Self { items: Vec::new(), unreadable: Vec::new(), resource_version, continue_token };
        for Item(item) in items {
            match item {
                Ok(object) => page.items.push(object.into()),
                Err(unreadable) => page.unreadable.push(unreadable),
            }
        }
        page
    }

    pub fn from_json<K: Clone + DeserializeOwned + Into<T>>(json: &str) -> kube::Result<Self> {
        let ObjectList::<Item<K>> { items, metadata, .. } =
            serde_json::from_str(json).map_err(kube::Error::SerdeError)?;
        let version = metadata.resource_version.unwrap_or_default();
        Ok(Self::new(items, version, metadata.continue_.unwrap_or_default()))
    }
}

/// A way to fetch one page of a list. An [`Api`] is the usual one, and asks for JSON.
pub trait Lister {
    type Item;

    fn page(&self, params: &ListParams) -> impl Future<Output = kube::Result<Page<Self::Item>>> + Send;
}

impl<K: Resource + Clone + DeserializeOwned> Lister for Api<K> {
    type Item = K;

    async fn page(&self, params: &ListParams) -> kube::Result<Page<K>> {
        let request = Request::new(self.resource_url());
        let request = if K::metadata_api() { request.list_metadata(params) } else { request.list(params) };
        let request = request.map_err(kube::Error::BuildRequest)?;
        Page::from_json::<K>(&text(&self.clone().into_client(), request).await?)
    }
}

/// What a whole list has beside its items.
pub struct Listing {
    pub version: String,
    pub unreadable: Vec<Unreadable>,
}

/// Visits a consistent list, page by page. An error means that the list was not whole.
pub async fn visit_list<L: Lister>(
    lister: &L,
    params: ListParams,
    mut visit: impl FnMut(L::Item),
) -> kube::Result<Listing> {
    let mut params = params.limit(PAGE_SIZE);
    let mut unreadable = Vec::new();
    loop {
        let page = lister.page(&params).await?;
        page.items.into_iter().for_each(&mut visit);
        for object in page.unreadable {
            tracing::warn!("{object}");
            unreadable.push(object);
        }
        if page.continue_token.is_empty() {
            return Ok(Listing { version: page.resource_version, unreadable });
        }
        params.continue_token = Some(page.continue_token);
    }
}

/// Fails if the API server does not know `K`. Any other trouble is left to the watch's retries.
pub async fn require_crd<K>(client: &Client) -> anyhow::Result<()>
where
    K: Resource<DynamicType = ()> + Clone,
{
    let api = Api::<K>::all(client.clone());
    let listed = send::<_, IgnoredAny>(&api, |it| it.list_metadata(&ListParams::default().limit(1))).await;
    if listed.is_err_and(|error| status(&error) == Some(404)) {
        let plural = K::plural(&());
        let group = K::group(&());
        bail!(
            "the CRD {plural}.{group} is not installed: install the Helm chart, or run \
             `kubectl apply -f deploy/helm/berth/files/crds/{plural}.yaml`"
        );
    }
    Ok(())
}
