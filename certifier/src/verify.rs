//! Judges a certificate by its own content, as its server and its clients will.
//!
//! Secrets can be restored from different times, field by field, so what is stored beside a certificate
//! says nothing about it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::RootCertStore;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use time::OffsetDateTime;
use x509_parser::extensions::GeneralName;

use crate::authority::Pair;

/// An error says why `ca` must be renewed.
pub fn authority(ca: &Pair, now: OffsetDateTime) -> anyhow::Result<()> {
    let der = current(ca, now)?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&der)?;
    ensure!(certificate.is_ca(), "it is not a CA's certificate");
    Ok(())
}

/// An error says why `leaf` must be replaced.
pub fn leaf(leaf: &Pair, ca: &Pair, names: &[String], now: OffsetDateTime) -> anyhow::Result<()> {
    let der = current(leaf, now)?;
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.certificate.as_bytes())?)?;
    let parsed = ParsedCertificate::try_from(&der)?;
    let since_epoch = Duration::from_secs(u64::try_from(now.unix_timestamp())?);
    let time = UnixTime::since_unix_epoch(since_epoch);
    let algorithms = default_provider().signature_verification_algorithms.all;
    verify_server_cert_signed_by_trust_anchor(&parsed, &roots, &[], time, algorithms)
        .context("the CA does not vouch for it")?;
    let ordered: BTreeSet<String> = names.iter().map(|name| usual_spelling(name)).collect();
    ensure!(names_in(&der)? == ordered, "its names are not the ordered ones");
    Ok(())
}

/// The certificate of `pair`, if it is fresh and belongs to the key.
fn current(pair: &Pair, now: OffsetDateTime) -> anyhow::Result<CertificateDer<'static>> {
    ensure!(pair.is_fresh(now), "it is unreadable, not yet valid or due for renewal");
    let der = CertificateDer::from_pem_slice(pair.certificate.as_bytes())?;
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).context("its key is unreadable")?;
    CertifiedKey::from_der(vec![der.clone()], key, &default_provider()).context("the key is not its own")?;
    Ok(der)
}

/// An IPv6 address can be ordered in several spellings.
fn usual_spelling(name: &str) -> String {
    match name.parse::<IpAddr>() {
        Ok(address) => address.to_string(),
        Err(_) => name.to_owned(),
    }
}

fn names_in(der: &[u8]) -> anyhow::Result<BTreeSet<String>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der)?;
    let extension = certificate.subject_alternative_name()?.context("it has no names")?;
    let mut names = BTreeSet::new();
    for name in &extension.value.general_names {
        let text = match name {
            GeneralName::DNSName(name) => (*name).to_owned(),
            GeneralName::IPAddress(bytes) => address(bytes)?.to_string(),
            other => other.to_string(),
        };
        names.insert(text);
    }
    Ok(names)
}

fn address(bytes: &[u8]) -> anyhow::Result<IpAddr> {
    if let Ok(octets) = <[u8; 4]>::try_from(bytes) {
        return Ok(IpAddr::from(octets));
    }
    let octets = <[u8; 16]>::try_from(bytes)?;
    Ok(IpAddr::from(octets))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn days_from_now(days: i64) -> OffsetDateTime {
        now() + time::Duration::days(days)
    }

    fn now() -> OffsetDateTime {
        OffsetDateTime::from_unix_timestamp(1_750_000_000).unwrap()
    }

    fn names() -> Vec<String> {
        ["berth.svc", "*.berth.svc", "127.0.0.1", "0:0::1"].map(str::to_owned).into()
    }

    fn new_ca() -> Pair {
        Pair::authority(None, now()).unwrap()
    }

    #[track_caller]
    fn assert_fails(outcome: anyhow::Result<()>, words: &str) {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }

    #[test]
    fn what_was_just_issued_is_kept() {
        let ca = new_ca();
        authority(&ca, now()).unwrap();
        leaf(&ca.issue(&names(), now()).unwrap(), &ca, &names(), now()).unwrap();
    }

    #[test]
    fn a_leaf_that_another_ca_of_the_same_name_signed_is_replaced() {
        let strangers = new_ca().issue(&names(), now()).unwrap();
        assert_fails(leaf(&strangers, &new_ca(), &names(), now()), "does not vouch");
    }

    #[test]
    fn a_leaf_with_another_key_is_replaced() {
        let ca = new_ca();
        let mixed = Pair { key: new_ca().key, ..ca.issue(&names(), now()).unwrap() };
        assert_fails(leaf(&mixed, &ca, &names(), now()), "not its own");
    }

    #[test]
    fn a_leaf_with_more_or_fewer_names_is_replaced() {
        let ca = new_ca();
        let all = names();
        let fewer = &all[..3];
        assert_fails(leaf(&ca.issue(fewer, now()).unwrap(), &ca, &all, now()), "names");
        assert_fails(leaf(&ca.issue(&all, now()).unwrap(), &ca, fewer, now()), "names");
    }

    #[test]
    fn a_leaf_that_has_expired_or_is_not_yet_valid_is_replaced() {
        let ca = new_ca();
        for issued_at in [days_from_now(-100), days_from_now(1)] {
            let issued = ca.issue(&names(), issued_at).unwrap();
            assert_fails(leaf(&issued, &ca, &names(), now()), "not yet valid or due");
        }
    }

    #[test]
    fn one_renewal_mends_a_ca_with_another_key_the_wrong_dates_or_a_leafs_certificate() {
        let broken = [
            Pair { key: new_ca().key, ..new_ca() },
            Pair::authority(None, days_from_now(1)).unwrap(),
            Pair::authority(None, days_from_now(-4000)).unwrap(),
            new_ca().issue(&names(), now()).unwrap(),
        ];
        for (index, ca) in broken.iter().enumerate() {
            assert!(authority(ca, now()).is_err(), "case {index}");
            let renewed = Pair::authority(Some(ca), now()).unwrap();
            authority(&renewed, now()).unwrap();
            leaf(&renewed.issue(&names(), now()).unwrap(), &renewed, &names(), now()).unwrap();
        }
    }
}
