//! Has the kernel say which rules a packet met.
//!
//! nf_tables reports each matching rule for packets that carry the `nftrace` flag, and only a rule
//! can set that flag. [`TraceTables`] adds such rules in tables that belong to a netlink socket,
//! so they go with the process however it ends. Legacy iptables reports nothing, the flag is lost
//! at every veth, and reports are dropped when they come faster than they are read.

pub(super) mod messages;
mod rules;

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, RawFd};

pub use messages::TraceMessage;
use nix::net::if_::if_nameindex;
use serde::{Deserialize, Serialize};
use tracer_model::net::{Family, Hook};
use tracer_model::netfilter::{Pattern, Ruleset};

use self::messages::Runs;
use super::nft::OWN_TABLE_PREFIX;
use super::nft::batch::{Attachment, Batch};
use super::nft::uapi::{message, table};
use super::presence::has_nf_tables;
use super::wire::connect;
use crate::host::Netns;
use crate::platform::{Connection, force_receive_buffer, force_send_buffer};

const TRACE_GROUP: u32 = 9;
const BUFFER_LEN: usize = 16 << 20;
/// Lets `drain` return under a flood. The socket stays readable.
const READS_PER_DRAIN: usize = 50_000;
const PREROUTING: u32 = 0;
const OUTPUT: u32 = 3;

/// Which UDP and TCP packets to trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    /// Those from or to one of these ports.
    pub ports: Vec<u16>,
    /// Those from the address to the port, and back. Masquerading may change the client's port.
    pub translated: Vec<(IpAddr, u16)>,
    /// Those to these VXLAN ports that carry a selected packet.
    pub tunnel_ports: Vec<u16>,
}

pub struct TraceTables {
    owner: Connection,
    listener: Connection,
    name: String,
    families: Vec<Family>,
    runs: Runs,
}

impl TraceTables {
    pub fn install(selection: &Selection, rules: &Ruleset) -> io::Result<TraceTables> {
        let (owner, listener) = (connect_if_present()?, connect()?);
        force_receive_buffer(&listener, BUFFER_LEN)?;
        force_send_buffer(&owner, BUFFER_LEN)?;
        listener.socket().add_membership(TRACE_GROUP)?;

        let name = format!(
            "{OWN_TABLE_PREFIX}-{}-{:08x}",
            std::process::id(),
            fastrand::u32(..)
        );
        let has_bridge_chains = rules
            .tables
            .iter()
            .any(|table| table.family == Family::Bridge && table.base_chains().next().is_some());
        let mut families = Vec::new();
        for (family, is_routed_or_bridged, ingress) in [
            (Family::Inet, true, 5),
            (Family::Bridge, has_bridge_chains, 0),
            (Family::Netdev, false, 0),
        ] {
            let devices = ingress_devices(rules, family)?;
            let hooks = [PREROUTING, OUTPUT]
                .into_iter()
                .filter(|_| is_routed_or_bridged);
            let mut attachments: Vec<_> = hooks
                .map(|hook| Attachment { hook, device: None })
                .collect();
            attachments.extend(devices.iter().map(|device| Attachment {
                hook: ingress,
                device: Some(device),
            }));
            if !attachments.is_empty() {
                let mut batch = Batch::new(family, &name);
                batch.add_table(table::IS_OWNED);
                rules::add_selection(&mut batch, selection, attachments);
                batch.commit(&owner)?;
                families.push(family);
            }
        }
        Ok(Self {
            owner,
            listener,
            name,
            families,
            runs: Runs::default(),
        })
    }

    pub fn add_ports(&self, ports: &[u16]) -> io::Result<()> {
        self.families.iter().try_for_each(|family| {
            let mut batch = Batch::new(*family, &self.name);
            rules::add_ports(&mut batch, ports);
            batch.commit(&self.owner)
        })
    }

    /// The messages that wait, and how many times some were lost. Never blocks.
    pub fn drain(&mut self) -> (Vec<TraceMessage>, u64) {
        let (mut traced, mut overruns) = (Vec::new(), 0);
        for _ in 0..READS_PER_DRAIN {
            match self.listener.receive(libc::MSG_DONTWAIT) {
                Ok(messages) => {
                    let reports = messages
                        .iter()
                        .filter(|message| message.kind == message::TRACE);
                    traced.extend(reports.filter_map(|report| self.runs.follow(&report.payload)));
                }
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                    overruns += 1;
                    self.runs.expect_gap();
                }
                Err(_) => {
                    self.runs.caught_up();
                    break;
                }
            }
        }
        (traced, overruns)
    }
}

impl AsRawFd for TraceTables {
    fn as_raw_fd(&self) -> RawFd {
        self.listener.as_raw_fd()
    }
}

/// Keeps the kernel's tracing code switched on, for the function probe on it, without flagging any packet.
pub struct TraceSwitch {
    /// Holds the private namespace, and the rule in it.
    _owner: Connection,
}

impl TraceSwitch {
    pub fn on() -> io::Result<TraceSwitch> {
        let owner = Netns::private()?.enter(connect_if_present)??;
        let mut batch = Batch::new(Family::Ip, OWN_TABLE_PREFIX);
        // The table needs no owner, which old kernels lack: it ends with its namespace.
        batch.add_table(0);
        batch.add_chain("switch", None);
        batch.add_rule("switch", rules::set_trace_flag());
        batch.commit(&owner)?;
        Ok(Self { _owner: owner })
    }
}

fn connect_if_present() -> io::Result<Connection> {
    if has_nf_tables() {
        connect()
    } else {
        Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "nf_tables is not loaded",
        ))
    }
}

/// The devices that exist and have an ingress chain of `family`.
fn ingress_devices(rules: &Ruleset, family: Family) -> io::Result<BTreeSet<String>> {
    let bases = rules
        .tables
        .iter()
        .filter(|table| table.family == family)
        .flat_map(|table| table.base_chains());
    let wanted: Vec<&Pattern> = bases
        .filter(|(_, base)| base.hook == Hook::Ingress)
        .flat_map(|(_, base)| &base.devices)
        .collect();
    if wanted.is_empty() {
        return Ok(BTreeSet::new());
    }
    let interfaces = if_nameindex()?;
    let names = interfaces
        .iter()
        .filter_map(|interface| interface.name().to_str().ok());
    Ok(names
        .filter(|name| wanted.iter().any(|pattern| pattern.fits_name(name)))
        .map(String::from)
        .collect())
}
