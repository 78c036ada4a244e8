//! The newest sealed state of each ledger that this process has seen, as leader or as standby.
//!
//! It outlives tenures and epochs. So when a ledger is rolled back or deleted, whichever replica
//! runs its pool next still has the claims and tombstones that were lost.

use std::collections::HashMap;
use std::time::Duration;

use crate::model::ids::InstanceId;
use crate::model::time::Moment;
use crate::safety::seal::Ledger;

#[derive(Debug)]
struct Entry {
    newest: Ledger,
    /// Set while the store shows something else: nothing, or a ledger that does not follow `newest`.
    loss: Option<Loss>,
}

#[derive(Debug)]
struct Loss {
    /// After this no Describe can show what the lost ledger had given back, so it is forgotten.
    matters_until: Moment,
    /// What the store shows instead, if that is sealed. An allocator that never saw `newest` wrote it.
    replacement: Option<Ledger>,
}

impl Entry {
    fn newest(&self, now: Moment) -> Option<&Ledger> {
        match &self.loss {
            Some(loss) if now > loss.matters_until => loss.replacement.as_ref(),
            _ => Some(&self.newest),
        }
    }
}

#[derive(Debug)]
pub struct Witness {
    entries: HashMap<InstanceId, Entry>,
    staleness: Duration,
}

impl Witness {
    pub fn new(staleness: Duration) -> Self {
        Self { entries: HashMap::new(), staleness }
    }

    /// Takes in a ledger from the watch, a read or a write, in any order.
    pub fn saw(&mut self, ledger: &Ledger, now: Moment) {
        let instance = &ledger.stored.record.interface.instance;
        if ledger.follows(self.newest(instance, now)) {
            self.entries.insert(instance.clone(), Entry { newest: ledger.clone(), loss: None });
        } else {
            let replacement = ledger.serial().map(|_| ledger.clone());
            self.note_loss(instance, replacement, now);
        }
    }

    pub fn saw_deletion(&mut self, instance: &InstanceId, now: Moment) {
        self.note_loss(instance, None, now);
        // Instances come and go, so this is what bounds the memory.
        self.entries.retain(|_, entry| entry.newest(now).is_some());
    }

    fn note_loss(&mut self, instance: &InstanceId, replacement: Option<Ledger>, now: Moment) {
        let Some(entry) = self.entries.remove(instance) else { return };
        let Some(newest) = entry.newest(now).cloned() else { return };
        // One loss is counted from when it began, however often it is seen.
        let running = entry.loss.map(|loss| loss.matters_until).filter(|until| now <= *until);
        let loss = Loss { matters_until: running.unwrap_or(now + self.staleness), replacement };
        self.entries.insert(instance.clone(), Entry { newest, loss: Some(loss) });
    }

    pub fn newest(&self, instance: &InstanceId, now: Moment) -> Option<&Ledger> {
        self.entries.get(instance)?.newest(now)
    }

    /// The state to start a pool from, given the ledger as it is now. `None` if nothing shows that
    /// the ledger is this cluster's. It then gets no pool until a Node here names its instance.
    pub(crate) fn proof_of(&self, current: &Ledger, now: Moment) -> Option<&Ledger> {
        let newest = self.newest(&current.stored.record.interface.instance, now)?;
        let is_ours = current.serial().is_some() || current.edition.uid == newest.edition.uid;
        is_ours.then_some(newest)
    }
}
