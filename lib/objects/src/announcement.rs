//! Says in the log, an event and a metric when this process stands by.

use berth_runtime::events::REPEAT_AFTER;
use berth_runtime::live::Live;
use berth_runtime::process::Process;
use k8s_openapi::api::core::v1::ObjectReference;
use prometheus_client::metrics::gauge::Gauge;

/// `explain` says why this process stands by, or gives `None` if it does not.
pub(crate) fn start<T: Send + Sync + 'static>(
    process: &Process,
    gauge: Gauge,
    mut source: Live<T>,
    explain: impl Fn(&T) -> Option<String> + Send + 'static,
) {
    let events = process.events.clone();
    let regarding = ObjectReference {
        api_version: Some("coordination.k8s.io/v1".to_owned()),
        kind: Some("Lease".to_owned()),
        namespace: Some(process.namespace.to_string()),
        name: Some(process.name.to_owned()),
        ..ObjectReference::default()
    };
    tokio::spawn(async move {
        loop {
            let explanation = explain(&source.borrow_and_update());
            gauge.set(explanation.is_some().into());
            if let Some(explanation) = explanation {
                tracing::info!("{explanation}");
                events.normal(regarding.clone(), "StandingBy", explanation);
            }
            // Events expire, so say it again after a while even if nothing has changed.
            let woken = tokio::time::timeout(REPEAT_AFTER, source.changed()).await;
            if let Ok(Err(_source_closed)) = woken {
                return;
            }
        }
    });
}
