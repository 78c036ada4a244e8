//! The binaries as someone starts them by hand.

use berth_e2e::{Setup, until};
use berth_objects::names::{ALLOCATOR, CHAPERON, CNINODE_RECONCILER, NODE_RECONCILER, POD_RECONCILER};
use berth_sandbox::api::CNINODES;
use berth_sandbox::objects::Node;
use berth_sandbox::processes::Signal;
use berth_sandbox::{Sandbox, binary};
use serde_json::json;

#[tokio::test]
async fn bad_input_ends_a_process_with_one_line_that_says_what_to_do() {
    let no_crds = json!({"crds": {"nodeAddressPool": false, "cniNode": false}});
    let cluster = Setup::default().values(no_crds).prepare().await;
    let allocator = "--kubeconfig kubeconfig --cluster-name c --vpc-id vpc-1 --insecure-loopback --listen";
    let reconciler = "--kubeconfig kubeconfig --insecure-loopback --allocator";
    let own = Sandbox::free_address().unwrap();
    let cases = [
        (ALLOCATOR, format!("--vpc-id vpc-1 --insecure-loopback --listen {own}"), "--cluster-name"),
        (ALLOCATOR, format!("{allocator} {own} --cooldown 30"), "such as 500ms"),
        (ALLOCATOR, format!("{allocator} {own} --vpc-id subnet-1"), "expected \"vpc-\""),
        (ALLOCATOR, format!("{allocator} 0.0.0.0:0"), "--insecure-loopback refuses"),
        (ALLOCATOR, format!("{allocator} {own}"), "nodeaddresspools.berth.internal is not installed"),
        (NODE_RECONCILER, "--insecure-loopback".to_owned(), "--allocator"),
        (POD_RECONCILER, format!("{reconciler} http://allocator.invalid:1"), "not loopback"),
        (POD_RECONCILER, format!("--kubeconfig kubeconfig --allocator https://{own}"), "pass --allocator-ca"),
        (CNINODE_RECONCILER, format!("{reconciler} http://{own}"), "kubectl apply -f"),
        (CHAPERON, "--log-level info".to_owned(), "pass --kubeconfig"),
        (CHAPERON, "--kubeconfig missing".to_owned(), "readable kubeconfig"),
        (
            CHAPERON,
            "--kubeconfig kubeconfig".to_owned(),
            "podchaperons.multicluster.admiralty.io is not installed",
        ),
    ];
    for (index, (program, args, advice)) in cases.into_iter().enumerate() {
        let launch = cluster.launch(&format!("case-{index}"), binary(program).unwrap()).args(args.split(' '));
        let status = launch.spawn().unwrap().exited().await.unwrap();
        let said = launch.log();
        assert!(
            !status.success() && said.lines().count() == 1 && said.contains(advice),
            "{program} {args}: {said}"
        );
    }
}

#[tokio::test]
async fn the_plainest_flags_serve_a_pod_from_the_vpc_cnis_config_map() {
    let unguarded = json!({"admissionPolicy": {"enabled": false}, "webhook": {"enabled": false}});
    let cluster = Setup::default().values(unguarded).prepare().await;
    let switch = json!({"metadata": {"name": "amazon-vpc-cni"}, "data": {"enable-windows-ipam": "true"}});
    cluster.api.create("/api/v1/namespaces/kube-system/configmaps", &switch).await.unwrap();
    let address = Sandbox::free_address().unwrap();
    let launches = [ALLOCATOR, NODE_RECONCILER, POD_RECONCILER, CNINODE_RECONCILER].map(|program| {
        let args = match program {
            ALLOCATOR => format!("--cluster-name c --vpc-id {} --listen {address}", berth_ec2_sim::VPC),
            _ => format!("--allocator http://{address}"),
        };
        let launch = cluster
            .launch(program, binary(program).unwrap())
            .args(args.split(' '))
            .args(["--insecure-loopback"]);
        launch.envs([("KUBECONFIG".to_owned(), "kubeconfig".to_owned())])
    });
    let running = launches.each_ref().map(|launch| launch.spawn().unwrap());
    let instance = cluster.add_node(Node::windows("node", "m5.large")).await.unwrap();
    assert!(cluster.is_on(&instance, cluster.serve("pod", "node").await));
    until("the CNINode", async || cluster.api.get(CNINODES, "node").await.is_ok()).await;
    for (running, launch) in running.iter().zip(&launches) {
        running.signal(Signal::TERM);
        assert!(running.exited().await.unwrap().success());
        let log = launch.log();
        assert!(log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()), "{log}");
    }
}
