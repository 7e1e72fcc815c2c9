//! One query, sent as a stub resolver sends it.

use std::io;

use anyhow::{Result, anyhow, ensure};
use hickory_proto::op;
use hickory_proto::op::{Message, MessageType, OpCode};
use hickory_proto::rr::{
    Name, {self},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tracer_model::record::{Answer, Query, RecordType, Response};

pub fn check_name(name: &str) -> Result<()> {
    ensure!(!name.is_empty(), "the name is empty");
    ensure!(
        name.parse::<std::net::IpAddr>().is_err(),
        "that is an address; `nettrace service` takes those"
    );
    Name::from_ascii(name).map(drop).map_err(|_| {
        anyhow!("a DNS name is at most 253 characters, in labels of 1 to 63 letters, digits, hyphens or underscores")
    })
}

fn encode(query: &Query) -> io::Result<(u16, Vec<u8>)> {
    let id = query.id.unwrap_or_else(|| fastrand::u16(..));
    let kind = match query.record_type {
        RecordType::A => rr::RecordType::A,
        RecordType::Aaaa => rr::RecordType::AAAA,
    };
    let mut message = Message::new(id, MessageType::Query, OpCode::Query);
    message.metadata.recursion_desired = true;
    message.add_query(op::Query::query(
        Name::from_ascii(query.name.as_str()).map_err(io::Error::other)?,
        kind,
    ));
    Ok((id, message.to_vec().map_err(io::Error::other)?))
}

fn decode(id: u16, bytes: &[u8], largest_packet: Option<u32>) -> Response {
    let message = Message::from_vec(bytes).ok();
    match message.filter(|message| {
        message.metadata.id == id && message.metadata.message_type == MessageType::Response
    }) {
        Some(message) => Response::Dns(Answer {
            code: message.metadata.response_code.into(),
            addresses: message
                .answers
                .iter()
                .filter_map(|record| record.data.ip_addr())
                .collect(),
            truncated: message.metadata.truncation,
            largest_packet,
        }),
        None => Response::Garbled {
            detail: "what it sent is not an answer to the query".into(),
        },
    }
}

pub async fn over_udp(socket: &UdpSocket, query: &Query) -> io::Result<Response> {
    let (id, bytes) = encode(query)?;
    socket.send(&bytes).await?;
    Ok(decode(id, &super::receive(socket).await?, None))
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
