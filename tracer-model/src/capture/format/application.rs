//! What was asked as an application would ask it: look-ups, and connections that carry a request.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::net::Protocol;
use crate::node::NetnsId;
use crate::record::{
    Certificate, Dialled, Dialogue, Ending, Host, LookUp, Page, PortHolder, PortShortage, Stage,
};
use crate::resolver::{Pairing, Resolver, Settings};
use crate::text::{DnsName, FilePath, HostName, Label, Term};

encoded_as! {
    struct Dialled {
        host: Host,
        ports: Vec<(Protocol, u16)>,
        page: Option<Page>,
    }

    #[serde(rename_all = "snake_case")]
    enum Host {
        Name(DnsName),
        Address(IpAddr),
    }

    struct Page {
        is_tls: bool,
        path: FilePath,
    }

    struct LookUp {
        source: HostName,
        netns: NetnsId,
        name: DnsName,
        resolver: Option<Resolver>,
        has_glibc: bool,
        settings: Vec<(Resolver, Settings)>,
        from_hosts: Vec<IpAddr>,
        unreadable_by: Option<u32>,
    }

    #[serde(rename_all = "snake_case")]
    enum Resolver {
        Glibc,
        Musl,
        OldMusl,
        Go,
    }

    struct Settings {
        nameservers: Vec<IpAddr>,
        search: Vec<DnsName>,
        ndots: u8,
        timeout: Duration,
        attempts: u8,
        rotate: bool,
        pairing: Pairing,
        shares_a_socket: bool,
        tcp_only: bool,
        edns: bool,
        no_aaaa: bool,
        no_bare_label: bool,
    }

    #[serde(rename_all = "snake_case")]
    enum Pairing {
        Together,
        InTurn,
        InTurnReopening,
    }

    #[serde(default)]
    struct Dialogue {
        largest_packet: Option<u32>,
        stage: Stage,
        ending: Ending,
        connect_took: Duration,
        tls_took: Option<Duration>,
        certificate: Option<Certificate>,
        wants_a_certificate: bool,
        status: Option<u16>,
        status_took: Option<Duration>,
        is_open_ended: bool,
        body_bytes: u64,
    }

    #[serde(rename_all = "snake_case")]
    enum Stage {
        Open,
        Tls,
        Request,
        Body,
    }

    #[serde(rename_all = "snake_case")]
    enum Ending {
        Silence,
        Done,
        Closed,
        Reset,
        Garbled,
        Alert(Term),
        Incompatible,
        BadCertificate,
    }

    #[serde(rename_all = "snake_case")]
    enum Certificate {
        Expired(Option<Term>),
        NotYetValid(Term),
        IssuerExpired,
        ForOtherNames(Vec<DnsName>),
        NameOnlyInSubject,
        UnknownIssuer,
        Unreadable,
    }

    struct PortShortage {
        range: (u16, u16),
        holders: Vec<PortHolder>,
    }

    struct PortHolder {
        sockets: u32,
        state: Term,
        peer: Option<SocketAddr>,
        program: Option<Label>,
    }
}
