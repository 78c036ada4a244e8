//! What backup tools and operators do to ledgers, and to the whole store.

use std::sync::Arc;

use berth_pool::{Holdings, Ledger, Mode, ObjectGeneration, Record, Seal};

use crate::world::{Allocator, COOLDOWN, Count, Event, Snapshot, World};

impl World {
    fn backup_of(&mut self, node: usize) -> Option<Ledger> {
        let state = self.rng.choice(&self.nodes[node].ledger_history)?;
        state.ledger.clone()
    }

    pub fn delete_ledger(&mut self, node: usize) {
        self.note_loss(node);
        self.store(node, None);
    }

    pub fn restore_ledger_in_place(&mut self, node: usize) {
        let Some(backup) = self.backup_of(node) else { return };
        self.note_loss(node);
        self.note_backup(node, &backup);
        self.write(node, backup.stored.record, backup.seal);
    }

    pub fn delete_and_recreate_ledger(&mut self, node: usize) {
        let Some(backup) = self.backup_of(node) else { return };
        self.delete_ledger(node);
        let delay = self.rng.u64(..3_000);
        self.after(delay, Event::Recreate { node, backup });
    }

    pub fn recreate_ledger(&mut self, node: usize, backup: Ledger) {
        if self.nodes[node].ledger().is_none() {
            self.note_backup(node, &backup);
            self.write(node, backup.stored.record, backup.seal);
        }
    }

    /// Gives the instance to another cluster. Its ledger shows as warm what that cluster's pods use by now.
    pub fn copy_in_ledger_of_newest_instance(&mut self) {
        let index = self.nodes.len() - 1;
        _ = self.assign(index, Mode::Secondary, 2);
        let node = &mut self.nodes[index];
        node.managed = false;
        node.is_foreign = true;
        let record = Record {
            interface: node.interface.clone(),
            nodes: vec![node.identity.clone()],
            draining: self.rng.bool(),
            settings: self.settings,
            writer: "elsewhere".into(),
            epoch: Some(self.epoch.to_string().into()),
            holdings: Holdings { held: node.eni.slots().iter().copied().collect(), ..Holdings::default() },
            is_complete: true,
            starved: None,
        };
        let seal = Seal {
            edition: ObjectGeneration { uid: "elsewhere".into(), generation: 1 },
            history: "elsewhere".into(),
            serial: 1,
        };
        self.write(index, Arc::new(record), Some(seal));
    }

    pub fn back_up_or_restore_store(&mut self) {
        if self.snapshot.is_some() {
            // Stopping, restoring and starting etcd and the API server takes longer than a cool-down.
            self.api_server_is_down = true;
            self.after(COOLDOWN, Event::StoreRestored);
        } else if self.lease_is_held {
            let ledgers = self.nodes.iter().map(|node| node.ledger().cloned()).collect();
            self.snapshot =
                Some(Snapshot { ledgers, pods: self.pods.clone(), unbound: self.unbound.clone() });
        }
    }

    /// Ledgers and pods go back together, and every seal stays intact.
    pub fn finish_restoring_store(&mut self) {
        let Snapshot { ledgers, mut pods, unbound } = self.snapshot.take().unwrap();
        self.totals.add(Count::StoresRolledBack);
        self.api_server_is_down = false;
        self.drop_events(Event::needs_api_server);
        pods.retain(|_, pod| !self.nodes[pod.node].eni.terminated);
        self.note_erased_annotations(&pods, &ledgers);
        for node in 0..self.nodes.len() {
            self.note_loss(node);
        }
        for (node, ledger) in ledgers.iter().enumerate() {
            if let Some(ledger) = ledger {
                self.note_backup(node, ledger);
            }
        }
        // An erased pod runs until its kubelet notices, so it ends only now.
        let mut erased = std::mem::replace(&mut self.pods, pods);
        erased.retain(|serial, _| !self.pods.contains_key(serial));
        for (serial, pod) in &erased {
            self.note_end(*serial, pod);
        }
        self.unbound = unbound;
        for pod in self.unbound.keys().copied().collect::<Vec<_>>() {
            self.soon(Event::Schedule { pod });
        }
        self.note_stranded_pods();
        for node in 0..self.nodes.len() {
            self.store(node, ledgers.get(node).cloned().flatten());
        }
        // Each allocator sees that its Lease has gone backwards, which ends the epoch.
        self.lease_is_held = true;
        self.begin_epoch();
        let survivors: Vec<_> = self.allocators.keys().copied().collect();
        for allocator in survivors {
            let Allocator { clock, witness, .. } = self.allocators.remove(&allocator).unwrap();
            self.begin_tenure(allocator, clock, witness, false);
        }
    }
}
