//! Delays between attempts.

use std::time::Duration;

use backon::Retryable;
use futures::TryFutureExt;

use crate::kubernetes;

const FIRST: Duration = Duration::from_millis(100);
/// Nothing announces the end of an outage, so the API server is asked often.
pub const API_SERVER_CAP: Duration = Duration::from_secs(5);
/// With these, a lasting failure first waits about a second.
const SKIPPED_DOUBLINGS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It ends by itself, like an outage, a throttle or a conflict.
    Passing,
    /// It lasts until someone changes a role, a rule or an object.
    Lasting,
}

impl Failure {
    pub fn of(error: &kube::Error) -> Self {
        if kubernetes::is_denial(error) { Self::Lasting } else { Self::Passing }
    }
}

/// The longest gap after each kind of failure.
#[derive(Clone, Copy)]
pub struct Caps {
    pub passing: Duration,
    pub lasting: Duration,
}

/// The failures since the last success. The kinds are counted apart, so that a brief denial by an API server that is
/// starting does not inherit the count of its outage.
#[derive(Default)]
pub struct Backoff {
    passing: u32,
    lasting: u32,
}

impl Backoff {
    /// Counts a failure, and returns the gap before the next attempt.
    pub fn after(&mut self, failure: Failure, caps: Caps) -> Duration {
        let (count, skipped, cap) = match failure {
            Failure::Passing => (&mut self.passing, 0, caps.passing),
            Failure::Lasting => (&mut self.lasting, SKIPPED_DOUBLINGS, caps.lasting),
        };
        let gap = delay(count.saturating_add(skipped), cap);
        *count = count.saturating_add(1);
        gap
    }

    /// An outage is over, though whatever lasts may not be.
    pub fn forget_passing(&mut self) {
        self.passing = 0;
    }
}

/// Asks the API server until it answers. Each failure is logged with `complaint`.
pub async fn until_answered<T, E, F>(complaint: &str, mut ask: impl FnMut() -> F) -> T
where
    E: Into<anyhow::Error>,
    F: Future<Output = Result<T, E>>,
{
    let gaps = (0..).map(|failures| delay(failures, API_SERVER_CAP));
    let log =
        |error: &anyhow::Error, _| tracing::warn!(error = kubernetes::explain_chain(error), "{complaint}");
    let ask = || ask().err_into();
    ask.retry(gaps).notify(log).await.expect("the gaps never run out")
}

/// Doubles with each failure up to `cap`, with jitter so that callers spread out.
pub fn delay(failures: u32, cap: Duration) -> Duration {
    let doubled = FIRST.saturating_mul(2_u32.saturating_pow(failures));
    jittered(doubled.min(cap))
}

/// Between half of `longest` and all of it.
pub fn jittered(longest: Duration) -> Duration {
    longest.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// Takes up to a quarter off: enough to spread out work that began together, at little cost in extra calls.
pub fn lightly_jittered(longest: Duration) -> Duration {
    longest.mul_f64(1.0 - fastrand::f64() / 4.0)
}
