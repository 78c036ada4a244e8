//! Tells the API server which CA signs the admission webhook's certificate.

use berth_runtime::kubernetes;
use berth_runtime::process::Process;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, WebhookClientConfig};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::authority::Pair;

/// Makes `ca` the CA bundle of this installation's webhooks in the MutatingWebhookConfiguration `name`.
pub async fn trust(process: &Process, name: &str, ca: &Pair) -> anyhow::Result<()> {
    let api = Api::<MutatingWebhookConfiguration>::all(process.client.clone());
    let bundle = ByteString(ca.certificate.clone().into());
    let configuration = kubernetes::get(&api, name).await?;
    let mut changes = Vec::new();
    for webhook in configuration.webhooks.unwrap_or_default() {
        if needs_bundle(&webhook.client_config, &bundle, &process.namespace) {
            changes.push(json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}}));
        }
    }
    if changes.is_empty() {
        return Ok(());
    }
    let patch = Patch::Strategic(json!({"webhooks": changes}));
    kubernetes::write(&api, |it| it.patch(name, &PatchParams::default(), &patch)).await?;
    Ok(())
}

/// A Service in another namespace is another installation's, whose certificate this CA did not sign.
fn needs_bundle(config: &WebhookClientConfig, bundle: &ByteString, namespace: &str) -> bool {
    let is_served_elsewhere = config.service.as_ref().is_some_and(|service| service.namespace != namespace);
    !is_served_elsewhere && config.ca_bundle.as_ref() != Some(bundle)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::admissionregistration::v1::ServiceReference;

    use super::*;

    fn bundle(text: &str) -> ByteString {
        ByteString(text.into())
    }

    fn served_from(namespace: &str, ca_bundle: Option<ByteString>) -> WebhookClientConfig {
        let service = ServiceReference { namespace: namespace.to_owned(), ..ServiceReference::default() };
        WebhookClientConfig { service: Some(service), ca_bundle, url: None }
    }

    #[test]
    fn a_missing_or_stale_bundle_is_replaced_unless_another_namespace_serves_the_webhook() {
        let is_replaced = |config: WebhookClientConfig| needs_bundle(&config, &bundle("present"), "berth");
        assert!(is_replaced(WebhookClientConfig::default()));
        assert!(is_replaced(served_from("berth", None)));
        assert!(is_replaced(served_from("berth", Some(bundle("old")))));
        assert!(!is_replaced(served_from("berth", Some(bundle("present")))));
        assert!(!is_replaced(served_from("other", Some(bundle("old")))));
    }
}
