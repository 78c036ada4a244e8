//! The flags that all processes share, and parsers for the kinds of value that they take.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::error::{ContextKind, ErrorKind};
use tracing::level_filters::LevelFilter;

#[derive(Debug, clap::Args)]
pub struct CommonFlags {
    /// Kubeconfig file [default: $KUBECONFIG, else the pod's ServiceAccount]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Namespace of Berth's own objects
    #[arg(long, global = true, default_value = "kube-system", value_parser = object_name)]
    pub namespace: String,

    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, global = true, value_name = "HOST:PORT", value_parser = bind_address)]
    pub metrics_bind_address: Option<SocketAddr>,

    /// One of error, warn, info, debug and trace
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL", value_parser = log_level)]
    pub log_level: LevelFilter,
}

const DEFAULT_LEASE_DURATION: &str = "7s";
const DEFAULT_RENEW_DEADLINE: &str = "6s";

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct LeaseFlags {
    /// How long a standby waits for a leader that has stopped renewing its Lease. From 1s to 10m
    #[arg(long, global = true, default_value = DEFAULT_LEASE_DURATION)]
    #[arg(value_name = "DURATION", value_parser = lease_time)]
    pub(crate) lease_duration: Duration,

    /// How long a leader acts after it last renewed its Lease. From 1s, and less than the duration
    #[arg(long, global = true, default_value = DEFAULT_RENEW_DEADLINE)]
    #[arg(value_name = "DURATION", value_parser = lease_time)]
    pub(crate) lease_renew_deadline: Duration,
}

impl Default for LeaseFlags {
    fn default() -> Self {
        Self {
            lease_duration: lease_time(DEFAULT_LEASE_DURATION).expect("a valid default"),
            lease_renew_deadline: lease_time(DEFAULT_RENEW_DEADLINE).expect("a valid default"),
        }
    }
}

impl LeaseFlags {
    /// Checks the two flags against each other.
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.lease_renew_deadline < self.lease_duration {
            return Ok(());
        }
        Err(format!(
            "--lease-renew-deadline ({}) must be less than --lease-duration ({}), so that a leader stops \
             before a standby starts",
            humantime::format_duration(self.lease_renew_deadline),
            humantime::format_duration(self.lease_duration),
        ))
    }
}

/// Parses the command line, or ends the process with one line that says what is wrong.
pub fn parse<F: clap::Parser>() -> F {
    let command = F::command().args_override_self(true);
    let name = command.get_name().to_owned();
    let parsed = command.try_get_matches().and_then(|matches| F::from_arg_matches(&matches));
    parsed.unwrap_or_else(|mut error| {
        if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) {
            error.exit();
        }
        error.remove(ContextKind::Usage);
        let one_line = error.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        eprintln!("{name}: {one_line}");
        std::process::exit(2)
    })
}

fn log_level(text: &str) -> Result<LevelFilter, &'static str> {
    let level: tracing::Level = text.trim().parse().or(Err("expected error, warn, info, debug or trace"))?;
    Ok(level.into())
}

/// True or false, spelled as in the ConfigMap.
pub fn switch(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err("expected true or false"),
    }
}

/// `HOST:PORT`, or `:PORT` for every IPv4 interface.
pub fn bind_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let address = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.to_owned() };
    let mut found = address.to_socket_addrs().map_err(|error| format!("expected HOST:PORT ({error})"))?;
    found.next().ok_or_else(|| "the host has no address".to_owned())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);
    // Lower case first, or humantime would read `2M` as two months.
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("must be at most 30 days".to_owned()),
        Err(_) => Err("expected a duration such as 500ms or 2m".to_owned()),
    }
}

/// A duration that is not zero.
pub fn interval(text: &str) -> Result<Duration, String> {
    let interval = duration(text)?;
    if interval.is_zero() {
        return Err("must be more than zero".to_owned());
    }
    Ok(interval)
}

/// Under a second, ordinary calls would not keep a Lease. Over ten minutes, a standby is of little use.
fn lease_time(text: &str) -> Result<Duration, String> {
    let time = duration(text)?;
    let sensible = Duration::from_secs(1)..=Duration::from_secs(600);
    if !sensible.contains(&time) {
        return Err("must be from 1s to 10m".to_owned());
    }
    Ok(time)
}

/// Kubernetes names are lower case, so the case that was typed cannot matter.
pub fn object_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_ascii_lowercase();
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.');
    let is_valid = (1..=253).contains(&name.len()) && name.bytes().all(is_allowed);
    if !is_valid {
        return Err("expected a Kubernetes name: up to 253 letters, digits, '-' and '.'");
    }
    Ok(name)
}

/// A namespaced object, written `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectPath {
    pub namespace: String,
    pub name: String,
}

impl FromStr for ObjectPath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (namespace, name) = text.split_once('/').ok_or("expected NAMESPACE/NAME")?;
        Ok(Self { namespace: object_name(namespace)?, name: object_name(name)? })
    }
}

impl fmt::Display for ObjectPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// How a command prints its answer.
#[derive(Clone, Copy, Debug)]
pub enum Format {
    Table,
    Json,
}

pub fn format(text: &str) -> Result<Format, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "table" | "wide" => Ok(Format::Table),
        "json" => Ok(Format::Json),
        _ => Err("expected table or json"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capital_m_is_minutes_not_months() {
        assert_eq!(duration(" 2M\r\n"), Ok(Duration::from_secs(120)));
        assert!(duration("30").is_err());
        assert!(interval("0s").is_err());
    }

    #[derive(clap::Parser)]
    struct Flags {
        #[command(flatten)]
        lease: LeaseFlags,
    }

    fn check_lease_flags(line: &str) -> Result<(), String> {
        let parsed = <Flags as clap::Parser>::try_parse_from(line.split(' '));
        parsed.map_err(|error| error.to_string())?.lease.check()
    }

    #[test]
    fn lease_timings_must_be_sensible_and_the_deadline_the_shorter() {
        assert_eq!(check_lease_flags("berth"), Ok(()));
        assert_eq!(check_lease_flags("berth --lease-duration 15s --lease-renew-deadline 10s"), Ok(()));
        let refused = [
            ("berth --lease-duration 6s", "(6s) must be less than --lease-duration (6s)"),
            ("berth --lease-renew-deadline 10ms", "from 1s to 10m"),
            ("berth --lease-duration 1h", "from 1s to 10m"),
        ];
        for (line, advice) in refused {
            let error = check_lease_flags(line).unwrap_err();
            assert!(error.contains(advice), "{line}: {error}");
        }
    }

    #[test]
    fn a_name_cannot_smuggle_in_a_selector() {
        assert_eq!(" Kube-System/Berth ".parse::<ObjectPath>().unwrap().to_string(), "kube-system/berth");
        assert!("a/b,metadata.name!=c".parse::<ObjectPath>().is_err());
    }
}
