//! The chart's values, as people and their tools write them.

use berth_e2e::{in_repository, read};
use berth_objects::names::{ALLOCATOR, POD_RECONCILER};
use berth_sandbox::api::{items, text};
use berth_sandbox::objects::merged;
use berth_sandbox::processes::output;
use berth_sandbox::{chart, tools};
use serde_json::{Value, json};
use tokio::process::Command;

async fn try_render(values: Value) -> Result<Vec<Value>, String> {
    let mut all = json!({"clusterName": "prod", "vpcId": "vpc-0abc1234"});
    all.as_object_mut().unwrap().extend(values.as_object().unwrap().clone());
    chart::render(&all).await.map_err(|error| error.to_string())
}

async fn render(values: Value) -> Vec<Value> {
    try_render(values).await.unwrap()
}

fn deployment<'a>(manifests: &'a [Value], name: &str) -> &'a Value {
    let found = manifests.iter().find(|it| it["kind"] == "Deployment" && it["metadata"]["name"] == name);
    &found.unwrap()["spec"]
}

/// Every scalar as a string, as Terraform and `--set-string` write them.
fn as_strings(value: &Value) -> Value {
    match value {
        Value::Object(map) => map.iter().map(|(key, value)| (key.clone(), as_strings(value))).collect(),
        Value::Array(list) => list.iter().map(as_strings).collect(),
        Value::String(_) => value.clone(),
        scalar => scalar.to_string().into(),
    }
}

#[tokio::test]
async fn strings_spaces_and_empty_keys_give_the_same_result_as_the_plain_spelling() {
    let plain = json!({
        "addresses": {"warmIpTarget": 5, "minimumIpTarget": 0, "prefixDelegation": true},
        "addressPolicies": {"builds": {"priority": -3, "managed": false, "nodeSelector": {"matchLabels": {"gpu": true}, "matchExpressions": [{"key": "year", "operator": "In", "values": [2022]}]}}},
        "allocator": {"replicas": 3, "sweepDryRun": false, "subnetReserve": 0, "ec2Quota": {"DescribeSubnets": {"burst": 5, "rate": 0.5}}},
        "crds": {"cniNode": false}, "webhook": {"enabled": false}, "hostNetwork": false,
        "tolerations": [{"key": "dedicated", "value": true, "tolerationSeconds": 30}],
        "topologySpreadConstraints": [{"topologyKey": "rack", "maxSkew": 1}], "otlp": {"samplerArg": 0},
        "podLabels": {"cost-center": 12345678}, "podAnnotations": {"scrape": true},
        "extraEnv": [{"name": "COUNT", "value": 1}],
    });
    assert!(render(as_strings(&plain)).await == render(plain).await);

    let untidy = json!({
        "vpcId": " vpc-0abc1234\n", "webhook": {"enabled": "True", "url": null}, "aws": {"region": null},
        "nodeSelector": null, "podLabels": null, "tolerations": null, "image": {"tag": null},
        "allocator": {"cooldown": "30s ", "extraArgs": null, "extraEnv": null, "affinity": null},
        "addresses": {"warmIpTarget": ""}, "tls": {"extraNames": null}, "otlp": {"samplerArg": null}, "monitoring": {"labels": null},
    });
    assert!(render(untidy).await == render(json!({})).await);

    for (values, field) in [
        (json!({"addresses": {"warmIpTarget": "five"}}), "warmIpTarget"),
        (json!({"webhook": {"enabled": "maybe"}}), "enabled"),
        (json!({"image": {"tag": 42798}}), "in quotes"),
    ] {
        assert!(try_render(values).await.unwrap_err().contains(field));
    }
}

#[tokio::test]
async fn a_digest_in_any_value_gives_a_valid_image() {
    let digest = format!("sha256:{}", "0f".repeat(32));
    let name = "registry.example:5000/berth";
    let pinned = format!("{name}@{digest}");
    let cases = [
        (json!({}), format!("{name}:0.3.0")),
        (json!({"digest": digest}), pinned.clone()),
        (json!({"tag": digest}), pinned.clone()),
        (json!({"repository": pinned}), pinned.clone()),
        (json!({"tag": format!("v1@{digest}")}), format!("{name}:v1@{digest}")),
        (json!({"repository": format!("{name}:v1")}), format!("{name}:v1")),
    ];
    for (image, expected) in cases {
        let manifests = render(json!({"image": merged(json!({"repository": name}), image)})).await;
        assert_eq!(deployment(&manifests, ALLOCATOR)["template"]["spec"]["containers"][0]["image"], expected);
    }
}

#[tokio::test]
async fn it_renders_as_a_dependency_that_a_condition_switches() {
    let parent = tempfile::tempdir().unwrap();
    let dependency = json!({"name": "berth", "version": "*", "condition": "berth.enabled"});
    let chart =
        json!({"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]});
    let berth = json!({"enabled": true, "clusterName": "prod", "vpcId": "vpc-0abc1234"});
    std::fs::write(parent.path().join("Chart.yaml"), chart.to_string()).unwrap();
    std::fs::write(
        parent.path().join("values.yaml"),
        json!({"global": {"team": 1}, "berth": berth}).to_string(),
    )
    .unwrap();
    std::fs::create_dir(parent.path().join("charts")).unwrap();
    std::os::unix::fs::symlink(in_repository("deploy/helm/berth"), parent.path().join("charts/berth"))
        .unwrap();
    let mut helm = Command::new(tools::path("helm").await.unwrap());
    let rendered =
        output(helm.env_clear().env("HOME", parent.path()).arg("template").arg(parent.path())).await;
    assert!(rendered.unwrap().contains("--cluster-name=prod"));
}

#[tokio::test]
async fn a_new_irsa_role_restarts_the_allocator_alone() {
    let with_role = async |name| {
        render(json!({"aws": {"irsaRoleArn": format!("arn:aws:iam::123456789012:role/{name}")}})).await
    };
    let [none, first, second] =
        [render(json!({})).await, with_role("first").await, with_role("second").await];
    assert_ne!(deployment(&none, ALLOCATOR), deployment(&first, ALLOCATOR));
    assert_ne!(deployment(&first, ALLOCATOR), deployment(&second, ALLOCATOR));
    assert_eq!(deployment(&none, POD_RECONCILER), deployment(&first, POD_RECONCILER));
}

#[tokio::test]
async fn a_process_has_its_own_network_volumes_and_placement_on_top_of_the_shared_ones() {
    let manifests = render(json!({
        "commonLabels": {"team": "net", "app.kubernetes.io/name": "other"},
        "nodeSelector": {"pool": "system", "tier": "a"}, "tolerations": [{"key": "shared"}],
        "extraEnv": [{"name": "SHARED", "value": "1"}, {"name": "OWN", "value": "1"}],
        "allocator": {
            "hostNetwork": true, "nodeSelector": {"pool": "iam"}, "tolerations": [],
            "extraEnv": [{"name": "OWN", "value": "2"}],
            "extraVolumes": [{"name": "aws", "secret": {"secretName": "aws"}}],
            "extraVolumeMounts": [{"name": "aws", "mountPath": "/aws"}],
        },
    }))
    .await;
    let names = |list: &Value| items(list).map(|it| text(&it["name"]).to_owned()).collect::<Vec<_>>();
    let allocator = &deployment(&manifests, ALLOCATOR)["template"]["spec"];
    let helm_test = &manifests.iter().find(|it| it["kind"] == "Pod").unwrap()["spec"];
    for pod in [allocator, helm_test] {
        assert_eq!(
            (&pod["hostNetwork"], &pod["dnsPolicy"]),
            (&json!(true), &json!("ClusterFirstWithHostNet"))
        );
        assert_eq!(pod["nodeSelector"], json!({"kubernetes.io/os": "linux", "pool": "iam", "tier": "a"}));
        assert_eq!(pod["tolerations"], json!(null));
        assert_eq!(names(&pod["containers"][0]["env"]), ["SHARED", "OWN"]);
        assert_eq!(pod["containers"][0]["env"][1]["value"], "2");
        assert_eq!(names(&pod["containers"][0]["volumeMounts"]), names(&pod["volumes"]));
        assert_eq!(names(&pod["volumes"]).last().unwrap(), "aws");
    }
    assert_eq!(allocator["containers"][0]["ports"][0]["containerPort"], 9480);

    let other = &deployment(&manifests, POD_RECONCILER)["template"]["spec"];
    assert_eq!((&other["hostNetwork"], &other["tolerations"]), (&json!(null), &json!([{"key": "shared"}])));
    assert_eq!(names(&other["containers"][0]["env"]), ["SHARED", "OWN"]);
    for labels in manifests.iter().map(|it| &it["metadata"]["labels"]) {
        assert_eq!((text(&labels["team"]), text(&labels["app.kubernetes.io/name"])), ("net", "berth"));
    }
}

#[tokio::test]
async fn a_reconciler_on_its_nodes_network_can_reach_the_allocator() {
    let callers = async |values| {
        let is_policy = |it: &Value| it["kind"] == "NetworkPolicy" && it["metadata"]["name"] == ALLOCATOR;
        render(values).await.into_iter().find(is_policy).unwrap()["spec"]["ingress"][0]["from"].take()
    };
    assert!(callers(json!({"allocator": {"hostNetwork": true}})).await.is_array());
    assert!(
        callers(json!({"podReconciler": {"hostNetwork": true}, "webhook": {"port": 9444}})).await.is_null()
    );
}

#[test]
fn the_iam_policy_allows_changes_only_in_one_vpc() {
    let policy: Value = serde_json::from_str(&read("deploy/iam-policy.json")).unwrap();
    for statement in items(&policy["Statement"]) {
        let reads = |action| ["ec2:Describe", "ec2:Get"].iter().any(|verb| text(action).starts_with(verb));
        let only_reads = items(&statement["Action"]).all(reads);
        let expected = if only_reads { "" } else { "arn:*:ec2:*:*:vpc/VPC_ID" };
        assert_eq!(text(&statement["Condition"]["ArnLike"]["ec2:Vpc"]), expected);
    }
}
