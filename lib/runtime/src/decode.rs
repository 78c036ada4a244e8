//! Decodes the API server's objects one by one, so that an odd one affects only itself.
//!
//! The API server accepts dates that jiff refuses, and nesting past serde_json's 128 levels. Any user of one
//! namespace can store those. Skipping over a field has neither limit.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// An object that exists, and of which nothing more is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    /// `namespace/name`, or the bare name of a cluster-scoped object.
    pub key: String,
    pub uid: String,
    pub version: String,
    pub problem: String,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot read {}: {:.200}", self.key, self.problem)
    }
}

/// The same in JSON and in protobuf.
#[derive(Deserialize, prost::Message)]
pub struct Named {
    #[prost(message, required, tag = "1")]
    metadata: Names,
}

#[derive(Deserialize, prost::Message)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(string, tag = "6")]
    resource_version: String,
}

impl Named {
    pub fn unreadable(self, problem: impl fmt::Display) -> Unreadable {
        let Names { name, namespace, uid, resource_version } = self.metadata;
        let key = if namespace.is_empty() { name } else { format!("{namespace}/{name}") };
        Unreadable { key, uid, version: resource_version, problem: problem.to_string() }
    }
}

/// One object of a list or a watch.
#[derive(Clone, Debug)]
pub struct Item<K>(pub Result<K, Unreadable>);

impl<'de, K: DeserializeOwned> Deserialize<'de> for Item<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let problem = match object(json) {
            Ok(object) => return Ok(Self(Ok(object))),
            Err(problem) => problem,
        };
        let named: Named = serde_json::from_str(json).map_err(D::Error::custom)?;
        Ok(Self(Err(named.unreadable(problem))))
    }
}

/// Every `ObjectMeta` decodes `managedFields`, which clients can fill with anything. They never spoil an object.
pub fn object<K: DeserializeOwned>(json: &str) -> serde_json::Result<K> {
    serde_json::from_str(json).or_else(|_| serde_json::from_str(&without_managed_fields(json)?))
}

fn without_managed_fields(json: &str) -> serde_json::Result<String> {
    type Members<'a> = BTreeMap<String, &'a RawValue>;
    let mut object: Members = serde_json::from_str(json)?;
    let mut metadata: Members = serde_json::from_str(object.get("metadata").map_or("{}", |raw| raw.get()))?;
    metadata.remove("managedFields");
    let metadata = serde_json::value::to_raw_value(&metadata)?;
    object.insert("metadata".to_owned(), &metadata);
    serde_json::to_string(&object)
}

/// For a field that the API server does not check, in an object that must be read whatever it holds.
pub fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(field: D) -> Result<T, D::Error> {
    Ok(serde_json::from_str(Box::<RawValue>::deserialize(field)?.get()).unwrap_or_default())
}
