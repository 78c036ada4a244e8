//! Keeps the Secrets as they were ordered: the CA first, then the certificates that it signs.

use anyhow::{Context, ensure};
use berth_objects::names::CERTIFIER;
use berth_runtime::kubernetes::{self, find};
use berth_runtime::process::Process;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use time::OffsetDateTime;

use crate::authority::Pair;
use crate::specs::{CertificateSpec, CertificateSpecs};
use crate::{verify, webhook};

const TLS: &str = "kubernetes.io/tls";

fn field(secret: &Secret, key: &str) -> Option<String> {
    let bytes = secret.data.as_ref()?.get(key)?;
    String::from_utf8(bytes.0.clone()).ok()
}

fn pair(secret: &Secret) -> Option<Pair> {
    Some(Pair { certificate: field(secret, "tls.crt")?, key: field(secret, "tls.key")? })
}

#[tracing::instrument(name = "check certificates", skip_all)]
pub async fn reconcile(process: &Process, specs: &CertificateSpecs) -> anyhow::Result<()> {
    let secrets = Api::<Secret>::namespaced(process.client.clone(), &process.namespace);
    let now = OffsetDateTime::now_utc();
    let report = |secret: &str, error: &anyhow::Error| {
        let regarding = ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Secret".to_owned()),
            namespace: Some(process.namespace.to_string()),
            name: Some(secret.to_owned()),
            ..ObjectReference::default()
        };
        let note = format!("The Secret {secret} cannot be filled: {}", kubernetes::explain_chain(error));
        process.events.warning(regarding, "CertificateNotIssued", note);
    };
    let ca = fresh_ca(&secrets, &specs.ca_secret, now)
        .await
        .inspect_err(|error| report(&specs.ca_secret, error))?;
    // One Secret that cannot be filled holds up no other.
    let mut outcome = Ok(());
    for spec in &specs.certificates {
        outcome = outcome
            .and(fill(&secrets, spec, &ca, now).await.inspect_err(|error| report(&spec.secret, error)));
    }
    if let Some(name) = &specs.webhook_configuration {
        webhook::trust(process, name, &ca).await?;
    }
    outcome
}

/// The CA in the Secret `name`, after making or renewing it if that is due.
async fn fresh_ca(secrets: &Api<Secret>, name: &str, now: OffsetDateTime) -> anyhow::Result<Pair> {
    let unusable = || format!("the Secret {name} holds no usable CA: delete it to get a new one");
    let stored = match find(secrets, name).await? {
        Some(secret) => Some(pair(&secret).with_context(unusable)?),
        None => None,
    };
    if let Some(ca) = &stored {
        let Err(flaw) = verify::authority(ca, now) else { return Ok(ca.clone()) };
        tracing::info!(secret = name, "renewing the CA: {flaw:#}");
    }
    let ca = Pair::authority(stored.as_ref(), now).with_context(unusable)?;
    store(secrets, name, &ca, &ca).await?;
    Ok(ca)
}

async fn fill(
    secrets: &Api<Secret>,
    spec: &CertificateSpec,
    ca: &Pair,
    now: OffsetDateTime,
) -> anyhow::Result<()> {
    if let Some(stored) = find(secrets, &spec.secret).await? {
        let Err(flaw) = check(&stored, spec, ca, now) else { return Ok(()) };
        let kind = stored.type_.unwrap_or_default();
        ensure!(kind == TLS, "it has the type {kind}, which cannot be changed to {TLS}. Delete or rename it");
        tracing::info!(secret = spec.secret, "replacing the certificate: {flaw:#}");
    }
    let issued = ca.issue(&spec.names, now)?;
    // Stored, a certificate that fails this would be replaced again at every check.
    verify::leaf(&issued, ca, &spec.names, now)
        .context("the CA issues unusable certificates: delete its Secret to get a new one")?;
    store(secrets, &spec.secret, &issued, ca).await
}

/// An error says how the Secret differs from its spec.
fn check(secret: &Secret, spec: &CertificateSpec, ca: &Pair, now: OffsetDateTime) -> anyhow::Result<()> {
    let leaf = pair(secret).context("it lacks tls.crt or tls.key")?;
    verify::leaf(&leaf, ca, &spec.names, now)?;
    // Clients take the CA from this field.
    ensure!(field(secret, "ca.crt").as_ref() == Some(&ca.certificate), "its ca.crt is not the present CA");
    Ok(())
}

async fn store(secrets: &Api<Secret>, name: &str, pair: &Pair, ca: &Pair) -> anyhow::Result<()> {
    let bytes = |pem: &str| ByteString(pem.into());
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": TLS,
        "metadata": {
            "name": name,
            "labels": {"app.kubernetes.io/name": "berth"},
        },
        "data": {
            "tls.crt": bytes(&pair.certificate),
            "tls.key": bytes(&pair.key),
            "ca.crt": bytes(&ca.certificate),
        },
    });
    let params = PatchParams::apply(CERTIFIER).force();
    kubernetes::write(secrets, |it| it.patch(name, &params, &Patch::Apply(secret))).await?;
    tracing::info!(secret = name, "issued a certificate");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(leaf: &Pair, ca: &Pair) -> Secret {
        let fields = [("tls.crt", &leaf.certificate), ("tls.key", &leaf.key), ("ca.crt", &ca.certificate)];
        let data = fields.map(|(key, pem)| (key.to_owned(), ByteString(pem.clone().into_bytes())));
        Secret { data: Some(data.into()), ..Secret::default() }
    }

    #[test]
    fn a_secret_is_kept_only_if_both_its_leaf_and_its_ca_crt_are_the_present_cas() {
        let now = OffsetDateTime::now_utc();
        let spec: CertificateSpec = "tls=berth.svc".parse().unwrap();
        let ca = Pair::authority(None, now).unwrap();
        let leaf = ca.issue(&spec.names, now).unwrap();
        let old_ca = Pair::authority(None, now).unwrap();
        let old_leaf = old_ca.issue(&spec.names, now).unwrap();

        check(&secret(&leaf, &ca), &spec, &ca, now).unwrap();
        assert!(check(&secret(&old_leaf, &ca), &spec, &ca, now).is_err());
        assert!(check(&secret(&leaf, &old_ca), &spec, &ca, now).is_err());
        assert!(check(&Secret::default(), &spec, &ca, now).is_err());
    }
}
