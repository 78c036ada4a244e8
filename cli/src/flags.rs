//! The command line.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::str::FromStr;

use berth_runtime::flags::object_name;
use ipnet::Ipv4Net;

/// Answers questions about Berth. It changes nothing.
#[derive(Debug, clap::Parser)]
#[command(name = "kubectl-berth", bin_name = "kubectl berth", version, arg_required_else_help = false)]
pub struct Flags {
    /// Kubeconfig file [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,

    /// The pod's namespace [default: the context's]
    #[arg(long, short, global = true, value_parser = object_name)]
    pub namespace: Option<String>,

    /// Where Berth is installed [default: found from its Leases]
    #[arg(long, global = true, value_name = "NAMESPACE", value_parser = object_name)]
    pub berth_namespace: Option<String>,

    /// A table for people, or JSON for scripts
    #[arg(long, short, global = true, default_value = "table", value_name = "FORMAT", value_parser = format)]
    pub output: Format,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Is Berth well?
    Status,
    /// Why has this pod no address, or which has it?
    Why {
        /// NAME, pod/NAME or NAMESPACE/NAME
        pod: PodName,
    },
    /// How full is each subnet that has a pool?
    Subnets,
    /// Which pod or node has this address, and in what state?
    Who {
        /// Such as 10.0.1.7, or 10.0.1.7/19 as in a pod's annotation
        #[arg(value_parser = address)]
        address: Ipv4Addr,
    },
    /// What would Berth find, if it were installed now?
    Preflight,
}

#[derive(Clone, Copy, Debug)]
pub enum Format {
    Table,
    Json,
}

fn format(text: &str) -> Result<Format, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "table" | "wide" => Ok(Format::Table),
        "json" => Ok(Format::Json),
        _ => Err("expected table or json"),
    }
}

fn address(text: &str) -> Result<Ipv4Addr, &'static str> {
    let text = text.trim();
    let with_length = || text.parse::<Ipv4Net>().map(|range| range.addr());
    text.parse().or_else(|_| with_length()).or(Err("expected an IPv4 address, such as 10.0.1.7"))
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodName {
    pub namespace: Option<String>,
    pub name: String,
}

impl FromStr for PodName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some((before, name)) = text.split_once('/') else {
            return Ok(Self { namespace: None, name: object_name(text)? });
        };
        let before = object_name(before)?;
        let is_kind = matches!(before.as_str(), "po" | "pod" | "pods");
        Ok(Self { namespace: (!is_kind).then_some(before), name: object_name(name)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_named_as_kubectl_or_this_plugin_prints_it() {
        for text in ["web", " WEB\r\n", "pod/web", "Pods/web"] {
            assert_eq!(text.parse(), Ok(PodName { namespace: None, name: "web".into() }), "{text}");
        }
        assert_eq!("shop/web".parse(), Ok(PodName { namespace: Some("shop".into()), name: "web".into() }));
        for text in ["", "a/b/c", "web?watch=1", "a,b"] {
            assert!(text.parse::<PodName>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_address_may_be_pasted_from_an_annotation() {
        for text in ["10.0.1.7", " 10.0.1.7/19\n"] {
            assert_eq!(address(text), Ok(Ipv4Addr::new(10, 0, 1, 7)));
        }
        assert!(address("10.0.1").is_err() && address("10.0.1.7/x").is_err());
    }
}
