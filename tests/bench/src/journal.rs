//! The runs so far, saved after each, so that an interrupted benchmark can go on.
//!
//! The file is named after the binaries and the machine. So runs of two builds are never mixed, and a new
//! build overwrites nothing.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::contender::Contender;
use crate::figures::Figures;
use crate::outcome::Outcomes;
use crate::workloads::Workload;

pub struct Journal {
    path: PathBuf,
    pub outcomes: Outcomes,
}

impl Journal {
    pub fn open(folder: &Path, machine: &str, binaries: &[PathBuf]) -> anyhow::Result<Self> {
        std::fs::create_dir_all(folder).with_context(|| format!("cannot make --out {}", folder.display()))?;
        let mut hasher = DefaultHasher::new();
        machine.hash(&mut hasher);
        for binary in binaries {
            std::fs::read(binary)
                .with_context(|| format!("cannot read {}", binary.display()))?
                .hash(&mut hasher);
        }
        let path = folder.join(format!("runs-{:016x}.json", hasher.finish()));
        if !path.exists() {
            return Ok(Self { path, outcomes: Outcomes::new() });
        }
        let outcomes = serde_json::from_slice(&std::fs::read(&path)?)
            .with_context(|| format!("cannot read {}: choose another --out", path.display()))?;
        Ok(Self { path, outcomes })
    }

    pub fn count(&self, workload: Workload, contender: Contender) -> usize {
        self.outcomes.get(&workload).map_or(0, |outcome| outcome.runs(contender).len())
    }

    pub fn add(&mut self, workload: Workload, contender: Contender, run: Figures) -> anyhow::Result<()> {
        self.outcomes.entry(workload).or_default().0.entry(contender).or_default().push(run);
        // Moved into place, so that an interruption cannot cut off the earlier runs.
        let draft = self.path.with_extension("draft");
        std::fs::write(&draft, serde_json::to_string_pretty(&self.outcomes)?)?;
        Ok(std::fs::rename(draft, &self.path)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_resumed_only_by_the_same_build_on_the_same_machine() {
        let folder = tempfile::tempdir().unwrap();
        let open = |machine, build: &str| {
            let binary = folder.path().join("binary");
            std::fs::write(&binary, build).unwrap();
            Journal::open(folder.path(), machine, &[binary]).unwrap()
        };
        let count = |journal: Journal| journal.count(Workload::Churn, Contender::Berth);
        open("here", "old").add(Workload::Churn, Contender::Berth, Figures::new()).unwrap();
        assert_eq!(count(open("here", "new")), 0);
        assert_eq!(count(open("elsewhere", "old")), 0);
        assert_eq!(count(open("here", "old")), 1);
    }
}
