//! What is kept of a DNS message: its id, its question and its response code.

use std::cell::RefCell;
use std::sync::Arc;

use bytes::Buf;
use hickory_proto::op::Query;
use hickory_proto::serialize::binary::{BinDecodable, BinDecoder};
use serde::{Deserialize, Serialize};

const HEADER_LEN: usize = 12;

type NameAndType = Arc<(String, String)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DnsSummary {
    pub id: u16,
    /// `None` in a query.
    pub code: Option<u16>,
    /// `None` if the copy ended first.
    pub question: Option<NameAndType>,
}

impl DnsSummary {
    pub(super) fn parse(payload: &[u8]) -> Option<Self> {
        let mut header = payload.get(..HEADER_LEN)?;
        let (id, flags, questions) = (header.get_u16(), header.get_u16(), header.get_u16());
        Some(Self {
            id,
            code: (flags & 0x8000 != 0).then_some(flags & 0xf),
            question: (questions > 0).then(|| question_in(payload)).flatten(),
        })
    }
}

/// Each hop of a query and of its reply repeats the question, so they share one reading of it.
fn question_in(payload: &[u8]) -> Option<NameAndType> {
    thread_local! {
        static LATEST: RefCell<(Vec<u8>, NameAndType)> = RefCell::default();
    }
    LATEST.with_borrow_mut(|(bytes, question)| {
        if bytes.is_empty() || !payload.get(HEADER_LEN..)?.starts_with(bytes) {
            let mut decoder = BinDecoder::new(payload);
            decoder.read_slice(HEADER_LEN).ok()?;
            let query = Query::read(&mut decoder).ok()?;
            payload[HEADER_LEN..decoder.index()].clone_into(bytes);
            *question = Arc::new((query.name.to_ascii(), query.query_type.to_string()));
        }
        Some(question.clone())
    })
}

pub fn response_code_name(code: u16) -> String {
    let names = [
        "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED",
    ];
    names
        .get(usize::from(code))
        .map_or_else(|| format!("RCODE{code}"), |name| (*name).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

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
