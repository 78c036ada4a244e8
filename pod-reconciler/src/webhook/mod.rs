//! `/mutate-v1-pod`, which every replica serves. A new pod goes to `request`, and a Binding to `binding`.

mod attempts;
mod binding;
mod request;
mod review;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use axum::body::Bytes;
use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use berth_objects::settings::SHARED_CONFIG_MAP;
use berth_runtime::flags::{self, ObjectPath, bind_address};
use berth_runtime::metrics::Label;
use berth_runtime::process::{self, Process};
use berth_runtime::tls::{Certificate, TlsListener};
use clap::ArgAction;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde_json::Value;
use tokio::time::Instant;

use crate::caches::Caches;
pub use binding::Binder;
use request::Requester;
use review::{Request, Response, Review};

/// Above the API server's own limit of 3 MiB for an object.
const LARGEST_REVIEW: usize = 4 << 20;

#[derive(Debug, clap::Args)]
pub struct WebhookFlags {
    /// Serve /mutate-v1-pod here. Needs --webhook-cert-dir
    #[arg(long, value_name = "HOST:PORT", value_parser = bind_address, requires = "webhook_cert_dir")]
    webhook_bind_address: Option<SocketAddr>,

    /// Folder with the webhook's tls.crt and tls.key, which are reloaded when they change
    #[arg(long, value_name = "DIR", requires = "webhook_bind_address")]
    webhook_cert_dir: Option<PathBuf>,

    /// The ConfigMap that tells the webhook whether address management is on
    #[arg(long, default_value = SHARED_CONFIG_MAP, value_name = "NAMESPACE/NAME")]
    config_map: ObjectPath,

    /// Give a pod its address as it is bound, and refuse a Binding to a node that is out of addresses
    #[arg(long, default_value = "true", value_name = "BOOL", action = ArgAction::Set, value_parser = flags::switch)]
    assign_at_binding: bool,
}

struct Webhook {
    requester: Requester,
    /// `None` while the switch is off.
    binder: Option<Arc<Binder>>,
    pod_seconds: Family<Label, Histogram>,
    binding_seconds: Family<Label, Histogram>,
}

/// Returns the certificate that it serves, or `None` if the flags leave it off.
pub async fn start(
    process: &Process,
    flags: WebhookFlags,
    caches: Arc<Caches>,
    binder: Arc<Binder>,
) -> anyhow::Result<Option<Certificate>> {
    let Some(address) = flags.webhook_bind_address else { return Ok(None) };
    let Some(folder) = flags.webhook_cert_dir else { return Ok(None) };
    let tcp = process::bind("--webhook-bind-address", address).await?;
    let listener = TlsListener::new(tcp, &folder, b"http/1.1").context("--webhook-cert-dir")?;
    let certificate = listener.certificate();
    certificate.export(&process.metrics);
    let seconds = |name, help| {
        let by_outcome = Family::<Label, Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.001, 4.0, 7))
        });
        process.metrics.register(name, help, by_outcome)
    };
    let webhook = Webhook {
        requester: Requester::follow(&process.client, &flags.config_map, caches).await,
        binder: flags.assign_at_binding.then_some(binder),
        pod_seconds: seconds(
            "berth_webhook_seconds",
            "Time to review a pod, by `outcome`: `changed`, `unchanged` or `invalid`",
        ),
        binding_seconds: seconds(
            "berth_binding_seconds",
            "Time to review a Binding, by `outcome`: `assigned`, `refused`, `deferred` or `unchanged`",
        ),
    };
    // A series that begins at 1 hides its first increase.
    _ = webhook.binding_seconds.get_or_create(&[("outcome", "refused")]);
    let routes = Router::new()
        .route("/mutate-v1-pod", post(answer))
        .layer(DefaultBodyLimit::max(LARGEST_REVIEW))
        .with_state(Arc::new(webhook));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(Some(certificate))
}

async fn answer(State(webhook): State<Arc<Webhook>>, body: Bytes) -> Result<Json<Value>, JsonRejection> {
    // A pod's `managedFields` need not be UTF-8.
    let Json(Review { request }) = Json::from_bytes(String::from_utf8_lossy(&body).as_bytes())?;
    Ok(Json(webhook.review(&request).await.into_review(&request)))
}

impl Webhook {
    async fn review(&self, request: &Request) -> Response {
        let began = Instant::now();
        let (seconds, outcome, response) = match (request.created_kind(), &self.binder) {
            (Some("Pod"), _) => {
                let patch = self.requester.review(&request.object).await;
                let outcome = if patch.is_empty() { "unchanged" } else { "changed" };
                (&self.pod_seconds, outcome, Response::Allow(patch))
            }
            (Some("Binding"), Some(binder)) => {
                let decision = binder.review(request).await;
                (&self.binding_seconds, decision.name(), decision.into_response(&request.object.metadata))
            }
            _ => (&self.pod_seconds, "invalid", Response::Allow(Vec::new())),
        };
        seconds.get_or_create(&[("outcome", outcome)]).observe(began.elapsed().as_secs_f64());
        response
    }
}
