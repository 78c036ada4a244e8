//! The manual against the product: its ledger fields and its examples.

use std::collections::BTreeSet;

use berth_e2e::{Setup, read};
use berth_objects::names::{ALLOCATOR, NODE_RECONCILER, TOKEN_AUDIENCE};
use berth_sandbox::api::text;
use berth_sandbox::processes::{Signal, output};
use berth_sandbox::{NAMESPACE, tools};
use tokio::process::Command;

fn section<'a>(page: &'a str, heading: &str) -> &'a str {
    let (_, rest) =
        page.split_once(&format!("# {heading}\n")).unwrap_or_else(|| panic!("no section {heading}"));
    rest.split("\n#").next().unwrap()
}

/// The code words in the first cell of each table row.
fn first_cells(text: &str) -> BTreeSet<String> {
    let cells = text.lines().filter_map(|line| line.strip_prefix("| `")?.split(" |").next());
    cells
        .flat_map(|cell| cell.split('`').step_by(2))
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}

fn shell_block(section: &str) -> &str {
    section.split("```sh\n").nth(1).unwrap().split("```").next().unwrap()
}

#[tokio::test]
async fn its_ledger_fields_are_those_that_exist_and_its_api_examples_work() {
    let cluster = Setup::default().start().await;
    let instance = cluster.warm_node("win-1", "m5.large").await;
    let page = read("docs/api.md");
    let crd = cluster.manifests.iter().find(|it| it["spec"]["names"]["kind"] == "NodeAddressPool").unwrap();
    let fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
        .as_object();
    let fields = fields.unwrap().keys().map(|field| format!("spec.{field}")).chain(["status".to_owned()]);
    assert_eq!(first_cells(section(&page, "The ledger")), fields.collect());

    // The examples register a Node that does not exist, and a running node-reconciler would remove it.
    cluster.stop(NODE_RECONCILER, Signal::TERM).await;
    let grant = format!(
        "create clusterrolebinding all --clusterrole=cluster-admin --serviceaccount={NAMESPACE}:berth-viewer"
    );
    cluster.control_plane.run("kubectl", &grant.split(' ').collect::<Vec<_>>()).await.unwrap();
    let allocator = cluster.leader(ALLOCATOR).await.unwrap();
    let grpcurl = tools::path("grpcurl").await.unwrap();
    let token = cluster.api.token("berth-viewer", Some(TOKEN_AUDIENCE)).await.unwrap();
    let examples: Vec<_> = shell_block(section(&page, "Examples")).split("berth ").skip(1).collect();
    let method_of = |example: &str| example.split(' ').next().unwrap().to_owned();
    assert_eq!(first_cells(section(&page, "Methods")), examples.iter().copied().map(method_of).collect());
    for example in examples {
        let method = method_of(example);
        let script = format!("{}berth {example}", shell_block(section(&page, "Access")));
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &script.replace("i-0123456789abcdef0", &instance)]).env_clear();
        shell.env("PATH", grpcurl.parent().unwrap()).env("BERTH_CA", allocator.ca_file().unwrap());
        match output(shell.env("BERTH_ADDRESS", allocator.address("--listen")).env("BERTH_TOKEN", &token))
            .await
        {
            Err(error) => assert!(
                method == "WatchPools" && error.to_string().contains("\"listed\""),
                "{method}: {error}"
            ),
            Ok(reply) => {
                assert!(serde_json::from_str::<serde_json::Value>(&reply).is_ok(), "{method}: {reply}")
            }
        }
    }
    let ledger = cluster.ledger_where(&instance, "drains", |it| it["spec"]["draining"] == true).await;
    assert_eq!(text(&ledger["spec"]["nodes"][0]["uid"]), "node-uid-1");
}
