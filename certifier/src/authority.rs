//! The CA, and the serving certificates that it signs.

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

const CA_LIFETIME: Duration = Duration::days(3650);
const SERVING_LIFETIME: Duration = Duration::days(90);
/// Without this, a peer whose clock is behind would refuse a new certificate as not yet valid.
const BACKDATED_BY: Duration = Duration::hours(1);

/// A certificate and its key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

fn params(
    common_name: &str,
    names: &[String],
    lifetime: Duration,
    now: OffsetDateTime,
) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = now - BACKDATED_BY;
    params.not_after = now + lifetime;
    Ok(params)
}

impl Pair {
    /// A renewed CA keeps its key, so what either version signed is trusted under both.
    pub fn authority(renewing: Option<&Self>, now: OffsetDateTime) -> anyhow::Result<Self> {
        let key = match renewing {
            Some(old) => KeyPair::from_pem(&old.key)?,
            None => KeyPair::generate()?,
        };
        let mut params = params("Berth CA", &[], CA_LIFETIME, now)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    pub fn issue(&self, names: &[String], now: OffsetDateTime) -> anyhow::Result<Self> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let key = KeyPair::generate()?;
        let mut params = params("Berth", names, SERVING_LIFETIME, now)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Ok(Self { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }

    /// Whether it is readable, is valid already, and has more than a third of its life left.
    pub fn is_fresh(&self, now: OffsetDateTime) -> bool {
        let Ok((_, pem)) = x509_parser::pem::parse_x509_pem(self.certificate.as_bytes()) else {
            return false;
        };
        let Ok(certificate) = pem.parse_x509() else { return false };
        let from = certificate.validity.not_before.to_datetime();
        let until = certificate.validity.not_after.to_datetime();
        from <= now && until - now > (until - from) / 3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificates_are_renewed_after_two_thirds_of_their_life_and_the_ca_keeps_its_key() {
        let now = OffsetDateTime::now_utc();
        let ca = Pair::authority(None, now).unwrap();
        let serving = ca.issue(&["localhost".to_owned()], now).unwrap();
        assert!(serving.is_fresh(now + Duration::days(59)) && !serving.is_fresh(now + Duration::days(61)));
        let later = now + Duration::days(2500);
        let renewed = Pair::authority(Some(&ca), later).unwrap();
        assert!(!ca.is_fresh(later) && renewed.is_fresh(later) && renewed.key == ca.key);
    }
}
