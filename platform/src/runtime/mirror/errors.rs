//! What a failed list or watch means, and how long to wait before the next.

use std::time::Duration;

use kube::runtime::watcher::Error;

use crate::runtime::{backoff, kubernetes};

/// Nothing announces the end of an outage, so the API server is asked often.
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// For errors that last until someone mends a role, a CRD or an object.
const LONGEST_LASTING_RETRY: Duration = Duration::from_secs(30);

/// Whether no watch can continue from the version that this one had reached.
pub fn needs_list(error: &Error) -> bool {
    // An event that cannot be read may have been a deletion, and is not sent again.
    if is_unreadable(error) {
        return true;
    }
    let Some(status) = status(error) else { return false };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let is_too_large = causes.any(|cause| cause.reason == "ResourceVersionTooLarge");
    // 410 says that the version is too old. After a 404 the kind itself may be gone, with its objects.
    is_too_large || matches!(status.code, 404 | 410)
}

/// Whether the API server runs, and only wants fewer requests.
pub fn is_throttling(error: &Error) -> bool {
    status(error).is_some_and(|status| status.code == 429)
}

fn is_lasting(error: &Error) -> bool {
    is_unreadable(error) || status(error).is_some_and(|status| matches!(status.code, 400..=404))
}

fn is_unreadable(error: &Error) -> bool {
    match call_error(error) {
        Some(kube::Error::SerdeError(_)) => true,
        Some(_) => false,
        None => matches!(error, Error::NoResourceVersion),
    }
}

fn status(error: &Error) -> Option<&kube::core::Status> {
    if let Error::WatchError(status) = error {
        return Some(status.as_ref());
    }
    let kube::Error::Api(status) = call_error(error)? else { return None };
    Some(status.as_ref())
}

fn call_error(error: &Error) -> Option<&kube::Error> {
    match error {
        Error::InitialListFailed(error) | Error::WatchStartFailed(error) | Error::WatchFailed(error) => {
            Some(error)
        }
        Error::WatchError(_) | Error::NoResourceVersion => None,
    }
}

#[derive(Default)]
pub struct Backoff {
    /// Errors since the last whole list or working watch.
    errors: u32,
    /// Counted apart, so that a brief 403 from an API server that is starting does not inherit the
    /// outage's count. A list does not reset this, since the watch after it may fail the same way again.
    lasting_errors: u32,
}

impl Backoff {
    pub fn note_list(&mut self) {
        self.errors = 0;
    }

    pub fn note_working_watch(&mut self) {
        *self = Self::default();
    }

    pub fn delay(&mut self) -> Duration {
        let delay = backoff::delay(self.errors, LONGEST_RETRY);
        self.errors = self.errors.saturating_add(1);
        delay
    }

    pub fn delay_after(&mut self, error: &Error) -> Duration {
        let mut delay = self.delay();
        if is_lasting(error) {
            delay = delay.max(backoff::delay(self.lasting_errors, LONGEST_LASTING_RETRY));
            self.lasting_errors = self.lasting_errors.saturating_add(1);
        }
        let asked_for = call_error(error).and_then(kubernetes::retry_after).unwrap_or_default();
        asked_for + delay
    }
}
