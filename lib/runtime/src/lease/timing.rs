//! The times that the election rests on, in one place because they depend on each other.

use std::time::Duration;

use crate::flags::LeaseFlags;

/// No other controller can have come and gone within this time of the last sign of a leader. A longer
/// time without one is a gap.
pub const UNBROKEN_WITHIN: Duration = Duration::from_secs(30);

const LONGEST_RENEWAL_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Timing {
    /// A standby takes a Lease that it has seen unchanged for this long. Its watch shows each renewal
    /// at once. Without the watch, it notices up to one renewal period later.
    pub duration: Duration,
    /// A leader acts for this long after it sent a renewal that succeeded. It is less than
    /// `duration`, so the leader has stopped before a standby starts.
    pub renew_deadline: Duration,
    /// From the start of one renewal, or of a standby's look, to the start of the next.
    pub renew_every: Duration,
    /// As long as it can be if a call that hangs is to be given up by the time the term lapses.
    pub call_deadline: Duration,
}

impl From<LeaseFlags> for Timing {
    fn from(flags: LeaseFlags) -> Self {
        let renew_deadline = flags.lease_renew_deadline;
        let renew_every = LONGEST_RENEWAL_PERIOD.min(renew_deadline / 6);
        let call_deadline = renew_deadline - renew_every;
        Self { duration: flags.lease_duration, renew_deadline, renew_every, call_deadline }
    }
}
