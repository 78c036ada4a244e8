//! Real pools and their real commit logic in a hostile world, in virtual time, from a seed.
//!
//! `cargo test -p berth-pool --test simulation -- --seeds 0..100000` runs a range of seeds.

mod allocator;
mod checker;
mod ec2;
mod faults;
mod ledger;
mod reconcilers;
mod world;

use std::ops::Range;
use std::process::ExitCode;

const QUICK_SEEDS: Range<u64> = 0..1_000;

/// Seeds that fail when one rule is taken out of the pool. They always run.
const WITNESSES: &[(&str, u64)] = &[
    ("a claim is in the ledger before the reply", 6),
    ("the ledger records Releasing before the Unassign", 106),
    ("a Describe never revives a released slot", 29),
    ("a quarantine never shortens a cool-down", 61_201),
];

fn seeds() -> Option<Range<u64>> {
    let mut args = std::env::args().skip_while(|arg| arg != "--seeds");
    if args.next().is_none() {
        return Some(QUICK_SEEDS);
    }
    let range = args.next()?;
    let (first, end) = range.split_once("..")?;
    Some(first.parse().ok()?..end.parse().ok()?).filter(|range| !range.is_empty())
}

fn main() -> ExitCode {
    let Some(seeds) = seeds() else {
        eprintln!("--seeds takes a range, such as 0..100000");
        return ExitCode::FAILURE;
    };
    let trace = std::env::args().any(|arg| arg == "--trace");
    let witnesses = WITNESSES.iter().map(|(_, seed)| *seed).filter(|seed| !trace && !seeds.contains(seed));
    let (mut passed, mut failed) = (0, 0);
    let mut totals = world::Totals::default();
    for seed in witnesses.chain(seeds.clone()) {
        // A panic has printed its message already; what is missing is the seed.
        match std::panic::catch_unwind(|| world::World::new(seed, trace).run()) {
            Ok(run) => {
                passed += 1;
                totals += run;
            }
            Err(_) => {
                failed += 1;
                println!("seed {seed} failed; replay it with --seeds {seed}..{} --trace", seed + 1);
            }
        }
        if failed == 5 {
            break;
        }
    }
    println!("{totals:?}\nsimulation: {passed} passed, {failed} failed");
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
