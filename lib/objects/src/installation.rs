//! Which of several Berths in one cluster serves. Each has Leases of its own, in its own namespace, so
//! leader election does not keep them apart.
//!
//! The first to lead names its namespace in a cluster-scoped object, which no user of a namespace can write. It
//! stays the first through its own outages, for as long as its allocator has a Lease, renewed or not.

use std::fmt;
use std::future::pending;
use std::time::Duration;

use berth_runtime::kubernetes;
use berth_runtime::lease::Term;
use berth_runtime::live::{self, Followed, Live};
use berth_runtime::mirror::watch_one;
use berth_runtime::process::Process;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{DeleteParams, PostParams};
use kube::core::PartialObjectMeta;
use kube::{Api, CustomResource};
use prometheus_client::metrics::gauge::Gauge;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::announcement;
use crate::names::ALLOCATOR;

/// The name of the one object of its kind.
pub const NAME: &str = "berth";

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// Long enough for an allocator to make a deleted Lease again, or for a starting API server to load its roles.
const GONE_AFTER: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "berth.internal",
    version = "v1alpha1",
    kind = "Installation",
    root = "Serving",
    doc = "Names the installation of Berth that serves this cluster. The allocator writes it.",
    printcolumn = r#"{"name":"Namespace","type":"string","jsonPath":".spec.namespace"}"#
)]
pub struct Spec {
    /// Where that Berth is installed.
    #[schemars(regex(pattern = r"^[a-z0-9][-a-z0-9]{0,62}$"))]
    pub namespace: String,
}

/// The installation that this one stands by for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OtherBerth {
    pub namespace: String,
}

impl fmt::Display for OtherBerth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = &self.namespace;
        write!(
            f,
            "Berth stands by: the Berth in namespace {namespace} was installed first. Uninstall one of the two."
        )
    }
}

#[derive(Clone)]
pub struct Installation {
    serving: Followed<Serving>,
    first: Live<Option<OtherBerth>>,
}

impl Installation {
    /// Returns once it is known who serves. Call it once in a process: it also says in the log, an event and a
    /// metric when this installation is not the first.
    pub async fn follow(process: &Process) -> Self {
        let serving = watch_one(Api::<Serving>::all(process.client.clone()), NAME);
        let own = process.namespace.clone();
        let other = move |serving: Option<&Serving>| {
            let namespace = serving?.spec.namespace.clone();
            (*namespace != *own).then_some(OtherBerth { namespace })
        };
        let first = live::derive(serving.clone(), other).await;

        let gauge: Gauge =
            process.metrics.add("berth_second_installation", "Whether another Berth was installed first");
        let explain = |other: &Option<OtherBerth>| other.as_ref().map(OtherBerth::to_string);
        announcement::start(process, gauge, first.clone(), explain);
        Self { serving, first }
    }

    /// Makes this installation the first whenever there is none, or the first is gone. The allocator runs it.
    pub async fn keep_claim(&self, process: &Process, term: &Term) {
        let mut last_seen = Instant::now();
        while term.until_live().await {
            let serving = self.serving.borrow().clone().flatten();
            if let Some(serving) = &serving
                && may_exist(process, &serving.spec.namespace).await
            {
                last_seen = Instant::now();
            } else if (serving.is_none() || last_seen.elapsed() >= GONE_AFTER)
                && let Err(error) = claim(process, serving).await
            {
                tracing::warn!(error = kubernetes::explain(&error), "cannot write the Installation");
                sleep(GONE_AFTER).await;
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Lets the next installation take over at once. Only the first's uninstall may call this.
    pub async fn give_up(&self, process: &Process) -> anyhow::Result<()> {
        let api = Api::<Serving>::all(process.client.clone());
        if self.serving.borrow().as_ref().is_some_and(Option::is_some) && self.yields_to().is_none() {
            kubernetes::delete(&api, NAME, &DeleteParams::default()).await?;
        }
        Ok(())
    }

    /// The first installation, or `None` while that is this one.
    pub fn first(&self) -> Live<Option<OtherBerth>> {
        self.first.clone()
    }

    /// What [`Self::first`] holds now.
    ///
    /// An uninstall step asks just before it removes something that installations share. The first's own
    /// uninstall lets the next in line take over, and from then on what is left is that one's.
    pub fn yields_to(&self) -> Option<OtherBerth> {
        self.first.borrow().clone()
    }

    /// Starts `work` each time this installation becomes the first, and drops it when it no longer is.
    /// Never returns, even if `work` does.
    pub async fn while_first(&self, mut work: impl AsyncFnMut()) {
        let mut first = self.first();
        loop {
            let is_first = first.borrow_and_update().is_none();
            let working = async {
                if is_first {
                    work().await;
                }
                pending::<()>().await;
            };
            tokio::select! {
                biased;
                Ok(()) = first.changed() => {}
                () = working => {}
            }
        }
    }
}

/// Each installation lets others read its allocator's Lease. So a denial means that it is gone too.
async fn may_exist(process: &Process, namespace: &str) -> bool {
    if *namespace == *process.namespace {
        return true;
    }
    let leases = Api::<PartialObjectMeta<Lease>>::namespaced(process.client.clone(), namespace);
    match kubernetes::find(&leases, ALLOCATOR).await {
        Ok(lease) => lease.is_some(),
        Err(error) => kubernetes::status(&error) != Some(403),
    }
}

async fn claim(process: &Process, replaced: Option<Serving>) -> kube::Result<()> {
    let mut claim = Serving::new(NAME, Spec { namespace: process.namespace.to_string() });
    claim.metadata.resource_version = replaced.and_then(|replaced| replaced.metadata.resource_version);
    let body = serde_json::to_vec(&claim).map_err(kube::Error::SerdeError)?;
    let params = PostParams::default();
    let api = Api::<Serving>::all(process.client.clone());
    match claim.metadata.resource_version {
        Some(_) => kubernetes::write(&api, |it| it.replace(NAME, &params, body)).await,
        None => kubernetes::write(&api, |it| it.create(&params, body)).await,
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use kube::CustomResourceExt;
    use tokio::sync::watch;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_chart_ships_this_crd() {
        crate::crd::assert_shipped(&Serving::crd());
    }

    #[test]
    fn a_stored_installation_opens() {
        let stored = include_str!("../tests/samples/installation-v1alpha1.json");
        assert_eq!(serde_json::from_str::<Serving>(stored).unwrap().spec.namespace, "berth-system");
    }

    fn other(namespace: &str) -> Option<OtherBerth> {
        Some(OtherBerth { namespace: namespace.to_owned() })
    }

    #[tokio::test(start_paused = true)]
    async fn work_runs_only_while_this_installation_is_the_first() {
        let (sender, first) = watch::channel(other("a"));
        let installation = Installation { serving: watch::channel(None).1, first };
        let ticks = Cell::new(0);
        let work = async || {
            loop {
                ticks.set(ticks.get() + 1);
                sleep(SECOND * 2).await;
            }
        };
        let script = async {
            let mut totals = Vec::new();
            for first in [other("a"), None, other("a"), None] {
                live::set(&sender, first);
                sleep(SECOND * 3).await;
                totals.push(ticks.get());
            }
            totals
        };
        tokio::select! {
            () = installation.while_first(work) => panic!("it returned"),
            totals = script => assert_eq!(totals, [0, 2, 2, 4]),
        }
    }
}
