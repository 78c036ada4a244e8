//! What leaders tell `kubectl berth`. It goes on their Leases, so reading it needs neither a token for the
//! allocator nor the right to read Secrets.
//!
//! Each note starts with `report.berth.internal/`, by which the elector keeps it from the next leader.

use std::time::Duration;

use berth_runtime::lease::Term;
use berth_runtime::tls::Certificate;

/// When the certificate that the leader serves expires, in RFC 3339.
pub const CERTIFICATE_NOTE: &str = "report.berth.internal/certificate-expires";
/// Each subnet's free addresses, as a JSON object.
pub const FREE_ADDRESSES_NOTE: &str = "report.berth.internal/free-addresses";

const REPORT_EVERY: Duration = Duration::from_secs(2);

/// Keeps a note up to date. Never returns.
pub async fn keep(term: &Term, key: &str, read: impl Fn() -> Option<String>) {
    loop {
        let value = read();
        // Setting a note writes the Lease at once.
        if term.note(key) != value {
            term.set_note(key, value);
        }
        tokio::time::sleep(REPORT_EVERY).await;
    }
}

/// Never returns.
pub async fn keep_certificate(term: &Term, certificate: Option<&Certificate>) {
    keep(term, CERTIFICATE_NOTE, || Some(certificate?.expiry()?.to_string())).await;
}
