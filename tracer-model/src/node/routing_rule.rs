//! An `ip rule`: which packets it takes, and what it does with them.

use ipnet::IpNet;

use super::route::Route;
use crate::net::{Protocol, Tuple};
use crate::text::{InterfaceName, Phrase, Redact, Term, Text, hex, joined, text};

/// Each selector that is `None` takes any packet. A pair of numbers is a first and a last.
#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub struct RoutingRule {
    pub ipv6: bool,
    pub priority: u32,
    pub inverted: bool,
    pub source: Option<IpNet>,
    pub destination: Option<IpNet>,
    pub input: Option<InterfaceName>,
    /// A value and a mask.
    pub mark: Option<(u32, u32)>,
    pub protocol: Option<u8>,
    pub source_ports: Option<(u16, u16)>,
    pub destination_ports: Option<(u16, u16)>,
    pub users: Option<(u32, u32)>,
    /// It also asks for what an ordinary packet lacks: a TOS, a bound device, a VRF, a tunnel's key.
    pub is_for_special_packets: bool,
    /// A route with a prefix this short or shorter counts as none.
    pub suppress_prefix_length: Option<u32>,
    pub action: RuleAction,
}

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub enum RuleAction {
    Lookup(u32),
    Goto(u32),
    /// `blackhole`, `unreachable` or `prohibit`.
    Discard(Term),
    #[default]
    Nothing,
}

/// What the kernel knows of a packet as it routes it.
#[derive(Clone, Copy, Debug)]
pub struct RouteQuery<'a> {
    pub protocol: Protocol,
    pub tuple: Tuple,
    /// `None` for a packet that is made in the namespace.
    pub input: Option<&'a InterfaceName>,
    pub mark: u32,
    /// Of its socket. The kernel takes 0 for a packet that came in.
    pub user: u32,
}

impl RoutingRule {
    /// The three that a namespace starts with, of which IPv6 has the first two.
    pub fn initial(ipv6: bool) -> Vec<Self> {
        let tables = [
            (0, Route::LOCAL_TABLE),
            (32766, Route::MAIN_TABLE),
            (32767, Route::DEFAULT_TABLE),
        ];
        let rule = |(priority, table)| Self {
            ipv6,
            priority,
            action: RuleAction::Lookup(table),
            ..Self::default()
        };
        let tables = tables.into_iter().take(if ipv6 { 2 } else { 3 });
        tables.map(rule).collect()
    }

    /// One of those, at whatever priority.
    pub fn is_plain(&self) -> bool {
        let bare = Self {
            ipv6: self.ipv6,
            priority: self.priority,
            action: self.action.clone(),
            ..Self::default()
        };
        *self == bare
            && matches!(
                self.table(),
                Some(Route::DEFAULT_TABLE..=Route::LOCAL_TABLE)
            )
    }

    pub fn table(&self) -> Option<u32> {
        match self.action {
            RuleAction::Lookup(table) => Some(table),
            _ => None,
        }
    }

    pub fn takes(&self, packet: &RouteQuery) -> bool {
        let Tuple {
            source,
            destination,
        } = packet.tuple;
        let has_port = |range: Option<(u16, u16)>, port| {
            range.is_none_or(|(first, last)| (first..=last).contains(&port))
        };
        let fits = !self.is_for_special_packets
            && self.source.is_none_or(|net| net.contains(&source.ip()))
            && (self.destination).is_none_or(|net| net.contains(&destination.ip()))
            && (self.input.as_deref())
                .is_none_or(|name| name == packet.input.map_or("lo", |it| it))
            && (self.mark).is_none_or(|(value, mask)| (packet.mark ^ value) & mask == 0)
            && (self.protocol).is_none_or(|own| own == packet.protocol.number(source.ip()))
            && has_port(self.source_ports, source.port())
            && has_port(self.destination_ports, destination.port())
            && (self.users).is_none_or(|(first, last)| (first..=last).contains(&packet.user));
        fits != self.inverted
    }
}

/// As `ip rule` prints it.
impl Phrase for RoutingRule {
    fn add_to(&self, text: &mut Text) {
        let range = |word: &'static str, (first, last): (u32, u32)| match first == last {
            true => text!("{word} {first}"),
            false => text!("{word} {first}-{last}"),
        };
        let ports = |word, (first, last): (u16, u16)| range(word, (first.into(), last.into()));
        let words = [
            Some(text!("{}:", self.priority)),
            self.inverted.then(|| text!("not")),
            Some(
                self.source
                    .map_or(text!("from all"), |net| text!("from {}", short(net))),
            ),
            self.destination.map(|net| text!("to {}", short(net))),
            self.mark.map(|(value, mask)| {
                let mask = (mask != u32::MAX).then(|| text!("/{}", hex(mask)));
                text!("fwmark {}{mask}", hex(value))
            }),
            self.input.as_ref().map(|name| text!("iif {name}")),
            (self.users).map(|(first, last)| text!("uidrange {first}-{last}")),
            self.protocol
                .map(|number| match Protocol::from_number(number) {
                    Some(protocol) => text!("ipproto {protocol}"),
                    None => text!("ipproto {number}"),
                }),
            self.source_ports.map(|both| ports("sport", both)),
            self.destination_ports.map(|both| ports("dport", both)),
            Some(match &self.action {
                RuleAction::Lookup(table) => text!("lookup {}", Route::table_name(*table)),
                RuleAction::Goto(priority) => text!("goto {priority}"),
                RuleAction::Discard(kind) => text!("{kind}"),
                RuleAction::Nothing => text!("nop"),
            }),
            (self.suppress_prefix_length).map(|length| text!("suppress_prefixlength {length}")),
        ];
        joined(words.into_iter().flatten(), " ").add_to(text);
    }
}

/// `ip` prints one address without its length.
pub(super) fn short(range: IpNet) -> Text {
    match range.prefix_len() == range.max_prefix_len() {
        true => text!("{}", range.addr()),
        false => text!("{range}"),
    }
}
