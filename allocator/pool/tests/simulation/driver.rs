//! Drives each [`PoolMachine`] as the allocator does, but with no Lease, so that leaders overlap at will.

use std::collections::BTreeMap;

use berth_pool::*;

use crate::world::*;

const ADVISE_EVERY: Millis = 700;
/// So low that two pools make a rush.
const REFILL_FOR_A_RUSH: f64 = 0.25;

impl World {
    pub fn start_allocator(&mut self, warm: bool) {
        if self.is_healed() && !self.allocators.is_empty() {
            return;
        }
        if !warm {
            self.begin_epoch();
        }
        self.lease_is_held = true;
        self.hand_over_at = None;
        let serial = self.next_serial();
        self.evidence.tenures.push((serial, self.now));
        let clock = Clock::choose(&mut self.rng);
        self.begin_tenure(serial, clock, Witness::new(TIMING.staleness), warm);
    }

    pub fn begin_tenure(&mut self, serial: usize, clock: Clock, witness: Witness, warm: bool) {
        let writer = self.next_serial().to_string().into();
        // So small that pools wait behind each other.
        let burst = self.rng.u32(2..10);
        let tokens = || TokenQueue::new(Budget::new(burst, 3.0, clock.at(self.now)));
        let mut subnet = Subnet::of(&self.nodes[0].interface);
        subnet.set_reserve(self.subnet_reserve);
        let allocator = Allocator {
            assign_tokens: tokens(),
            unassign_tokens: tokens(),
            tenure: Tenure {
                writer,
                epoch: self.epoch.to_string().into(),
                timing: TIMING,
                prefix_fallback: self.rng.bool(),
            },
            start: if self.now < self.abrupt_until { Start::Abrupt } else { Start::Orderly },
            clock,
            witness,
            frozen_until: 0,
            drivers: BTreeMap::new(),
            mirror: BTreeMap::new(),
            subnet,
            rush: Rush::new(REFILL_FOR_A_RUSH),
            will_advise: false,
        };
        self.allocators.insert(serial, allocator);
        for node in 0..self.nodes.len() {
            // A standby's watch may be one write behind. A cold start lists afresh.
            let ledger = &self.nodes[node];
            let lags = warm && ledger.record().is_some() && self.rng.bool();
            let state = ledger.ledger_history.iter().nth_back(usize::from(lags)).unwrap().clone();
            self.watch_shows(serial, node, state);
            self.show_ledger(serial, node);
        }
    }

    pub fn deliver(&mut self, allocator: usize, message: Message) {
        let Some(process) = self.allocators.get(&allocator) else { return };
        if process.frozen_until > self.now {
            return self.after(process.frozen_until - self.now, Event::Deliver { allocator, message });
        }
        match message {
            Message::Input { node, input } => self.take_input(allocator, node, input),
            Message::Outcome { to, outcome } => self.take_outcome(to, outcome),
            Message::Watch { node, state } => self.watch_shows(allocator, node, state),
            Message::SubnetCounted(free) => {
                let now = self.clock(allocator);
                self.allocator(allocator).subnet.counted(free, now);
                self.advise_soon(allocator);
            }
            Message::OpenLedgers => {
                for node in 0..self.nodes.len() {
                    self.inherit(allocator, node);
                }
            }
            Message::AdvisePools => self.advise_pools(allocator),
        }
    }

    fn clock(&self, allocator: usize) -> Moment {
        self.allocators[&allocator].clock.at(self.now)
    }

    fn watch_shows(&mut self, allocator: usize, node: usize, state: LedgerState) {
        let now = self.clock(allocator);
        let instance = self.nodes[node].interface.instance.clone();
        let process = self.allocator(allocator);
        // A watch never goes back. What was overtaken is skipped, as by a relist.
        if process.mirror.get(&node).is_some_and(|shown| shown.serial >= state.serial) {
            return;
        }
        process.mirror.insert(node, state.clone());
        match &state.ledger {
            Some(ledger) => self.witness(allocator, ledger),
            None => process.witness.saw_deletion(&instance, now),
        }
        let process = &self.allocators[&allocator];
        let Some(driver) = process.drivers.get(&node) else { return self.inherit(allocator, node) };
        let is_own =
            state.ledger.as_ref().is_some_and(|ledger| ledger.stored.record.writer == process.tenure.writer);
        if is_own && driver.is_writing {
            self.totals.add(Count::WritesSeenBeforeTheirReply);
        }
        self.take_input(allocator, node, Input::LedgerSeen(state.ledger));
    }

    fn witness(&mut self, allocator: usize, ledger: &Ledger) {
        let now = self.clock(allocator);
        self.allocator(allocator).witness.saw(ledger, now);
        self.evidence.shown.insert((allocator, ledger.stored.version.0.clone()));
    }

    /// Gives the ledger a pool, unless it has one or cannot be proved to be this cluster's.
    fn inherit(&mut self, allocator: usize, node: usize) {
        let process = &self.allocators[&allocator];
        let Some(LedgerState { ledger: Some(ledger), .. }) = process.mirror.get(&node) else { return };
        if process.drivers.contains_key(&node) {
            return;
        }
        let now = self.clock(allocator);
        let seed = self.rng.u64(..);
        if let Some(machine) =
            PoolMachine::inherit(ledger, &process.witness, process.tenure.clone(), process.start, seed, now)
        {
            self.note_work_on_ledger(allocator, node);
            self.open(allocator, node, machine);
        }
    }

    fn adopt(&mut self, allocator: usize, node: usize, identity: NodeRef, settings: Settings) {
        let interface = self.nodes[node].interface.clone();
        let tenure = self.allocators[&allocator].tenure.clone();
        let now = self.clock(allocator);
        let instance = NewInstance { interface, node: identity, settings };
        let seed = self.rng.u64(..);
        let process = self.allocator(allocator);
        let mut machine = PoolMachine::adopt(instance, &process.witness, tenure, process.start, seed, now);
        machine.hold_top_ups(process.rush.pool_adopted(now));
        self.open(allocator, node, machine);
    }

    fn open(&mut self, allocator: usize, node: usize, machine: PoolMachine) {
        let origin = Origin { allocator, node, pool: self.next_serial() };
        let driver = Driver {
            machine,
            origin,
            callers: BTreeMap::new(),
            probe: None,
            ticket: None,
            is_writing: false,
            wakes_at: None,
            published_sync_token: None,
        };
        self.allocator(allocator).drivers.insert(node, Box::new(driver));
        self.after(0, origin.gets(Outcome::Woken));
    }

    fn take_input(&mut self, allocator: usize, node: usize, input: Input) {
        if let Input::Register(identity, settings) = &input
            && !self.allocators[&allocator].drivers.contains_key(&node)
        {
            self.adopt(allocator, node, identity.clone(), *settings);
        }
        let Some(mut driver) = self.allocator(allocator).drivers.remove(&node) else { return };
        let now = self.clock(allocator);
        let machine = &mut driver.machine;
        match input {
            Input::Register(identity, settings) => {
                let caller = machine.register(identity, settings, now);
                self.await_answer(&mut driver, caller, None);
            }
            Input::Deregister(identity) => _ = machine.deregister(&identity.uid, now),
            Input::Request { serial, pod, unrequested } => {
                if let Ok(caller) = machine.request(pod, unrequested, now) {
                    self.await_answer(&mut driver, caller, Some(serial));
                }
            }
            Input::Free(uid) => _ = machine.free(&uid, now),
            Input::Sync(token, pods) => self.confirm(node, machine.sync(token, &pods, now)),
            Input::LedgerSeen(ledger) => machine.ledger_seen(ledger.as_ref()),
            Input::Advise(advice) => machine.advise(advice),
            Input::Supply(supply) => machine.report_supply(supply),
            Input::Headroom(headroom) => machine.limit_growth(headroom),
            Input::Resync => machine.resync(),
        }
        // A busy driver sees several inputs at once, and an outcome may come in between.
        if self.rng.u8(..4) == 0 {
            let delay = self.rng.u64(..100);
            self.wake_within(&mut driver, delay);
            self.allocator(allocator).drivers.insert(node, driver);
        } else {
            self.poll(driver, now);
        }
    }

    fn await_answer(&mut self, driver: &mut Driver, caller: CallerId, pod: Option<usize>) {
        driver.callers.insert(caller, pod);
        let patience = self.rng.u64(500..4_000);
        self.after(patience, driver.origin.gets(Outcome::CallerLeft(caller)));
    }

    fn take_outcome(&mut self, origin: Origin, outcome: Outcome) {
        let now = self.clock(origin.allocator);
        let drivers = &mut self.allocator(origin.allocator).drivers;
        if drivers.get(&origin.node).is_none_or(|driver| driver.origin.pool != origin.pool) {
            return;
        }
        let mut driver = drivers.remove(&origin.node).unwrap();
        match outcome {
            Outcome::Ledger(reply) => {
                driver.is_writing = false;
                if let LedgerOutcome::Written(ledger) | LedgerOutcome::Found(ledger) = &reply {
                    self.witness(origin.allocator, ledger);
                }
                driver.machine.ledger_replied(reply, now);
            }
            Outcome::Ec2(Ec2Call::Describe { asked }, reply) => driver.machine.described(reply, asked, now),
            Outcome::Ec2(Ec2Call::Mutate(mutation), reply) => {
                self.share_outcome(origin.allocator, &mutation, reply.as_ref().err().copied());
                driver.machine.mutation_ended(reply.map(|shown| shown.slots), now);
            }
            Outcome::Withheld => driver.machine.mutation_withheld(),
            Outcome::Turn => self.take_turn(&mut driver, now),
            Outcome::CallerLeft(caller) => {
                driver.callers.remove(&caller);
                driver.machine.caller_left(caller, now);
            }
            Outcome::Woken => _ = driver.wakes_at.take_if(|at| *at <= self.now),
        }
        self.poll(driver, now);
    }

    /// Carries out the machine's effects, and puts the driver back unless its pool has ended.
    fn poll(&mut self, mut driver: Box<Driver>, now: Moment) {
        let origin = driver.origin;
        let pool = driver.machine.pool();
        let unserved = pool.waiters().iter().filter(|waiter| !pool.has_claim(&waiter.pod.uid));
        let waiters_before: Vec<_> = unserved.cloned().collect();
        for effect in driver.machine.poll(now) {
            self.log(format_args!("    {origin:?} {effect:?}"));
            match effect {
                Effect::Answer(caller, answer) => {
                    let pod = driver.callers.remove(&caller).expect("only a caller that waits is answered");
                    self.hear_answer(pod, origin.node, answer);
                }
                Effect::Mutate(_) if self.chance(self.faults.network / 4.0) => {
                    self.after(0, origin.gets(Outcome::Withheld))
                }
                Effect::Mutate(mutation) => {
                    self.allocator(origin.allocator).subnet.mutation_began(&mutation, now);
                    self.call_ec2(origin, Ec2Call::Mutate(mutation));
                }
                Effect::CallLedger(call, seal) => {
                    driver.is_writing = matches!(call, LedgerCall::Write { .. });
                    self.call_ledger(origin, call, seal);
                }
                Effect::AwaitToken(want, probe) => self.await_token(&mut driver, want, probe),
                Effect::ReportOutsideChange => self.totals.add(Count::OutsideChangesReported),
                Effect::CancelToken => self.leave_token_queue(&mut driver),
                Effect::Describe => self.call_ec2(origin, Ec2Call::Describe { asked: now }),
                Effect::End => return self.leave_token_queue(&mut driver),
            }
        }
        self.check_order_of_service(&waiters_before, driver.machine.pool());
        self.allocator(origin.allocator).rush.observe(driver.machine.pool(), now);
        self.publish_sync_token(&mut driver);
        if let Some(deadline) = driver.machine.next_deadline(now) {
            self.wake_within(&mut driver, until(deadline, now));
        }
        self.allocator(origin.allocator).drivers.insert(origin.node, driver);
    }

    fn wake_within(&mut self, driver: &mut Driver, delay: Millis) {
        if driver.wakes_at.is_none_or(|at| self.now + delay < at) {
            driver.wakes_at = Some(self.now + delay);
            self.after(delay, driver.origin.gets(Outcome::Woken));
        }
    }

    fn publish_sync_token(&mut self, driver: &mut Driver) {
        let token = driver.machine.pool().sync_token();
        if token.is_some() && token != driver.published_sync_token {
            let Origin { allocator, node, .. } = driver.origin;
            self.soon(Event::ListPods { allocator, node, token });
        }
        driver.published_sync_token = token;
    }
}

/// What an allocator's pools share: a budget for each action, and the subnet.
impl World {
    fn await_token(&mut self, driver: &mut Driver, want: Want, probe: Option<Probe>) {
        self.leave_token_queue(driver);
        let Some(probe) = probe else { return self.queue_for_token(driver, want) };
        driver.probe = Some((probe, want));
        self.after(0, driver.origin.gets(Outcome::Turn));
    }

    fn take_turn(&mut self, driver: &mut Driver, now: Moment) {
        let Some((probe, want)) = driver.probe else { return self.ask_for_token(driver, now) };
        if let Err(next_turn) = self.allocator(driver.origin.allocator).subnet.take_turn(probe, now) {
            self.totals.add(Count::WaitsToProbe);
            // Pools that wait for the same turn get to it in any order.
            let delay = until(next_turn, now) + self.rng.u64(..20);
            return self.after(delay, driver.origin.gets(Outcome::Turn));
        }
        driver.probe = None;
        self.queue_for_token(driver, want);
    }

    fn queue_for_token(&mut self, driver: &mut Driver, want: Want) {
        let origin = driver.origin;
        let ticket = self.allocator(origin.allocator).tokens(want.action).join(want.priority, origin);
        driver.ticket = Some((want.action, ticket));
        self.soon(origin.gets(Outcome::Turn));
    }

    fn leave_token_queue(&mut self, driver: &mut Driver) {
        driver.probe = None;
        let Some((action, ticket)) = driver.ticket.take() else { return };
        if let Some(&next) = self.allocator(driver.origin.allocator).tokens(action).leave(ticket) {
            self.after(0, next.gets(Outcome::Turn));
        }
    }

    fn ask_for_token(&mut self, driver: &mut Driver, now: Moment) {
        let Some((action, ticket)) = driver.ticket else { return };
        match self.allocator(driver.origin.allocator).tokens(action).ask(ticket, now) {
            Turn::Behind => self.totals.add(Count::WaitsBehindAnotherPool),
            Turn::RefillAt(refilled) => self.after(until(refilled, now), driver.origin.gets(Outcome::Turn)),
            Turn::Granted => {
                self.leave_token_queue(driver);
                if driver.machine.pool().want(now).is_none_or(|want| want.action != action) {
                    self.totals.add(Count::TokensNoLongerWanted);
                }
                let process = self.allocator(driver.origin.allocator);
                let room = process.subnet.room_to_guess(process.drivers.len() + 1);
                let expected = process.rush.pods_to_expect(now).min(room);
                driver.machine.expect_pods(expected);
                driver.machine.limit_growth(process.subnet.headroom());
                if expected > 0 {
                    self.totals.add(Count::TokensInARush);
                }
                driver.machine.token_granted(now);
            }
        }
    }

    fn share_outcome(&mut self, allocator: usize, mutation: &Mutation, failure: Option<Failure>) {
        let now = self.clock(allocator);
        let process = self.allocator(allocator);
        match failure {
            None => process.tokens(mutation.action()).budget.succeeded(now),
            Some(Failure::Throttled) => process.tokens(mutation.action()).budget.throttled(now),
            Some(_) => {}
        }
        let is_urgent = process.subnet.mutation_ended(mutation, failure, now);
        if failure.is_none() {
            let probers = process.drivers.values().filter(|driver| driver.probe.is_some());
            let probers: Vec<_> = probers.map(|driver| driver.origin).collect();
            for prober in probers {
                self.after(0, prober.gets(Outcome::Turn));
            }
        }
        if is_urgent {
            self.count_subnet(allocator);
            self.advise_soon(allocator);
        }
    }

    fn count_subnet(&mut self, allocator: usize) {
        self.send(Event::Deliver { allocator, message: Message::SubnetCounted(self.free_addresses()) });
    }

    fn advise_soon(&mut self, allocator: usize) {
        let now = self.clock(allocator);
        let process = self.allocator(allocator);
        if process.subnet.has_advice(now) && !process.will_advise {
            process.will_advise = true;
            self.after(ADVISE_EVERY, Event::Deliver { allocator, message: Message::AdvisePools });
        }
    }

    fn advise_pools(&mut self, allocator: usize) {
        let now = self.clock(allocator);
        let process = self.allocator(allocator);
        process.will_advise = false;
        let demands: Vec<_> = process.drivers.values().map(|it| it.machine.pool().demand()).collect();
        let advice = process.subnet.advise(&demands, TIMING.release_delay, now);
        let all = process.drivers.iter().zip(advice);
        let news = all.filter(|((_, driver), advice)| driver.machine.pool().advice() != *advice);
        let news: Vec<_> = news.map(|((node, _), advice)| (*node, advice)).collect();
        let supply = process.subnet.supply(&demands, now);
        let headroom = process.subnet.headroom();
        let mut inputs = Vec::new();
        for (&node, driver) in &process.drivers {
            let pool = driver.machine.pool();
            inputs.extend((pool.supply() != supply).then_some((node, Input::Supply(supply))));
            inputs.extend((pool.headroom() != headroom).then_some((node, Input::Headroom(headroom))));
        }
        for (node, input) in inputs {
            self.take_input(allocator, node, input);
        }
        for (node, advice) in news {
            if advice.give_back > 0 {
                self.totals.add(Count::AddressesAskedBack);
            }
            self.take_input(allocator, node, Input::Advise(advice));
        }
        self.advise_soon(allocator);
    }
}
