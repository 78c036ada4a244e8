//! Runs the chaos test for as long as it is asked to.

use std::time::Duration;

use berth_runtime::flags;

/// Churns pods while killing and freezing Berth, restarting the API server, restoring ledgers and etcd, and
/// upsetting a simulated EC2.
#[derive(Debug, clap::Parser)]
#[command(name = "berth-chaos", version)]
struct Flags {
    /// How long the faults last
    #[arg(long, default_value = "30m", value_name = "DURATION", value_parser = flags::interval)]
    duration: Duration,

    /// Chooses the faults and the churn, but not the timing of real processes [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
}

#[tokio::main]
async fn main() {
    let Flags { duration, seed } = flags::parse();
    let tally = berth_e2e::chaos::run(duration, seed.unwrap_or_else(|| fastrand::u64(..))).await;
    println!("The guarantees held. {tally:#?}");
}
