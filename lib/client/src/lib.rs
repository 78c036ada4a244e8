//! The reconcilers' connection to whichever allocator leads.

mod allocator;
mod discovery;
mod flags;
mod pools;
mod target;
mod token;
mod verdict;

pub use allocator::{Allocator, DEADLINE};
pub use flags::AllocatorFlags;
pub use pools::Pools;
