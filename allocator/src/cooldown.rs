//! Whether `--cooldown` is long enough for the guarantees.
//!
//! An address rests so that a call which names it has landed before another pod gets it. Two calls
//! can land late: an Unassign, and the patch that annotates a pod.

use std::time::Duration;

use humantime::format_duration;

/// The pod-reconciler's deadline for a patch.
const LATEST_PATCH: Duration = Duration::from_secs(10);
/// A server may still carry out a call after its client has given up.
const MARGIN: Duration = Duration::from_secs(5);

/// In whole seconds.
fn least_safe(ec2_timeout: Duration) -> Duration {
    // An Unassign is sent up to a quarter of the cool-down after its ledger write began, so it must
    // land within the other three quarters.
    let for_unassign = (ec2_timeout + MARGIN) * 4 / 3;
    let for_patch = LATEST_PATCH + MARGIN;
    let least = for_unassign.max(for_patch);
    Duration::from_secs(least.as_secs_f64().ceil() as u64)
}

/// What to tell the operator, if the cool-down is too short.
pub fn warning(cooldown: Duration, ec2_timeout: Duration) -> Option<String> {
    let least = least_safe(ec2_timeout);
    if cooldown >= least {
        return None;
    }
    Some(format!(
        "--cooldown {} is too short for the guarantees: an Unassign or a pod patch that lands late could \
         take an address from a pod, or put two pods on one. With --ec2-timeout {}, use at least {}.",
        format_duration(cooldown),
        format_duration(ec2_timeout),
        format_duration(least),
    ))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::flags::Flags;

    fn warning_for(flags: &str) -> Option<String> {
        let required = "berth-allocator --cluster-name c --vpc-id vpc-1 --listen :1 --insecure-loopback";
        let line = format!("{required} {flags}");
        let Flags { serve, aws, .. } = Flags::try_parse_from(line.split_whitespace()).unwrap();
        warning(serve.unwrap().cooldown, aws.ec2_timeout)
    }

    fn assert_least(flags: &str, least: &str) {
        let warning = warning_for(flags).unwrap();
        assert!(warning.ends_with(&format!("use at least {least}.")), "{warning}");
    }

    #[test]
    fn the_defaults_are_safe() {
        assert_eq!(warning_for(""), None);
    }

    #[test]
    fn the_cooldown_must_outlast_a_late_unassign() {
        assert_least("--cooldown 19s", "20s");
        assert_eq!(warning_for("--cooldown 20s"), None);
        assert_least("--ec2-timeout 30s", "47s");
        assert_eq!(warning_for("--ec2-timeout 30s --cooldown 47s"), None);
    }

    #[test]
    fn the_cooldown_must_outlast_a_late_patch_however_short_the_ec2_timeout() {
        assert_least("--ec2-timeout 1s --cooldown 14s", "15s");
        assert_eq!(warning_for("--ec2-timeout 1s --cooldown 15s"), None);
    }
}
