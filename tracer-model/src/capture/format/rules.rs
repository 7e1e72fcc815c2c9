//! Tables, chains and rules.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::is_default;
use crate::net::{Family, Hook};
use crate::netfilter::{
    Backend, Base, Chain, Condition, Element, Entry, Field, HandleIndex, Ipset, IpsetMember,
    Ipsets, KeyPart, PacketEnd, Pattern, Policy, Purpose, Ruleset, Step, Table, Verdict,
};
use crate::text::{
    ChainName, Comment, InterfaceName, InterfacePrefix, RuleText, SetName, TableName, Term,
};

encoded_as! {
    #[serde(rename_all = "snake_case")]
    enum Condition {
        Is(Field, Vec<Pattern>),
        InSet(Vec<Field>, SetName),
        InIpset(Vec<PacketEnd>, SetName),
        Translated,
        Bridged,
        Any(Vec<Condition>),
        Not(Box<Condition>),
        Unknown,
    }

    #[serde(rename_all = "snake_case")]
    enum Field {
        IpVersion,
        Source,
        Destination,
        SourceType,
        DestinationType,
        Protocol,
        SourcePort,
        DestinationPort,
        TcpFlags,
        Length,
        Input,
        Output,
        BridgeInput,
        BridgeOutput,
        Mark,
        State,
        #[serde(other)]
        Unknown,
    }

    #[serde(rename_all = "snake_case")]
    enum Pattern {
        Network(IpNet),
        Addresses(IpAddr, IpAddr),
        Masked {
            address: IpAddr,
            mask: IpAddr,
        },
        Number(u32),
        Numbers(u32, u32),
        Bits {
            mask: u32,
            value: u32,
        },
        Keyword(Term),
        Name(InterfaceName),
        NamePrefix(InterfacePrefix),
        Unknown,
    }

    struct Ruleset {
        #[serde(default, skip_serializing_if = "is_default")]
                tables: Vec<Table>,
        #[serde(default, skip_serializing_if = "is_default")]
        ipsets: Ipsets,
    }

    #[serde(rename_all = "snake_case")]
    enum Ipset {
        Keyed {
            parts: Vec<KeyPart>,
            members: BTreeMap<IpNet, Vec<IpsetMember>>,
        },
        List(Vec<SetName>),
    }

    #[serde(rename_all = "snake_case")]
    enum KeyPart {
        Address,
        Port,
        ProtocolAndPort,
    }

    struct IpsetMember {
        #[serde(default, skip_serializing_if = "is_default")]
        rest: Vec<Pattern>,
        #[serde(default, skip_serializing_if = "is_default")]
        is_exception: bool,
    }

    #[serde(rename_all = "snake_case")]
    enum PacketEnd {
        Source,
        Destination,
    }

    #[serde(rename_all = "snake_case")]
    enum Purpose {
        DeniesIngress,
        UnknownPod,
        InactivePod,
        UnknownNode,
        TunnelFromAPod,
    }

    struct Table {
        backend: Backend,
        family: Family,
        name: TableName,
        #[serde(default, skip_serializing_if = "is_default")]
        dormant: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        owned: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        chains: BTreeMap<ChainName, Chain>,
        #[serde(default, skip_serializing_if = "is_default")]
        sets: BTreeMap<SetName, Vec<Element>>,
        #[serde(skip)]
        handles: HandleIndex,
    }

    struct Chain {
        #[serde(default, skip_serializing_if = "is_default")]
        base: Option<Base>,
        #[serde(default, skip_serializing_if = "is_default")]
        backend: Option<Backend>,
        #[serde(default, skip_serializing_if = "is_default")]
        rules: Vec<Entry>,
        #[serde(default, skip_serializing_if = "is_default")]
        policy: Option<Policy>,
    }

    struct Base {
        hook: Hook,
        priority: i32,
        policy: Verdict,
        #[serde(default, skip_serializing_if = "is_default")]
        nat: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        devices: Vec<Pattern>,
        #[serde(default, skip_serializing_if = "is_default")]
        packets: Option<u64>,
    }

    struct Entry {
        #[serde(default, skip_serializing_if = "is_default")]
        handle: Option<u64>,
        text: RuleText,
        #[serde(default, skip_serializing_if = "is_default")]
        comment: Option<Comment>,
        #[serde(default, skip_serializing_if = "is_default")]
        packets: Option<u64>,
        #[serde(default, skip_serializing_if = "is_default")]
        steps: Vec<Step>,
        #[serde(default, skip_serializing_if = "is_default")]
        purpose: Option<Purpose>,
    }

    #[serde(rename_all = "snake_case")]
    enum Step {
        If(Condition),
        SetMark {
            keep: u32,
            flip: u32,
        },
        Overwrite(Field),
        Untrack,
        Tproxy,
        Accept,
        Drop,
        Reject,
        Queue,
        Return,
        Continue,
        Jump(ChainName),
        Goto(ChainName),
        Dnat(Vec<SocketAddr>),
        Snat,
        Redirect,
        VerdictMap(Vec<Field>, SetName),
        OneOf(Vec<Step>),
        Unknown,
    }

    struct Element {
        key: Vec<Pattern>,
        #[serde(default, skip_serializing_if = "is_default")]
        verdict: Option<Step>,
        #[serde(default, skip_serializing_if = "is_default")]
        comment: Option<Comment>,
    }
}
