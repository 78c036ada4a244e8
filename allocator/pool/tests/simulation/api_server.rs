//! The API server, as far as ledgers go: conditional writes, and a watch that lags.

use std::sync::Arc;

use berth_pool::{Ledger, LedgerCall, LedgerOutcome, ObjectGeneration, Record, Seal, Stored, Version};

use crate::world::{Count, Event, LedgerState, Message, Origin, Outcome, Request, World};

impl World {
    pub fn serve_ledger(&mut self, request: Request, call: LedgerCall, seal: Option<Seal>) {
        let Origin { allocator, node, .. } = request.origin;
        self.note_work_on_ledger(allocator, node);
        let current = self.nodes[node].ledger().cloned();
        let version = current.as_ref().map(|ledger| &ledger.stored.version);
        let outcome = match call {
            LedgerCall::Read => {
                self.check_read_is_needed(node);
                current.map_or(LedgerOutcome::Absent, LedgerOutcome::Found)
            }
            LedgerCall::Write { record, replaces } if replaces.as_ref() == version => {
                assert_eq!(record.check(), Ok(()));
                let written = self.write(node, record, seal);
                if replaces.is_some() {
                    assert!(written.serial().is_some(), "G7: a write to node {node} is not sealed");
                    self.note_sealed_write(node);
                }
                LedgerOutcome::Written(written)
            }
            LedgerCall::Delete(expected) if Some(&expected) == version => {
                self.store(node, None);
                LedgerOutcome::Absent
            }
            LedgerCall::Write { .. } | LedgerCall::Delete(_) => {
                self.totals.add(Count::Conflicts);
                LedgerOutcome::Conflict
            }
        };
        self.reply(request, Outcome::Ledger(outcome));
    }

    /// Creates or replaces the ledger. The writer has no say in its UID, generation or version.
    pub fn write(&mut self, node: usize, record: Arc<Record>, seal: Option<Seal>) -> Ledger {
        let unique = self.next_serial().to_string();
        let edition = match self.nodes[node].ledger() {
            Some(Ledger { edition, .. }) => {
                ObjectGeneration { generation: edition.generation + 1, ..edition.clone() }
            }
            None => ObjectGeneration { uid: unique.as_str().into(), generation: 1 },
        };
        let ledger = Ledger { stored: Stored { version: Version(unique), record }, edition, seal };
        self.note_what_is_left_alone(node, &ledger.stored.record);
        self.store(node, Some(ledger.clone()));
        ledger
    }

    /// Every allocator's watch shows the change, the writer's too.
    pub fn store(&mut self, node: usize, ledger: Option<Ledger>) {
        let state = LedgerState { serial: self.next_serial(), ledger };
        self.nodes[node].ledger_history.push(state);
        let watchers: Vec<_> = self.allocators.keys().copied().collect();
        for allocator in watchers {
            self.show_ledger(allocator, node);
        }
    }

    /// The watch may be faster than the reply to a write, or much slower.
    pub fn show_ledger(&mut self, allocator: usize, node: usize) {
        let longest_lag = if self.rng.bool() { 100 } else { 1_000 };
        let lag = self.rng.u64(1..longest_lag);
        let state = self.nodes[node].ledger_state().clone();
        self.after(lag, Event::Deliver { allocator, message: Message::Watch { node, state } });
    }
}
