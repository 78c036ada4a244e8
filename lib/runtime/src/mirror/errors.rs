//! What a failed list or watch means, and how long to wait before the next.

use std::time::Duration;

use kube::runtime::watcher::Error;

use crate::backoff::{API_SERVER_CAP, Backoff, Caps, Failure};
use crate::kubernetes;

pub const CAPS: Caps = Caps { passing: API_SERVER_CAP, lasting: Duration::from_secs(30) };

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

pub fn delay_after(error: &Error, backoff: &mut Backoff) -> Duration {
    let failure = if is_lasting(error) { Failure::Lasting } else { Failure::Passing };
    let asked_for = call_error(error).and_then(kubernetes::retry_after).unwrap_or_default();
    asked_for + backoff.after(failure, CAPS)
}
