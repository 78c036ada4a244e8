//! The writes to one chaperon during one pass. Each is skipped if it would change nothing, and fails with a
//! conflict if someone else has written since the chaperon was read.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_objects::chaperon::Status;
use berth_runtime::kubernetes::send;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::chaperon::{Annotations, Chaperon, MISSING_SINCE};
use crate::pods::Chaperoned;

pub struct Pass {
    api: Api<Chaperon>,
    pub chaperon: Chaperon,
    /// Whether this pass has changed the chaperon or created its pod.
    pub has_written: bool,
}

impl Pass {
    pub fn new(api: Api<Chaperon>, chaperon: Chaperon) -> Self {
        Self { api, chaperon, has_written: false }
    }

    pub async fn set_status(&mut self, status: Status) -> kube::Result<()> {
        if self.chaperon.status == status {
            return Ok(());
        }
        self.chaperon.status = status;
        let name = self.chaperon.name_any();
        let params = PostParams::default();
        let body = serde_json::to_vec(&self.chaperon).map_err(kube::Error::SerdeError)?;
        self.chaperon = send(&self.api, |it| it.replace_subresource("status", &name, &params, body)).await?;
        self.has_written = true;
        Ok(())
    }

    async fn set_annotations(&mut self, wanted: Annotations) -> kube::Result<()> {
        if *self.chaperon.annotations() == wanted {
            return Ok(());
        }
        // A key that is no longer wanted gets null, which a merge patch takes for a removal.
        let keys = self.chaperon.annotations().keys().chain(wanted.keys());
        let changes: BTreeMap<_, _> = keys.map(|key| (key, wanted.get(key))).collect();
        let metadata = json!({"resourceVersion": self.chaperon.resource_version(), "annotations": changes});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let name = self.chaperon.name_any();
        let params = PatchParams::default();
        self.chaperon = send(&self.api, |it| it.patch(&name, &params, &patch)).await?;
        self.has_written = true;
        Ok(())
    }

    /// Copies the pod's status and annotations to the chaperon.
    pub async fn reflect(&mut self, pod: &Chaperoned) -> kube::Result<()> {
        if let Some(status) = &pod.status {
            self.set_status(status.clone()).await?;
        }
        let annotations = self.chaperon.annotations_with(&pod.annotations);
        self.set_annotations(annotations).await
    }

    /// How long the pod has been missing. The first pass that asks writes the time on the chaperon.
    pub async fn missing_for(&mut self) -> kube::Result<Duration> {
        let now = Timestamp::now();
        // A time in the future does not convert, and is replaced like one that is absent.
        if let Some(since) = self.chaperon.missing_since()
            && let Ok(missing_for) = Duration::try_from(now.duration_since(since))
        {
            return Ok(missing_for);
        }
        let mut annotations = self.chaperon.annotations().clone();
        annotations.insert(MISSING_SINCE.to_owned(), format!("{now:.0}"));
        self.set_annotations(annotations).await?;
        Ok(Duration::ZERO)
    }
}
