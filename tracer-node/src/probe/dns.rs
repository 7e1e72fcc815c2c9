//! Queries, sent as a stub resolver sends them.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use hickory_proto::op;
use hickory_proto::op::{Edns, Message, MessageType, OpCode};
use hickory_proto::rr::{
    Name, RData, {self},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tracer_model::record::{Answer, ProbeId, Query, RecordType, Response};
use tracer_model::text::DnsName;

/// What Go offers. glibc's 1200 is near enough.
const EDNS_ROOM: u16 = 1232;
/// Of a headless Service with thousands of pods, these are enough to keep.
const MAX_ADDRESSES: usize = 256;

pub fn check_name(name: &str) -> Result<()> {
    ensure!(!name.is_empty(), "the name is empty");
    ensure!(
        name.parse::<IpAddr>().is_err(),
        "that is an address; `nettrace service` takes those"
    );
    Name::from_ascii(name).map(drop).map_err(|_| {
        anyhow!("a DNS name is at most 253 characters, in labels of 1 to 63 letters, digits, hyphens or underscores")
    })
}

pub fn reverse_name(address: IpAddr) -> DnsName {
    Name::from(address).to_ascii().into()
}

fn encode(query: &Query) -> io::Result<(u16, Vec<u8>)> {
    let id = query.id.unwrap_or_else(|| fastrand::u16(..));
    let kind = match query.record_type {
        RecordType::A => rr::RecordType::A,
        RecordType::Aaaa => rr::RecordType::AAAA,
        RecordType::Ptr => rr::RecordType::PTR,
    };
    let mut message = Message::new(id, MessageType::Query, OpCode::Query);
    message.metadata.recursion_desired = true;
    if query.edns {
        let mut edns = Edns::new();
        edns.set_max_payload(EDNS_ROOM);
        message.set_edns(edns);
    }
    message.add_query(op::Query::query(
        Name::from_ascii(query.name.as_str()).map_err(io::Error::other)?,
        kind,
    ));
    Ok((id, message.to_vec().map_err(io::Error::other)?))
}

pub(super) fn decode(id: u16, bytes: &[u8], largest_packet: Option<u32>) -> Response {
    const HEADER_LEN: usize = 12;
    // A server may cut a truncated answer in the middle of a record. Only its header is then read.
    let header_alone = || {
        let mut header = bytes.get(..HEADER_LEN)?.to_vec();
        header[4..].fill(0);
        (Message::from_vec(&header).ok()).filter(|message| message.metadata.truncation)
    };
    let message = Message::from_vec(bytes).ok().or_else(header_alone);
    let Some(message) = message.filter(|message| {
        message.metadata.id == id && message.metadata.message_type == MessageType::Response
    }) else {
        return Response::Garbled {
            detail: "what it sent is not an answer to the query".into(),
        };
    };
    let records = || message.answers.iter().map(|record| &record.data);
    let alias = records().rev().find_map(|data| match data {
        RData::CNAME(name) => Some(name.to_ascii()),
        RData::PTR(name) => Some(name.to_ascii()),
        _ => None,
    });
    let mut addresses: Vec<_> = records().filter_map(RData::ip_addr).collect();
    if addresses.len() > MAX_ADDRESSES {
        // The same ones each time, so that two answers can still be compared.
        addresses.sort();
        addresses.truncate(MAX_ADDRESSES);
    }
    Response::Dns(Answer {
        code: message.metadata.response_code.into(),
        alias: alias.map(DnsName::from),
        addresses,
        truncated: message.metadata.truncation,
        largest_packet,
    })
}

/// An ICMP error does not say which query it is about. So after one, the others get a moment to
/// be answered, and then share it.
pub async fn over_udp(
    socket: socket2::Socket,
    queries: Vec<(ProbeId, &Query)>,
    answered: impl Fn(ProbeId, Response),
) {
    const MOMENT: Duration = Duration::from_millis(15);
    let mut waiting = Vec::from_iter(queries.iter().map(|(probe, query)| (*probe, query.id)));
    let exchange = async {
        let (socket, mut error) = (UdpSocket::from_std(socket.into())?, None);
        for (index, (_, query)) in queries.iter().enumerate() {
            let (id, bytes) = encode(query)?;
            waiting[index].1 = Some(id);
            let sent = socket.send(&bytes).await;
            // That may be the error for the query before, in which case this one has not left.
            if index > 0 && sent.is_err() && error.is_none() {
                let _ = socket.send(&bytes).await;
            }
            error = error.or(sent.err());
        }
        let sent = waiting.clone();
        while !waiting.is_empty() {
            let limit = error.as_ref().map_or(Duration::MAX, |_| MOMENT);
            let bytes = match tokio::time::timeout(limit, super::receive(&socket)).await {
                Ok(Ok(bytes)) => bytes,
                Ok(Err(first)) if error.is_none() => {
                    error = Some(first);
                    continue;
                }
                _ => break,
            };
            let is_its = |(_, id): &(_, Option<u16>)| {
                id.is_some_and(|id| bytes.starts_with(&id.to_be_bytes()))
            };
            let index = match waiting.iter().position(is_its) {
                Some(index) => index,
                // A promiscuous bridge has each query answered twice.
                None if sent.iter().any(is_its) => continue,
                None => 0,
            };
            let (probe, id) = waiting.remove(index);
            answered(probe, decode(id.unwrap_or_default(), &bytes, None));
        }
        error.map_or(Ok(()), Err)
    };
    if let Err(error) = exchange.await {
        for (probe, _) in waiting {
            answered(probe, super::failure(&error));
        }
    }
}

pub async fn over_tcp(
    mut stream: TcpStream,
    query: &Query,
    largest_packet: Option<u32>,
) -> io::Result<Response> {
    let (id, bytes) = encode(query)?;
    let exchange = async {
        stream
            .write_all(&[&(bytes.len() as u16).to_be_bytes()[..], &bytes].concat())
            .await?;
        let mut answer = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut answer).await?;
        io::Result::Ok(answer)
    };
    match exchange.await {
        Ok(answer) => Ok(decode(id, &answer, largest_packet)),
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset
            ) =>
        {
            Ok(Response::Garbled {
                detail: "it closed the connection".into(),
            })
        }
        Err(error) => Err(error),
    }
}
