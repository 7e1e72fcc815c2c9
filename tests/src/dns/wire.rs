//! Messages with one question.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};

use super::Code;
use crate::plan::Family;

const HEADER_LEN: usize = 12;
const CLASS_INTERNET: u8 = 1;
pub const A: u8 = 1;
pub const CNAME: u8 = 5;
pub const PTR: u8 = 12;
pub const AAAA: u8 = 28;

pub struct Message<'a> {
    pub name: String,
    pub record_type: u8,
    /// The header and the question.
    head: &'a [u8],
    records: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (mut labels, mut at) = (Vec::new(), HEADER_LEN);
        while let length @ 1.. = usize::from(*bytes.get(at)?) {
            labels.push(str::from_utf8(bytes.get(at + 1..=at + length)?).ok()?);
            at += 1 + length;
        }
        let (head, records) = bytes.split_at_checked(at + 5)?;
        let name = labels.join(".").to_lowercase();
        Some(Self {
            name,
            record_type: head[at + 2],
            head,
            records,
        })
    }

    /// A reply with those of `addresses` that are of the family that was asked for.
    pub fn reply(&self, code: Code, addresses: &[IpAddr]) -> Vec<u8> {
        self.reply_through(code, None, addresses)
    }

    /// The same, after a record of this type that gives another name.
    pub fn reply_through(
        &self,
        code: Code,
        alias: Option<(u8, &str)>,
        addresses: &[IpAddr],
    ) -> Vec<u8> {
        let asked = vec![0xc0, HEADER_LEN as u8];
        let owner = alias.map_or(asked.clone(), |(_, name)| encoded(name));
        let wanted = addresses
            .iter()
            .filter(|one| record_type(Family::of(**one)) == self.record_type);
        let records = wanted.map(|address| match address {
            IpAddr::V4(address) => (owner.clone(), A, address.octets().to_vec()),
            IpAddr::V6(address) => (owner.clone(), AAAA, address.octets().to_vec()),
        });
        let alias = alias.map(|(kind, name)| (asked, kind, encoded(name)));
        let mut reply = self.head.to_vec();
        reply[2..HEADER_LEN].copy_from_slice(&[0x81, 0x80 | code as u8, 0, 1, 0, 0, 0, 0, 0, 0]);
        for (name, kind, data) in alias.into_iter().chain(records) {
            reply[7] += 1;
            reply.extend(name);
            reply.extend([0, kind, 0, CLASS_INTERNET, 0, 0, 0, 30, 0, data.len() as u8]);
            reply.extend(data);
        }
        reply
    }

    /// A reply with no records, which says that they did not fit.
    pub fn truncated(&self) -> Vec<u8> {
        let mut reply = self.reply(Code::NoError, &[]);
        reply[2] |= 0x02;
        reply
    }

    pub fn has_code(&self, code: Code) -> bool {
        self.head[3] & 0x0f == code as u8
    }

    /// The first address in a message made by [`Self::reply`].
    pub fn address(&self) -> Option<IpAddr> {
        let octets = self
            .records
            .get(12..12 + usize::from(*self.records.get(11)?))?;
        let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
        v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from))
            .ok()
    }
}

pub fn query(name: &str, family: Family) -> Vec<u8> {
    let mut query = fastrand::u16(..).to_be_bytes().to_vec();
    query.extend([1, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
    query.extend(encoded(name));
    query.extend([0, record_type(family), 0, CLASS_INTERNET]);
    query
}

fn encoded(name: &str) -> Vec<u8> {
    let labels = name
        .split('.')
        .map(|label| [&[label.len() as u8], label.as_bytes()].concat());
    labels.flatten().chain([0]).collect()
}

pub fn send_framed(mut stream: &TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat())
}

pub fn receive_framed(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message)?;
    Ok(message)
}

fn record_type(family: Family) -> u8 {
    family.pick(A, AAAA)
}
