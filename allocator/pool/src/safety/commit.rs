//! Keeps the ledger in step with memory, one conditional write at a time.
//!
//! Every write names the version that it replaces. So of two allocators at most one succeeds,
//! and a write that was given up on can land only until the next one does.
//!
//! Nothing waits for a free or for the end of a cool-down to be stored, so those ride with a later write.

use std::sync::Arc;
use std::time::Duration;

use crate::model::backoff::Backoff;
use crate::model::tenure::Tenure;
use crate::model::time::Moment;
use crate::safety::record::Record;

const LONGEST_RETRY: Duration = Duration::from_secs(30);
const LONGEST_RETRY_WHILE_AWAITED: Duration = Duration::from_secs(2);

/// The ledger's opaque resourceVersion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version(pub String);

#[derive(Clone, Debug)]
pub struct Stored {
    pub version: Version,
    pub record: Arc<Record>,
}

#[derive(Clone, Debug)]
pub enum LedgerCall {
    /// A consistent read.
    Read,
    /// Creates the ledger when `replaces` is `None`.
    Write {
        record: Arc<Record>,
        replaces: Option<Version>,
    },
    Delete(Version),
}

#[derive(Debug)]
pub(crate) enum LedgerReply {
    Written(Version),
    Found(Stored),
    /// A read found no ledger, or a delete succeeded.
    Absent,
    /// The precondition did not hold.
    Conflict,
    /// The call may or may not have taken effect.
    Failed,
}

/// What a reply means for the memory that the calls were made from.
pub(crate) enum MemoryState {
    Stands,
    /// Another allocator wrote the ledger.
    Superseded(Stored),
    Vanished,
}

#[derive(Debug, Default)]
pub(crate) struct Commit {
    version: Option<Version>,
    /// What the ledger says, or `None` while a write may yet land.
    stored: Option<Arc<Record>>,
    /// What it last said. Every claim that a pod has been told of is in there, unless it has ended.
    last_known: Option<Arc<Record>>,
    in_flight: Option<LedgerCall>,
    must_read: bool,
    /// Until it is passed, the record is written even if it has not changed.
    rewrite: Option<Fence>,
    /// When to write changes that have found no write to ride with.
    catch_up_at: Option<Moment>,
    writes_begun: u64,
    last_acknowledged: u64,
    backoff: Option<Backoff<()>>,
    /// No caller waits for a write, so failed ones are retried slowly.
    pub is_unawaited: bool,
}

/// A point in our sequence of writes. It is passed when a write that began after it succeeds,
/// which proves that no other allocator had written the ledger by then.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fence(u64);

impl Commit {
    pub fn at(stored: Stored) -> Self {
        let mut commit = Self::default();
        commit.remember(stored);
        commit
    }

    pub fn version(&self) -> Option<&Version> {
        self.version.as_ref()
    }

    pub fn last_known(&self) -> Option<Arc<Record>> {
        self.last_known.clone()
    }

    pub fn has_written(&self) -> bool {
        self.last_acknowledged > 0
    }

    pub fn exists(&self) -> bool {
        self.version.is_some()
    }

    pub fn is_failing(&self) -> bool {
        self.backoff.is_some()
    }

    /// Whether the ledger says so, and will still say so when the write in flight has landed.
    pub fn guarantees(&self, says: impl Fn(&Record) -> bool) -> bool {
        let overwritten = match &self.in_flight {
            Some(LedgerCall::Write { record, .. }) => !says(record),
            Some(LedgerCall::Delete(_)) => true,
            Some(LedgerCall::Read) | None => false,
        };
        !overwritten && self.stored.as_deref().is_some_and(says)
    }

    pub fn fence(&self) -> Fence {
        Fence(self.writes_begun)
    }

    pub fn has_passed(&self, fence: Fence) -> bool {
        self.last_acknowledged > fence.0
    }

    /// Makes the next call a write over this version, or else a creation. It guarantees nothing until that succeeds.
    pub fn overwrite(&mut self, version: Option<Version>) {
        self.in_flight = None;
        self.version = version;
        self.stored = None;
    }

    pub fn reread(&mut self) {
        self.must_read = true;
    }

    /// Makes one more write succeed, even if the record has not changed.
    pub fn rewrite(&mut self) {
        self.rewrite = Some(self.fence());
    }

    pub fn retry_at(&self) -> Option<Moment> {
        let cap = if self.is_unawaited { LONGEST_RETRY } else { LONGEST_RETRY_WHILE_AWAITED };
        self.backoff.map(|backoff| backoff.retry_at(cap))
    }

    pub fn catch_up_at(&self) -> Option<Moment> {
        self.catch_up_at
    }

    pub fn is_ready(&self, now: Moment) -> bool {
        !self.is_calling() && self.retry_at().is_none_or(|at| at <= now)
    }

    pub fn is_calling(&self) -> bool {
        self.in_flight.is_some()
    }

    /// The call that brings the ledger to `wanted`, where `None` is no ledger. Until `fence` is
    /// passed, the record is written even if it has not changed.
    pub fn begin(
        &mut self,
        wanted: Option<Record>,
        fence: Option<Fence>,
        tenure: &Tenure,
        now: Moment,
    ) -> Option<LedgerCall> {
        self.in_flight = if self.must_read {
            self.must_read = false;
            Some(LedgerCall::Read)
        } else if let Some(record) = wanted {
            self.begin_write(record, fence, tenure, now)
        } else {
            self.version.clone().map(LedgerCall::Delete)
        };
        self.in_flight.clone()
    }

    fn begin_write(
        &mut self,
        record: Record,
        fence: Option<Fence>,
        tenure: &Tenure,
        now: Moment,
    ) -> Option<LedgerCall> {
        let awaits_fence = fence.into_iter().chain(self.rewrite).any(|fence| !self.has_passed(fence));
        let catch_up_at = self.catch_up_at.take().unwrap_or(now + tenure.timing.ledger_lag());
        let stored = self.stored_if_only_holdings_differ(&record, &tenure.epoch).filter(|_| !awaits_fence);
        let is_current = stored.is_some_and(|stored| stored.holdings == record.holdings);
        let can_wait =
            !is_current && now < catch_up_at && stored.is_some_and(|stored| stored.can_stand_in_for(&record));
        if is_current || can_wait {
            self.catch_up_at = can_wait.then_some(catch_up_at);
            self.backoff = None;
            return None;
        }
        self.writes_begun += 1;
        Some(LedgerCall::Write { record: Arc::new(record), replaces: self.version.clone() })
    }

    /// What the ledger says, if that is all that matters in `wanted`, its holdings apart.
    fn stored_if_only_holdings_differ(&self, wanted: &Record, own_epoch: &str) -> Option<&Record> {
        let stored = self.stored.as_deref()?;
        // The writer is left out, or every take-over would rewrite every ledger.
        let Record {
            interface,
            nodes,
            draining,
            settings,
            epoch,
            is_complete,
            starved,
            holdings: _,
            writer: _,
        } = wanted;
        // Nobody trusts a past epoch, so it need not be erased.
        let stored_epoch = stored.epoch.as_deref().filter(|epoch| *epoch == own_epoch);
        let is_same = *is_complete == stored.is_complete
            && *interface == stored.interface
            && *nodes == stored.nodes
            && *draining == stored.draining
            && *settings == stored.settings
            && *starved == stored.starved
            && epoch.as_deref() == stored_epoch;
        is_same.then_some(stored)
    }

    /// Takes in the reply to the call in flight. `writer` is how our own records are marked.
    pub fn finish(
        &mut self,
        reply: LedgerReply,
        writer: &str,
        now: Moment,
        rng: &mut fastrand::Rng,
    ) -> MemoryState {
        let call = self.in_flight.take();
        match reply {
            LedgerReply::Written(version) => match call {
                Some(LedgerCall::Write { record, .. }) => self.acknowledge(Stored { version, record }),
                _ => self.fail(call, now, rng),
            },
            LedgerReply::Found(found) => return self.compare(found, writer),
            LedgerReply::Absent if self.exists() => return MemoryState::Vanished,
            LedgerReply::Absent => {}
            LedgerReply::Conflict => self.doubt(call),
            LedgerReply::Failed => self.fail(call, now, rng),
        }
        MemoryState::Stands
    }

    fn acknowledge(&mut self, written: Stored) {
        self.remember(written);
        self.last_acknowledged = self.writes_begun;
        self.backoff = None;
    }

    fn remember(&mut self, stored: Stored) {
        self.version = Some(stored.version);
        self.last_known = Some(stored.record.clone());
        self.stored = Some(stored.record);
    }

    fn compare(&mut self, found: Stored, writer: &str) -> MemoryState {
        // If a write was given up on, it can still land on this version, so `stored` stays unknown.
        if self.version.as_ref() == Some(&found.version) {
            return MemoryState::Stands;
        }
        if *found.record.writer != *writer {
            return MemoryState::Superseded(found);
        }
        // Our own write, whose reply was lost.
        self.remember(found);
        MemoryState::Stands
    }

    /// After a call that did not succeed, only a read can say what the ledger holds.
    fn doubt(&mut self, call: Option<LedgerCall>) {
        self.must_read = true;
        if !matches!(call, Some(LedgerCall::Read)) {
            self.stored = None;
        }
    }

    fn fail(&mut self, call: Option<LedgerCall>, now: Moment, rng: &mut fastrand::Rng) {
        self.doubt(call);
        self.backoff = Some(Backoff::after(self.backoff, (), now, rng));
    }
}
