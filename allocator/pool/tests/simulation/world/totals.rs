//! How often the runs reached each situation that they are meant to cover.

use std::fmt;

#[derive(Clone, Copy, Debug)]
pub enum Count {
    Steps,
    PodsServed,
    UnrequestedPodsServed,
    SlotsReleased,
    Conflicts,
    DriftReportsRequired,
    WritesSeenBeforeTheirReply,
    TokensNoLongerWanted,
    WaitsBehindAnotherPool,
    AddressesAskedBack,
    WaitsToProbe,
    OutsideChangesReported,
    StoresRolledBack,
    LossesMadeGood,
    LossesExcused,
    AnnotationsWrittenAgain,
    NodesOutOfAddresses,
    PoolsEmptiedForTheReserve,
    TokensInARush,
    PodsServedAtTheBind,
    DryRuns,
    BindingsRefusedLater,
    BindingsLaterThanACoolDown,
    ClaimsOfPodsBoundElsewhere,
    OthersAddressesSeen,
    ElasticIpsSeen,
}

impl Count {
    pub const ALL: [Self; 26] = [
        Self::Steps,
        Self::PodsServed,
        Self::UnrequestedPodsServed,
        Self::SlotsReleased,
        Self::Conflicts,
        Self::DriftReportsRequired,
        Self::WritesSeenBeforeTheirReply,
        Self::TokensNoLongerWanted,
        Self::WaitsBehindAnotherPool,
        Self::AddressesAskedBack,
        Self::WaitsToProbe,
        Self::OutsideChangesReported,
        Self::StoresRolledBack,
        Self::LossesMadeGood,
        Self::LossesExcused,
        Self::AnnotationsWrittenAgain,
        Self::NodesOutOfAddresses,
        Self::PoolsEmptiedForTheReserve,
        Self::TokensInARush,
        Self::PodsServedAtTheBind,
        Self::DryRuns,
        Self::BindingsRefusedLater,
        Self::BindingsLaterThanACoolDown,
        Self::ClaimsOfPodsBoundElsewhere,
        Self::OthersAddressesSeen,
        Self::ElasticIpsSeen,
    ];
}

#[derive(Default)]
pub struct Totals([u64; Count::ALL.len()]);

impl Totals {
    pub fn get(&self, count: Count) -> u64 {
        self.0[count as usize]
    }

    pub fn add(&mut self, count: Count) {
        self.0[count as usize] += 1;
    }

    pub fn add_all(&mut self, run: &Self) {
        for (total, more) in self.0.iter_mut().zip(run.0) {
            *total += more;
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for count in Count::ALL {
            writeln!(f, "{:>12} {count:?}", self.get(count))?;
        }
        Ok(())
    }
}
