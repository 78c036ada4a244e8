//! Decides what must happen next before a deleted CNINode may go.

use std::fmt;
use std::time::Duration;

use berth_objects::cninode::CniNode;
use berth_objects::node::NodeFacts;
use tonic::Code;

use crate::need::wants_cninode;
use crate::seal::Sealer;
use crate::shape;

/// How long a CNINode may linger without Berth's finalizer before that is reported.
const SHOULD_GO_WITHIN: Duration = Duration::from_secs(3);
/// Even past the deadline, a clean-up gets one call of this length.
const SHORTEST_CALL: Duration = Duration::from_secs(1);
const LONGEST_CALL: Duration = Duration::from_secs(60);

/// How long this process has waited on a deleted CNINode, and how long it may.
#[derive(Clone, Copy)]
pub struct Timing {
    pub waited: Duration,
    pub deadline: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Plan<'a> {
    /// Whether to save a backup before the step, because the Node will want its CNINode back.
    pub save_backup: bool,
    pub step: Step<'a>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step<'a> {
    Nothing,
    LookAgainIn(Duration),
    /// Other finalizers hold the CNINode, which keeps its Node from getting a new one.
    ReportHeld,
    RemoveFinalizer,
    /// Have the instance's leaked network interfaces deleted unless there is a [`Doubt`], and then remove
    /// the finalizer.
    CleanUp {
        instance: &'a str,
    },
}

/// `namesake` is the live Node of the CNINode's name, which may be a later one on another instance.
pub fn plan<'a>(cninode: &'a CniNode, namesake: Option<&NodeFacts>, timing: Timing) -> Plan<'a> {
    let own_node = namesake.filter(|node| !shape::is_of_predecessor(cninode, node));
    let Some(node) = own_node else {
        return Plan { save_backup: false, step: step_without_node(cninode) };
    };
    // Only the providerID will tell whether to save this CNINode or to clean up its instance.
    if shape::may_be_of_predecessor(cninode, node)
        && let Some(left) = timing.deadline.checked_sub(timing.waited)
    {
        return Plan { save_backup: false, step: Step::LookAgainIn(left) };
    }
    Plan { save_backup: wants_cninode(node), step: step_under_live_node(cninode, timing.waited) }
}

fn step_without_node(cninode: &CniNode) -> Step<'_> {
    if !shape::has_finalizer(cninode) {
        return Step::Nothing;
    }
    match shape::instance_to_clean(cninode) {
        Some(instance) => Step::CleanUp { instance },
        None => Step::RemoveFinalizer,
    }
}

fn step_under_live_node(cninode: &CniNode, waited: Duration) -> Step<'static> {
    if shape::has_finalizer(cninode) {
        return Step::RemoveFinalizer;
    }
    match SHOULD_GO_WITHIN.checked_sub(waited) {
        Some(left) => Step::LookAgainIn(left),
        None => Step::ReportHeld,
    }
}

/// What the mirrors know about a deleted CNINode and its instance.
#[derive(Default)]
pub struct Evidence {
    /// The UID of the Node that it was seen to lose as its owner.
    pub former_owner: Option<String>,
    /// The name of another Node on its instance.
    pub other_node: Option<String>,
}

/// Why an instance may still be at work. Its VPC CNI may then be about to attach a detached interface.
#[derive(Debug, PartialEq, Eq)]
pub enum Doubt {
    Unproven,
    InUse { node: String },
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unproven => f.write_str(
                "nothing proves that the instance was this cluster's. The CNINode may be restored or copied",
            ),
            Self::InUse { node } => write!(f, "the Node {node} runs on that instance"),
        }
    }
}

pub fn doubt(cninode: &CniNode, evidence: Evidence, sealer: &Sealer) -> Option<Doubt> {
    if let Some(node) = evidence.other_node {
        return Some(Doubt::InUse { node });
    }
    if !sealer.is_intact(cninode, evidence.former_owner.as_deref()) {
        return Some(Doubt::Unproven);
    }
    None
}

/// How long the next CleanUpNode call may take.
pub fn clean_up_timeout(timing: Timing) -> Duration {
    let left = timing.deadline.saturating_sub(timing.waited);
    left.clamp(SHORTEST_CALL, LONGEST_CALL)
}

/// Whether a CleanUpNode call that failed with `code` is tried again. An instance tag that the
/// allocator finds invalid would fail in the same way every time.
pub fn should_retry_clean_up(code: Code, timing: Timing) -> bool {
    code != Code::InvalidArgument && timing.waited < timing.deadline
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{
        INSTANCE, cninode, cninode_with, node, rejoined_node, sealed, sealer, successor, unplaced_node,
    };

    fn after(seconds: u64) -> Timing {
        Timing { waited: Duration::from_secs(seconds), deadline: Duration::from_secs(180) }
    }

    fn only(step: Step<'_>) -> Plan<'_> {
        Plan { save_backup: false, step }
    }

    fn save_then(step: Step<'_>) -> Plan<'_> {
        Plan { save_backup: true, step }
    }

    fn held_by_others() -> CniNode {
        cninode_with(json!({"metadata": {"finalizers": ["example.com/hold"]}}))
    }

    #[test]
    fn under_a_live_node_on_its_instance_it_is_saved_and_nothing_is_cleaned_up() {
        for node in [node(), rejoined_node()] {
            assert_eq!(plan(&cninode(), Some(&node), after(0)), save_then(Step::RemoveFinalizer));
        }
    }

    #[test]
    fn under_an_auto_mode_node_it_goes_unsaved() {
        let auto_mode = NodeFacts { is_auto_mode: true, ..node() };
        assert_eq!(plan(&cninode(), Some(&auto_mode), after(0)), only(Step::RemoveFinalizer));
    }

    #[test]
    fn the_instance_of_a_deleted_or_replaced_linux_node_is_cleaned_up() {
        for namesake in [None, Some(successor())] {
            assert_eq!(
                plan(&cninode(), namesake.as_ref(), after(0)),
                only(Step::CleanUp { instance: INSTANCE })
            );
        }
    }

    #[test]
    fn only_a_sealed_cninode_has_its_instance_cleaned_up() {
        assert_eq!(doubt(&sealed(cninode()), Evidence::default(), &sealer()), None);
        assert_eq!(doubt(&cninode(), Evidence::default(), &sealer()), Some(Doubt::Unproven));
    }

    #[test]
    fn an_instance_that_runs_under_another_name_is_not_cleaned_up() {
        let evidence = Evidence { other_node: Some("renamed".to_owned()), ..Evidence::default() };
        let in_use = Doubt::InUse { node: "renamed".to_owned() };
        assert_eq!(doubt(&sealed(cninode()), evidence, &sealer()), Some(in_use));
    }

    #[test]
    fn a_deleted_windows_node_needs_no_clean_up() {
        let windows = cninode_with(json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}}));
        assert_eq!(plan(&windows, None, after(0)), only(Step::RemoveFinalizer));
    }

    #[test]
    fn a_later_node_has_until_the_deadline_to_show_its_instance() {
        let node = unplaced_node();
        let rest_of_deadline = Step::LookAgainIn(Duration::from_secs(150));
        assert_eq!(plan(&cninode(), Some(&node), after(30)), only(rest_of_deadline));
        assert_eq!(plan(&cninode(), Some(&node), after(181)), save_then(Step::RemoveFinalizer));
    }

    #[test]
    fn one_that_others_hold_under_a_live_node_is_saved_and_soon_reported() {
        let held = held_by_others();
        let rest_of_grace = Step::LookAgainIn(Duration::from_secs(2));
        assert_eq!(plan(&held, Some(&node()), after(1)), save_then(rest_of_grace));
        assert_eq!(plan(&held, Some(&node()), after(4)), save_then(Step::ReportHeld));
    }

    #[test]
    fn one_that_others_hold_after_its_node_has_gone_is_left_to_them() {
        assert_eq!(plan(&held_by_others(), None, after(4)), only(Step::Nothing));
    }

    #[test]
    fn a_clean_up_call_gets_the_time_left_but_between_a_second_and_a_minute() {
        assert_eq!(clean_up_timeout(after(0)), Duration::from_secs(60));
        assert_eq!(clean_up_timeout(after(170)), Duration::from_secs(10));
        assert_eq!(clean_up_timeout(after(500)), Duration::from_secs(1));
    }

    #[test]
    fn a_failed_clean_up_is_retried_until_the_deadline_unless_the_instance_is_invalid() {
        assert!(should_retry_clean_up(Code::Unavailable, after(179)));
        assert!(!should_retry_clean_up(Code::Unavailable, after(180)));
        assert!(!should_retry_clean_up(Code::InvalidArgument, after(0)));
    }
}
