//! What is kept of a DNS message: its id, its question and its response code.

use std::cell::RefCell;
use std::sync::Arc;

use bytes::Buf;
use hickory_proto::op::Query;
use hickory_proto::rr::DNSClass;
use hickory_proto::serialize::binary::{BinDecodable, BinDecoder};

use crate::text::{DnsName, Redact, Term, Text, text};

const HEADER_LEN: usize = 12;
const TRUNCATED: u16 = 0x0200;

type NameAndType = Arc<(DnsName, Term)>;

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct DnsSummary {
    pub id: u16,
    /// `None` in a query.
    pub code: Option<u16>,
    /// `None` if the copy ended first.
    pub question: Option<NameAndType>,
    /// No resolver sends the like: it only has DNS's port, or asks the server about itself.
    pub is_odd: bool,
    /// A reply that was truncated to no records at all, so its client has to ask over TCP.
    pub is_emptied: bool,
}

impl DnsSummary {
    pub(super) fn parse(payload: &[u8]) -> Option<Self> {
        let mut header = payload.get(..HEADER_LEN)?;
        let (id, flags, questions) = (header.get_u16(), header.get_u16(), header.get_u16());
        let (is_reply, opcode, answers) =
            (flags & 0x8000 != 0, flags >> 11 & 0xf, header.get_u16());
        let (question, class) = (questions > 0)
            .then(|| question_in(payload))
            .flatten()
            .unzip();
        let is_ordinary = (opcode, questions, answers) == (0, 1, 0)
            && class.is_none_or(|class| class == DNSClass::IN);
        Some(Self {
            id,
            code: is_reply.then_some(flags & 0xf),
            question,
            is_odd: !is_reply && !is_ordinary,
            is_emptied: is_reply && flags & TRUNCATED != 0 && answers == 0,
        })
    }
}

/// Each hop of a query and of its reply repeats the question, so they share one reading of it.
fn question_in(payload: &[u8]) -> Option<(NameAndType, DNSClass)> {
    thread_local! {
        static LATEST: RefCell<(Vec<u8>, NameAndType)> = RefCell::default();
    }
    LATEST.with_borrow_mut(|(bytes, question)| {
        if bytes.is_empty() || !payload.get(HEADER_LEN..)?.starts_with(bytes) {
            let mut decoder = BinDecoder::new(payload);
            decoder.read_slice(HEADER_LEN).ok()?;
            let query = Query::read(&mut decoder).ok()?;
            payload[HEADER_LEN..decoder.index()].clone_into(bytes);
            *question = Arc::new((
                query.name.to_ascii().into(),
                query.query_type.to_string().into(),
            ));
        }
        let class = u16::from_be_bytes(*bytes.last_chunk()?);
        Some((question.clone(), class.into()))
    })
}

pub fn response_code_name(code: u16) -> Text {
    let names = [
        "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED",
    ];
    names
        .get(usize::from(code))
        .map_or_else(|| text!("RCODE{code}"), |name| text!("{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_resolvers_query_is_ordinary() {
        let is_odd = |message: &[u8]| DnsSummary::parse(message).unwrap().is_odd;
        let header = b"\0\x07\x01\x20\0\x01\0\0\0\0\0\x01";
        assert!(!is_odd(&[header, &b"\x01a\0\0\x01\0\x01"[..]].concat()));
        assert!(!is_odd(&[header, &b"\x09cut sh"[..]].concat()));
        assert!(is_odd(
            &[header, &b"\x07version\x04bind\0\0\x10\0\x03"[..]].concat()
        ));
        assert!(is_odd(&[0; 12]));
        assert!(is_odd(b"GET / HTTP/1.0\r\n\r\n"));
    }

    #[test]
    fn each_message_gets_its_own_question() {
        let messages: [(&[u8], _); 5] = [
            (b"\x01a\0\0\x01\0\x01", Some("a. A")),
            (b"\x01a\0\0\x01\0\x01 and an answer", Some("a. A")),
            (b"\x01a\0\0\x1c\0\x01", Some("a. AAAA")),
            (b"\x01a\0\0\x1c", None),
            (b"\x01a\x01b\0\0\x1c\0\x01", Some("a.b. AAAA")),
        ];
        for (rest, expected) in messages {
            let message = [&[0, 7, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0], rest].concat();
            let question = DnsSummary::parse(&message).unwrap().question;
            let text = question.map(|found| format!("{} {}", found.0, found.1));
            assert_eq!(text.as_deref(), expected);
        }
    }
}
