//! A watch of everything, which must cost a flow that works next to nothing.
//!
//! User space is sent a flow's opening, which has its journey and its latency, and after that only
//! trouble: a drop, a reset, or a segment that had to be sent again. All else ends in the glance.

mod admission;
mod datagrams;
pub mod glance;
pub mod parties;
pub mod segments;

use core::mem::MaybeUninit;

use tracer_common::event::{Conntrack, point};
use tracer_common::filter::{Endpoint, Flow, namespace};
use tracer_common::watch::Watch;

pub use admission::admit;
use parties::Parties;

use crate::conntrack::Entry;
use crate::filter::{Followed, flow_of, follow, learn_from_nat};
use crate::headers::{Ends, TCP, UDP};
use crate::kernel::blur;
use crate::maps::FLOWS;

/// Filled in by the loader.
#[unsafe(no_mangle)]
static WATCH: MaybeUninit<Watch> = MaybeUninit::zeroed();

/// One field of [`WATCH`].
macro_rules! setting {
    ($($field:tt)+) => {{
        let watch = $crate::watch::WATCH.as_ptr();
        // SAFETY: the static is initialised; the volatile read stops the compiler assuming zero.
        unsafe { core::ptr::read_volatile(&raw const (*watch).$($field)+) }
    }};
}
use setting;

const DNS_PORT: u16 = 53;

/// One packet, at a point in one of this node's namespaces.
pub struct Sighting<'a> {
    pub ends: &'a Ends,
    pub entry: Entry,
    pub netns: u32,
    /// The namespace's flags, or zero if it is not known which that is.
    pub place: u32,
    pub point: u8,
    pub is_made_here: bool,
}

#[inline(always)]
pub fn is_on() -> bool {
    setting!(connections) != 0
}

#[inline(always)]
pub fn has_datagrams() -> bool {
    setting!(datagrams) != 0
}

#[inline(always)]
pub fn expects_conntrack() -> bool {
    setting!(expects_conntrack) != 0
}

/// Any other packet is followed by its target, as in other watches.
#[inline(always)]
pub fn takes(ends: &Ends) -> bool {
    is_on() && (ends.source.protocol == TCP || has_datagrams())
}

/// What to do about a packet. It is one byte, which [`followed`] hides from the verifier, so that
/// all that comes after is checked once and not for each way of deciding.
#[derive(Clone, Copy)]
pub struct Verdict(u8);

impl Verdict {
    const IGNORE: Self = Self(0);
    const REPORT: u8 = 1;
    const REPLY: u8 = 2;
    const DNS: u8 = 4;
    const UNDER_WAY: u8 = 8;
    /// Its client is to be followed, if the filter and its source's share allow that.
    const OPENS: u8 = 16;
    /// With that, it takes from the share even if its client is followed already.
    const IS_ONE_MORE: u8 = 32;
    const TROUBLE: u8 = 64;
    const MARKS: u8 = 128;

    #[inline(always)]
    fn report(is_reply: bool) -> Self {
        Self(Self::REPORT).with(Self::REPLY, is_reply)
    }

    #[inline(always)]
    fn with(self, flags: u8, are_set: bool) -> Self {
        Self(self.0 | (u8::from(are_set) * flags))
    }

    #[inline(always)]
    fn has(self, flag: u8) -> bool {
        self.0 & flag != 0
    }
}

#[inline(always)]
pub fn followed(seen: &Sighting) -> Option<Followed> {
    let ends = seen.ends;
    let mut verdict = match ends.source.protocol {
        UDP if ends.is_quoted && !datagrams::takes_an_error(ends) => return None,
        TCP | UDP if ends.is_quoted => of_an_error(ends),
        TCP => segments::judge(seen),
        UDP => datagrams::judge(seen),
        _ => return None,
    };
    blur(&mut verdict);
    if !verdict.has(Verdict::REPORT) {
        return None;
    }
    if verdict.has(Verdict::OPENS) && !seen.open(verdict) {
        if ends.source.protocol == UDP {
            datagrams::settle(ends);
        }
        return None;
    }
    blur(&mut verdict);
    if verdict.has(Verdict::MARKS) {
        segments::mark(ends.sequence, verdict.has(Verdict::REPLY));
    }
    if ends.inner_offset == 0 && !ends.is_quoted {
        learn_from_nat(seen.entry, false, seen.point);
    }
    let is_reply = verdict.has(Verdict::REPLY);
    let is_a_segment = ends.source.protocol == TCP;
    let flow = match flow_of(client_of(ends, is_reply != ends.is_quoted)) {
        Some(flow) => flow,
        // A marked segment is known without one.
        None if is_a_segment && seen.place != 0 && verdict.has(Verdict::UNDER_WAY) => unfiled(),
        None => return None,
    };
    Some(Followed {
        flow,
        is_reply,
        is_dns: verdict.has(Verdict::DNS),
        is_under_way: verdict.has(Verdict::UNDER_WAY) && !is_a_segment,
    })
}

/// An error about a request travels as a reply.
#[inline(always)]
fn of_an_error(quoted: &Ends) -> Verdict {
    Verdict::report(flow_of(&quoted.source).is_some())
}

#[inline(always)]
fn client_of(ends: &Ends, is_reply: bool) -> &Endpoint {
    if is_reply {
        &ends.destination
    } else {
        &ends.source
    }
}

#[inline(always)]
fn unfiled() -> &'static mut Flow {
    static mut UNFILED: Flow = Flow {
        flags: 0,
        ticket: 0,
        received_in: [0; 2],
    };
    let flow = &raw mut UNFILED;
    // SAFETY: only `received_in` is written, and that is not read where the namespace is known.
    unsafe { &mut *flow }
}

impl Sighting<'_> {
    /// In its server's pod, a request no longer shows whom it was sent to.
    #[inline(always)]
    fn may_open(&self) -> bool {
        (self.is_made_here || self.place & namespace::NODE != 0) && self.point != point::FUNCTION
    }

    /// Returns whether its client is now followed.
    #[inline(never)]
    fn open(&self, verdict: Verdict) -> bool {
        let mut parties = Parties::NOBODY;
        parties.read(self.ends, self.entry, verdict.has(Verdict::REPLY));
        let client = parties.client();
        let is_in_a_pod = self.place & namespace::NODE == 0;
        let mut facts = [
            flow_of(client).is_some(),
            self.is_made_here && !verdict.has(Verdict::REPLY),
            self.place & namespace::WATCHED != 0 && (self.is_made_here || is_in_a_pod),
        ];
        blur(&mut facts);
        let [is_known, is_at_its_start, is_watched] = &facts;
        // Further on, the address that passed the filter may have been translated away.
        if (*is_at_its_start || !is_known) && !parties.pass_the_filter(is_watched) {
            if client.protocol == TCP {
                let _ = FLOWS.remove(client);
            }
            return false;
        }
        let dns_flag = u32::from(parties.dialled().port == DNS_PORT) * Flow::DNS;
        if !is_known || verdict.has(Verdict::IS_ONE_MORE) {
            let is_trouble = verdict.has(Verdict::TROUBLE);
            let source = if self.is_made_here || is_trouble {
                self.netns
            } else {
                0
            };
            let Some(flags) = admit(&parties, source, is_trouble) else {
                return false;
            };
            follow(
                client,
                flags.get() | dns_flag,
                client.port.into(),
                self.point,
            );
        }
        if *is_at_its_start {
            set_dns_flag(client, dns_flag);
        }
        true
    }

    /// For a flow whose opening was not seen. Conntrack may have seen it; failing that, a client's
    /// port is nearly always the higher one.
    #[inline(always)]
    fn seems_a_reply(&self) -> bool {
        let (source, destination) = (&self.ends.source, &self.ends.destination);
        match self.entry.info() {
            Conntrack::ESTABLISHED if self.ends.inner_offset == 0 => false,
            Conntrack::ESTABLISHED_REPLY if self.ends.inner_offset == 0 => true,
            _ => match (flow_of(source).is_some(), flow_of(destination).is_some()) {
                (is_request, is_reply) if is_request != is_reply => is_reply,
                _ => source.port < destination.port,
            },
        }
    }
}

/// Its port may have been another socket's.
#[inline(never)]
fn set_dns_flag(client: &Endpoint, flag: u32) {
    if let Some(flow) = flow_of(client) {
        flow.flags = (flow.flags & !Flow::DNS) | flag;
    }
}

/// About a quarter of a second is one tick. Reading the clock would cost as much as the look-up.
#[inline(always)]
fn tick() -> u32 {
    // SAFETY: the helper has no preconditions.
    let jiffies = unsafe { aya_ebpf::helpers::generated::bpf_jiffies64() };
    (jiffies >> (setting!(tick_bits) & 31)) as u32
}
