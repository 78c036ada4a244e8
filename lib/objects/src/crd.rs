//! Keeps the CRD files of the chart equal to the Rust types that they come from.

use std::path::Path;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

/// For a CRD that another controller defined first, and whose stored objects may have no `spec`.
pub fn with_optional_spec(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for version in &mut crd.spec.versions {
        let Some(schema) = &mut version.schema else { continue };
        let Some(root) = &mut schema.open_api_v3_schema else { continue };
        root.required = None;
        root.title = None;
    }
    crd
}

/// For tests. With `BERTH_WRITE_CRDS=1` it rewrites the file instead of failing.
pub fn assert_shipped(crd: &CustomResourceDefinition) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/helm/berth/files/crds");
    let path = folder.join(format!("{}.yaml", crd.spec.names.plural));
    let generated = serde_saphyr::to_string(crd).expect("a CRD is plain data");
    if std::env::var_os("BERTH_WRITE_CRDS").is_some() {
        std::fs::write(&path, &generated).expect("the chart is writable");
    }
    let shipped = std::fs::read_to_string(&path).unwrap_or_default();
    assert!(shipped == generated, "{} is out of date: rerun with BERTH_WRITE_CRDS=1", path.display());
}
