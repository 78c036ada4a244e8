//! A pool on its own, and the things that tests of it are made from.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use berth_pool::*;

pub const COOLDOWN: Duration = Duration::from_secs(30);
pub const RELEASE_DELAY: Duration = Duration::from_secs(10);
pub const STALENESS: Duration = Duration::from_secs(300);
pub const TIMING: Timing = Timing { cooldown: COOLDOWN, release_delay: RELEASE_DELAY, staleness: STALENESS };
/// The shortest time that makes a difference.
pub const TICK: Duration = Duration::from_nanos(1);

pub fn settings(mode: Mode, warm: u32, minimum: u32) -> Settings {
    Settings { mode, warm_addresses: Some(warm), minimum_addresses: Some(minimum), warm_prefixes: None }
}

pub fn pod(name: &str) -> PodRef {
    PodRef { uid: name.into(), namespace: "default".into(), name: name.into() }
}

pub fn node() -> NodeRef {
    NodeRef { name: "node".into(), uid: "node-uid".into() }
}

pub fn slot(kind: Mode, index: usize) -> Slot {
    let index = u8::try_from(index).unwrap();
    match kind {
        Mode::Secondary => Slot::single(Ipv4Addr::new(10, 0, 1, index)),
        Mode::Prefix => Slot::prefix_around(Ipv4Addr::new(10, 0, 2, index * 16)),
    }
}

/// Holdings with one slot per entry, of which so many addresses are used and so many cooling.
pub fn holdings(kind: Mode, slots: &[(usize, usize)]) -> Holdings {
    let mut holdings = Holdings::default();
    for (index, &(used, cooling)) in slots.iter().enumerate() {
        holdings.held.push(slot(kind, index));
        let mut addresses = slot(kind, index).addresses();
        let claim = |address: Ipv4Addr| Claim { address, pod: pod(&address.to_string()) };
        holdings.claims.extend(addresses.by_ref().take(used).map(claim));
        holdings.cooling.extend(addresses.take(cooling));
    }
    holdings
}

pub fn singles(used: usize, warm: usize, cooling: usize) -> Holdings {
    let slots = [vec![(1, 0); used], vec![(0, 0); warm], vec![(0, 1); cooling]];
    holdings(Mode::Secondary, &slots.concat())
}

pub fn single(index: usize) -> Slot {
    slot(Mode::Secondary, index)
}

/// The address of [`single`].
pub fn address(index: usize) -> Ipv4Addr {
    *single(index).addresses().start()
}

pub fn claim(index: usize, name: &str) -> Claim {
    Claim { address: address(index), pod: pod(name) }
}

pub fn live(name: &str, index: usize) -> LivePod {
    LivePod { pod: pod(name), address: Some(address(index)), reported: None }
}

pub fn interface() -> Interface {
    Interface {
        instance: "i-1".parse().unwrap(),
        instance_type: "m5.large".into(),
        eni: "eni-1".parse().unwrap(),
        subnet: "subnet-1".parse().unwrap(),
        subnet_cidr: "10.0.0.0/19".parse().unwrap(),
        primary_address: Ipv4Addr::new(10, 0, 0, 4),
        slots: 9,
        supports_prefixes: true,
    }
}

pub fn tenure() -> Tenure {
    Tenure { writer: "now".into(), epoch: "epoch".into(), timing: TIMING, prefix_fallback: true }
}

/// As an earlier leader of this epoch left it, with a warm target of one.
pub fn record(holdings: Holdings) -> Record {
    Record {
        interface: interface(),
        nodes: vec![node()],
        draining: false,
        settings: settings(Mode::Secondary, 1, 0),
        writer: "before".into(),
        epoch: Some("epoch".into()),
        holdings,
        is_complete: false,
        starved: None,
    }
}

pub fn stored(version: &str, record: Record) -> Stored {
    Stored { version: Version(version.to_owned()), record: Arc::new(record) }
}

pub struct Rig {
    pub pool: Pool,
    pub now: Moment,
    writes: usize,
}

impl Rig {
    /// A synced pool that was taken over with these holdings.
    pub fn new(settings: Settings, slots: usize, holdings: Holdings) -> Self {
        Self::with_release_delay(settings, slots, holdings, RELEASE_DELAY)
    }

    pub fn with_release_delay(
        settings: Settings,
        slots: usize,
        holdings: Holdings,
        release_delay: Duration,
    ) -> Self {
        let timing = Timing { release_delay, ..TIMING };
        let tenure = Tenure { timing, ..tenure() };
        let record = Record { settings, interface: Interface { slots, ..interface() }, ..record(holdings) };
        let stored = stored("0", record);
        let mut rig = Self::of(Pool::inherit(stored, tenure, 1, Moment::START));
        rig.sync(&[]);
        rig
    }

    /// A synced pool with a warm target of one.
    pub fn holding(holdings: Holdings) -> Self {
        Self::new(settings(Mode::Secondary, 1, 0), 9, holdings)
    }

    /// A pool that has just taken this record over, and has heard from neither pods nor EC2.
    pub fn inheriting(record: Record) -> Self {
        Self::of(Pool::inherit(stored("0", record), tenure(), 1, Moment::START))
    }

    pub fn adopting() -> Self {
        Self::of(Pool::adopt(
            interface(),
            node(),
            settings(Mode::Secondary, 1, 0),
            tenure(),
            1,
            Moment::START,
        ))
    }

    pub fn of(pool: Pool) -> Self {
        Self { pool, now: Moment::START, writes: 0 }
    }

    pub fn holdings(&self) -> Holdings {
        self.pool.record(self.now).holdings
    }

    /// A Describe that is sent and answered now.
    pub fn describe(&mut self, shown: &[Slot]) {
        self.pool.described(Ok(shown.into()), self.now, self.now);
        self.pool.advance(self.now);
    }

    pub fn fail_describe(&mut self, failure: Failure) {
        self.pool.described(Err(failure), self.now, self.now);
        self.pool.advance(self.now);
    }

    /// A sync that echoes the pool's sync token, if it has one.
    pub fn sync(&mut self, pods: &[LivePod]) -> SyncReport {
        let report = self.pool.sync(self.pool.sync_token(), pods, self.now);
        self.pool.advance(self.now);
        report
    }

    pub fn free(&mut self, name: &str) -> bool {
        self.pool.free(&name.into(), self.now)
    }

    pub fn wanted_action(&self) -> Option<Action> {
        self.pool.want(self.now).map(|want| want.action)
    }

    pub fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
        self.pool.advance(self.now);
    }

    pub fn store(&mut self) {
        self.pool.advance(self.now);
        for _ in 0..10 {
            let Some(call) = self.pool.next_ledger_call(self.now) else { return };
            assert!(matches!(call, LedgerCall::Write { .. }), "{call:?}");
            self.writes += 1;
            self.pool.ledger_replied(LedgerReply::Written(Version(self.writes.to_string())), self.now);
        }
        panic!("the ledger never comes to rest");
    }

    pub fn request(&mut self, name: &str) {
        self.pool.request(pod(name), false, self.now).unwrap();
        self.store();
    }

    pub fn address_of(&self, name: &str) -> Option<String> {
        self.pool.address_of(&name.into()).map(|address| address.to_string())
    }

    /// Grants the token that the pool wants, and returns the call that it then makes.
    pub fn mutation(&mut self) -> Option<Mutation> {
        self.pool.advance(self.now);
        self.pool.grant(self.pool.want(self.now)?.action, self.now);
        self.store();
        self.pool.next_mutation(self.now)
    }

    pub fn reply(&mut self, outcome: Result<&[Slot], Failure>) {
        self.pool.mutation_ended(outcome, self.now);
        self.store();
    }
}
