//! `berth-allocator check`, against the simulator in each of its open behaviours.

use std::process::Stdio;
use std::time::Duration;

use berth_e2e::{Printed, Setup, until};
use berth_ec2_sim::{
    ASSIGN, Behaviour, DELETE_INTERFACE, Ec2Error, Ec2Sim, Effect, Fault, OTHER_VPC, UNASSIGN, VPC,
};
use berth_objects::names::{ALLOCATOR, CLUSTER_TAG};
use berth_sandbox::api::{items, text};
use berth_sandbox::objects::Node;
use berth_sandbox::{aws_environment, binary, build_binaries};
use futures::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::process::Command;

/// A VPC with a spare interface and a leaked one, and no cluster.
struct Account {
    ec2: Ec2Sim,
    subnet: String,
    spare: String,
    leaked: String,
}

impl Account {
    async fn new(behaviour: Behaviour) -> Self {
        build_binaries().await.unwrap();
        let ec2 = Ec2Sim::start().await.unwrap();
        *ec2.behaviour() = behaviour;
        let subnet = ec2.world().add_subnet("10.0.0.0/24".parse().unwrap());
        let spare = ec2.world().add_detached_interface(&subnet, &[]);
        let tags = [("eks:eni:owner", "amazon-vpc-cni"), (CLUSTER_TAG, "prod")];
        let leaked = ec2.world().add_detached_interface(&subnet, &tags);
        Self { ec2, subnet, spare, leaked }
    }

    async fn probe(&self, args: &[&str]) -> Printed {
        Printed::by(check(&self.ec2).args(["--probe-interface", &self.spare]).args(args)).await
    }

    fn is_clean(&self) -> bool {
        self.ec2.world().slots_of_interface(&self.spare).is_empty()
    }
}

fn check(ec2: &Ec2Sim) -> Command {
    let mut command = Command::new(binary(ALLOCATOR).unwrap());
    command.env_clear().envs(aws_environment(ec2)).args(["check", "--cluster-name=prod", "--vpc-id", VPC]);
    command
}

fn count(printed: &Printed, verdict: &str) -> usize {
    printed.stdout.lines().filter(|line| line.starts_with(verdict)).count()
}

#[tokio::test]
async fn it_changes_nothing_and_claims_only_what_it_tried() {
    let account = Account::new(Behaviour::default()).await;
    let printed = Printed::by(&mut check(&account.ec2)).await;
    assert_eq!((printed.code, count(&printed, "passed")), (0, 8), "{}", printed.stdout);
    assert!(printed.has_line(&["not tried", ASSIGN]) && printed.has_line(&["not tried", UNASSIGN]));
    assert!(printed.has_line(&["for the sweep: 1"]) && account.ec2.world().has_interface(&account.leaked));
    assert_eq!(account.ec2.count(ASSIGN) + account.ec2.count(UNASSIGN), 0);

    let actions =
        ["DescribeSubnets", "DescribeInstances", "DescribeInstanceTypes", "DescribeNetworkInterfaces"];
    for action in actions.into_iter().chain([DELETE_INTERFACE]) {
        account.ec2.inject(Fault::on(action, Effect::Refuse(Ec2Error::denied())));
        let printed = Printed::by(&mut check(&account.ec2)).await;
        let call = account.ec2.calls().into_iter().rfind(|call| call.action == action).unwrap();
        let words = ["failed", &format!("IAM denies ec2:{action}."), "not authorized", &call.request_id];
        assert!(printed.code == 1 && count(&printed, "failed") == 1, "{}", printed.stdout);
        assert!(printed.has_line(&words), "{}", printed.stdout);
        account.ec2.clear_faults();
    }

    let elsewhere = Printed::by(check(&account.ec2).args(["--vpc-id", OTHER_VPC])).await;
    assert!(elsewhere.has_line(&["failed", "VPC", "Check --vpc-id"]), "{elsewhere:#?}");
    assert!(elsewhere.has_line(&["not tried", DELETE_INTERFACE]), "{elsewhere:#?}");
    for (variable, step) in [("AWS_REGION", "region"), ("AWS_ACCESS_KEY_ID", "credentials")] {
        let printed = Printed::by(check(&account.ec2).env_remove(variable)).await;
        assert!(printed.code == 1 && printed.has_line(&["failed", step]), "{printed:#?}");
        assert_eq!(printed.stdout.lines().count(), 11, "{printed:#?}");
    }
}

#[tokio::test]
async fn the_probe_passes_and_cleans_up_in_each_open_behaviour() {
    let plain = Behaviour::default;
    let cases = [
        (Behaviour::typical(), "only the new slot"),
        (Behaviour { replies_with_all_addresses: true, ..plain() }, "older slots too"),
        (Behaviour { rewords_prefix_not_held: true, ..plain() }, "do not belong to"),
        (Behaviour { fails_partially: true, ..plain() }, "not assigned to interface"),
        (Behaviour { staleness: Duration::from_secs(2), ..plain() }, "Describe lag"),
        (Behaviour { sparse_pages: Some(1), refuses_unpaged: true, ..plain() }, "for the sweep: 1"),
    ];
    let probe = async |(behaviour, words): (Behaviour, &str)| {
        let account = Account::new(behaviour).await;
        let printed = account.probe(&[]).await;
        assert!(printed.code == 0 && printed.has_line(&["passed", words]), "{}", printed.stdout);
        assert!(account.is_clean());
        assert_eq!((account.ec2.count(ASSIGN), account.ec2.count(UNASSIGN)), (2, 4));
    };
    join_all(cases.map(probe)).await;
}

#[tokio::test]
async fn the_probe_reports_what_goes_wrong_and_still_cleans_up() {
    let lagging = async {
        let account =
            Account::new(Behaviour { staleness: Duration::from_secs(60), ..Default::default() }).await;
        let printed = account.probe(&["--describe-staleness=500ms"]).await;
        assert!(printed.has_line(&["failed", "Describe lag", "too long"]), "{}", printed.stdout);
        assert!(printed.code == 1 && account.is_clean());
    };
    let unanswered = async {
        let account = Account::new(Behaviour::default()).await;
        account.ec2.inject(Fault::on(ASSIGN, Effect::FailAfterEffect(Ec2Error::internal())));
        let printed = account.probe(&[]).await;
        assert!(printed.code == 1 && account.is_clean(), "{}", printed.stdout);
        assert_eq!(account.ec2.count(ASSIGN), 2, "an Assign is never sent again");
    };
    let denied = async {
        let account = Account::new(Behaviour::default()).await;
        account.ec2.inject(Fault::on(UNASSIGN, Effect::Refuse(Ec2Error::denied())));
        let printed = account.probe(&[]).await;
        for slot in account.ec2.world().slots_of_interface(&account.spare) {
            let left = format!("may still hold {}", slot.addr());
            assert!(printed.has_line(&["failed", &left]), "{}", printed.stdout);
        }
        assert!(!account.is_clean());
    };
    let interrupted = async {
        let account = Account::new(Behaviour::default()).await;
        account.ec2.inject(Fault::on(ASSIGN, Effect::Delay(Duration::from_secs(3))));
        let mut command = check(&account.ec2);
        let child =
            command.args(["--probe-interface", &account.spare]).stdout(Stdio::piped()).spawn().unwrap();
        until("the second Assign", async || account.ec2.count(ASSIGN) == 2).await;
        kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
        let printed = Printed::from(child.wait_with_output().await.unwrap());
        assert!(printed.code == 1 && printed.has_line(&["Gave", "/28 back"]), "{}", printed.stdout);
        assert!(account.is_clean());
    };
    tokio::join!(lagging, unanswered, denied, interrupted);
}

#[tokio::test]
async fn the_probe_refuses_an_interface_that_it_cannot_show_to_be_spare() {
    let account = Account::new(Behaviour::default()).await;
    let foreign_subnet = account.ec2.world().add_subnet_in(OTHER_VPC, "10.9.0.0/24".parse().unwrap());
    let foreign = account.ec2.world().add_detached_interface(&foreign_subnet, &[]);
    let instance = account.ec2.world().launch("m5.large", &account.subnet);
    let attached = account.ec2.world().primary_interface(&instance);
    let cases = [
        (foreign.as_str(), "is not in"),
        (&account.leaked, "eks:eni:owner"),
        (&attached, "may be a Node"),
        ("eni-404", "NotFound"),
    ];
    for (eni, words) in cases {
        let printed = Printed::by(check(&account.ec2).args(["--probe-interface", eni])).await;
        assert!(printed.code == 1 && printed.has_line(&["failed", words]), "{}", printed.stdout);
    }
    assert_eq!(account.ec2.count(ASSIGN), 0);
}

#[tokio::test]
async fn helm_test_runs_it_as_the_allocator_and_a_nodes_interface_is_refused() {
    let role = json!({"aws": {"roleArn": "arn:aws:iam::123456789012:role/berth"}});
    let cluster = Setup::default().values(role).prepare().await;
    let pod = cluster.manifests.iter().find(|it| it["kind"] == "Pod").unwrap();
    assert_eq!(pod["metadata"]["annotations"]["helm.sh/hook"], "test");
    assert_eq!(pod["spec"]["serviceAccountName"], ALLOCATOR);
    assert_ne!(
        pod["metadata"]["labels"]["app.kubernetes.io/component"], "allocator",
        "or it would get calls"
    );
    let container = &pod["spec"]["containers"][0];
    let launch = cluster.launch("helm-test", binary(text(&container["command"][0])).unwrap());
    let launch = launch.args(items(&container["args"]).map(text));
    assert!(launch.spawn().unwrap().exited().await.unwrap().success(), "{}", launch.log());
    assert_eq!(cluster.ec2.calls().last().unwrap().access_key, "assumed-berth");

    let instance = cluster.add_node(Node::linux("node")).await.unwrap();
    let stranger = cluster.ec2.world().launch("m5.large", &cluster.subnet);
    let probe = async |instance: &str| {
        let eni = cluster.ec2.world().primary_interface(instance);
        let mut command = check(&cluster.ec2);
        Printed::by(
            command.env("KUBECONFIG", &cluster.control_plane.kubeconfig).args(["--probe-interface", &eni]),
        )
        .await
    };
    assert!(probe(&instance).await.has_line(&["failed", "belongs to the Node node"]));
    assert_eq!(cluster.ec2.count(ASSIGN), 0);
    assert_eq!(probe(&stranger).await.code, 0);
    cluster.ec2.world().assign(&stranger, 32);
    assert!(probe(&stranger).await.has_line(&["failed", "another cluster's node"]));
}

/// Neither has a token in its cache, so each stops before it would call AWS.
#[tokio::test]
async fn it_reads_the_aws_clis_sso_and_login_profiles() {
    let account = Account::new(Behaviour::default()).await;
    let sso = "sso_start_url = https://portal.invalid/start\nsso_region = us-west-2\nsso_account_id = 1\nsso_role_name = a";
    for (profile, cache) in
        [(sso, ".aws/sso/cache"), ("login_session = arn:aws:iam::1:user/a", ".aws/login/cache")]
    {
        let home = tempfile::tempdir().unwrap();
        let config = home.path().join("config");
        std::fs::write(&config, format!("[default]\n{profile}\n")).unwrap();
        let mut command = check(&account.ec2);
        command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
        let printed = Printed::by(command.env("HOME", home.path()).env("AWS_CONFIG_FILE", config)).await;
        assert!(printed.has_line(&["failed", cache]), "{printed:?}");
    }
}
