//! The connection, the two ways to read, and one line for whatever goes wrong.

use std::error::Error;
use std::marker::PhantomData;
use std::time::Duration;

use anyhow::{Context, anyhow};
use berth_objects::pod::{PodFacts, PodLister, UNFINISHED};
use berth_runtime::decode::{self, Unreadable};
use berth_runtime::kubernetes::{self, Lister, Page};
use kube::api::{GetParams, ListParams, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::de::DeserializeOwned;

use crate::flags::Flags;
use crate::output;

pub struct Cluster {
    /// Of the pod that a command names.
    pub namespace: String,
    pub(super) berth_namespace: Option<String>,
    client: Client,
    url: String,
}

impl Cluster {
    pub async fn connect(flags: &Flags) -> anyhow::Result<Self> {
        let mut config =
            config(flags).await.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))?;
        config.connect_timeout = Some(Duration::from_secs(4));
        config.read_timeout = Some(Duration::from_secs(20));
        Ok(Self {
            namespace: flags.namespace.clone().unwrap_or_else(|| config.default_namespace.clone()),
            berth_namespace: flags.berth_namespace.clone(),
            url: config.cluster_url.to_string(),
            client: Client::try_from(config)
                .map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))?,
        })
    }

    /// The objects at `path` that the field selector picks.
    pub async fn list<T>(&self, path: &str, fields: &str) -> anyhow::Result<Vec<T>>
    where
        T: Clone + DeserializeOwned,
    {
        let lister = JsonLister { client: &self.client, path, item: PhantomData };
        gather(&lister, fields).await.map_err(|error| self.explain(&error))
    }

    /// The objects of a custom kind. There are none if its CRD is missing.
    pub async fn list_custom<T: Clone + DeserializeOwned>(&self, path: &str) -> anyhow::Result<Vec<T>> {
        match gather(&JsonLister { client: &self.client, path, item: PhantomData }, "").await {
            Err(error) if kubernetes::status(&error) == Some(404) => Ok(Vec::new()),
            outcome => outcome.map_err(|error| self.explain(&error)),
        }
    }

    /// Every pod that has not finished, bound or not.
    pub async fn pods(&self) -> anyhow::Result<Vec<PodFacts>> {
        // One list, from the API server's cache. A paged list may have to be read from etcd.
        let params = ListParams::default().fields(UNFINISHED).match_any();
        let page =
            PodLister::new(self.client.clone()).page(&params).await.map_err(|error| self.explain(&error))?;
        warn_of(&page.unreadable);
        Ok(page.items)
    }

    pub async fn find<T: DeserializeOwned>(&self, path: &str, name: &str) -> anyhow::Result<Option<T>> {
        let request =
            Request::new(path).get(name, &GetParams::default()).context("cannot name the object")?;
        match kubernetes::text(&self.client, request).await {
            Ok(json) => decode::object(&json).map(Some).with_context(|| format!("cannot read {path}/{name}")),
            Err(error) if is_absent(&error, path, name) => Ok(None),
            Err(error) => Err(self.explain(&error)),
        }
    }

    pub async fn version(&self) -> anyhow::Result<String> {
        let version = self.client.apiserver_version().await.map_err(|error| self.explain(&error))?;
        Ok(version.git_version)
    }

    fn explain(&self, error: &kube::Error) -> anyhow::Error {
        let url = &self.url;
        let words = kubernetes::explain(error);
        match kubernetes::status(error) {
            Some(401) => anyhow!("{url} does not accept the kubeconfig's credentials: log in again"),
            Some(403) => anyhow!("{words}. The ClusterRole berth-reader has the rights that this needs"),
            Some(_) => anyhow!("{url} answers: {words}"),
            None => {
                let causes = std::iter::successors(Some(error as &dyn Error), |cause| (*cause).source());
                anyhow!("cannot reach {url}: {}", causes.last().unwrap_or(error))
            }
        }
    }
}

/// A wrong URL answers 404 too, but names no object. So does a missing CRD.
fn is_absent(error: &kube::Error, path: &str, name: &str) -> bool {
    let kube::Error::Api(status) = error else { return false };
    let names_it = status.details.as_ref().is_some_and(|details| details.name == name);
    status.code == 404 && (names_it || path.starts_with("/apis/berth.internal/"))
}

async fn gather<L: Lister>(lister: &L, fields: &str) -> kube::Result<Vec<L::Item>> {
    let mut items = Vec::new();
    let listing =
        kubernetes::visit_list(lister, ListParams::default().fields(fields), |item| items.push(item)).await?;
    warn_of(&listing.unreadable);
    Ok(items)
}

fn warn_of(unreadable: &[Unreadable]) {
    for object in unreadable {
        eprintln!("kubectl-berth: {}", output::printable(&object.to_string()));
    }
}

async fn config(flags: &Flags) -> anyhow::Result<Config> {
    let context = flags.context.as_deref().map(|name| name.trim().to_owned());
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let file = match kubernetes::read_kubeconfig(flags.kubeconfig.as_deref())? {
        Some(file) => file,
        None => Kubeconfig::read()?,
    };
    Ok(Config::from_custom_kubeconfig(file, &options).await?)
}

struct JsonLister<'a, T> {
    client: &'a Client,
    path: &'a str,
    item: PhantomData<fn() -> T>,
}

impl<T: Clone + DeserializeOwned> Lister for JsonLister<'_, T> {
    type Item = T;

    async fn page(&self, params: &ListParams) -> kube::Result<Page<T>> {
        let request = Request::new(self.path).list(params).map_err(kube::Error::BuildRequest)?;
        Page::from_json::<T>(&kubernetes::text(self.client, request).await?)
    }
}
