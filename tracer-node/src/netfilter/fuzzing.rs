//! The decoders of all but rules, on the fuzzer's input. `recording` has those of rules.

use super::nft::uapi::message::TRACE;
use super::trace::messages::Runs;
use super::wire::Attributes;
use super::{conntrack, ipset};
use crate::platform::Message;

const CONNTRACK_ENTRY: u16 = 0x100;
const IPSET_LIST: u16 = 0x607;

pub fn messages(messages: &[Message]) {
    let (mut runs, mut set) = (Runs::default(), Vec::new());
    for Message { kind, payload, .. } in messages {
        match *kind {
            CONNTRACK_ENTRY => _ = conntrack::udp_pin(payload),
            IPSET_LIST => set.push(Attributes::of_message(payload)),
            TRACE => _ = runs.follow(payload),
            _ => {}
        }
    }
    ipset::decode(&set);
}

pub fn ipvs(text: &str) {
    let lines = || text.lines().map(String::from);
    super::ipvs::parse(lines(), lines());
}
