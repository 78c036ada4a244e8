//! Tells our own writes from others', among the versions of the ledger that the watch shows.
//!
//! A mistake here costs a read or delays one. Safety rests on each write's precondition.

use std::collections::VecDeque;

use crate::safety::commit::Version;

/// If the watch lags by more writes than this, our own look like someone else's.
const VERSIONS_REMEMBERED: usize = 16;

#[derive(Debug)]
enum Sighting {
    Version(Version),
    Deletion,
}

#[derive(Debug, Default)]
pub(super) struct WatchedVersions {
    /// The latest comes first.
    own_versions: VecDeque<Version>,
    /// The last thing that the watch showed, until it has been judged.
    latest: Option<Sighting>,
}

impl WatchedVersions {
    pub fn wrote(&mut self, version: Version) {
        self.own_versions.truncate(VERSIONS_REMEMBERED - 1);
        self.own_versions.push_front(version);
    }

    pub fn saw(&mut self, version: Option<Version>) {
        self.latest = Some(version.map_or(Sighting::Deletion, Sighting::Version));
    }

    /// Judges the last sighting, and says whether it was someone else's doing. Call this only with no
    /// write in flight, because the watch can show a write before its reply names the version.
    pub fn take_foreign(&mut self) -> bool {
        match self.latest.take() {
            Some(Sighting::Version(version)) => !self.own_versions.contains(&version),
            Some(Sighting::Deletion) => true,
            None => false,
        }
    }
}
