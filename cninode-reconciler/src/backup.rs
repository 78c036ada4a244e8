//! The durable copy of a CNINode, from before its finalizer goes until it has been recreated.
//!
//! It is a ControllerRevision of the node's name in Berth's namespace: Kubernetes' own kind for a
//! controller's snapshots, and one that needs no rights on Nodes or ConfigMaps.

use anyhow::ensure;
use berth_objects::cninode::CniNode;
use berth_runtime::kubernetes::{self, call, find};
use berth_runtime::process::Process;
use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::apimachinery::pkg::runtime::RawExtension;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::{Api, ResourceExt};

/// Tells a backup from the other ControllerRevisions in the namespace.
pub const LABEL: &str = "berth.internal/cninode-backup";

/// All that stays in memory of a backup.
#[derive(Debug, PartialEq, Eq)]
pub struct Summary {
    /// The UID of the CNINode that it is a copy of, if it can be read.
    pub source_uid: Option<String>,
}

impl Summary {
    pub fn of(revision: ControllerRevision) -> Self {
        Self { source_uid: open(revision).and_then(|saved| saved.metadata.uid) }
    }
}

fn is_backup(revision: &ControllerRevision) -> bool {
    revision.labels().contains_key(LABEL)
}

/// What a backup keeps of a CNINode.
fn copy_of(cninode: &CniNode) -> CniNode {
    let ObjectMeta { uid, labels, annotations, owner_references, .. } = cninode.metadata.clone();
    let metadata = ObjectMeta { uid, labels, annotations, owner_references, ..ObjectMeta::default() };
    CniNode { metadata, content: cninode.content.clone() }
}

fn pack(cninode: &CniNode) -> serde_json::Result<ControllerRevision> {
    let labels = Some([(LABEL.to_owned(), "true".to_owned())].into());
    let metadata = ObjectMeta { name: Some(cninode.name_any()), labels, ..ObjectMeta::default() };
    let data = serde_json::to_value(copy_of(cninode))?;
    Ok(ControllerRevision { metadata, data: Some(RawExtension(data)), revision: 1 })
}

fn open(revision: ControllerRevision) -> Option<CniNode> {
    let RawExtension(data) = revision.data?;
    serde_json::from_value(data).ok()
}

/// An unreadable backup counts as an empty one, which suits no Node and is discarded like any other.
fn saved_in(revision: ControllerRevision) -> Option<CniNode> {
    if !is_backup(&revision) {
        return None;
    }
    Some(open(revision).unwrap_or_default())
}

pub struct Backups {
    api: Api<ControllerRevision>,
}

impl Backups {
    pub fn new(process: &Process) -> Self {
        Self { api: Api::namespaced(process.client.clone(), &process.namespace) }
    }

    pub fn api(&self) -> Api<ControllerRevision> {
        self.api.clone()
    }

    pub async fn load(&self, name: &str) -> kube::Result<Option<CniNode>> {
        let found = find(&self.api, name).await?;
        Ok(found.and_then(saved_in))
    }

    pub async fn save(&self, cninode: &CniNode) -> anyhow::Result<()> {
        let name = cninode.name_any();
        if let Some(found) = find(&self.api, &name).await? {
            ensure!(is_backup(&found), "the ControllerRevision {name} is not Berth's");
            if open(found) == Some(copy_of(cninode)) {
                return Ok(());
            }
            // A ControllerRevision's data cannot be changed, so the outdated one must go first.
            self.discard(&name).await?;
        }
        let revision = pack(cninode)?;
        call(self.api.create(&PostParams::default(), &revision)).await?;
        Ok(())
    }

    pub async fn discard(&self, name: &str) -> kube::Result<()> {
        kubernetes::delete(&self.api, name, &DeleteParams::default()).await
    }

    pub async fn discard_all(&self) -> kube::Result<()> {
        let labelled = ListParams::default().labels(LABEL);
        kubernetes::write(&self.api, |it| it.delete_collection(&DeleteParams::default(), &labelled)).await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{cninode_with, node, tags};
    use crate::shape;

    /// A released format. Never edit it: for a new format, add another sample.
    const V1: &str = include_str!("../tests/samples/backup-v1.json");

    fn sample() -> ControllerRevision {
        serde_json::from_str(V1).unwrap()
    }

    /// The CNINode that the sample was saved from.
    fn original() -> CniNode {
        cninode_with(json!({
            "metadata": {
                "deletionTimestamp": "2025-01-01T00:00:00Z",
                "labels": {"team": "blue"},
                "annotations": {"example.com/note": "kept"},
            },
            "spec": {
                "features": [
                    {"name": "CustomNetworking", "value": "us-west-2c"},
                    {"name": "SecurityGroupsForPods"},
                ],
                "tags": {"cost-center": "42"},
                "unknownField": {"nested": [1, true]},
            },
        }))
    }

    #[test]
    fn a_v1_backup_opens_whole() {
        let stored: Value = serde_json::from_str(V1).unwrap();
        let opened = open(sample()).unwrap();
        assert_eq!(serde_json::to_value(opened).unwrap(), stored["data"]);
        assert!(is_backup(&sample()));
        assert_eq!(Summary::of(sample()).source_uid.as_deref(), Some("cninode-uid"));
    }

    #[test]
    fn a_cninode_recreated_from_a_v1_backup_lacks_only_what_the_api_server_sets() {
        let mut expected = original();
        expected.metadata.uid = None;
        expected.metadata.resource_version = None;
        expected.metadata.deletion_timestamp = None;
        assert_eq!(shape::fresh(&node(), open(sample()), &tags()), expected);
    }

    #[test]
    fn saving_the_same_cninode_gives_the_v1_backup() {
        let stored: Value = serde_json::from_str(V1).unwrap();
        let packed = pack(&original()).unwrap();
        assert_eq!(serde_json::to_value(packed).unwrap(), stored);
    }

    #[test]
    fn a_revision_that_holds_no_cninode_does_not_open() {
        for data in [None, Some(RawExtension(json!({"spec": {}})))] {
            assert_eq!(open(ControllerRevision { data, ..sample() }), None);
        }
    }

    #[test]
    fn an_unreadable_backup_counts_as_empty_and_a_strangers_revision_as_none() {
        let unreadable = saved_in(ControllerRevision { data: None, ..sample() });
        assert_eq!(unreadable, Some(CniNode::default()));
        let strangers = saved_in(ControllerRevision { metadata: ObjectMeta::default(), ..sample() });
        assert_eq!(strangers, None);
    }
}
