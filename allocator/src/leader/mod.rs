//! The pools of one tenure: a [`Fleet`], which decides, and the calls and timers around it. All of it is
//! dropped when the tenure ends.

mod calls;
mod desk;
mod driver;
mod feed;
mod surveys;
mod unproven;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use berth_pool::{
    Action, Fleet, FleetSettings, InstanceId, LedgerCall, NewInstance, NodeRef, PerSubnet, Pool, Settings,
    Subnet, SubnetId, Tenure,
};
use berth_proto::Refusal;
use berth_runtime::health::Health;
use berth_runtime::lease::Term;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::ec2::{Described, Gateway};
use crate::ledger::{Ledgers, Remarks};
use crate::{clock, diagnosis};
use desk::Desk;
use feed::PoolFeed;
use surveys::LastSurvey;
use unproven::Unproven;

/// What outlives a tenure.
pub struct Shared {
    pub ec2: Arc<Gateway>,
    pub ledgers: Arc<Ledgers>,
    pub resync_interval: Duration,
    pub survey_interval: Duration,
    pub reserves: PerSubnet,
    pub floors: PerSubnet,
    pub health: Health,
}

pub struct Leader {
    term: Term,
    /// Cancelled when the tenure ends.
    scope: CancellationToken,
    ec2: Arc<Gateway>,
    ledgers: Arc<Ledgers>,
    feed: Arc<PoolFeed>,
    state: Mutex<State>,
    surveys: Mutex<HashMap<SubnetId, LastSurvey>>,
    /// Tells the driver that the fleet has had an input.
    wake: Notify,
}

struct State {
    fleet: Fleet,
    /// One for each pool.
    desks: HashMap<InstanceId, Desk>,
}

impl Leader {
    pub fn start(shared: Shared, term: Term, tenure: Tenure, scope: CancellationToken) -> Arc<Self> {
        let Shared { ec2, ledgers, resync_interval, survey_interval, reserves, floors, health } = shared;
        let settings = FleetSettings {
            assigns: ec2.limiter(Action::Assign).budget(),
            unassigns: ec2.limiter(Action::Unassign).budget(),
            resync_interval,
            reserves,
            floors,
        };
        let state = Mutex::new(State {
            fleet: Fleet::new(tenure, settings, fastrand::u64(..)),
            desks: HashMap::new(),
        });
        let leader = Arc::new(Self {
            term,
            scope,
            ec2,
            ledgers,
            feed: Arc::default(),
            state,
            surveys: Mutex::default(),
            wake: Notify::new(),
        });
        leader.open_ledgers();
        leader.spawn(leader.clone().drive(health));
        leader.spawn(leader.clone().review_ledgers(resync_interval));
        leader.spawn(leader.clone().review_instances(resync_interval));
        leader.spawn(leader.clone().keep_surveying(survey_interval, resync_interval));
        leader
    }

    pub fn feed(&self) -> &Arc<PoolFeed> {
        &self.feed
    }

    /// Cancelled when the tenure ends.
    pub fn scope(&self) -> &CancellationToken {
        &self.scope
    }

    pub fn instances(&self) -> Vec<InstanceId> {
        self.state.lock().desks.keys().cloned().collect()
    }

    pub fn read<T>(&self, instance: &InstanceId, look: impl FnOnce(&Pool) -> T) -> Option<T> {
        self.state.lock().fleet.pool(instance).map(look)
    }

    /// A figure for each subnet that has it.
    pub fn by_subnet(&self, figure: impl Fn(&Subnet) -> Option<usize>) -> Vec<(String, usize)> {
        let state = self.state.lock();
        state.fleet.subnets().filter_map(|(id, subnet)| Some((id.to_string(), figure(subnet)?))).collect()
    }

    fn has_pool(&self, instance: &InstanceId) -> bool {
        self.read(instance, |_| ()).is_some()
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.scope.clone().run_until_cancelled_owned(work));
    }

    /// Gives the fleet an input.
    fn input<T>(&self, give: impl FnOnce(&mut State) -> T) -> T {
        let outcome = give(&mut self.state.lock());
        self.wake.notify_one();
        outcome
    }

    /// Gives every sealed ledger a pool, unless it has one.
    pub fn open_ledgers(self: &Arc<Self>) {
        for name in self.ledgers.mirror.keys() {
            if name.parse().is_ok_and(|instance| !self.has_pool(&instance)) {
                self.ledger_changed(&name);
            }
        }
    }

    pub fn ledger_changed(self: &Arc<Self>, name: &str) {
        let Ok(instance) = name.parse() else { return };
        let watched = self.ledgers.watched(&instance);
        let ledger = watched.as_ref().and_then(|watched| watched.as_ref().ok());
        self.open(&instance, |fleet| fleet.ledger_seen(&instance, ledger, clock::now()));
        // A read of an unreadable ledger reports it and deletes it.
        if matches!(watched, Some(Err(_))) && !self.has_pool(&instance) {
            let leader = self.clone();
            self.spawn(async move {
                if leader.term.until_live().await {
                    leader.ledgers.perform(&instance, LedgerCall::Read, None, Remarks::default()).await;
                }
            });
        }
    }

    /// Gives the instance a pool, unless it has one.
    pub async fn adopt(
        &self,
        instance: &InstanceId,
        node: &NodeRef,
        settings: Settings,
    ) -> Result<(), Refusal> {
        if self.has_pool(instance) {
            return Ok(());
        }
        let lookup = self.scope.run_until_cancelled(self.ec2.interface(instance.clone())).await;
        let Described { interface, launched } = lookup.ok_or_else(diagnosis::not_leader)??;
        let new = NewInstance { interface, launched, node: node.clone(), settings };
        self.open(instance, |fleet| fleet.adopt(new, clock::now()));
        Ok(())
    }

    /// Gives the fleet an input that may open a pool. If it does, the pool gets its desk, and is in the feed at once.
    fn open(&self, instance: &InstanceId, give: impl FnOnce(&mut Fleet)) {
        self.input(|State { fleet, desks }| {
            give(fleet);
            let Some((id, pool)) = fleet.id(instance).zip(fleet.pool(instance)) else { return };
            desks.entry(instance.clone()).or_insert_with(|| {
                let mut desk = Desk::new(id.clone(), &self.ledgers, self.scope.child_token());
                self.feed.publish(desk.summary(pool));
                desk
            });
        });
    }

    /// Finds the ledgers that have no pool. One may have been created just as its last pool ended.
    async fn review_ledgers(self: Arc<Self>, every: Duration) {
        let mut unproven = Unproven::new(&self.ledgers);
        loop {
            self.open_ledgers();
            unproven.review(|instance| self.has_pool(instance));
            sleep(every).await;
        }
    }

    /// Notices instances that were stopped and resized. All ask together, so that they share calls.
    async fn review_instances(self: Arc<Self>, every: Duration) {
        // Out of step with the pools' Describes, whose replies are the other peak of memory.
        sleep(every / 2).await;
        loop {
            join_all(self.instances().into_iter().map(|instance| self.review_instance(instance))).await;
            sleep(every).await;
        }
    }

    async fn review_instance(&self, instance: InstanceId) {
        // The pool's own Describes find out about an instance that is gone.
        let Ok(Described { interface, .. }) = self.ec2.interface(instance.clone()).await else { return };
        self.input(|state| {
            state.fleet.machine(&instance).map(|machine| machine.instance_described(interface))
        });
    }
}
