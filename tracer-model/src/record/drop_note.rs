//! Cilium's own account of a drop, which it leaves in the packet for its monitor.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{Phrase, Redact, Text, text};

/// It means something only where a program of Cilium's dropped the packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Redact)]
pub struct DropNote {
    /// Cilium's drop code.
    pub code: u8,
    pub source_identity: u32,
    pub destination_identity: u32,
    /// The receiver's program dropped it.
    pub at_ingress: bool,
}

/// The codes are those of bpf/lib/drop_reasons.h@111fe8bf, and they are part of Hubble's API.
impl DropNote {
    pub const NOT_ALLOWED: u8 = 133;
    pub const MISSED_TAIL_CALL: u8 = 140;
    pub const UNROUTABLE: u8 = 151;
    pub const CONNTRACK_FULL: u8 = 155;
    pub const NO_BACKEND: u8 = 158;
    pub const DENIED: u8 = 181;
    pub const ENDPOINT_NOT_READY: u8 = 203;
    const LOWEST_CODE: u8 = 130;

    /// From the five words of `cb`, as bpf/lib/drop.h fills them. At 01ba1fb7 the code is negative.
    /// At 25972d8e it is the low byte, and the last word has a file and a line above the verdict.
    pub fn from_words(words: [u32; 5]) -> Option<Self> {
        const TC_ACT_SHOT: u8 = 2;
        let [
            source_identity,
            destination_identity,
            reason,
            receiver,
            verdict,
        ] = words;
        let code = match u16::try_from(reason) {
            Ok(with_detail) => with_detail as u8,
            Err(_) => u8::try_from(reason.wrapping_neg()).ok()?,
        };
        let is_plausible = verdict as u8 == TC_ACT_SHOT
            && code >= Self::LOWEST_CODE
            && u16::try_from(receiver).is_ok();
        is_plausible.then_some(Self {
            code,
            source_identity,
            destination_identity,
            at_ingress: receiver != 0,
        })
    }

    fn meaning(self) -> Option<&'static str> {
        Some(match self.code {
            132 => "the source address is not the pod's own",
            Self::NOT_ALLOWED => "no policy allows it",
            134 | 135 => "the packet is malformed",
            136 => "it is too large, and may not be fragmented",
            137 | 139 | 142 => "the protocol is not supported",
            Self::MISSED_TAIL_CALL => "one of its programs is missing",
            147 => "the tunnel gave no key",
            Self::UNROUTABLE => "the address is stale, or has no route",
            Self::CONNTRACK_FULL => "its conntrack map took no new entry",
            157 | 175 => "the fragment cannot be tracked",
            Self::NO_BACKEND => "the Service has no backend",
            160 => "it knows no tunnel to the address",
            162 => "the pod is over its bandwidth limit",
            167 => "masquerading found no free port",
            169 => "the node has no route or neighbour for it",
            170 => "pods may not send tunnel packets",
            171 => "the sender's identity is not valid",
            174 => "a ClusterIP is not served to clients outside the cluster",
            177 => "the source is not in the Service's loadBalancerSourceRanges",
            178 | 179 => "its proxy could not be reached",
            Self::DENIED => "a policy denies it",
            182 => "its VLAN is not let through",
            189 => "a policy asks for authentication",
            194 | 204 => "no egress gateway is available",
            195 => "it would have left unencrypted",
            196 => "its TTL ran out",
            197 => "it has no record of the other node",
            198 => "it was over a rate limit",
            202 => "the node's own programs are not ready",
            Self::ENDPOINT_NOT_READY => "the pod's programs are not ready",
            _ => return None,
        })
    }
}

impl Phrase for DropNote {
    fn add_to(&self, text: &mut Text) {
        let meaning = self.meaning().map(|meaning| text!(": {meaning}"));
        text!("drop code {}{meaning}", self.code).add_to(text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(words: [u32; 5]) -> Option<u8> {
        DropNote::from_words(words).map(|note| note.code)
    }

    #[test]
    fn reads_the_code_in_each_of_its_forms() {
        assert_eq!(code([7, 2, -133i32 as u32, 0, 2]), Some(133));
        assert_eq!(code([7, 2, 181, 9, 2 | 1 << 8 | 1300 << 16]), Some(181));
        assert_eq!(code([7, 2, 155 | 0xf4 << 8, 0, 2]), Some(155));
    }

    #[test]
    fn words_that_were_left_for_another_purpose_are_no_note() {
        assert_eq!(code([0; 5]), None);
        assert_eq!(code([7, 2, 133, 0, 0]), None);
        assert_eq!(code([7, 2, 53, 0, 2]), None);
        assert_eq!(code([7, 2, 0x0a00_0185, 0, 2]), None);
        assert_eq!(code([7, 2, 133, 0xffff_8880, 2]), None);
    }
}
