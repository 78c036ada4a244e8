//! The pools of one tenure. All of it is dropped when the tenure ends.

mod context;
mod driver;
mod feed;
mod handle;
mod subnets;
mod unproven;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use berth_pool::{
    Action, InstanceId, LedgerCall, NewInstance, NodeRef, PodRef, PoolMachine, Rush, Settings, Start, Tenure,
};
use berth_proto::Refusal;
use berth_proto::v1::Reason;
use berth_runtime::health::{BEAT, Health};
use berth_runtime::lease::Term;
use futures::future::join_all;
use ipnet::Ipv4Net;
use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;

use crate::ec2::Gateway;
use crate::ledger::{Ledgers, Remarks};
use crate::{clock, diagnosis};
use context::Context;
use driver::Exit;
use feed::PoolFeed;
use handle::PoolHandle;
use subnets::Subnets;
use unproven::Unproven;

/// What outlives a tenure.
pub struct Shared {
    pub ec2: Arc<Gateway>,
    pub ledgers: Arc<Ledgers>,
    pub resync_interval: Duration,
    pub subnet_reserve: usize,
    pub health: Health,
}

pub struct Leader {
    context: Arc<Context>,
    tenure: Tenure,
    start: Start,
    pools: Mutex<HashMap<InstanceId, Arc<PoolHandle>>>,
}

impl Leader {
    pub fn start(
        shared: Shared,
        term: Term,
        tenure: Tenure,
        start: Start,
        scope: CancellationToken,
    ) -> Arc<Self> {
        let Shared { ec2, ledgers, resync_interval, subnet_reserve, health } = shared;
        let subnets = Arc::new(Subnets::new(subnet_reserve));
        let context = Context {
            term,
            scope,
            ec2: ec2.clone(),
            ledgers,
            feed: Arc::default(),
            subnets: subnets.clone(),
            rush: Mutex::new(Rush::new(ec2.limiter(Action::Assign).rate)),
        };
        let leader = Arc::new(Self { context: Arc::new(context), tenure, start, pools: Mutex::default() });
        leader.open_ledgers();
        leader.spawn(leader.clone().resync(resync_interval, health));
        leader.spawn(leader.clone().review_ledgers(resync_interval));
        leader.spawn(leader.clone().review_instances(resync_interval));
        leader.spawn(subnets.clone().keep_counting(ec2, resync_interval));
        leader.spawn(subnets.keep_advising(leader.tenure.timing.release_delay));
        leader
    }

    pub fn feed(&self) -> &Arc<PoolFeed> {
        &self.context.feed
    }

    pub fn subnets(&self) -> &Subnets {
        &self.context.subnets
    }

    /// Cancelled when the tenure ends.
    pub fn scope(&self) -> &CancellationToken {
        &self.context.scope
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.scope().clone().run_until_cancelled_owned(work));
    }

    pub fn pool(&self, instance: &InstanceId) -> Option<Arc<PoolHandle>> {
        self.pools.lock().get(instance).cloned()
    }

    pub fn all_pools(&self) -> Vec<Arc<PoolHandle>> {
        self.pools.lock().values().cloned().collect()
    }

    pub async fn assign(
        &self,
        instance: &InstanceId,
        pod: PodRef,
        unrequested: bool,
        patience: Duration,
    ) -> Result<Ipv4Net, Refusal> {
        let pool = self.pool(instance).ok_or_else(|| diagnosis::not_managed(instance))?;
        let uid = pod.uid.clone();
        let refusal = match pool.assign(pod, unrequested, patience).await {
            Ok(address) => return Ok(address),
            Err(refusal) => refusal,
        };
        // A Binding is let through for these causes, so they must not hide a shortage that EC2 will report later.
        let awaits_ec2 =
            matches!(refusal.reason, Reason::PoolAdopting | Reason::PoolFilling | Reason::Ec2Throttled)
                && !pool.read(|pool| pool.has_claim(&uid));
        let subnet = pool.read(|pool| pool.interface().subnet.clone());
        if awaits_ec2 && self.subnets().is_oversubscribed(&subnet) {
            return Err(diagnosis::subnet_too_small(&subnet));
        }
        Err(refusal)
    }

    /// Gives every proven ledger a pool, unless it has one.
    pub fn open_ledgers(self: &Arc<Self>) {
        for name in self.context.ledgers.mirror.keys() {
            let Ok(instance) = name.parse() else { continue };
            if self.pool(&instance).is_none() {
                self.inherit(instance);
            }
        }
    }

    pub fn ledger_changed(self: &Arc<Self>, name: &str) {
        let Ok(instance) = name.parse() else { return };
        let Some(pool) = self.pool(&instance) else { return self.inherit(instance) };
        let ledger = self.context.ledgers.watched(&instance).and_then(Result::ok);
        pool.ledger_seen(ledger.as_ref());
    }

    fn inherit(self: &Arc<Self>, instance: InstanceId) {
        match self.context.ledgers.watched(&instance) {
            Some(Ok(ledger)) => {
                let witness = self.context.ledgers.witness.lock();
                let machine = PoolMachine::inherit(
                    &ledger,
                    &witness,
                    self.tenure.clone(),
                    self.start,
                    fastrand::u64(..),
                    clock::now(),
                );
                drop(witness);
                if let Some(machine) = machine {
                    self.open(machine);
                }
            }
            // A read of an unreadable ledger reports it and deletes it.
            Some(Err(_)) => {
                let context = self.context.clone();
                self.spawn(async move {
                    context.until_may_act().await;
                    context.ledgers.perform(&instance, LedgerCall::Read, None, Remarks::default()).await;
                });
            }
            None => {}
        }
    }

    /// The instance's pool, which is new if it had none.
    pub async fn pool_or_adopt(
        self: &Arc<Self>,
        instance: InstanceId,
        node: &NodeRef,
        settings: Settings,
    ) -> Result<Arc<PoolHandle>, Refusal> {
        if let Some(pool) = self.pool(&instance) {
            return Ok(pool);
        }
        let lookup = self.scope().run_until_cancelled(self.context.ec2.interface(instance)).await;
        let interface = lookup.ok_or_else(diagnosis::not_leader)??;
        let instance = NewInstance { interface, node: node.clone(), settings };
        let (seed, now) = (fastrand::u64(..), clock::now());
        let tenure = self.tenure.clone();
        let mut machine =
            PoolMachine::adopt(instance, &self.context.ledgers.witness.lock(), tenure, self.start, seed, now);
        machine.hold_top_ups(self.context.rush.lock().pool_adopted(now));
        Ok(self.open(machine))
    }

    /// Starts to drive the pool. If its instance has one already, that one is returned instead.
    fn open(self: &Arc<Self>, machine: PoolMachine) -> Arc<PoolHandle> {
        let interface = machine.pool().interface().clone();
        let mut pools = self.pools.lock();
        if let Some(running) = pools.get(&interface.instance) {
            return running.clone();
        }
        let stored = self.context.ledgers.mirror.get(interface.instance.as_str());
        let policy = stored.and_then(|ledger| ledger.policy.clone());
        let handle = Arc::new(PoolHandle::new(machine, policy, self.scope().child_token()));
        self.feed().publish(handle.state.lock().summary());
        self.subnets().join(&interface, handle.clone());
        pools.insert(interface.instance.clone(), handle.clone());
        self.spawn(self.clone().drive(interface.instance, handle.clone()));
        handle
    }

    async fn drive(self: Arc<Self>, instance: InstanceId, handle: Arc<PoolHandle>) {
        if driver::run(self.context.clone(), &handle).await == Exit::TenureEnded {
            return;
        }
        tracing::info!(%instance, "the pool's ledger is gone");
        self.pools.lock().remove(&instance);
        handle.close();
        self.subnets().leave(&instance);
        self.feed().remove(instance.as_str());
    }

    /// Finds the ledgers that have no pool. One may have been created just as its last pool ended.
    async fn review_ledgers(self: Arc<Self>, every: Duration) {
        let mut unproven = Unproven::new(&self.context.ledgers);
        loop {
            self.open_ledgers();
            unproven.review(|instance| self.pool(instance).is_some());
            sleep(every).await;
        }
    }

    /// Notices instances that were stopped and resized. All ask together, so that they share calls.
    async fn review_instances(self: Arc<Self>, every: Duration) {
        loop {
            sleep(every).await;
            join_all(self.all_pools().into_iter().map(|pool| self.review_instance(pool))).await;
        }
    }

    async fn review_instance(&self, pool: Arc<PoolHandle>) {
        let instance = pool.read(|pool| pool.interface().instance.clone());
        // The pool's own Describes find out about an instance that is gone.
        if let Ok(interface) = self.context.ec2.interface(instance).await {
            pool.instance_described(interface);
        }
    }

    /// Wakes all pools together, so that their Describes share calls.
    async fn resync(self: Arc<Self>, every: Duration, health: Health) {
        let mut resyncs = interval(every);
        resyncs.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut beats = interval(BEAT);
        let heartbeat = health.heartbeat("pool");
        loop {
            let visit: fn(&PoolHandle) = tokio::select! {
                _ = resyncs.tick() => PoolHandle::resync,
                // Getting every pool's lock shows that no driver is stuck.
                _ = beats.tick() => |pool| pool.read(|_| ()),
            };
            for pool in self.all_pools() {
                visit(&pool);
            }
            heartbeat.beat();
        }
    }
}
