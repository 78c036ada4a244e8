//! The items of the work queue. Equal items are merged, and never run at the same time.

use berth_objects::pod::Uid;
use berth_proto::v1;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// Get the pod an address, or end its wait if it no longer needs one.
    Assign(Uid),
    /// Free the pod's address. The watch has shown that the pod ended, or left this node.
    Free { uid: Uid, node: Box<str> },
    /// The pod has a claim that the cache does not explain. Free its address if an uncached read agrees.
    Confirm { instance: String, pod: v1::Pod },
    /// Compare this instance's pool with the cached pods.
    Sync(String),
    /// Sync each pool whose counts differ from the cached pods.
    CountClaims,
    /// Answer the pools that ask for a consistent read.
    AnswerTokens,
    /// Answer those again whose sync failed.
    RetryTokens,
}
