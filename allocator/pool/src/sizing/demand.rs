//! What a pool needs from its subnet, and what it can give back.

use crate::model::slot::Mode;

/// In addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolDemand {
    /// Waiting pods that a free address of the subnet would serve.
    pub needs: usize,
    /// What it could give back at once.
    pub spare: usize,
    pub releasing: usize,
    /// The kind of slot that it would give back. With both, its single addresses drain anyway.
    pub gives: Mode,
}
