//! Who a flow is between, and whether the operator's filter wants it.

use tracer_common::filter::Endpoint;
use tracer_common::watch::{MAX_STEPS, Step};

use super::{client_of, setting};
use crate::conntrack::{ANY_NAT, Entry};
use crate::headers::Ends;
use crate::kernel::blur;

/// In the order of [`Step::party`].
pub struct Parties([Endpoint; 3]);

impl Parties {
    pub const NOBODY: Self = Self([Ends::EMPTY.source; 3]);
    #[inline(always)]
    pub fn between(client: Endpoint, server: Endpoint) -> Self {
        Self([client, server, server])
    }

    /// In place, since the stack has no room for a copy.
    #[inline(always)]
    pub fn read(&mut self, ends: &Ends, entry: Entry, is_reply: bool) {
        let [client, dialled, backend] = &mut self.0;
        if ends.inner_offset == 0 && entry.status() & ANY_NAT != 0 {
            entry.original().read_source(client);
            entry.original().read_destination(dialled);
            entry.reply().read_source(backend);
        } else {
            *client = *client_of(ends, is_reply);
            *dialled = *client_of(ends, !is_reply);
            *backend = *dialled;
        }
        blur(&mut self.0);
    }

    #[inline(always)]
    pub fn client(&self) -> &Endpoint {
        &self.0[0]
    }

    #[inline(always)]
    pub fn dialled(&self) -> &Endpoint {
        &self.0[1]
    }

    /// The steps are constants, so the verifier follows just their ways.
    #[inline(never)]
    pub fn pass_the_filter(&self, is_watched: &bool) -> bool {
        let mut next = setting!(first_step);
        while usize::from(next) < MAX_STEPS {
            let at = usize::from(next);
            let party = match setting!(steps[at].party) {
                Step::CLIENT => &self.0[0],
                Step::DIALLED => &self.0[1],
                _ => &self.0[2],
            };
            let differs_in = |word: usize| {
                (party.address[word] & setting!(steps[at].mask[word]))
                    ^ setting!(steps[at].network[word])
            };
            let number = setting!(steps[at].number);
            let holds = match setting!(steps[at].test) {
                Step::PROTOCOL => u16::from(party.protocol) == number,
                Step::PORT => party.port == number,
                Step::NETWORK => {
                    let version = u32::from(u16::from(party.version) ^ number);
                    version | differs_in(0) | differs_in(1) | differs_in(2) | differs_in(3) == 0
                }
                _ => *is_watched,
            };
            next = if holds {
                setting!(steps[at].if_true)
            } else {
                setting!(steps[at].if_false)
            };
        }
        next == Step::ACCEPT
    }
}
