//! What becomes of each kind of name.
//!
//! One name has one stand-in, of whatever kind it is. So a Service's name in a chain, in a comment
//! and in a DNS question still agree afterwards.

use std::net::IpAddr;

use ipnet::IpNet;
use tracer_model::text::{Kind, Redact, ServiceName, StandIns, recognise};

use super::fixed::Names;
use super::{Redactor, fixed};

/// A watch can meet new DNS names without end. Those past this many share one stand-in.
const MAX_NAMES: usize = 1 << 20;

impl StandIns for Redactor {
    fn name(&mut self, kind: Kind, name: &str) -> String {
        match kind {
            Kind::Term => name.to_owned(),
            Kind::Address => self.address_in(name).unwrap_or_else(|| self.stand_in(name)),
            Kind::Range => match name.parse() {
                Ok(range) => self.range(range).to_string(),
                Err(_) => self.stand_in(name),
            },
            Kind::Host | Kind::Policy => self.host(name),
            Kind::Service => self.service(name),
            Kind::Namespace => self.unless_in(&fixed::NAMESPACES, name),
            Kind::Dns => self.dns_name(name),
            Kind::Interface => self.interface(name),
            Kind::InterfacePrefix => self.interface_prefix(name),
            Kind::Table => self.unless_in(&fixed::TABLES, name),
            Kind::Chain => self.chain(name),
            Kind::Set => self.set(name),
            Kind::Program => self.unless_in(&fixed::PROGRAMS, name),
            Kind::Path if fixed::PATHS.has(name) => name.to_owned(),
            Kind::Path => format!("/{}", self.stand_in(name)),
            Kind::Sysctl => self.sysctl(name),
            Kind::Mac => self.addresses.mac(name),
            Kind::Release => self.release(name),
            Kind::Rule => self.rule_text(name),
            Kind::Comment => self.unless_recognised(fixed::COMMENTS, name),
            Kind::Log => self.unless_recognised(fixed::LOG_LINES, name),
            Kind::Id | Kind::Label | Kind::Quote => self.stand_in(name),
        }
    }

    fn address(&mut self, address: IpAddr) -> IpAddr {
        self.addresses.address(address)
    }

    fn range(&mut self, range: IpNet) -> IpNet {
        self.addresses.range(range)
    }
}

impl Redactor {
    pub(super) fn stand_in(&mut self, name: &str) -> String {
        let next = self.numbers.len() + 1;
        let number = match self.numbers.get(name) {
            _ if name.is_empty() => return String::new(),
            Some(number) => *number,
            None if next > MAX_NAMES => 0,
            None => *self.numbers.entry(name.to_owned()).or_insert(next),
        };
        format!("anon{number}")
    }

    pub(super) fn address_in(&mut self, text: &str) -> Option<String> {
        Some(self.address(text.parse().ok()?).to_string())
    }

    fn unless_in(&mut self, fixed: &Names, name: &str) -> String {
        match fixed.has(name) {
            true => name.to_owned(),
            false => self.stand_in(name),
        }
    }

    fn unless_recognised(&mut self, templates: &[&str], quoted: &str) -> String {
        match recognise(quoted, templates) {
            Some(typed) => typed.redacted(self).to_string(),
            None => self.stand_in(quoted),
        }
    }

    fn host(&mut self, name: &str) -> String {
        match name.split_once('/') {
            Some((namespace, name)) => format!(
                "{}/{}",
                self.name(Kind::Namespace, namespace),
                self.stand_in(name)
            ),
            None => self.name(Kind::Address, name),
        }
    }

    /// In a comment, it can have `:PORT` after it.
    fn service(&mut self, name: &str) -> String {
        match name.split_once(':') {
            Some((service, port)) if service.contains('/') => {
                format!("{}:{}", self.service(service), self.port(service, port))
            }
            _ if ServiceName::from(name).is_built_in() => name.to_owned(),
            _ => self.host(name),
        }
    }

    fn port(&mut self, service: &str, port: &str) -> String {
        match ServiceName::from(service).is_built_in() {
            true => self.unless_in(&fixed::PORTS, port),
            false => self.stand_in(port),
        }
    }

    fn interface(&mut self, name: &str) -> String {
        let numbered = fixed::NUMBERED_INTERFACES.start_of(name);
        if numbered.is_some_and(|(_, number)| number.parse::<u8>().is_ok()) {
            return name.to_owned();
        }
        let is_an_id = |id: &str| id.len() >= 8 || id.contains(|c: char| c.is_ascii_digit());
        match fixed::INTERFACE_PREFIXES.start_of(name) {
            Some((prefix, id)) if is_an_id(id) => format!("{prefix}{}", self.stand_in(id)),
            _ => self.unless_in(&fixed::INTERFACES, name),
        }
    }

    fn interface_prefix(&mut self, prefix: &str) -> String {
        match prefix.is_empty()
            || fixed::INTERFACE_PREFIXES.has(prefix)
            || fixed::NUMBERED_INTERFACES.has(prefix)
        {
            true => prefix.to_owned(),
            // Without the hyphen, anon1 would match anon12.
            false => self.stand_in(prefix) + "-",
        }
    }

    fn chain(&mut self, name: &str) -> String {
        match fixed::CHAIN_PREFIXES.start_of(name) {
            _ if fixed::CHAINS.has(name) => name.to_owned(),
            Some((prefix, rest)) if !rest.is_empty() => format!("{prefix}{}", self.stand_in(rest)),
            _ => self
                .chain_of_a_service(name)
                .unwrap_or_else(|| self.stand_in(name)),
        }
    }

    fn set(&mut self, name: &str) -> String {
        // nft's names for the sets that are written inside a rule.
        let inline = name.strip_prefix("__set").or(name.strip_prefix("__map"));
        match inline.is_some_and(|number| number.parse::<u32>().is_ok()) {
            true => name.to_owned(),
            false => self
                .chain_of_a_service(name)
                .unwrap_or_else(|| self.unless_in(&fixed::SETS, name)),
        }
    }

    /// kube-proxy's `KIND-HASH-namespace/name/protocol/port`, with `__address/port` for an endpoint.
    fn chain_of_a_service(&mut self, chain: &str) -> Option<String> {
        let (kind, rest) = chain
            .split_once('-')
            .filter(|(kind, _)| fixed::SERVICE_CHAIN_KINDS.has(kind))?;
        let (hash, rest) = rest.split_once('-')?;
        let (path, endpoint) = rest
            .split_once("__")
            .map_or((rest, None), |(path, it)| (path, Some(it)));
        let [
            namespace,
            name,
            protocol @ ("tcp" | "udp" | "sctp"),
            port @ ..,
        ] = &Vec::from_iter(path.splitn(4, '/'))[..]
        else {
            return None;
        };
        let service = format!("{namespace}/{name}");
        let mut redacted = format!(
            "{kind}-{}-{}/{protocol}",
            self.stand_in(hash),
            self.service(&service)
        );
        if let [port] = port {
            redacted += &format!("/{}", self.port(&service, port));
        }
        if let Some(endpoint) = endpoint {
            redacted += &format!(
                "__{}",
                self.endpoint(endpoint)
                    .unwrap_or_else(|| self.stand_in(endpoint))
            );
        }
        Some(redacted)
    }

    /// In a chain's name, IPv6 has dots for its colons.
    fn endpoint(&mut self, endpoint: &str) -> Option<String> {
        let (address, port) = endpoint.split_once('/')?;
        let port: u16 = port.parse().ok()?;
        let address = self
            .address_in(address)
            .or_else(|| self.address_in(&address.replace('.', ":")))?;
        Some(format!("{}/{port}", address.replace(':', ".")))
    }

    /// nettrace chose all of it, but for the interface in `net/FAMILY/conf/INTERFACE/SETTING`.
    fn sysctl(&mut self, path: &str) -> String {
        let separator = if path.contains('/') { "/" } else { "." };
        let mut parts: Vec<_> = path.split(separator).map(str::to_owned).collect();
        if let [_, _, directory, interface, _] = &mut parts[..]
            && directory == "conf"
            && interface != "all"
        {
            *interface = self.interface(interface);
        }
        parts.join(separator)
    }

    /// Keeps its version, and what follows for as long as that is a distribution's.
    fn release(&mut self, release: &str) -> String {
        let is_common = |part: &&str| {
            let mut words = part.split(|c: char| c.is_ascii_digit() || "-._+".contains(c));
            words.all(|word| word.is_empty() || word == "u" || fixed::KERNEL_FLAVOURS.has(word))
        };
        let common = release
            .split_inclusive(['-', '.', '+'])
            .take_while(is_common);
        let (kept, rest) = release.split_at(common.map(str::len).sum());
        format!("{kept}{}", self.stand_in(rest))
    }
}
