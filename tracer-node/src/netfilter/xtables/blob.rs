//! Bounds-checked reads from a C structure in the kernel's byte order.

use std::net::IpAddr;

use tracer_model::net::address_from;
use tracer_model::netfilter::Pattern;

use crate::platform::c_string;

#[derive(Clone, Copy)]
pub struct Blob<'a>(pub &'a [u8]);

impl<'a> Blob<'a> {
    pub fn bytes(self, offset: usize, len: usize) -> Option<&'a [u8]> {
        self.0.get(offset..)?.get(..len)
    }

    fn array<const LEN: usize>(self, offset: usize) -> Option<[u8; LEN]> {
        self.0.get(offset..)?.first_chunk().copied()
    }

    pub fn u8(self, offset: usize) -> Option<u32> {
        self.0.get(offset).copied().map(u32::from)
    }

    pub fn u16(self, offset: usize) -> Option<u32> {
        self.array(offset).map(u16::from_ne_bytes).map(u32::from)
    }

    pub fn u32(self, offset: usize) -> Option<u32> {
        self.array(offset).map(u32::from_ne_bytes)
    }

    pub fn u64(self, offset: usize) -> Option<u64> {
        self.array(offset).map(u64::from_ne_bytes)
    }

    /// A port in network order.
    pub fn port(self, offset: usize) -> Option<u16> {
        self.array(offset).map(u16::from_be_bytes)
    }

    pub fn address(self, offset: usize, len: usize) -> Option<IpAddr> {
        address_from(self.bytes(offset, len)?)
    }

    pub fn string(self, offset: usize, len: usize) -> Option<String> {
        self.bytes(offset, len).map(c_string)
    }

    /// An interface name, which is a prefix unless its mask covers the closing NUL.
    pub fn interface(self, offset: usize, mask_offset: usize) -> Option<Pattern> {
        let name = self.string(offset, libc::IFNAMSIZ)?;
        let mask = self.bytes(mask_offset, libc::IFNAMSIZ)?;
        let covered = mask.iter().take_while(|byte| **byte != 0).count();
        Some(if covered > name.len() {
            Pattern::Name(name.into())
        } else {
            Pattern::NamePrefix(name.get(..covered)?.into())
        })
    }
}
