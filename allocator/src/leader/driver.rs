//! Carries out the effects of one [`berth_pool::PoolMachine`], and reports how they ended. It
//! decides nothing.

use std::future::pending;
use std::sync::Arc;

use berth_pool::{
    Effect, Failure, Interface, LedgerCall, LedgerOutcome, Moment, Mutation, Pool, Probe, Seal, Slot,
    SubnetId, Want,
};
use berth_runtime::telemetry;
use futures::FutureExt;
use futures::future::BoxFuture;
use tracing::{Instrument, Span};

use super::context::Context;
use super::handle::{PoolHandle, State};
use crate::audit::{self, Trail};
use crate::ec2::Observation;
use crate::ledger::Remarks;
use crate::{clock, diagnosis};

/// Why a driver stopped.
#[derive(PartialEq)]
pub(super) enum Exit {
    PoolEnded,
    TenureEnded,
}

enum Outcome {
    Ledger(LedgerOutcome),
    Token,
    Mutation(Result<Vec<Slot>, Failure>, Span),
    /// The Lease was not valid at the moment to send the mutation.
    Withheld,
    Describe(Observation),
    /// An input arrived through the handle, or a deadline passed.
    Woken,
}

/// A call in flight, if there is one.
type Call = Option<BoxFuture<'static, Outcome>>;

struct Driver {
    context: Arc<Context>,
    ledger_call: Call,
    token: Call,
    mutation: Call,
    describe: Call,
}

pub(super) async fn run(context: Arc<Context>, handle: &PoolHandle) -> Exit {
    let mut driver = Driver { context, ledger_call: None, token: None, mutation: None, describe: None };
    let Interface { instance, subnet, .. } = handle.read(|pool| pool.interface().clone());
    let inherited = driver.context.ledgers.watched(&instance).and_then(Result::ok);
    let mut trail = Trail::after(inherited.as_ref());
    let mut outcome = Outcome::Woken;
    while !driver.context.scope.is_cancelled() {
        if matches!(outcome, Outcome::Token) {
            driver.prepare_for_token(handle, &subnet);
        }
        if let Outcome::Ledger(reply) = &outcome {
            let ledgers = &driver.context.ledgers;
            for slot in trail.follow(reply) {
                ledgers.reports.left_alone(
                    instance.as_str(),
                    ledgers.mirror.get(instance.as_str()).as_deref(),
                    slot,
                );
            }
        }
        let deadline = {
            let mut state = handle.state.lock();
            let now = clock::now();
            report(&mut state, outcome, now);
            for effect in state.machine.poll(now) {
                match effect {
                    Effect::Answer(caller, answer) => state.answer(caller, answer),
                    Effect::Mutate(mutation) => driver.mutate(state.machine.pool(), mutation),
                    Effect::CallLedger(call, seal) => driver.call_ledger(&state, call, seal, now),
                    Effect::AwaitToken(want, probe) => {
                        driver.await_token(state.machine.pool().interface(), want, probe)
                    }
                    Effect::CancelToken => driver.token = None,
                    Effect::Describe => driver.describe(state.machine.pool().interface()),
                    Effect::ReportOutsideChange => {
                        driver.report_outside_change(state.machine.pool().interface())
                    }
                    Effect::End => {
                        trail.end();
                        return Exit::PoolEnded;
                    }
                }
            }
            driver.context.rush.lock().observe(state.machine.pool(), now);
            driver.context.feed.publish(state.summary());
            state.machine.next_deadline(now)
        };
        outcome = driver.next_outcome(handle, deadline).await;
    }
    Exit::TenureEnded
}

fn report(state: &mut State, outcome: Outcome, now: Moment) {
    match outcome {
        Outcome::Ledger(reply) => state.machine.ledger_replied(reply, now),
        Outcome::Token => state.machine.token_granted(now),
        Outcome::Mutation(reply, span) => {
            for waited in state.spans_without_claim() {
                telemetry::link(waited, &span);
            }
            state.machine.mutation_ended(reply, now);
        }
        Outcome::Describe(Observation { asked, slots }) => state.machine.described(slots, asked, now),
        Outcome::Withheld => state.machine.mutation_withheld(),
        Outcome::Woken => {}
    }
}

/// Waits for the call, or for ever if there is none.
async fn finish(call: &mut Call) -> Outcome {
    let Some(future) = call else { return pending().await };
    let outcome = future.await;
    *call = None;
    outcome
}

impl Driver {
    async fn next_outcome(&mut self, handle: &PoolHandle, deadline: Option<Moment>) -> Outcome {
        let timer = tokio::time::sleep_until(clock::instant(deadline.unwrap_or_default()));
        tokio::select! {
            biased;
            outcome = finish(&mut self.mutation) => outcome,
            outcome = finish(&mut self.ledger_call) => outcome,
            outcome = finish(&mut self.token) => outcome,
            outcome = finish(&mut self.describe) => outcome,
            () = handle.wake.notified() => Outcome::Woken,
            () = timer, if deadline.is_some() => Outcome::Woken,
        }
    }

    /// Tells the pool what the others have done while it queued.
    fn prepare_for_token(&self, handle: &PoolHandle, subnet: &SubnetId) {
        let Context { subnets, rush, .. } = &*self.context;
        let headroom = subnets.headroom(subnet);
        let room = subnets.room_to_guess(subnet);
        let expected = rush.lock().pods_to_expect(clock::now());
        let machine = &mut handle.state.lock().machine;
        machine.limit_growth(headroom);
        machine.expect_pods(expected.min(room));
    }

    fn mutate(&mut self, pool: &Pool, mutation: Mutation) {
        let context = self.context.clone();
        let interface = pool.interface().clone();
        let node = pool.nodes().first().map(|node| node.name.clone()).unwrap_or_default();
        let call = async move {
            if !context.may_act() {
                return Outcome::Withheld;
            }
            // No other pool has run since this one got its token, so none has seen the old headroom.
            context.subnets.mutation_began(&interface.subnet, &mutation);
            let span = context.ec2.limiter(mutation.action()).span();
            let mutated = context.ec2.mutate(&interface.eni, &mutation, span.clone()).await;
            span.in_scope(|| audit::log_mutation(&mutation, &mutated, &interface, &node));
            let failure = mutated.outcome.as_ref().err().copied();
            context.subnets.mutation_ended(&interface.subnet, &mutation, failure);
            Outcome::Mutation(mutated.outcome, span)
        };
        self.mutation = Some(call.boxed());
    }

    fn call_ledger(&mut self, state: &State, call: LedgerCall, seal: Option<Seal>, now: Moment) {
        let span = match call {
            LedgerCall::Write { .. } => write_span(state.spans_with_claim()),
            LedgerCall::Read | LedgerCall::Delete(_) => Span::none(),
        };
        let context = self.context.clone();
        let instance = state.machine.pool().interface().instance.clone();
        let remarks =
            Remarks { starved: diagnosis::starved(state.machine.pool(), now), policy: state.policy.clone() };
        let call = async move {
            context.until_may_act().await;
            Outcome::Ledger(context.ledgers.perform(&instance, call, seal, remarks).await)
        };
        self.ledger_call = Some(call.instrument(span).boxed());
    }

    fn report_outside_change(&self, interface: &Interface) {
        let ledgers = &self.context.ledgers;
        let name = interface.instance.as_str();
        ledgers.reports.changed_from_outside(name, ledgers.mirror.get(name).as_deref());
    }

    fn await_token(&mut self, interface: &Interface, want: Want, probe: Option<Probe>) {
        let context = self.context.clone();
        let subnet = interface.subnet.clone();
        let token = async move {
            context.until_may_act().await;
            if let Some(probe) = probe {
                context.subnets.take_turn(&subnet, probe).await;
            }
            context.ec2.limiter(want.action).token(want.priority).await;
            Outcome::Token
        };
        self.token = Some(token.boxed());
    }

    fn describe(&mut self, interface: &Interface) {
        let ec2 = self.context.ec2.clone();
        let instance = interface.instance.clone();
        let eni = interface.eni.clone();
        self.describe = Some(async move { Outcome::Describe(ec2.observe(instance, eni).await) }.boxed());
    }
}

/// A write that several callers wait for is a child of the first one's span. The others link to it.
fn write_span<'a>(mut callers: impl Iterator<Item = &'a Span>) -> Span {
    let parent = callers.next().and_then(Span::id);
    let span = tracing::info_span!(parent: parent, "write ledger", otel.kind = "client");
    for other in callers {
        telemetry::link(other, &span);
    }
    span
}
