//! What the drivers of one tenure share.

use std::sync::Arc;

use berth_pool::Rush;
use berth_runtime::lease::Term;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::feed::PoolFeed;
use super::subnets::Subnets;
use crate::ec2::Gateway;
use crate::ledger::Ledgers;

pub(super) struct Context {
    pub term: Term,
    /// Cancelled when the tenure ends.
    pub scope: CancellationToken,
    pub ec2: Arc<Gateway>,
    pub ledgers: Arc<Ledgers>,
    pub feed: Arc<PoolFeed>,
    pub subnets: Arc<Subnets>,
    pub rush: Mutex<Rush>,
}

impl Context {
    /// Checked just before an EC2 mutation leaves the process.
    pub fn may_act(&self) -> bool {
        self.term.is_live() && !self.scope.is_cancelled()
    }

    /// Waits out a lapse of the Lease. If the tenure ends instead, the waiting task is dropped.
    pub async fn until_may_act(&self) {
        if !self.term.until_live().await || self.scope.is_cancelled() {
            std::future::pending().await
        }
    }
}
