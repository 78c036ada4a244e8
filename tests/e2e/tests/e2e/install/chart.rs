//! The Helm chart under the real `helm` and the real API server.

use berth_e2e::{Cluster, Setup, in_repository};
use berth_objects::names::ADDRESS;
use berth_sandbox::api::{CNINODES, LEDGERS, NODES, POLICIES, items, text};
use berth_sandbox::objects::merged;
use berth_sandbox::{NAMESPACE, binary, chart};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::cluster::cninodes::{FINALIZER, cninode};
use crate::sharing::migration::activate_reference;

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

fn variants() -> [Value; 5] {
    let on = json!({"enabled": true});
    let off = json!({"enabled": false});
    let ca = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    let role = "arn:aws:iam::123456789012:role/berth";
    [
        json!({}),
        json!({
            "webhook": off, "admissionPolicy": off, "networkPolicy": off, "uninstallHook": off,
            "cninodeReconciler": off, "addresses": {"existingConfigMap": "kube-system/amazon-vpc-cni"},
            "crds": {"nodeAddressPool": false, "cniNode": false, "podChaperon": false},
        }),
        json!({
            "nodeReconciler": {"taintStarvedNodes": true}, "podReconciler": {"evictStarvedPods": true},
            "chaperon": on, "aws": {"region": "eu-west-1", "irsaRoleArn": role, "roleArn": role},
            "otlp": {"endpoint": "http://collector:4317", "sampler": "parentbased_traceidratio", "samplerArg": "0.1"},
            "monitoring": {"serviceMonitor": true, "alerts": true, "dashboard": true},
            "addressPolicies": {"builds": {"nodeSelector": {"matchLabels": {"team": "builds"}}, "warmIpTarget": 9}},
            "allocator": {"subnetReserve": 8, "ec2Quota": {"DescribeSubnets": {"burst": 5, "rate": 0.5}}, "replicas": 1, "prefixFallback": false, "introspectBindAddr": "127.0.0.1:22775"},
        }),
        json!({
            "tls": {"mode": "cert-manager"}, "commonLabels": {"team": "net"},
            "webhook": {"failurePolicy": "Fail", "namespaceSelector": {"matchLabels": {"windows": "true"}}},
            "extraVolumes": [{"name": "ca", "configMap": {"name": "ca"}}],
            "extraVolumeMounts": [{"name": "ca", "mountPath": "/etc/company"}],
            "topologySpreadConstraints": [{"topologyKey": "rack", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
        }),
        json!({"tls": {"mode": "existing", "existing": {"allocatorSecret": "a", "webhookSecret": "w", "caBundle": ca}}}),
    ]
}

/// Stands in for the CRDs of cert-manager and the Prometheus operator, with no schema.
async fn define_foreign_kinds(cluster: &Cluster) {
    let kinds = [
        ("cert-manager.io", "Issuer"),
        ("cert-manager.io", "Certificate"),
        ("monitoring.coreos.com", "ServiceMonitor"),
        ("monitoring.coreos.com", "PrometheusRule"),
    ];
    for (group, kind) in kinds {
        let plural = format!("{}s", kind.to_lowercase());
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let version =
            json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": anything}});
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
        cluster
            .api
            .create(CRDS, &json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec}))
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn every_variant_is_lint_free_repeatable_restricted_and_accepted() {
    let cluster = Setup::default().prepare().await;
    define_foreign_kinds(&cluster).await;
    let warn = json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}});
    cluster.api.patch("/api/v1/namespaces", NAMESPACE, warn).await.unwrap();
    let folder = in_repository("deploy/helm/berth");
    let required = json!({"clusterName": "prod", "vpcId": "vpc-0abc1234"});
    let run = async |tool, args: &str| {
        let args: Vec<_> =
            args.split(' ').map(|arg| if arg == "CHART" { folder.to_str().unwrap() } else { arg }).collect();
        cluster.control_plane.run(tool, &args).await
    };
    // The sandbox's webhook is registered by URL, which cannot be merged with a Service.
    run("kubectl", "delete mutatingwebhookconfiguration berth").await.unwrap();
    for values in variants().map(|variant| merged(required.clone(), variant)) {
        let rendered = chart::render(&values).await.unwrap();
        assert!(rendered == chart::render(&values).await.unwrap(), "{values} renders differently each time");
        std::fs::write(cluster.folder().join("values.json"), values.to_string()).unwrap();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": rendered});
        std::fs::write(cluster.folder().join("rendered.json"), list.to_string()).unwrap();
        run("helm", "lint --strict --values=values.json CHART").await.unwrap();
        let apply = "apply --server-side --force-conflicts --dry-run=server --warnings-as-errors --filename=rendered.json";
        run("kubectl", apply).await.unwrap();
    }
    for (values, field) in [
        (json!({"vpcId": "subnet-1"}), "vpcId"),
        (json!({"alocator": {}}), "alocator"),
        (json!({"allocator": {"ec2Quota": {"Assign": {"burst": 1, "rate": 1}}}}), "AssignPrivateIpAddresses"),
        (json!({"clusterName": ""}), "clusterName"),
    ] {
        let error = chart::render(&merged(required.clone(), values)).await.unwrap_err().to_string();
        assert!(error.contains(field), "{error}");
    }

    let release =
        "berth CHART --namespace=berth-system --set=clusterName=prod,vpcId=vpc-0abc1234 --force-conflicts";
    // A first install has policies before their CRD exists. The next upgrade takes them over.
    run("kubectl", "delete crd addresspolicies.berth.internal").await.unwrap();
    let with_policy = |target| format!("{release} --set=addressPolicies.builds.warmIpTarget={target}");
    assert!(
        run("helm", &format!("install {} --take-ownership", with_policy(5)))
            .await
            .unwrap()
            .contains("NOTES:")
    );
    assert_eq!(cluster.api.get(POLICIES, "builds").await.unwrap()["spec"]["warmIpTarget"], 5);
    run("helm", &format!("upgrade {}", with_policy(6))).await.unwrap();
    assert_eq!(cluster.api.get(POLICIES, "builds").await.unwrap()["spec"]["warmIpTarget"], 6);
    run("helm", &format!("upgrade {release} --set=chaperon.enabled=true")).await.unwrap();
    assert!(cluster.api.is_gone(POLICIES, "builds").await);
    run("helm", "uninstall berth --namespace=berth-system --no-hooks").await.unwrap();
    assert_eq!(run("kubectl", "get deployments --namespace=berth-system --output=name").await.unwrap(), "");
    assert_eq!(cluster.api.list(CRDS).await.unwrap().len(), 4 + 5, "the CRDs are kept");
}

/// Runs each container of the post-delete hook, with the hook's own rights. Returns their logs.
pub async fn run_uninstall_hook(cluster: &Cluster) -> String {
    let job = cluster.manifests.iter().find(|it| it["kind"] == "Job").unwrap();
    let pod = &job["spec"]["template"]["spec"];
    let kubeconfig = cluster.folder().join("hook-kubeconfig");
    let token = cluster.api.token(text(&pod["serviceAccountName"]), None).await.unwrap();
    cluster.control_plane.write_kubeconfig(&kubeconfig, &token).unwrap();
    let run = async |container: &Value| {
        let program = text(&container["command"][0]);
        let launch = cluster.launch(&format!("hook-{program}"), binary(program).unwrap());
        let launch = launch.args(items(&container["args"]).map(text)).args(["--kubeconfig=hook-kubeconfig"]);
        assert!(launch.spawn().unwrap().exited().await.unwrap().success(), "{}", launch.log());
        launch.log()
    };
    join_all(items(&pod["containers"]).map(run)).await.concat()
}

#[tokio::test]
async fn the_uninstall_hook_leaves_nothing_stuck_and_spares_what_is_the_references() {
    let cluster = Setup::default().start().await;
    let instance = cluster.warm_node("node", "m5.large").await;
    let address = cluster.serve("pod", "node").await;
    tokio::join!(cninode(&cluster, "node"), cluster.has_capacity("node", Some(9)));
    cluster.stop_berth().await;

    // As after a plain kubectl apply of the whole chart, while no replica happens to lead.
    let deployments = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments");
    for deployment in cluster.manifests.iter().filter(|it| it["kind"] == "Deployment") {
        cluster.api.create(&deployments, deployment).await.unwrap();
    }
    assert_eq!(run_uninstall_hook(&cluster).await.matches("nothing was removed").count(), 3);
    cluster.has_capacity("node", Some(9)).await;
    cluster.api.get(LEDGERS, &instance).await.unwrap();
    assert_eq!(cninode(&cluster, "node").await["metadata"]["finalizers"], json!([FINALIZER]));

    cluster.api.send("DELETE", &deployments, None).await.unwrap();
    assert!(run_uninstall_hook(&cluster).await.contains("deleting every NodeAddressPool"));
    cluster.has_capacity("node", None).await;
    assert!(cluster.api.is_gone(LEDGERS, &instance).await && cluster.is_on(&instance, address));
    assert_eq!(cninode(&cluster, "node").await["metadata"]["finalizers"], json!(null));

    activate_reference(&cluster).await;
    cluster.api.patch(NODES, "node/status", json!({"status": {"capacity": {ADDRESS: "9"}}})).await.unwrap();
    cluster.api.patch(CNINODES, "node", json!({"metadata": {"finalizers": [FINALIZER]}})).await.unwrap();
    run_uninstall_hook(&cluster).await;
    cluster.has_capacity("node", Some(9)).await;
    assert_eq!(cninode(&cluster, "node").await["metadata"]["finalizers"], json!([FINALIZER]));
}
