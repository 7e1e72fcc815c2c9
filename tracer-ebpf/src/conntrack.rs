//! Reads the conntrack entry that a packet carries.

use tracer_common::event::Conntrack;
use tracer_common::filter::Endpoint;
use tracer_common::layout::ABSENT;

use crate::kernel::{Address, Fields, Skb, layout};

pub const ANY_NAT: u32 = Conntrack::SOURCE_NAT | Conntrack::DESTINATION_NAT;
const STATE_BITS: u64 = 7;
const AF_INET6: u16 = 10;

#[derive(Clone, Copy)]
pub struct Entry(pub u64);

impl Entry {
    #[inline(always)]
    pub fn of(skb: Skb) -> Self {
        Self(skb.nfct())
    }

    /// As in [`Conntrack::info`].
    #[inline(always)]
    pub fn info(self) -> u32 {
        if self.0 == 0 {
            0
        } else {
            (self.0 & STATE_BITS) as u32 + 1
        }
    }

    #[inline(always)]
    fn address(self) -> Address {
        Address(self.0 & !STATE_BITS)
    }

    #[inline(always)]
    pub fn status(self) -> u32 {
        match layout!(ct_status) {
            ABSENT => 0,
            _ if self.address().is_null() => 0,
            offset => self.address().read(offset),
        }
    }

    #[inline(always)]
    pub fn original(self) -> Tuple {
        Tuple(self.address().plus(layout!(ct_original)))
    }

    /// Tests the protocol and both ports before NAT, in network order. Without NAT it may not.
    #[inline(always)]
    pub fn had_ports(self, test: impl Fn(u8, u16, u16) -> bool) -> bool {
        if self.address().is_null() {
            return false;
        }
        let tuple = self.original().0;
        match self.address().plus(layout!(ct_status)).cast() {
            Some(status) if status.field::<u32>(0) & ANY_NAT == 0 => false,
            Some(_) => tuple.cast().is_some_and(|tuple| has_ports(tuple, test)),
            // Reading the status first would cost as much again.
            None => tuple.with_copy::<5, _>(
                #[inline(always)]
                |copy| has_ports(copy, test),
            ),
        }
    }

    #[inline(always)]
    pub fn reply(self) -> Tuple {
        Tuple(self.address().plus(layout!(ct_reply)))
    }

    #[inline(always)]
    pub fn copy_to(self, copy: &mut Conntrack) {
        copy.info = self.info();
        copy.status = self.status();
        if copy.status & ANY_NAT != 0 {
            self.original().read_source(&mut copy.original[0]);
            self.original().read_destination(&mut copy.original[1]);
            self.reply().read_source(&mut copy.reply[0]);
            self.reply().read_destination(&mut copy.reply[1]);
        }
    }
}

#[inline(always)]
fn has_ports(tuple: impl Fields, test: impl Fn(u8, u16, u16) -> bool) -> bool {
    test(
        tuple.field(layout!(tuple_protocol)),
        tuple.field(layout!(tuple_source_port)),
        tuple.field(layout!(tuple_destination_port)),
    )
}

#[derive(Clone, Copy)]
pub struct Tuple(Address);

impl Tuple {
    #[inline(always)]
    pub fn source_port(self) -> u16 {
        u16::from_be(self.0.read(layout!(tuple_source_port)))
    }

    #[inline(always)]
    pub fn destination_port(self) -> u16 {
        u16::from_be(self.0.read(layout!(tuple_destination_port)))
    }

    #[inline(always)]
    pub fn read_source(self, endpoint: &mut Endpoint) {
        self.read(0, layout!(tuple_source_port), endpoint);
    }

    #[inline(always)]
    pub fn read_destination(self, endpoint: &mut Endpoint) {
        self.read(
            layout!(tuple_destination),
            layout!(tuple_destination_port),
            endpoint,
        );
    }

    #[inline(never)]
    fn read(self, address: u32, port: u32, endpoint: &mut Endpoint) {
        endpoint.address = self.0.read(address);
        endpoint.port = u16::from_be(self.0.read(port));
        endpoint.protocol = self.0.read(layout!(tuple_protocol));
        // Arithmetic, because each branch here would double the verifier's work.
        endpoint.version = 4 + (self.0.read::<u16>(layout!(tuple_version)) / AF_INET6 * 2) as u8;
    }
}
