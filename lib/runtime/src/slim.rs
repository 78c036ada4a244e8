//! Watched types that decode only the fields that Berth reads.
//!
//! They cost less to decode and to keep, and no other field can make them unreadable. They are never written back.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use serde::{Deserialize, Deserializer};

/// Decodes metadata without `managedFields` and owners, which are often most of an object.
pub fn metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    type Map = std::collections::BTreeMap<String, String>;

    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Wanted {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        generation: Option<i64>,
        creation_timestamp: Option<Time>,
        labels: Option<Map>,
        annotations: Option<Map>,
        deletion_timestamp: Option<Time>,
        deletion_grace_period_seconds: Option<i64>,
        finalizers: Option<Vec<String>>,
    }

    let wanted = Wanted::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: wanted.name,
        namespace: wanted.namespace,
        uid: wanted.uid,
        resource_version: wanted.resource_version,
        generation: wanted.generation,
        creation_timestamp: wanted.creation_timestamp,
        labels: wanted.labels,
        annotations: wanted.annotations,
        deletion_timestamp: wanted.deletion_timestamp,
        deletion_grace_period_seconds: wanted.deletion_grace_period_seconds,
        finalizers: wanted.finalizers,
        ..ObjectMeta::default()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_generation_and_the_time_of_creation_are_kept() {
        let stored = json!({"name": "i-1", "generation": 7, "creationTimestamp": "2023-11-14T22:13:20Z"});
        let whole: ObjectMeta = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(metadata(stored).unwrap(), whole);
    }
}
