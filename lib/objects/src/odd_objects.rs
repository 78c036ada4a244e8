//! A property test: whatever the API server accepts, in any kind that Berth reads, affects only that object.

use berth_runtime::kubernetes::Page;
use fastrand::Rng;
use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::PartialObjectMeta;
use serde::de::DeserializeOwned;

use crate::cninode::CniNode;
use crate::node::SlimNode;
use crate::pod::SlimPod;
use crate::policy::AddressPolicy;

const SEEDS: u64 = 100;
const DATES: [&str; 4] =
    ["9999-12-31T23:59:59Z", "0000-01-01T00:00:00Z", "9999-12-30T22:00:01Z", "2025-06-01T12:00:00Z"];

/// `DATE`, `NESTED` and `LONG` stand for something odd.
const METADATA: &str = r#""annotations": {"note": LONG},
    "managedFields": [{"manager": "odd", "time": DATE, "fieldsV1": {"f:spec": NESTED}}]"#;

fn fill(template: &str, rng: &mut Rng) -> String {
    let depth = rng.choice([1, 100, 126, 127, 128, 130, 9_000]).unwrap();
    let nested = format!("{}{{}}{}", r#"{"f:a":"#.repeat(depth), "}".repeat(depth));
    let long = format!(r#""{}""#, "\\u00e9".repeat(rng.choice([0, 10, 40_000]).unwrap()));
    let date = format!(r#""{}""#, rng.choice(DATES).unwrap());
    template.replace("DATE", &date).replace("NESTED", &nested).replace("LONG", &long)
}

/// Lists an odd object between two plain ones. Returns how often it could not be read.
fn times_unreadable<K: Clone + DeserializeOwned>(odd_content: &str) -> usize {
    let object =
        |name, metadata, content| format!(r#"{{"metadata": {{"name": "{name}", {metadata}}}, {content}}}"#);
    let plain = object("plain", r#""uid": "plain""#, r#""spec": {}"#);
    let mut times = 0;
    for seed in 0..SEEDS {
        let odd = fill(&object("odd", METADATA, odd_content), &mut Rng::with_seed(seed));
        let list = format!(r#"{{"metadata": {{}}, "items": [{plain}, {odd}, {plain}]}}"#);
        let page = Page::<K>::from_json::<K>(&list).unwrap();
        let unreadable: Vec<_> = page.unreadable.iter().map(|object| object.key.as_str()).collect();
        assert!(matches!((page.items.len(), &unreadable[..]), (3, []) | (2, ["odd"])), "seed {seed}");
        times += unreadable.len();
    }
    times
}

#[test]
fn a_field_that_berth_does_not_use_never_makes_an_object_unreadable() {
    let pod =
        r#""spec": {"volumes": [{"ephemeral": NESTED}]}, "status": {"startTime": DATE, "message": LONG}"#;
    let node = r#""spec": {"taints": [{"timeAdded": DATE}]}, "status": {"conditions": [{"lastHeartbeatTime": DATE}]}"#;
    assert_eq!(times_unreadable::<SlimPod>(pod), 0);
    assert_eq!(times_unreadable::<SlimNode>(node), 0);
    assert_eq!(times_unreadable::<PartialObjectMeta<Lease>>(r#""spec": {"renewTime": DATE}"#), 0);
    assert_eq!(times_unreadable::<ConfigMap>(r#""data": {"note": LONG}"#), 0);
    assert_eq!(times_unreadable::<Secret>(r#""type": LONG"#), 0);
    assert_eq!(times_unreadable::<AddressPolicy>(r#""spec": {}"#), 0);
}

#[test]
fn an_object_that_is_odd_where_berth_reads_it_is_named_and_spoils_no_other() {
    assert_ne!(times_unreadable::<Lease>(r#""spec": {"renewTime": DATE}"#), 0);
    assert_ne!(times_unreadable::<CniNode>(r#""spec": NESTED"#), 0);
    assert_ne!(times_unreadable::<ControllerRevision>(r#""data": NESTED"#), 0);
}
