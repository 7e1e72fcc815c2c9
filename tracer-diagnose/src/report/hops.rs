//! One step of a packet's journey, as the report shows it.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Serialize;
use tracer_model::net::{Hook, Tuple};
use tracer_model::record::{Headers, Loss, Tracking};
use tracer_model::text::{ChainName, HostName, InterfaceName, Redact, RuleText, Text};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Redact)]
pub struct Hop {
    pub kind: HopKind,
    /// Since the exchange began. Rule trace messages carry no time.
    pub time_us: Option<u64>,
    pub node: HostName,
    pub pod: Option<HostName>,
    pub interface: Option<InterfaceName>,
    pub hook: Option<Hook>,
    /// The chains in which a rule matched, in order.
    pub chains: Vec<ChainName>,
    pub text: Text,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// Shown only with -v.
    pub minor: bool,
    /// Where things went wrong.
    pub fault: bool,
    /// The packet enters or leaves the node here.
    pub edge: bool,
    /// The rules that matched, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleText>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conntrack: Option<Tracking>,
    /// The outer addresses, inside a tunnel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<Tuple>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drop: Option<Loss>,
    /// An eBPF datapath translated it, and not conntrack.
    #[serde(skip)]
    pub by_a_program: bool,
    /// For pcapng alone.
    #[serde(skip)]
    pub headers: Option<Headers>,
}

impl Hop {
    pub fn owner(&self) -> String {
        self.pod.as_ref().unwrap_or(&self.node).to_string()
    }

    pub fn spot(&self) -> String {
        match self.kind {
            HopKind::Nat if self.by_a_program => "eBPF".to_owned(),
            HopKind::Nat => "conntrack".to_owned(),
            HopKind::Function => "kernel".to_owned(),
            HopKind::Route => "routing".to_owned(),
            HopKind::Rule => self.hook.map(|hook| hook.to_string()).unwrap_or_default(),
            _ => self.interface.as_deref().unwrap_or_default().to_owned(),
        }
    }

    pub fn time(&self) -> String {
        match self.time_us {
            Some(time) if time >= 100_000 => format!("{} ms", time / 1000),
            Some(time) => format!("{time} µs"),
            None => String::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, Redact)]
#[serde(rename_all = "lowercase")]
pub enum HopKind {
    Transmit,
    Receive,
    Hook,
    Rule,
    Conntrack,
    Nat,
    /// An `ip rule` or a route that is not the plain one. It is worked out, and was not seen.
    Route,
    Bridge,
    Socket,
    Drop,
    /// A kernel function that `--functions` named.
    Function,
}
