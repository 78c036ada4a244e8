//! A type for each kind of id. EC2 ids are checked on entry, since they end up in object names
//! and in filters.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

#[derive(Debug, thiserror::Error)]
#[error("expected \"{prefix}\" and up to {MAX_ID_DIGITS} letters or digits")]
pub struct MalformedId {
    prefix: &'static str,
}

const MAX_ID_DIGITS: usize = 32;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        id!($(#[$doc])* $name);

        impl FromStr for $name {
            type Err = MalformedId;

            fn from_str(text: &str) -> Result<Self, MalformedId> {
                ec2_id(text, $prefix).map(Self)
            }
        }
    };
}

fn ec2_id(text: &str, prefix: &'static str) -> Result<Arc<str>, MalformedId> {
    let id = text.trim().to_ascii_lowercase();
    let digits = id.strip_prefix(prefix).unwrap_or_default();
    let well_formed = (1..=MAX_ID_DIGITS).contains(&digits.len())
        && digits.bytes().all(|byte| byte.is_ascii_alphanumeric());
    well_formed.then(|| id.into()).ok_or(MalformedId { prefix })
}

id!(
    /// An EC2 instance. It names the pool and its ledger.
    InstanceId, "i-"
);
id!(
    /// An elastic network interface.
    EniId, "eni-"
);
id!(
    /// A VPC subnet.
    SubnetId, "subnet-"
);
id!(
    /// A VPC.
    VpcId, "vpc-"
);
id!(
    /// What identifies a pod: names are reused, UIDs are not.
    PodUid
);

impl From<&str> for PodUid {
    fn from(uid: &str) -> Self {
        Self(uid.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub uid: PodUid,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRef {
    pub name: Arc<str>,
    pub uid: Arc<str>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_spaces_do_not_matter() {
        assert_eq!(" I-0ABC\r\n".parse::<InstanceId>().unwrap().as_str(), "i-0abc");
    }

    #[test]
    fn wildcards_and_other_kinds_of_id_are_refused() {
        for text in ["", "i-", "i-*", "i-0a?c", "eni-0abc", &format!("i-{}", "0".repeat(33))] {
            assert!(text.parse::<InstanceId>().is_err(), "{text}");
        }
    }
}
