//! Blocking netlink requests. A connection stays in the namespace of the thread that opened it.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use bytes::{BufMut, Bytes};
use netlink_packet_core::{
    NLA_TYPE_MASK, NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR,
    NetlinkBuffer,
};

use crate::platform::{NetlinkSocket, open_netlink};

const HEADER_LEN: usize = 16;
/// The kernel never makes a larger datagram unless one message needs it.
const DATAGRAM_LEN: usize = 64 * 1024;
const DUMP_ATTEMPTS: usize = 4;

pub struct Message {
    pub kind: u16,
    pub flags: u16,
    pub payload: Bytes,
}

impl Message {
    /// The outcome that this message reports, if it ends a request.
    pub fn outcome(&self) -> Option<io::Result<()>> {
        matches!(self.kind, NLMSG_DONE | NLMSG_ERROR).then(|| {
            match self
                .payload
                .first_chunk()
                .map_or(0, |code| i32::from_ne_bytes(*code))
            {
                code if code < 0 => Err(io::Error::from_raw_os_error(code.saturating_neg())),
                _ => Ok(()),
            }
        })
    }
}

pub struct Connection {
    socket: NetlinkSocket,
}

impl Connection {
    pub fn open(protocol: isize) -> io::Result<Self> {
        open_netlink(protocol).map(|socket| Self { socket })
    }

    pub fn socket(&self) -> &NetlinkSocket {
        &self.socket
    }

    /// Lists a kernel table, starting again if it changes meanwhile.
    pub fn dump(&self, kind: u16, payload: &[u8]) -> io::Result<Vec<Message>> {
        for _ in 0..DUMP_ATTEMPTS {
            let messages = self.exchange(kind, NLM_F_DUMP, payload)?;
            if messages
                .iter()
                .all(|message| message.flags & NLM_F_DUMP_INTR == 0)
            {
                return Ok(messages);
            }
        }
        Err(io::Error::other("it kept changing while being read"))
    }

    pub fn request(&self, kind: u16, payload: &[u8]) -> io::Result<Vec<Message>> {
        self.exchange(kind, NLM_F_ACK, payload)
    }

    fn exchange(&self, kind: u16, flags: u16, payload: &[u8]) -> io::Result<Vec<Message>> {
        self.socket.send(&frame(kind, flags, payload), 0)?;
        let mut answers = Vec::new();
        loop {
            for message in self.receive(0)? {
                match message.outcome() {
                    Some(outcome) => return outcome.map(|()| answers),
                    None => answers.push(message),
                }
            }
        }
    }

    /// Reads one datagram. `flags` are those of `recv`.
    pub fn receive(&self, flags: i32) -> io::Result<Vec<Message>> {
        // Tens of thousands of such buffers, each cut down after use, would fragment the heap.
        thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(DATAGRAM_LEN)));
        BUFFER.with_borrow_mut(|datagram| {
            datagram.clear();
            while let Err(error) = self.socket.recv(datagram, flags) {
                if error.kind() != io::ErrorKind::Interrupted {
                    return Err(error);
                }
            }
            Ok(split(Bytes::copy_from_slice(datagram)))
        })
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsRawFd for Connection {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

/// Puts a request header before `payload`.
pub fn frame(kind: u16, flags: u16, payload: &[u8]) -> Vec<u8> {
    let mut message = Vec::with_capacity(HEADER_LEN + payload.len());
    message.put_u32_ne((HEADER_LEN + payload.len()) as u32);
    message.put_u16_ne(kind);
    message.put_u16_ne(flags | NLM_F_REQUEST);
    message.put_u64_ne(0);
    message.put_slice(payload);
    message
}

pub fn split(mut datagram: Bytes) -> Vec<Message> {
    let mut messages = Vec::new();
    while let Ok(header) = NetlinkBuffer::new_checked(&datagram[..]) {
        let (kind, flags, length) = (
            header.message_type(),
            header.flags(),
            header.length() as usize,
        );
        let whole = datagram.split_to(length.next_multiple_of(4).min(datagram.len()));
        messages.push(Message {
            kind,
            flags,
            payload: whole.slice(HEADER_LEN..length),
        });
    }
    messages
}

/// The attributes in `bytes` as (kind, value), up to the first malformed one. The netlink crate's
/// own iterator does not inline, and took a sixth of the time that a large ruleset did.
pub fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let [length_0, length_1, kind_0, kind_1] = *bytes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([length_0, length_1]));
        let value = bytes.get(4..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([kind_0, kind_1]) & NLA_TYPE_MASK, value))
    })
}

pub fn attribute(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(bytes)
        .find(|(kind, _)| *kind == wanted)
        .map(|(_, value)| value)
}

/// A kernel string: the bytes before the first NUL.
pub fn c_str(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())])
}

pub fn c_string(bytes: &[u8]) -> String {
    c_str(bytes).into_owned()
}
