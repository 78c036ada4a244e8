//! A pool's machine, as the API's handlers share it with its driver.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use berth_pool::{
    Advice, Answer, CallerId, DriftKind, Headroom, Interface, Ledger, LivePod, NodeRef, PodRef, PodUid, Pool,
    PoolMachine, Rejection, Settings, Supply, SyncReport, SyncToken, TooManyWaiters,
};
use berth_proto::Refusal;
use berth_proto::v1::{self, Demand, Reason};
use ipnet::Ipv4Net;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use crate::{clock, diagnosis, view};

pub struct PoolHandle {
    pub(super) state: Mutex<State>,
    /// Tells the driver that the machine has had an input.
    pub(super) wake: Notify,
    /// Cancelled when the pool or the tenure ends.
    closed: CancellationToken,
}

pub(super) struct State {
    pub machine: PoolMachine,
    /// The AddressPolicy that its settings come from. It is only shown, and decides nothing here.
    pub policy: Option<Arc<str>>,
    handlers: HashMap<CallerId, Handler>,
    demand: Option<ReportedDemand>,
}

/// The pod-reconciler reports demand only when that changes the node's capacity. So a report may be far
/// out of date, and holds only for the limit that it was made under.
struct ReportedDemand {
    demand: Demand,
    limit: usize,
}

/// The way back to a call that waits.
struct Handler {
    span: Span,
    answer: oneshot::Sender<Answer>,
}

impl State {
    pub fn summary(&mut self) -> v1::Pool {
        let pool = self.machine.pool();
        self.demand.take_if(|reported| reported.limit != pool.capacity());
        v1::Pool {
            policy: self.policy.as_deref().unwrap_or_default().to_owned(),
            demand: self.demand.as_ref().map(|reported| reported.demand),
            ..view::summary(pool)
        }
    }

    pub fn answer(&mut self, caller: CallerId, answer: Answer) {
        if let Some(handler) = self.handlers.remove(&caller) {
            _ = handler.answer.send(answer);
        }
    }

    /// The spans of the callers that wait for a ledger write.
    pub fn spans_with_claim(&self) -> impl Iterator<Item = &Span> {
        self.spans(|pod| self.machine.pool().has_claim(&pod.uid))
    }

    /// The spans of the callers that wait for EC2.
    pub fn spans_without_claim(&self) -> impl Iterator<Item = &Span> {
        self.spans(|pod| !self.machine.pool().has_claim(&pod.uid))
    }

    fn spans(&self, is_wanted: impl Fn(&PodRef) -> bool) -> impl Iterator<Item = &Span> {
        let callers = self.machine.callers().filter(move |(_, pod)| is_wanted(pod));
        callers.filter_map(|(caller, _)| Some(&self.handlers.get(&caller)?.span))
    }
}

/// Tells the machine that a caller has left, even if its call was cancelled.
struct Presence<'a> {
    handle: &'a PoolHandle,
    caller: CallerId,
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        let was_waiting = self.handle.state.lock().handlers.remove(&self.caller).is_some();
        if was_waiting {
            self.handle.input(|machine| machine.caller_left(self.caller, clock::now()));
        }
    }
}

impl PoolHandle {
    pub(super) fn new(machine: PoolMachine, policy: Option<Arc<str>>, closed: CancellationToken) -> Self {
        let state = State { machine, policy, handlers: HashMap::new(), demand: None };
        Self { state: Mutex::new(state), wake: Notify::new(), closed }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Pool) -> T) -> T {
        look(self.state.lock().machine.pool())
    }

    /// The pool with its addresses and waiters.
    pub fn detail(&self) -> v1::GetPoolResponse {
        let mut state = self.state.lock();
        v1::GetPoolResponse { pool: Some(state.summary()), ..view::detail(state.machine.pool()) }
    }

    fn input<T>(&self, give: impl FnOnce(&mut PoolMachine) -> T) -> T {
        let outcome = give(&mut self.state.lock().machine);
        self.wake.notify_one();
        outcome
    }

    pub(super) fn resync(&self) {
        self.input(PoolMachine::resync);
    }

    pub(super) fn advise(&self, advice: Advice) {
        self.input(|machine| machine.advise(advice));
    }

    pub(super) fn limit_growth(&self, headroom: Headroom) {
        self.input(|machine| machine.limit_growth(headroom));
    }

    pub fn set_policy(&self, policy: Option<Arc<str>>) {
        let mut state = self.state.lock();
        if state.policy != policy {
            state.policy = policy;
            state.machine.rewrite_ledger();
            self.wake.notify_one();
        }
    }

    pub(super) fn report_supply(&self, supply: Supply) {
        self.input(|machine| machine.report_supply(supply));
    }

    pub(super) fn ledger_seen(&self, ledger: Option<&Ledger>) {
        self.input(|machine| machine.ledger_seen(ledger));
    }

    pub(super) fn instance_described(&self, interface: Interface) {
        self.input(|machine| machine.instance_described(interface));
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    pub fn deregister(&self, node_uid: &str) -> bool {
        self.input(|machine| machine.deregister(node_uid, clock::now()))
    }

    pub fn free(&self, uid: &PodUid) -> bool {
        self.input(|machine| machine.free(uid, clock::now()))
    }

    pub fn sync(&self, token: Option<SyncToken>, pods: &[LivePod], demand: Option<Demand>) -> SyncReport {
        if let Some(demand) = demand {
            let mut state = self.state.lock();
            state.demand = Some(ReportedDemand { demand, limit: state.machine.pool().capacity() });
        }
        self.input(|machine| machine.sync(token, pods, clock::now()))
    }

    /// Claims the address that the pod runs with. While another pod holds that too, the pod must get no other.
    pub fn claim_reported(&self, pod: &PodRef, address: Ipv4Addr) -> Result<(), Refusal> {
        let live = LivePod { pod: pod.clone(), address: None, reported: Some(address) };
        let others = self.sync(None, &[live], None).unexplained;
        if others.iter().any(|claim| claim.address == address) {
            return Err(diagnosis::drift(DriftKind::Doubled, address));
        }
        Ok(())
    }

    pub async fn assign(
        &self,
        pod: PodRef,
        unrequested: bool,
        patience: Duration,
    ) -> Result<Ipv4Net, Refusal> {
        let uid = pod.uid.clone();
        let request = |machine: &mut PoolMachine| {
            machine.request(pod, unrequested, clock::now()).map_err(|rejection| match rejection {
                Rejection::Draining => diagnosis::not_managed(&machine.pool().interface().instance),
                Rejection::TooManyWaiters => Refusal::new(Reason::LimitExceeded, TooManyWaiters.to_string()),
            })
        };
        match self.ask(request, Some(&uid), patience).await? {
            Answer::Address(address) => Ok(address),
            _ => Err(Refusal::new(Reason::PodEnded, "The pod was freed while it waited.")),
        }
    }

    /// Returns once the ledger has the registration.
    pub async fn register(
        &self,
        node: NodeRef,
        settings: Settings,
        patience: Duration,
    ) -> Result<(), Refusal> {
        self.ask(|machine| Ok(machine.register(node, settings, clock::now())), None, patience).await?;
        Ok(())
    }

    /// Gives the machine an input that makes a caller, and waits for that caller's answer.
    async fn ask(
        &self,
        give: impl FnOnce(&mut PoolMachine) -> Result<CallerId, Refusal>,
        pod: Option<&PodUid>,
        patience: Duration,
    ) -> Result<Answer, Refusal> {
        let (sender, receiver) = oneshot::channel();
        let _presence = {
            let mut state = self.state.lock();
            let caller = give(&mut state.machine)?;
            state.handlers.insert(caller, Handler { span: Span::current(), answer: sender });
            Presence { handle: self, caller }
        };
        self.wake.notify_one();
        match timeout(patience, self.closed.run_until_cancelled(receiver)).await {
            Ok(Some(Ok(answer))) => Ok(answer),
            _ => Err(self.why_unanswered(pod)),
        }
    }

    fn why_unanswered(&self, pod: Option<&PodUid>) -> Refusal {
        self.read(|pool| {
            if pool.has_ended() {
                diagnosis::not_managed(&pool.interface().instance)
            } else if self.closed.is_cancelled() {
                diagnosis::not_leader()
            } else {
                diagnosis::waiting(pool, pod, clock::now())
            }
        })
    }
}
