use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use berth_pool::*;

pub const COOLDOWN: Duration = Duration::from_secs(30);
pub const RELEASE_DELAY: Duration = Duration::from_secs(10);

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
        let interface = Interface {
            instance: "i-1".parse().unwrap(),
            instance_type: "m5.large".into(),
            eni: "eni-1".parse().unwrap(),
            subnet: "subnet-1".parse().unwrap(),
            subnet_cidr: "10.0.0.0/19".parse().unwrap(),
            primary_address: Ipv4Addr::new(10, 0, 0, 4),
            slots,
            supports_prefixes: true,
        };
        let record = Record {
            interface,
            nodes: vec![node()],
            draining: false,
            settings,
            writer: "before".into(),
            epoch: Some("epoch".into()),
            holdings,
            starved: None,
        };
        let staleness = Duration::from_secs(300);
        let timing = Timing { cooldown: COOLDOWN, release_delay, staleness };
        let tenure = Tenure { writer: "now".into(), epoch: "epoch".into(), timing, prefix_fallback: true };
        let stored = Stored { version: Version("0".into()), record: Arc::new(record) };
        let mut pool = Pool::inherit(stored, tenure, 1, Moment::START);
        pool.sync(pool.sync_token(), &[], Moment::START);
        pool.advance(Moment::START);
        Self { pool, now: Moment::START, writes: 0 }
    }

    pub fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
        self.pool.advance(self.now);
    }

    pub fn store(&mut self) {
        self.pool.advance(self.now);
        while let Some(call) = self.pool.next_ledger_call(self.now) {
            assert!(matches!(call, LedgerCall::Write { .. }), "{call:?}");
            self.writes += 1;
            self.pool.ledger_replied(LedgerReply::Written(Version(self.writes.to_string())), self.now);
        }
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
