//! What an ENI holds: each slot is one address or one /28.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::str::FromStr;

const PREFIX_SIZE: u32 = 16;

/// The kind of slot that a pool acquires and prefers. The other kind drains.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    #[default]
    Secondary,
    Prefix,
}

impl Mode {
    pub const fn addresses_per_slot(self) -> usize {
        match self {
            Self::Secondary => 1,
            Self::Prefix => PREFIX_SIZE as usize,
        }
    }

    pub(crate) const fn other(self) -> Self {
        match self {
            Self::Secondary => Self::Prefix,
            Self::Prefix => Self::Secondary,
        }
    }
}

/// Written as EC2 writes it: `10.0.1.7` or `10.0.1.16/28`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    first: Ipv4Addr,
    kind: Mode,
}

impl Slot {
    pub const fn single(address: Ipv4Addr) -> Self {
        Self { first: address, kind: Mode::Secondary }
    }

    pub const fn prefix_around(address: Ipv4Addr) -> Self {
        let first = Ipv4Addr::from_bits(address.to_bits() & !(PREFIX_SIZE - 1));
        Self { first, kind: Mode::Prefix }
    }

    /// The two slots that could hold `address`.
    pub(crate) const fn candidates(address: Ipv4Addr) -> [Self; 2] {
        [Self::single(address), Self::prefix_around(address)]
    }

    pub const fn kind(self) -> Mode {
        self.kind
    }

    pub(crate) const fn size(self) -> usize {
        self.kind.addresses_per_slot()
    }

    pub fn addresses(self) -> RangeInclusive<Ipv4Addr> {
        let last = self.first.to_bits() + (self.size() as u32 - 1);
        self.first..=Ipv4Addr::from_bits(last)
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Mode::Secondary => write!(f, "{}", self.first),
            Mode::Prefix => write!(f, "{}/28", self.first),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is neither an IPv4 address nor an aligned /28")]
pub struct MalformedSlot(String);

impl FromStr for Slot {
    type Err = MalformedSlot;

    fn from_str(text: &str) -> Result<Self, MalformedSlot> {
        let malformed = || MalformedSlot(text.to_owned());
        let Some(first) = text.strip_suffix("/28") else {
            return text.parse().map(Self::single).map_err(|_| malformed());
        };
        let first = first.parse().map_err(|_| malformed())?;
        let prefix = Self::prefix_around(first);
        if prefix.first == first { Ok(prefix) } else { Err(malformed()) }
    }
}
