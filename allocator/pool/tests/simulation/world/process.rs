//! What one running allocator has in memory.

use std::collections::BTreeMap;

use berth_pool::{
    Action, CallerId, PoolMachine, Probe, Rush, Start, Subnet, SyncToken, Tenure, Ticket, TokenQueue, Want,
    Witness,
};

use super::event::{LedgerState, Origin};
use super::timing::{Clock, Millis};

pub struct Allocator {
    pub tenure: Tenure,
    pub start: Start,
    pub clock: Clock,
    pub frozen_until: Millis,
    /// By node. Boxed, because every step takes one out and puts it back.
    pub drivers: BTreeMap<usize, Box<Driver>>,
    /// By node: what the watch has shown.
    pub mirror: BTreeMap<usize, LedgerState>,
    pub witness: Witness,
    pub subnet: Subnet,
    pub rush: Rush,
    pub will_advise: bool,
    pub assign_tokens: TokenQueue<Origin>,
    pub unassign_tokens: TokenQueue<Origin>,
}

pub struct Driver {
    pub machine: PoolMachine,
    pub origin: Origin,
    /// Each caller that waits, with its pod if it asked for an address.
    pub callers: BTreeMap<CallerId, Option<usize>>,
    /// The token to queue for, once it is the turn of this probe.
    pub probe: Option<(Probe, Want)>,
    pub ticket: Option<(Action, Ticket)>,
    pub is_writing: bool,
    pub wakes_at: Option<Millis>,
    pub published_sync_token: Option<SyncToken>,
}

impl Allocator {
    pub fn tokens(&mut self, action: Action) -> &mut TokenQueue<Origin> {
        match action {
            Action::Assign => &mut self.assign_tokens,
            Action::Unassign => &mut self.unassign_tokens,
        }
    }
}
