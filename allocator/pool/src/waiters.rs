//! The pods that wait for an address, in the order in which they will be served.

use std::time::Duration;

use crate::model::ids::{PodRef, PodUid};
use crate::model::time::Moment;

/// Above the 784 addresses of the largest ENI, so no pod that could be served is turned away.
pub const MAX_WAITERS: usize = 1024;

/// Long enough for a caller whose deadline passed to call again.
const PLACE_KEPT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("{MAX_WAITERS} pods already wait on this node")]
pub struct TooManyWaiters;

#[derive(Clone, Debug)]
pub struct Waiter {
    pub pod: PodRef,
    pub since: Moment,
    /// The pod did not request the resource, so it yields to pods that the scheduler counted.
    unrequested: bool,
    /// Between two calls a pod keeps its place and counts as demand, but is not served.
    away_until: Option<Moment>,
}

impl Waiter {
    pub fn is_present(&self) -> bool {
        self.away_until.is_none()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Waiters(Vec<Waiter>);

impl Waiters {
    pub fn as_slice(&self) -> &[Waiter] {
        &self.0
    }

    /// Says whether the pod is new to the queue.
    pub fn join(&mut self, pod: PodRef, unrequested: bool, now: Moment) -> Result<bool, TooManyWaiters> {
        if let Some(waiter) = self.find(&pod.uid) {
            waiter.away_until = None;
            return Ok(false);
        }
        if self.0.len() >= MAX_WAITERS {
            return Err(TooManyWaiters);
        }
        let place = self.0.partition_point(|waiter| waiter.unrequested <= unrequested);
        self.0.insert(place, Waiter { pod, since: now, unrequested, away_until: None });
        Ok(true)
    }

    pub fn step_away(&mut self, uid: &PodUid, now: Moment) {
        if let Some(waiter) = self.find(uid) {
            waiter.away_until = Some(now + PLACE_KEPT);
        }
    }

    pub fn leave(&mut self, uid: &PodUid) {
        self.leave_if(|waiting| waiting == uid);
    }

    pub fn leave_if(&mut self, has_no_need: impl Fn(&PodUid) -> bool) {
        self.0.retain(|waiter| !has_no_need(&waiter.pod.uid));
    }

    pub fn expire(&mut self, now: Moment) {
        self.0.retain(|waiter| waiter.away_until.is_none_or(|until| until > now));
    }

    /// Removes and returns the pods in the first `places` places. One that is away stays, and
    /// nobody behind it gets its address.
    pub fn take_front(&mut self, places: usize) -> Vec<PodRef> {
        let front = ..places.min(self.0.len());
        let present = self.0.extract_if(front, |waiter| waiter.is_present());
        present.map(|waiter| waiter.pod).collect()
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Moment> {
        self.0.iter().filter_map(|waiter| waiter.away_until)
    }

    fn find(&mut self, uid: &PodUid) -> Option<&mut Waiter> {
        self.0.iter_mut().find(|waiter| waiter.pod.uid == *uid)
    }
}
