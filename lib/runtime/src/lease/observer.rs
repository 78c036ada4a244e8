//! What a replica concludes from its looks at the Lease, on its own clock. There is no IO here.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::lease::snapshot::LeaseSnapshot;
use crate::lease::timing::UNBROKEN_WITHIN;

/// The precision of a Lease's renewTime.
const TICK: Duration = Duration::from_micros(1);

pub struct LeaseObserver {
    identity: Arc<str>,
    own_duration: Duration,
    latest: Option<Sighting>,
    /// When the first read was sent of those that have failed since the latest look.
    blind_since: Option<Instant>,
    /// When this process last knew that someone was leading.
    last_sign_of_leader: Option<Instant>,
    /// The last look before the Lease went backwards. It is kept until the Lease is voided.
    erased: Option<LeaseSnapshot>,
}

/// One state of the Lease.
struct Sighting {
    look: LeaseSnapshot,
    /// When it was first seen, moved forward by the time in which reads have failed since.
    counts_from: Instant,
    last_seen: Instant,
}

#[derive(Debug, PartialEq, Eq)]
pub enum News {
    Nothing,
    /// The Lease went backwards, or another replica saw that first and voided it. Told once a restore.
    RolledBack,
}

/// What lies between the last sign of a leader and now.
#[derive(Debug, PartialEq, Eq)]
pub enum Continuity {
    Unbroken,
    GapSince(Instant),
    NoLeaderSeen,
}

/// What to write on a Lease that went backwards.
#[derive(Debug, PartialEq, Eq)]
pub struct Voiding {
    /// Above those before and after the restore, so that the voiding does not look like a second one.
    pub transitions: i32,
    /// Long enough for the leader whose renewals were erased to stop.
    pub duration: Duration,
}

impl LeaseObserver {
    pub fn new(identity: Arc<str>, own_duration: Duration) -> Self {
        Self {
            identity,
            own_duration,
            latest: None,
            blind_since: None,
            last_sign_of_leader: None,
            erased: None,
        }
    }

    /// Takes in the reply to a read that was sent at `asked`.
    pub fn saw(&mut self, look: LeaseSnapshot, asked: Instant, now: Instant) -> News {
        let blind_for = self.blind_since.take().map_or(Duration::ZERO, |since| asked - since);
        let mut counts_from = now;
        let mut news = News::Nothing;
        if let Some(before) = self.latest.take() {
            if before.look == look {
                // While the API server is away, the leader cannot renew either.
                counts_from = before.counts_from + blind_for;
            } else {
                news = self.saw_change(before, &look, now);
            }
        }
        self.latest = Some(Sighting { look, counts_from, last_seen: now });
        news
    }

    fn saw_change(&mut self, before: Sighting, look: &LeaseSnapshot, now: Instant) -> News {
        if look.is_voided() {
            let was_known = self.erased.is_some() || before.look.is_voided();
            self.erased = None;
            return if was_known { News::Nothing } else { News::RolledBack };
        }
        // Whoever writes the Lease before it is voided may have missed the restore, so proves nothing.
        if self.erased.is_some() {
            return News::Nothing;
        }
        if look.is_behind(&before.look) {
            self.erased = Some(before.look);
            return News::RolledBack;
        }
        // After a long pause between looks, the change could be of any age.
        let is_recent = now - before.last_seen < self.duration_of(look);
        if is_recent && look.shows_work_since(&before.look) && !look.is_held_by(&self.identity) {
            self.last_sign_of_leader = Some(before.last_seen);
        }
        News::Nothing
    }

    pub fn read_failed(&mut self, asked: Instant) {
        self.blind_since.get_or_insert(asked);
    }

    /// Takes in the reply to this replica's own write.
    pub fn wrote(&mut self, look: LeaseSnapshot, now: Instant) {
        self.latest = Some(Sighting { look, counts_from: now, last_seen: now });
        self.blind_since = None;
        self.erased = None;
    }

    /// A renewal that lets this replica act is a sign of a leader too.
    pub fn renewed(&mut self, sent: Instant) {
        self.last_sign_of_leader = Some(sent);
    }

    /// When the Lease expires unless it changes, if it is still another's at `now`.
    pub fn held_by_another_until(&self, now: Instant) -> Option<Instant> {
        let latest = self.latest.as_ref()?;
        if latest.look.holder.is_none() || latest.look.is_held_by(&self.identity) {
            return None;
        }
        let expiry = latest.counts_from + self.duration_of(&latest.look);
        (now < expiry).then_some(expiry)
    }

    /// The holder may run with other flags, and act for longer than this replica would.
    fn duration_of(&self, look: &LeaseSnapshot) -> Duration {
        self.own_duration.max(look.duration)
    }

    /// While there is one, the Lease must not be taken, renewed or vacated, whoever it names.
    pub fn voiding_due(&self) -> Option<Voiding> {
        let erased = self.erased.as_ref()?;
        let latest = &self.latest.as_ref()?.look;
        Some(Voiding {
            transitions: erased.transitions.max(latest.transitions).saturating_add(1),
            duration: self.duration_of(erased).max(latest.duration),
        })
    }

    /// Later than the last, even if the wall clock has stepped back. An earlier one would show a restore.
    pub fn next_renew_time(&self, wall_clock: Timestamp) -> Timestamp {
        let last = self.latest.as_ref().and_then(|latest| latest.look.renew_time);
        let Some(last) = last else { return wall_clock };
        wall_clock.max(last.checked_add(TICK).unwrap_or(last))
    }

    pub fn has_seen_a_leader(&self) -> bool {
        self.last_sign_of_leader.is_some()
    }

    pub fn continuity(&self, now: Instant) -> Continuity {
        match self.last_sign_of_leader {
            None => Continuity::NoLeaderSeen,
            Some(sign) if now - sign < UNBROKEN_WITHIN => Continuity::Unbroken,
            Some(sign) => Continuity::GapSince(sign),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::snapshot::NOBODY;

    const DURATION: Duration = Duration::from_secs(7);

    fn at(second: u32) -> Timestamp {
        Timestamp::from_second(second.into()).unwrap()
    }

    /// The Lease as another replica renewed it at this second.
    fn renewal(second: u32) -> LeaseSnapshot {
        LeaseSnapshot {
            uid: Some("uid".to_owned()),
            version: Some(second.to_string()),
            holder: Some("other".to_owned()),
            transitions: 3,
            renew_time: Some(at(second)),
            duration: DURATION,
        }
    }

    fn held_by(holder: &str, look: LeaseSnapshot) -> LeaseSnapshot {
        LeaseSnapshot { holder: Some(holder.to_owned()), ..look }
    }

    /// An observer whose times are given in seconds from the start.
    struct Rig {
        observer: LeaseObserver,
        start: Instant,
    }

    impl Rig {
        fn new() -> Self {
            Self { observer: LeaseObserver::new("me".into(), DURATION), start: Instant::now() }
        }

        fn time(&self, second: u64) -> Instant {
            self.start + Duration::from_secs(second)
        }

        fn see(&mut self, look: LeaseSnapshot, second: u64) -> News {
            let now = self.time(second);
            self.observer.saw(look, now, now)
        }

        fn expiry(&self) -> Option<u64> {
            let expiry = self.observer.held_by_another_until(self.start)?;
            Some((expiry - self.start).as_secs())
        }
    }

    #[test]
    fn a_lease_expires_one_duration_after_its_version_was_first_seen() {
        let mut rig = Rig::new();
        rig.see(renewal(1), 0);
        assert_eq!(rig.expiry(), Some(7));
        rig.see(renewal(1), 1);
        assert_eq!(rig.expiry(), Some(7));
        rig.see(renewal(2), 1);
        assert_eq!(rig.expiry(), Some(8));
        assert_eq!(rig.observer.held_by_another_until(rig.time(8)), None);
    }

    #[test]
    fn the_longer_of_the_holders_duration_and_our_own_counts() {
        for (written, expiry) in [(2, 7), (15, 15)] {
            let mut rig = Rig::new();
            rig.see(LeaseSnapshot { duration: Duration::from_secs(written), ..renewal(1) }, 0);
            assert_eq!(rig.expiry(), Some(expiry));
        }
    }

    #[test]
    fn failed_reads_put_the_expiry_off_and_slow_ones_do_not() {
        let mut rig = Rig::new();
        rig.see(renewal(1), 0);
        for second in 2..32 {
            let asked = rig.time(second);
            rig.observer.read_failed(asked);
        }
        let asked = rig.time(32);
        rig.observer.saw(renewal(1), asked, asked + Duration::from_secs(4));
        assert_eq!(rig.expiry(), Some(37));
    }

    #[test]
    fn only_a_change_between_two_close_looks_is_a_sign_of_a_leader() {
        let mut rig = Rig::new();
        rig.see(renewal(1), 0);
        rig.see(renewal(2), 7);
        assert!(!rig.observer.has_seen_a_leader());
        rig.see(renewal(3), 8);
        assert!(rig.observer.has_seen_a_leader());
    }

    #[test]
    fn an_edit_a_rollback_a_voiding_and_our_own_write_are_no_signs_of_a_leader() {
        let edited = LeaseSnapshot { version: Some("edited".to_owned()), ..renewal(5) };
        for look in [edited, renewal(4), held_by(NOBODY, renewal(6)), held_by("me", renewal(6))] {
            let mut rig = Rig::new();
            rig.see(renewal(5), 0);
            rig.see(look.clone(), 1);
            assert!(!rig.observer.has_seen_a_leader(), "{look:?}");
        }
    }

    #[test]
    fn a_take_over_is_unbroken_only_soon_after_a_sign_of_a_leader() {
        let Rig { mut observer, start } = Rig::new();
        assert_eq!(observer.continuity(start), Continuity::NoLeaderSeen);
        observer.renewed(start);
        assert_eq!(observer.continuity(start + DURATION), Continuity::Unbroken);
        assert_eq!(observer.continuity(start + UNBROKEN_WITHIN), Continuity::GapSince(start));
    }

    #[test]
    fn a_rollback_shows_in_transitions_and_times_and_never_in_versions() {
        let created_again =
            |look: LeaseSnapshot| LeaseSnapshot { uid: Some("new".to_owned()), transitions: 0, ..look };
        let cases = [
            (renewal(4), News::RolledBack),
            (LeaseSnapshot { version: Some("1000000".to_owned()), ..renewal(4) }, News::RolledBack),
            (LeaseSnapshot { transitions: 2, ..renewal(6) }, News::RolledBack),
            (created_again(renewal(4)), News::RolledBack),
            (held_by(NOBODY, renewal(6)), News::RolledBack),
            (LeaseSnapshot { version: Some("1".to_owned()), ..renewal(6) }, News::Nothing),
            // A new holder whose clock is behind.
            (LeaseSnapshot { transitions: 4, ..renewal(4) }, News::Nothing),
            (created_again(renewal(6)), News::Nothing),
        ];
        for (look, news) in cases {
            let mut rig = Rig::new();
            rig.see(renewal(5), 0);
            assert_eq!(rig.see(look.clone(), 1), news, "{look:?}");
        }
    }

    #[test]
    fn a_voiding_is_due_from_a_rollback_until_one_is_seen_whatever_is_written_meanwhile() {
        let long = Duration::from_secs(15);
        let mut rig = Rig::new();
        rig.see(LeaseSnapshot { duration: long, ..renewal(5) }, 0);
        rig.see(LeaseSnapshot { transitions: 1, ..held_by("me", renewal(2)) }, 1);
        assert_eq!(rig.see(LeaseSnapshot { transitions: 2, ..renewal(9) }, 2), News::Nothing);
        assert_eq!(rig.observer.voiding_due(), Some(Voiding { transitions: 4, duration: long }));
        assert!(!rig.observer.has_seen_a_leader());

        assert_eq!(rig.see(held_by(NOBODY, renewal(10)), 3), News::Nothing);
        assert_eq!(rig.observer.voiding_due(), None);
        assert_eq!(rig.expiry(), Some(10));
    }

    #[test]
    fn the_renew_time_rises_though_the_wall_clock_steps_back() {
        let mut rig = Rig::new();
        rig.see(renewal(100), 0);
        assert_eq!(rig.observer.next_renew_time(at(101)), at(101));
        assert_eq!(rig.observer.next_renew_time(at(40)), at(100) + TICK);
    }
}
