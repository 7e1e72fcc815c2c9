//! Messages with one question and at most one address.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};

use super::Code;
use crate::plan::Family;

const HEADER_LEN: usize = 12;
const CLASS_INTERNET: u8 = 1;

pub struct Message<'a> {
    pub name: String,
    record_type: u8,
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

    /// A reply with whichever of `addresses` is of the family that was asked for.
    pub fn reply(&self, code: Code, addresses: &[IpAddr]) -> Vec<u8> {
        let wanted = |address: &&IpAddr| record_type(Family::of(**address)) == self.record_type;
        let address = addresses.iter().find(wanted);
        let mut reply = self.head.to_vec();
        let answers = u8::from(address.is_some());
        reply[2..HEADER_LEN].copy_from_slice(&[
            0x81,
            0x80 | code as u8,
            0,
            1,
            0,
            answers,
            0,
            0,
            0,
            0,
        ]);
        let octets = match address {
            Some(IpAddr::V4(address)) => address.octets().to_vec(),
            Some(IpAddr::V6(address)) => address.octets().to_vec(),
            None => return reply,
        };
        let (name_pointer, ttl) = ([0xc0, HEADER_LEN as u8], 30u32);
        reply.extend(name_pointer);
        reply.extend([0, self.record_type, 0, CLASS_INTERNET]);
        reply.extend(ttl.to_be_bytes());
        reply.extend([0, octets.len() as u8]);
        reply.extend(octets);
        reply
    }

    pub fn has_code(&self, code: Code) -> bool {
        self.head[3] & 0x0f == code as u8
    }

    /// The address in a message made by [`Self::reply`].
    pub fn address(&self) -> Option<IpAddr> {
        let octets = self.records.get(12..)?;
        let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
        v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from))
            .ok()
    }
}

pub fn query(name: &str, family: Family) -> Vec<u8> {
    let mut query = fastrand::u16(..).to_be_bytes().to_vec();
    query.extend([1, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
    for label in name.split('.') {
        query.push(label.len() as u8);
        query.extend(label.bytes());
    }
    query.extend([0, 0, record_type(family), 0, CLASS_INTERNET]);
    query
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
    family.pick(1, 28)
}
