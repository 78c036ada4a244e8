//! Who makes a call, as the limits count it.

use std::fmt::{self, Display};
use std::sync::Arc;

/// All tokens, connections and replicas of one user are one caller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Caller(Arc<str>);

impl Caller {
    pub fn user(name: &str) -> Self {
        Self(name.into())
    }

    /// Everyone, under `--insecure-loopback`.
    pub fn anonymous() -> Self {
        Self::user("the anonymous caller")
    }

    /// A client whose user is not known.
    pub fn at(address: impl Display) -> Self {
        Self(format!("the client at {address}").into())
    }
}

impl Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
