//! What a nameserver is asked for, and what it says.

use std::net::IpAddr;

use crate::text::{DnsName, Redact};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub enum RecordType {
    A,
    Aaaa,
    Ptr,
}

impl RecordType {
    pub const ADDRESSES: [Self; 2] = [Self::A, Self::Aaaa];

    pub fn name(self) -> &'static str {
        match self {
            Self::A => "A",
            Self::Aaaa => "AAAA",
            Self::Ptr => "PTR",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub struct Answer {
    pub code: u16,
    /// Where its CNAME records lead in the end, or its PTR record.
    pub alias: Option<DnsName>,
    pub addresses: Vec<IpAddr>,
    pub truncated: bool,
    /// Over TCP, as in [`Response::Connected`].
    pub largest_packet: Option<u32>,
}

impl Answer {
    pub const NO_ERROR: u16 = 0;
    pub const SERVER_FAILURE: u16 = 2;
    pub const NO_SUCH_NAME: u16 = 3;
    pub const NOT_IMPLEMENTED: u16 = 4;
    pub const REFUSED: u16 = 5;

    pub fn is_server_error(code: u16) -> bool {
        !matches!(code, Self::NO_ERROR | Self::NO_SUCH_NAME)
    }

    pub fn resolves(&self) -> bool {
        self.code == Self::NO_ERROR && (self.truncated || !self.addresses.is_empty())
    }
}
