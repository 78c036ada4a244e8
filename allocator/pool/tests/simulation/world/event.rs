//! Everything that can happen.

use std::net::Ipv4Addr;

use berth_pool::*;

use super::timing::Millis;

#[derive(Debug)]
pub enum Event {
    Churn,
    Mishap,
    Reconcile,
    Resync,
    /// Something reaches an allocator, unless it has stopped. A frozen one gets it when it thaws.
    Deliver {
        allocator: usize,
        message: Message,
    },
    Ledger {
        request: Request,
        call: LedgerCall,
        seal: Option<Seal>,
    },
    Ec2 {
        request: Request,
        call: Ec2Call,
    },
    ListPods {
        allocator: usize,
        node: usize,
        token: Option<SyncToken>,
    },
    Patch {
        pod: usize,
        address: Ipv4Addr,
    },
    Schedule {
        pod: usize,
    },
    Bind {
        pod: usize,
        node: usize,
        address: Option<Ipv4Addr>,
    },
    Stop {
        allocator: usize,
    },
    Start {
        warm: bool,
    },
    OtherController,
    /// A backup tool creates the ledger, unless it exists.
    Recreate {
        node: usize,
        backup: Ledger,
    },
    StoreRestored,
}

#[derive(Debug)]
pub enum Message {
    /// For whichever pool the node has by then.
    Input {
        node: usize,
        input: Input,
    },
    /// For one pool. It is lost if that pool has ended.
    Outcome {
        to: Origin,
        outcome: Outcome,
    },
    Watch {
        node: usize,
        state: LedgerState,
    },
    SubnetCounted(usize),
    AdvisePools,
    OpenLedgers,
}

#[derive(Debug)]
pub enum Input {
    Register(NodeRef, Settings),
    Deregister(NodeRef),
    Request { serial: usize, pod: PodRef, unrequested: bool },
    Free(PodUid),
    Sync(Option<SyncToken>, Vec<LivePod>),
    LedgerSeen(Option<Ledger>),
    Advise(Advice),
    Supply(Supply),
    Headroom(Headroom),
    Resync,
}

#[derive(Debug)]
pub enum Outcome {
    Ledger(LedgerOutcome),
    Ec2(Ec2Call, Result<Shown, Failure>),
    /// The allocator's Lease was not valid when the mutation was to be sent.
    Withheld,
    /// It may be the pool's turn to probe, or for a token.
    Turn,
    CallerLeft(CallerId),
    Woken,
}

/// The pool that made a call.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub allocator: usize,
    pub node: usize,
    /// Tells it from an earlier or later pool of the same node.
    pub pool: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub origin: Origin,
    pub sent: Millis,
    pub is_answered: bool,
}

#[derive(Clone, Debug)]
pub enum Ec2Call {
    Describe { asked: Moment },
    Mutate(Mutation),
}

/// A node's ledger, or its absence, at one point in its history.
#[derive(Clone, Debug, Default)]
pub struct LedgerState {
    /// Rises with each change.
    pub serial: usize,
    pub ledger: Option<Ledger>,
}

impl Event {
    /// Whether it is lost while the API server is down. No allocator works then, for want of a Lease.
    pub fn needs_api_server(&self) -> bool {
        matches!(
            self,
            Self::Deliver { .. }
                | Self::Ledger { .. }
                | Self::ListPods { .. }
                | Self::Patch { .. }
                | Self::Bind { .. }
                | Self::Recreate { .. }
        )
    }
}

impl Origin {
    pub fn gets(self, outcome: Outcome) -> Event {
        Event::Deliver { allocator: self.allocator, message: Message::Outcome { to: self, outcome } }
    }
}

impl Input {
    pub fn to(self, allocator: usize, node: usize) -> Event {
        Event::Deliver { allocator, message: Message::Input { node, input: self } }
    }
}
