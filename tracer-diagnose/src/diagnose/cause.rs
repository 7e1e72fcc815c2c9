use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The ids are part of the JSON contract, and each has a section in `docs/causes.md`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    BridgeNetfilterOff,
    ServiceRulesMissing,
    NoEndpoints,
    NoListener,
    FirewallDrop,
    PacketDropped,
    UnansweredBeyondNode,
    KernelFeatureMissing,
    KubeProxyNotSyncing,
    ServicePortUndefined,
    NoLocalEndpoints,
    NodeportWrongAddress,
    EndpointUnreachable,
    ListenerWrongAddress,
    AcceptQueueFull,
    UdpBufferFull,
    NetworkPolicyDrop,
    BpfProgramDrop,
    InterceptedByProxy,
    HairpinOff,
    ForwardingOff,
    RpFilterDrop,
    RouteMissing,
    MasqueradeMissing,
    CidrOverlap,
    MtuBlackhole,
    ConntrackStale,
    ConntrackFull,
    NeighbourTableFull,
    ConntrackInsertFailed,
    ConntrackInvalid,
    IpvsStaleDestination,
    DnsLoop,
    ResolvConfMissing,
    DnsWrongNameserver,
    DnsUpstreamUnreachable,
    DnsServerError,
    DnsSearchHijack,
    UnderlayLoss,
    TunnelStaleMac,
    TunnelBadChecksum,
    TunnelWrongPeer,
    PodCidrDuplicate,
    AsymmetricReturn,
    DnsServerSilent,
    KubeletConfigInvalid,
    PodEnded,
}

tracer_model::net::display_as_serialized!(Cause);

impl Cause {
    /// It says where the trail ends, not that anything is broken.
    pub fn is_inconclusive(self) -> bool {
        matches!(
            self,
            Self::UnansweredBeyondNode | Self::InterceptedByProxy | Self::PodEnded
        )
    }
}
