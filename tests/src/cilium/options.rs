//! Which Cilium the lab stands in for, and how it is configured.

/// Named by its maps, since the commits that show them cannot be tied to version numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    /// `backends_v2` and hashed policy maps. A Service with no backends counts as none, and the
    /// programs and drop codes have their first forms.
    Oldest,
    /// `backends_v3`, but still protocol 0 in the keys, `cilium_ipcache` and `cilium_policy_NNNNN`.
    Older,
    /// `cilium_ipcache_v2` and `cilium_policy_v2_NNNNN`.
    #[default]
    Current,
    /// `cilium_policy_v3_NNNNN`, and an agent that lists the policies' subjects.
    Newest,
}

/// A change that no release has made. Either one shifts the fields of a Service's value, so a
/// reader that guesses finds no backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnknownLayout {
    VersionSuffix,
    ValueSize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Balancer {
    #[default]
    Sockets,
    /// The socket programs are attached, but leave pods to tc, which drops if there is no backend.
    TcDropping,
    /// The same, but tc answers with ICMP. IPv4 only.
    TcRejecting,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub release: Release,
    pub unknown_layout: Option<UnknownLayout>,
    pub balancer: Balancer,
    /// Otherwise, releases from `Current` on use tcx where the kernel has it.
    pub classic_tc: bool,
    /// Packets between pods bypass the node's stack, by `redirect_peer` and `redirect_neigh`.
    pub host_routing: bool,
    pub without_drop_notifications: bool,
    pub without_agent: bool,
}

impl Options {
    pub fn of(release: Release) -> Self {
        Self {
            release,
            ..Self::default()
        }
    }

    pub fn with(balancer: Balancer) -> Self {
        Self {
            balancer,
            ..Self::default()
        }
    }
}
