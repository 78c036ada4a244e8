//! Values that follow one API object, such as whether it exists or what it configures.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::Api;
use kube::api::ListParams;
use tokio::sync::watch;
use tokio::sync::watch::error::RecvError;
use tokio::time::sleep;

use crate::backoff;
use crate::kubernetes::{self, Lister};
use crate::mirror::Watchable;

/// How long an object must be absent before that counts. A tool that replaces an object deletes it
/// first, and creates it again within seconds.
pub const GRACE: Duration = Duration::from_secs(30);

/// A value that is known from the start, and changes rarely.
pub type Live<T> = watch::Receiver<T>;

/// One watched object. The outer `None` lasts until the first list; the inner one means absent.
pub type Followed<K> = watch::Receiver<Option<Option<K>>>;

/// The state of an object that may vanish and come back.
pub enum Sighting<K> {
    Present(K),
    /// It has just vanished, or the first list lacked it.
    Missing,
    /// It has been missing for the whole [`GRACE`], and a [`ExistenceCheck`] has then found it absent.
    Gone,
}

/// Asks the API server whether an object exists. A watch whose connection is dead misses its return.
pub struct ExistenceCheck(Box<Ask>);

type Ask = dyn Fn() -> BoxFuture<'static, kube::Result<bool>> + Send + Sync;

impl ExistenceCheck {
    pub fn of<K: Watchable>(api: Api<K>, name: &str) -> Self {
        let name = name.to_owned();
        Self::new(move || {
            let api = api.clone();
            let name = name.clone();
            async move {
                match list_one(&api, &name).await {
                    Err(error) if kubernetes::is_missing_crd::<K>(&error) => Ok(false),
                    outcome => outcome.map(|object| object.is_some()),
                }
            }
        })
    }

    pub fn new<F>(ask: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = kube::Result<bool>> + Send + 'static,
    {
        Self(Box::new(move || ask().boxed()))
    }

    /// Tries until the API server answers.
    async fn exists(&self) -> bool {
        backoff::until_answered("cannot tell whether a missing object is back", &self.0).await
    }
}

/// A consistent read of one object, for a process that may list it but not get it.
pub async fn list_one<K: Watchable>(api: &Api<K>, name: &str) -> kube::Result<Option<K>> {
    let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
    let mut page = kubernetes::call(api.page(&by_name)).await?;
    match page.unreadable.pop() {
        Some(object) => Err(kube::Error::Service(object.to_string().into())),
        None => Ok(page.items.pop()),
    }
}

/// Derives a live value from a followed object, once that has been listed.
pub async fn derive<K, T>(
    mut source: watch::Receiver<Option<Option<K>>>,
    mut reduce: impl FnMut(Option<&K>) -> T + Send + 'static,
) -> Live<T>
where
    K: Send + Sync + 'static,
    T: PartialEq + Send + Sync + 'static,
{
    _ = source.wait_for(Option::is_some).await;
    let mut read = move |source: &mut watch::Receiver<Option<Option<K>>>| {
        reduce(source.borrow_and_update().as_ref().and_then(Option::as_ref))
    };
    let (sender, receiver) = watch::channel(read(&mut source));
    tokio::spawn(async move {
        while source.changed().await.is_ok() {
            set(&sender, read(&mut source));
        }
    });
    receiver
}

/// Like `derive`, but `reduce` can tell a short absence from a lasting one.
pub async fn derive_with_grace<K, T>(
    mut source: Followed<K>,
    probe: ExistenceCheck,
    mut reduce: impl FnMut(&Sighting<K>) -> T + Send + 'static,
) -> Live<T>
where
    K: Clone + Send + Sync + 'static,
    T: PartialEq + Send + Sync + 'static,
{
    _ = source.wait_for(Option::is_some).await;
    let mut sighting = look_at(&mut source);
    let (sender, receiver) = watch::channel(reduce(&sighting));
    tokio::spawn(async move {
        loop {
            let Ok(next) = next_sighting(&mut source, &probe, &sighting).await else { return };
            sighting = next;
            set(&sender, reduce(&sighting));
        }
    });
    receiver
}

async fn next_sighting<K: Clone>(
    source: &mut Followed<K>,
    probe: &ExistenceCheck,
    last: &Sighting<K>,
) -> Result<Sighting<K>, RecvError> {
    match last {
        Sighting::Present(_) => source.changed().await?,
        Sighting::Missing => tokio::select! {
            biased;
            outcome = until_present(source) => outcome?,
            () = until_gone(probe) => return Ok(Sighting::Gone),
        },
        Sighting::Gone => until_present(source).await?,
    }
    Ok(look_at(source))
}

/// Waits out the grace of an object that has vanished. If it is back and the watch has missed that, the grace starts again.
pub async fn until_gone(probe: &ExistenceCheck) {
    loop {
        sleep(GRACE).await;
        if !probe.exists().await {
            return;
        }
    }
}

async fn until_present<K>(source: &mut Followed<K>) -> Result<(), RecvError> {
    source.wait_for(|object| matches!(object, Some(Some(_)))).await?;
    Ok(())
}

fn look_at<K: Clone>(source: &mut Followed<K>) -> Sighting<K> {
    let object = source.borrow_and_update().clone().flatten();
    object.map_or(Sighting::Missing, Sighting::Present)
}

/// Wakes the readers only if `value` differs from the one that they have.
pub fn set<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| {
        if *current == value {
            return false;
        }
        *current = value;
        true
    });
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    /// Asserts that an object which the watch lacks is gone only once reads stop giving `answer`, and find
    /// it absent.
    async fn assert_is_kept_while_reads_give(answer: fn() -> kube::Result<bool>) {
        let (_watch, source) = watch::channel(Some(None::<()>));
        let (absence, is_absent) = watch::channel(false);
        let probe =
            ExistenceCheck::new(move || ready(if *is_absent.borrow() { Ok(false) } else { answer() }));
        let reduce = |sighting: &Sighting<()>| matches!(sighting, Sighting::Gone);
        let is_gone = derive_with_grace(source, probe, reduce).await;
        sleep(GRACE * 3).await;
        assert!(!*is_gone.borrow());

        absence.send_replace(true);
        sleep(GRACE + backoff::API_SERVER_CAP).await;
        assert!(*is_gone.borrow());
    }

    #[tokio::test(start_paused = true)]
    async fn an_object_whose_return_the_watch_misses_is_not_gone() {
        assert_is_kept_while_reads_give(|| Ok(true)).await;
    }

    #[tokio::test(start_paused = true)]
    async fn an_object_is_not_gone_while_the_api_server_is_away() {
        assert_is_kept_while_reads_give(|| Err(kube::Error::Service("no answer".into()))).await;
    }
}
