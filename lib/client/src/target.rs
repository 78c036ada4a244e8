//! The URL of the allocator, as `--allocator` gives it.

use std::net::IpAddr;
use std::str::FromStr;

use anyhow::ensure;

#[derive(Clone, Debug)]
pub struct Target {
    pub uses_tls: bool,
    pub host: String,
    pub port: u16,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected https://HOST:PORT, or http://HOST:PORT with --insecure-loopback";
        let url: http::Uri = text.trim().to_ascii_lowercase().parse().or(Err(EXPECTED))?;
        let uses_tls = match url.scheme_str() {
            Some("https") => true,
            Some("http") => false,
            _ => return Err(EXPECTED),
        };
        // A URL has brackets round an IPv6 address, and the resolver does not take them.
        let host = url.host().ok_or(EXPECTED)?.trim_matches(['[', ']']).to_owned();
        let port = url.port_u16().ok_or(EXPECTED)?;
        Ok(Self { uses_tls, host, port })
    }
}

impl Target {
    /// Fails unless the URL has TLS, or else is on loopback and `--insecure-loopback` was given.
    pub fn check(&self, insecure_loopback: bool) -> anyhow::Result<()> {
        const WRONG_SCHEME: &str = "--allocator takes http:// with --insecure-loopback, else https://";
        if insecure_loopback {
            ensure!(self.is_loopback(), "--insecure-loopback refuses {}, which is not loopback", self.host);
            ensure!(!self.uses_tls, "{WRONG_SCHEME}");
        } else {
            ensure!(self.uses_tls, "{WRONG_SCHEME}");
        }
        Ok(())
    }

    fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(url: &str) -> Target {
        url.parse().unwrap()
    }

    fn complaint(url: &str, insecure_loopback: bool) -> String {
        target(url).check(insecure_loopback).unwrap_err().to_string()
    }

    #[test]
    fn case_and_white_space_in_a_url_do_not_matter() {
        let parsed = target(" HTTPS://Allocator.Example:9443\n");
        assert!(parsed.uses_tls);
        assert_eq!(parsed.host, "allocator.example");
        assert_eq!(parsed.port, 9443);
    }

    #[test]
    fn an_ipv6_host_loses_its_brackets() {
        assert_eq!(target("http://[::1]:9443").host, "::1");
    }

    #[test]
    fn a_url_needs_an_http_scheme_a_host_and_a_port() {
        for url in
            ["", "localhost:9443", "grpc://localhost:9443", "https://localhost", "https://localhost:70000"]
        {
            assert!(url.parse::<Target>().is_err(), "{url}");
        }
    }

    #[test]
    fn insecure_loopback_takes_only_loopback_hosts() {
        for url in ["http://localhost:9443", "http://127.0.0.2:9443", "http://[::1]:9443"] {
            assert!(target(url).check(true).is_ok(), "{url}");
        }
        for url in ["http://192.0.2.1:9443", "http://localhost.example:9443"] {
            assert!(complaint(url, true).ends_with("which is not loopback"), "{url}");
        }
    }

    #[test]
    fn the_scheme_must_agree_with_insecure_loopback() {
        assert!(target("https://allocator.example:9443").check(false).is_ok());
        assert!(complaint("http://localhost:9443", false).starts_with("--allocator takes"));
        assert!(complaint("https://localhost:9443", true).starts_with("--allocator takes"));
    }
}
