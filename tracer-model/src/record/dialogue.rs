//! A connection that is opened in full: what was asked on it, and how far that got.

use std::time::Duration;

use crate::text::{DnsName, FilePath, Redact, Term};

/// The part of a URL that may be kept. Its query string and its credentials are not.
#[derive(Clone, Debug, PartialEq, Eq, Redact)]
pub struct Page {
    pub is_tls: bool,
    pub path: FilePath,
}

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub struct Dialogue {
    /// The most that this connection would put in one IP packet.
    pub largest_packet: Option<u32>,
    /// The last that was begun.
    pub stage: Stage,
    pub ending: Ending,
    pub connect_took: Duration,
    /// Set once the handshake has finished.
    pub tls_took: Option<Duration>,
    pub certificate: Option<Certificate>,
    /// The server asked for a client's certificate, and nettrace has none.
    pub wants_a_certificate: bool,
    pub status: Option<u16>,
    /// From the GET until its status came.
    pub status_took: Option<Duration>,
    /// The response gave no length, as a stream does.
    pub is_open_ended: bool,
    pub body_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Redact)]
pub enum Stage {
    /// Nothing was written.
    #[default]
    Open,
    Tls,
    Request,
    Body,
}

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub enum Ending {
    /// Nothing more came while nettrace waited.
    #[default]
    Silence,
    Done,
    Closed,
    Reset,
    /// What came is not of the protocol that was spoken.
    Garbled,
    /// The server's alert, by its name in the TLS standard.
    Alert(Term),
    /// The server chose something that nettrace's TLS does not have.
    Incompatible,
    /// nettrace hung up, as a client would on this certificate.
    BadCertificate,
}

/// What is wrong or unproven about the server's certificate.
#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Certificate {
    /// With the date, where there is a sound one.
    Expired(Option<Term>),
    NotYetValid(Term),
    IssuerExpired,
    /// With the names that it is for.
    ForOtherNames(Vec<DnsName>),
    /// It has the name only as its subject's, which some clients take and others do not.
    NameOnlyInSubject,
    UnknownIssuer,
    Unreadable,
}

impl Dialogue {
    /// More was due than came, so the network may have lost it.
    pub fn is_cut_short(&self) -> bool {
        matches!(
            self.ending,
            Ending::Silence | Ending::Closed | Ending::Reset
        )
    }

    /// The application said something that its client can use.
    pub fn is_served(&self) -> bool {
        let is_streaming = self.is_open_ended && self.ending == Ending::Silence;
        (self.ending == Ending::Done || is_streaming) && self.status.is_none_or(|code| code < 500)
    }
}

impl Certificate {
    /// Any client that checks would refuse it.
    pub fn is_fatal(&self) -> bool {
        !matches!(
            self,
            Self::NameOnlyInSubject | Self::UnknownIssuer | Self::Unreadable
        )
    }
}
