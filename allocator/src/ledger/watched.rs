//! A ledger as the API server shows it, whether or not its record can be read.

use std::sync::Arc;

use berth_objects::ledger::{self as schema, NodeAddressPool};
use berth_pool::{Edition, Ledger, Record, Stored, Version};
use berth_runtime::{decode, slim};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::codec;
use super::sealer::Sealer;

/// Accepts any content, so that a ledger which is unreadable can be reported and replaced.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = NodeAddressPool)]
pub struct Unchecked {
    #[serde(deserialize_with = "slim::metadata")]
    metadata: ObjectMeta,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

/// Of the spec, what is read even if the record is unreadable.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Names {
    #[serde(deserialize_with = "decode::or_default")]
    cluster: Option<String>,
    #[serde(deserialize_with = "decode::or_default")]
    policy: Option<Arc<str>>,
}

#[derive(Deserialize)]
struct Sealed {
    seal: schema::Seal,
}

impl Unchecked {
    /// As JSON.
    pub fn spec(&self) -> &str {
        self.spec.as_deref().map_or("null", RawValue::get)
    }

    /// `None` if it is unreadable or absent. Backup tools often drop it.
    fn status<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.status.as_ref()?.get()).ok()
    }

    fn record(&self) -> anyhow::Result<Record> {
        codec::decode(&self.name_any(), serde_json::from_str(self.spec())?, self.status())
    }
}

pub fn version(metadata: &ObjectMeta) -> Version {
    Version(metadata.resource_version.clone().unwrap_or_default())
}

pub fn edition(metadata: &ObjectMeta) -> Edition {
    let uid = metadata.uid.as_deref().unwrap_or_default().into();
    Edition { uid, generation: metadata.generation.unwrap_or_default() }
}

#[derive(PartialEq)]
pub struct Watched {
    pub version: Version,
    pub edition: Edition,
    /// The error says why the record is unreadable.
    pub record: Result<Arc<Record>, String>,
    pub cluster: Option<String>,
    pub policy: Option<Arc<str>>,
    seal: Option<schema::Seal>,
}

impl From<Unchecked> for Watched {
    fn from(object: Unchecked) -> Self {
        let version = version(&object.metadata);
        let edition = edition(&object.metadata);
        let Names { cluster, policy } = serde_json::from_str(object.spec()).unwrap_or_default();
        let seal = object.status().map(|Sealed { seal }| seal);
        let record = object.record().map(Arc::new).map_err(|error| format!("{error:#}"));
        Self { version, edition, record, cluster, policy, seal }
    }
}

impl Watched {
    /// The error says why it is unreadable.
    pub fn open(&self, sealer: &Sealer) -> Result<Ledger, String> {
        Ok(Ledger {
            stored: Stored { version: self.version.clone(), record: self.record.clone()? },
            edition: self.edition.clone(),
            seal: self.seal.as_ref().and_then(|seal| sealer.decode(seal)),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const UNSEALED: &str = include_str!("../../tests/samples/v1alpha1.json");
    const SEALED: &str = include_str!("../../tests/samples/v1alpha1-sealed.json");

    fn sealer() -> Sealer {
        Sealer { cluster: "production".to_owned(), vpc: "vpc-0123456789abcdef0".to_owned() }
    }

    fn open(stored: Value) -> Ledger {
        Watched::from(serde_json::from_value::<Unchecked>(stored).unwrap()).open(&sealer()).unwrap()
    }

    #[test]
    fn a_stored_sealed_ledger_opens_whole() {
        let mut stored: Value = serde_json::from_str(SEALED).unwrap();
        assert!(open(stored.clone()).is_sealed());
        // The capacity is worked out afresh. The slot with a pod's single address counts as 1.
        stored["status"]["capacity"] = json!(8 * 16 + 1);
        assert_opens_whole(stored);
    }

    fn assert_opens_whole(mut stored: Value) {
        let ledger = open(stored.clone());
        let mut written = codec::encode(&ledger.stored.record, None);
        sealer().stamp(&mut written, ledger.seal.as_ref());
        // These two only ordered the states of a ledger, and say nothing about its addresses.
        let seal = stored["status"]["seal"].as_object_mut().unwrap();
        seal.retain(|field, _| field != "history" && field != "serial");
        assert_eq!(json!([written.spec, written.status]), json!([stored["spec"], stored["status"]]));
    }

    #[test]
    fn a_stored_ledger_with_others_addresses_opens_whole() {
        let stored: Value =
            serde_json::from_str(include_str!("../../tests/samples/v1alpha1-foreign.json")).unwrap();
        assert_opens_whole(stored);
    }

    #[test]
    fn a_stored_ledger_with_doubted_addresses_opens_whole() {
        assert_opens_whole(
            serde_json::from_str(include_str!("../../tests/samples/v1alpha1-doubted.json")).unwrap(),
        );
    }

    #[test]
    fn a_stored_ledger_that_names_its_policy_opens_whole() {
        let stored = include_str!("../../tests/samples/v1alpha1-policy.json");
        let watched = Watched::from(serde_json::from_str::<Unchecked>(stored).unwrap());
        assert_eq!(watched.policy.as_deref(), Some("builds"));
        let ledger = watched.open(&sealer()).unwrap();
        assert_eq!(ledger.stored.record, open(serde_json::from_str(SEALED).unwrap()).stored.record);
    }

    #[test]
    fn a_ledger_from_before_seals_is_unproven() {
        assert!(!open(serde_json::from_str(UNSEALED).unwrap()).is_sealed());
    }

    #[test]
    fn an_edit_a_copy_and_another_vpc_each_break_the_seal() {
        let changes = [
            ("/metadata/generation", json!(48)),
            ("/metadata/uid", json!("another")),
            ("/status/seal/vpc", json!("vpc-1")),
        ];
        for (field, value) in changes {
            let mut stored: Value = serde_json::from_str(SEALED).unwrap();
            *stored.pointer_mut(field).unwrap() = value;
            assert!(!open(stored).is_sealed(), "{field}");
        }
    }
}
