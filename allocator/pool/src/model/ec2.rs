//! The pool's vocabulary for talking about EC2.

use crate::model::slot::{Mode, Slot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Assign,
    Unassign,
}

/// Who gets an action's next token, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    WaitingPods,
    TopUp,
    Housekeeping,
}

/// A pool's request for a token. What the call will ask for is decided when it is granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Want {
    pub action: Action,
    pub priority: Priority,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mutation {
    Assign { kind: Mode, count: usize },
    Unassign(Vec<Slot>),
}

impl Mutation {
    pub fn action(&self) -> Action {
        match self {
            Self::Assign { .. } => Action::Assign,
            Self::Unassign(_) => Action::Unassign,
        }
    }
}

/// What a Describe shows of an ENI.
#[derive(Clone, Debug, Default)]
pub struct Shown {
    pub slots: Vec<Slot>,
    /// Those of them that have an Elastic IP, which an Unassign would drop.
    pub elastic: Vec<Slot>,
}

impl From<&[Slot]> for Shown {
    fn from(slots: &[Slot]) -> Self {
        Self { slots: slots.to_vec(), elastic: Vec::new() }
    }
}

/// Why an EC2 call did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Throttled,
    SubnetFull,
    NoFreePrefix,
    NoFreeSlot,
    /// An Unassign named something that the ENI does not hold.
    NotAssigned,
    NotFound,
    /// The network interface to delete is attached.
    InUse,
    /// IAM does not allow the action.
    Denied,
    /// Refused for another reason, such as bad credentials.
    Rejected,
    /// A timeout or a server error: the call may have taken effect, or may yet.
    Unknown,
}
