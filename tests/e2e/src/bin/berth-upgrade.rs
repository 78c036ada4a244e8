//! Runs the upgrade check against a folder of released binaries.

use std::path::{Path, PathBuf};

use berth_e2e::upgrade;
use berth_runtime::flags;
use berth_sandbox::binary_in;

/// Upgrades from the released binaries to this build, rolls back and upgrades again, while pods churn.
#[derive(Debug, clap::Parser)]
#[command(name = "berth-upgrade", version)]
struct Flags {
    /// The folder that holds the released binaries
    #[arg(long, value_name = "FOLDER", value_parser = folder_of_binaries)]
    released: PathBuf,

    /// Chooses the churn, but not the timing of real processes [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
}

fn folder_of_binaries(text: &str) -> Result<PathBuf, String> {
    let folder = Path::new(text);
    for process in upgrade::PROCESSES {
        binary_in(folder, process).map_err(|error| error.to_string())?;
    }
    folder.canonicalize().map_err(|error| error.to_string())
}

#[tokio::main]
async fn main() {
    let Flags { released, seed } = flags::parse();
    let tally = upgrade::run(&released, seed.unwrap_or_else(|| fastrand::u64(..))).await;
    println!("The upgrade and the rollback were safe. {tally:#?}");
}
