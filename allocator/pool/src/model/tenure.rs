//! What all the pools of one leader have in common.

use std::sync::Arc;

use crate::model::time::Timing;

/// The time for which one allocator runs the pools. Losing the Lease or standing by ends it.
#[derive(Clone, Debug)]
pub struct Tenure {
    /// Unique to the tenure, so that it can recognise its own writes.
    pub writer: Arc<str>,
    /// Shared by tenures that followed each other without a gap. A ledger from another epoch may
    /// have missed another controller's work, so it is checked before it serves.
    pub epoch: Arc<str>,
    pub timing: Timing,
    /// Whether a pool in prefix mode takes single addresses while its subnet has no free /28.
    pub prefix_fallback: bool,
}
