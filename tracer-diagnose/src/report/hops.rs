//! One step of a packet's journey, as the report shows it.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracer_model::net::{Hook, Tuple};
use tracer_model::record::{Headers, Loss, Tracking};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hop {
    pub kind: HopKind,
    /// Since the exchange began. Rule trace messages carry no time.
    pub time_us: Option<u64>,
    pub node: String,
    pub pod: Option<String>,
    pub interface: Option<String>,
    pub hook: Option<Hook>,
    /// The chains in which a rule matched, in order.
    pub chains: Vec<String>,
    pub text: String,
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
    pub rules: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conntrack: Option<Tracking>,
    /// The outer addresses, inside a tunnel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<Tuple>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drop: Option<Loss>,
    /// For pcapng alone.
    #[serde(skip)]
    pub headers: Option<Headers>,
}

impl Hop {
    pub fn owner(&self) -> String {
        self.pod.clone().unwrap_or_else(|| self.node.clone())
    }

    pub fn spot(&self) -> String {
        match self.kind {
            HopKind::Nat => "conntrack".to_owned(),
            HopKind::Rule => self.hook.map(|hook| hook.to_string()).unwrap_or_default(),
            _ => self.interface.clone().unwrap_or_default(),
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HopKind {
    Transmit,
    Receive,
    Hook,
    Rule,
    Conntrack,
    Nat,
    Bridge,
    Socket,
    Drop,
}
