//! Spaces out one kind of Describe while it keeps failing, however many want its answer.

use std::time::Duration;

use berth_runtime::backoff;
use tokio::time::Instant;

/// Short, because once EC2 has recovered a new node still waits this long.
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);

pub struct DescribeBackoff {
    /// Since the last success.
    failures: u32,
    next_call: Instant,
}

impl Default for DescribeBackoff {
    fn default() -> Self {
        Self { failures: 0, next_call: Instant::now() }
    }
}

impl DescribeBackoff {
    /// No call should begin before this.
    pub fn next_call(&self) -> Instant {
        self.next_call
    }

    /// After a failure, each call postpones the next. Otherwise all that waited would go together.
    pub fn call_began(&mut self) {
        if self.failures > 0 {
            self.postpone();
        }
    }

    pub fn call_ended(&mut self, has_failed: bool) {
        if has_failed {
            self.failures = self.failures.saturating_add(1);
            self.postpone();
        } else {
            *self = Self::default();
        }
    }

    fn postpone(&mut self) {
        self.next_call = Instant::now() + backoff::delay(self.failures, LONGEST_BACKOFF);
    }
}
