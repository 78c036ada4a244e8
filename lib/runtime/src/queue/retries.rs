//! When a key runs again without being pushed: because it asked to, or because it failed.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::Instant;
use tokio_util::time::{DelayQueue, delay_queue};

use crate::backoff::{Backoff, Caps, Failure};
use crate::kubernetes;

/// A lasting failure may hit hundreds of keys at once, and their retries are a steady load.
pub const CAPS: Caps = Caps { passing: Duration::from_secs(10), lasting: Duration::from_secs(120) };

/// What a reconcile asks for. An error is logged and retried, as lasting if the API server denied the request.
pub enum Next {
    Done,
    Again(Duration),
    /// It has failed, and has said so itself.
    Retry(Failure),
    /// The same, for work with a deadline.
    RetryWithin(Failure, Duration),
}

/// The backoff of each key that is failing.
pub struct Failures<K>(HashMap<K, Failing>);

struct Failing {
    backoff: Backoff,
    last: Failure,
    retry_at: Instant,
}

impl<K: Clone + Debug + Eq + Hash> Failures<K> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    /// Takes in a reconcile's outcome. Returns the delay before the key's next run, if it needs one.
    pub fn delay_after(&mut self, key: &K, outcome: anyhow::Result<Next>) -> Option<Duration> {
        // Only another failure puts the backoff back, so a success resets it.
        let earlier = self.0.remove(key);
        let (failure, at_most) = match outcome {
            Ok(Next::Done) => return None,
            Ok(Next::Again(delay)) => return Some(delay),
            Ok(Next::Retry(failure)) => (failure, Duration::MAX),
            Ok(Next::RetryWithin(failure, left)) => (failure, left),
            Err(error) => (log(key, &error), Duration::MAX),
        };
        let now = Instant::now();
        let failing = match earlier {
            // A push ran it ahead of its retry. An object that changes often must not wait longer for that.
            Some(early) if now < early.retry_at && early.last == failure => early,
            earlier => {
                let mut backoff = earlier.map(|failing| failing.backoff).unwrap_or_default();
                Failing { retry_at: now + backoff.after(failure, CAPS), backoff, last: failure }
            }
        };
        let delay = failing.retry_at - now;
        self.0.insert(key.clone(), failing);
        Some(delay.min(at_most))
    }
}

fn log(key: &impl Debug, error: &anyhow::Error) -> Failure {
    let call = error.downcast_ref::<kube::Error>();
    // A conflict only means that a watch was behind.
    if call.and_then(kubernetes::status) != Some(409) {
        tracing::warn!(?key, error = kubernetes::explain_chain(error), "reconcile failed");
    }
    call.map_or(Failure::Passing, Failure::of)
}

/// A timer for each key that waits for its next run.
pub struct Timers<K> {
    delays: DelayQueue<K>,
    handles: HashMap<K, delay_queue::Key>,
}

impl<K: Clone + Eq + Hash> Timers<K> {
    pub fn new() -> Self {
        Self { delays: DelayQueue::new(), handles: HashMap::new() }
    }

    /// The key must have no timer yet.
    pub fn set(&mut self, key: K, delay: Duration) {
        let handle = self.delays.insert(key.clone(), delay);
        self.handles.insert(key, handle);
    }

    pub fn cancel(&mut self, key: &K) {
        if let Some(handle) = self.handles.remove(key) {
            self.delays.remove(&handle);
        }
    }

    /// Waits for a key to fall due. Returns `None` at once if no timer is set.
    pub async fn next_due(&mut self) -> Option<K> {
        let key = self.delays.next().await?.into_inner();
        self.handles.remove(&key);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    /// Fails `key` once more, and waits for its retry. Jitter takes up to half off the backoff.
    async fn assert_backs_off(failures: &mut Failures<char>, key: char, millis: u64) {
        let delay = failures.delay_after(&key, Err(anyhow::anyhow!("failed"))).unwrap();
        let longest = Duration::from_millis(millis);
        assert!((longest / 2..=longest).contains(&delay), "{delay:?} is no backoff of {longest:?}");
        sleep(delay).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_success_runs_again_only_when_it_asks_to() {
        let mut failures = Failures::new();
        let minute = Duration::from_secs(60);
        assert_eq!(failures.delay_after(&'a', Ok(Next::Done)), None);
        assert_eq!(failures.delay_after(&'a', Ok(Next::Again(minute))), Some(minute));
    }

    #[tokio::test(start_paused = true)]
    async fn the_backoff_of_each_key_doubles_up_to_ten_seconds() {
        let mut failures = Failures::new();
        for millis in [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000] {
            assert_backs_off(&mut failures, 'a', millis).await;
        }
        assert_backs_off(&mut failures, 'b', 100).await;
    }

    fn denial() -> anyhow::Result<Next> {
        let status = serde_json::from_str(r#"{"code": 403}"#).unwrap();
        Err(anyhow::Error::new(kube::Error::Api(status)).context("cannot patch"))
    }

    #[tokio::test(start_paused = true)]
    async fn a_lasting_failure_backs_off_from_a_second_to_two_minutes_and_apart_from_passing_ones() {
        for outcome in [denial, || Ok(Next::Retry(Failure::Lasting))] {
            let mut failures = Failures::new();
            for millis in [100, 200, 400] {
                assert_backs_off(&mut failures, 'a', millis).await;
            }
            for millis in [1600, 3200, 6400, 12_800, 25_600, 51_200, 102_400, 120_000, 120_000] {
                let delay = failures.delay_after(&'a', outcome()).unwrap();
                assert!((millis / 2..=millis).contains(&delay.as_millis()), "{delay:?} for {millis} ms");
                sleep(delay).await;
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn runs_that_were_pushed_do_not_lengthen_the_backoff() {
        let mut failures = Failures::new();
        let first = failures.delay_after(&'a', denial());
        for _ in 0..10 {
            assert_eq!(failures.delay_after(&'a', denial()), first);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_retry_falls_on_the_deadline() {
        let left = Duration::from_millis(10);
        assert_eq!(
            Failures::new().delay_after(&'a', Ok(Next::RetryWithin(Failure::Lasting, left))),
            Some(left)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn any_success_resets_the_backoff() {
        for next in [Next::Done, Next::Again(Duration::ZERO)] {
            let mut failures = Failures::new();
            assert_backs_off(&mut failures, 'a', 100).await;
            assert_backs_off(&mut failures, 'a', 200).await;
            failures.delay_after(&'a', Ok(next));
            assert_backs_off(&mut failures, 'a', 100).await;
        }
    }
}
