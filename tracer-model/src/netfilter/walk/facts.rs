//! What is known of a packet as it enters a hook.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::net::{Protocol, Tuple, display_as_serialized};
use crate::text::{InterfaceName, Redact};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Redact)]
#[serde(rename_all = "lowercase")]
pub enum ConntrackState {
    New,
    Established,
    Related,
    Invalid,
    Untracked,
}

display_as_serialized!(ConntrackState);

impl ConntrackState {
    /// As patterns name it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Established => "established",
            Self::Related => "related",
            Self::Invalid => "invalid",
            Self::Untracked => "untracked",
        }
    }
}

/// `None` means unknown, except for a device at a hook that has no such device.
#[derive(Clone, Debug, PartialEq)]
pub struct PacketFacts {
    pub protocol: Protocol,
    /// It overrules `protocol`, for a tunnel that has no ports.
    pub outer_protocol: Option<u8>,
    pub tuple: Tuple,
    pub tcp_flags: Option<u8>,
    pub input: Option<InterfaceName>,
    pub output: Option<InterfaceName>,
    /// The bridge port, where `input` is the bridge.
    pub bridge_input: Option<InterfaceName>,
    pub bridge_output: Option<InterfaceName>,
    /// The chains of the bridge family apply too.
    pub bridged: bool,
    pub mark: Option<u32>,
    pub state: Option<ConntrackState>,
    /// Its connection's destination was translated.
    pub translated: Option<bool>,
    pub destination_is_local: Option<bool>,
    pub source_is_local: Option<bool>,
    pub length: Option<u32>,
}

impl PacketFacts {
    pub fn new(protocol: Protocol, tuple: Tuple) -> Self {
        Self {
            protocol,
            outer_protocol: None,
            tuple,
            tcp_flags: None,
            input: None,
            output: None,
            bridge_input: None,
            bridge_output: None,
            bridged: false,
            mark: None,
            state: None,
            translated: None,
            destination_is_local: None,
            source_is_local: None,
            length: None,
        }
    }
}
