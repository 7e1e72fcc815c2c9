//! Decodes the kernel's trace reports.
//!
//! Only the first report of a packet's run through a base chain has its headers, and only that one
//! is sure to come from the base chain. Later ones are tied to it by an id, which the kernel
//! derives from the buffer's address and so reuses.

use std::collections::HashMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tracer_model::net::{Family, Protocol};
use tracer_model::netfilter::Verdict;

use crate::netfilter::nft::OWN_TABLE_PREFIX;
use crate::netfilter::nft::uapi::trace;
use crate::netfilter::verdict::verdict_from_code;
use crate::netfilter::wire::{Attributes, VERDICT_CODE, family_of};

/// A CPU has one run open at a time, so only lost reports can fill this.
const MAX_OPEN_RUNS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TraceMessage {
    pub family: Family,
    pub table: String,
    pub base_chain: String,
    /// `None` for the base chain's policy.
    pub handle: Option<u64>,
    pub verdict: Verdict,
    /// The network header and up to 20 bytes after it, as the packet entered the base chain.
    #[serde(with = "byte_list")]
    pub headers: Bytes,
}

#[derive(Default)]
pub struct Runs {
    /// The latest report of each run that has no final verdict yet.
    open: HashMap<u32, TraceMessage>,
    has_gap: bool,
}

impl Runs {
    pub fn follow(&mut self, payload: &[u8]) -> Option<TraceMessage> {
        let report = Attributes::of_message(payload);
        let (family, id) = (family_of(payload)?, report.number(trace::ID)?);
        let table = report
            .string(trace::TABLE)
            .filter(|table| !table.starts_with(OWN_TABLE_PREFIX))?;
        let earlier = self.open.remove(&id);
        let (base_chain, headers) = match headers(report) {
            Some(headers) => (report.string(trace::CHAIN)?, headers),
            None => earlier
                .filter(|run| run.family == family && run.table == table)
                .map(|run| (run.base_chain, run.headers))?,
        };
        let is_policy = report.number(trace::TYPE)? == trace::OF_POLICY;
        let code = if is_policy {
            report.number(trace::POLICY)
        } else {
            report.nested(trace::VERDICT).number(VERDICT_CODE)
        };
        let handle = report.long(trace::HANDLE).filter(|_| !is_policy);
        let message = TraceMessage {
            family,
            table,
            base_chain,
            handle,
            verdict: verdict_from_code(code? as i32),
            headers,
        };
        if matches!(
            message.verdict,
            Verdict::Jump | Verdict::Goto | Verdict::Return | Verdict::Continue
        ) {
            if self.open.len() >= MAX_OPEN_RUNS {
                self.open.clear();
            }
            self.open.insert(id, message.clone());
        }
        (is_policy || handle.is_some()).then_some(message)
    }

    /// The kernel announces a loss at once, but the gap lies after all that is queued.
    pub fn expect_gap(&mut self) {
        self.has_gap = true;
    }

    /// A run left open across a gap would lend its headers to another packet with the same id.
    pub fn caught_up(&mut self) {
        if std::mem::take(&mut self.has_gap) {
            self.open.clear();
        }
    }
}

fn headers(report: Attributes) -> Option<Bytes> {
    let mut headers = report.bytes(trace::NETWORK_HEADER)?.to_vec();
    // The kernel cuts the network header at 40 bytes, and the transport header must not slide up.
    let is_whole = match headers[..] {
        [first, ..] if first >> 4 == 4 => headers.len() == usize::from(first & 0xf) * 4,
        [_, _, _, _, _, _, next_header, ..] => Protocol::from_number(next_header).is_some(),
        _ => false,
    };
    if is_whole {
        headers.extend(report.bytes(trace::TRANSPORT_HEADER).unwrap_or_default());
    }
    Some(headers.into())
}

mod byte_list {
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(bytes.iter())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        Vec::deserialize(deserializer).map(Bytes::from)
    }
}
