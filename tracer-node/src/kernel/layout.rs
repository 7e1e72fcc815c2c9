//! Fills in the programs' [`Layout`] from the running kernel and its modules.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, anyhow, bail};
use bytemuck::Zeroable;
use tracer_common::layout::{ABSENT, Layout, SocketLayout};

use super::btf::Btf;
use super::drop_reasons::DropReasons;
use crate::platform::{shortage, unless_short};

pub const TYPES: &str = "/sys/kernel/btf";

pub struct Kernel {
    pub layout: Layout,
    pub drop_reasons: DropReasons,
    pub has_ring_buffers: bool,
    /// Maps count against RLIMIT_MEMLOCK, as they did before Linux 5.11.
    pub charges_locked_memory: bool,
    /// The id of `bpf_rdonly_cast`, which lets the programs read a packet with no helper call.
    pub cast_function: Option<u32>,
    pub knows_conntrack: bool,
    pub knows_rules: bool,
    pub knows_sockets: bool,
    pub knows_legacy_tables: bool,
}

impl Kernel {
    pub fn read() -> Result<Self> {
        let vmlinux = read_vmlinux()?;
        let mut layout = Layout {
            is_arm64: cfg!(target_arch = "aarch64").into(),
            ..Layout::zeroed()
        };
        packets(&vmlinux, &mut layout).context(
            "this kernel's BTF lacks a field of sk_buff or net_device that tracing needs",
        )?;
        let mut drop_reasons = DropReasons::of(&vmlinux);
        for name in drop_reasons.modules() {
            if let Some(module) = read_module(&name, &vmlinux)? {
                drop_reasons.add_subsystems_in(&module);
            }
        }
        layout.drop_reason_argument = if drop_reasons.are_given() { 2 } else { ABSENT };

        let helpers = vmlinux.enum_names("bpf_func_id").unwrap_or_default();
        layout.names_functions = helpers
            .values()
            .any(|name| name == "BPF_FUNC_snprintf")
            .into();

        // `uname`'s answer starts with 65 characters on every architecture.
        let cast = vmlinux
            .function_id("bpf_rdonly_cast")
            .zip(vmlinux.structure_id("new_utsname"));
        layout.bytes_type = cast.map_or(0, |(_, bytes_type)| bytes_type);

        let mut fill = |module, part: fn(&Btf, &mut Layout) -> Option<()>| {
            let module = read_module(module, &vmlinux)?;
            anyhow::Ok(part(module.as_ref().unwrap_or(&vmlinux), &mut layout).is_some())
        };
        let knows_conntrack = fill("nf_conntrack", conntrack)?;
        let knows_rules = fill("nf_tables", rules)?;
        let knows_legacy_tables =
            fill("ip_tables", legacy_tables)? || fill("ip6_tables", legacy_tables)?;
        if !knows_conntrack || layout.skb_nfct == ABSENT {
            layout.ct_status = ABSENT;
        }
        let socket = sockets(&vmlinux);
        layout.socket = socket.unwrap_or(layout.socket);
        Ok(Self {
            knows_sockets: socket.is_some(),
            layout,
            drop_reasons,
            has_ring_buffers: helpers
                .values()
                .any(|name| name == "BPF_FUNC_ringbuf_output"),
            charges_locked_memory: vmlinux.structure("bpf_map_memory").is_some(),
            cast_function: cast.map(|(function, _)| function),
            knows_conntrack,
            knows_rules,
            knows_legacy_tables,
        })
    }

    /// Returns whether there were casts to give up.
    pub fn give_up_casts(&mut self) -> bool {
        self.layout.bytes_type = 0;
        self.cast_function.take().is_some()
    }
}

pub fn read_vmlinux() -> Result<Btf<'static>> {
    let path = format!("{TYPES}/vmlinux");
    match fs::read(&path) {
        Ok(bytes) => Btf::parse(bytes.into(), None)
            .map_err(|error| anyhow!("nettrace cannot parse the BTF in {path}: {error}")),
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            bail!(shortage(&error).unwrap_or(format!("cannot read the BTF in {path}: {error}")))
        }
        Err(_) if !Path::new("/sys/kernel").exists() => {
            bail!("/sys is not mounted here, and tracing needs the BTF in {path}; mount it")
        }
        Err(_) => bail!(
            "there is no BTF in {path}; tracing needs a kernel built with CONFIG_DEBUG_INFO_BTF"
        ),
    }
}

pub fn read_module<'base>(name: &str, vmlinux: &'base Btf<'base>) -> Result<Option<Btf<'base>>> {
    let bytes = unless_short(fs::read(format!("{TYPES}/{name}")))?;
    Ok(bytes.and_then(|bytes| Btf::parse(bytes.into(), Some(vmlinux)).ok()))
}

fn packets(btf: &Btf, layout: &mut Layout) -> Option<()> {
    let (skb, device) = (btf.structure("sk_buff")?, btf.structure("net_device")?);
    layout.skb_dev = skb.offset("dev")?;
    layout.skb_sk = skb.offset("sk")?;
    layout.skb_head = skb.offset("head")?;
    layout.skb_data = skb.offset("data")?;
    layout.skb_tail = skb.offset("tail")?;
    layout.skb_network_header = skb.offset("network_header")?;
    layout.skb_protocol = skb.offset("protocol")?;
    layout.skb_paged_len = skb.offset("data_len")?;
    layout.skb_iif = skb.offset("skb_iif")?;
    layout.skb_mark = skb.offset("mark")?;
    layout.skb_dst = skb.offset("_skb_refdst")?;
    layout.skb_nfct = skb.offset("_nfct").unwrap_or(ABSENT);
    let within_cb = btf
        .structure("qdisc_skb_cb")
        .and_then(|cb| cb.offset("data"));
    layout.skb_program_words = skb.offset("cb")? + within_cb.unwrap_or_default();
    layout.dst_dev = btf.structure("dst_entry")?.offset("dev")?;
    layout.dev_ifindex = device.offset("ifindex")?;
    layout.dev_net = device.offset("nd_net.net")?;
    layout.sk_net = btf.structure("sock")?.offset("__sk_common.skc_net.net")?;
    layout.net_inum = btf.structure("net")?.offset("ns.inum")?;
    if let Some(state) = btf.structure("nf_hook_state") {
        layout.state_hook = state.offset("hook")?;
        layout.state_family = state.offset("pf")?;
        layout.state_net = state.offset("net")?;
    }
    Some(())
}

fn sockets(btf: &Btf) -> Option<SocketLayout> {
    let (socket, tcp) = (btf.structure("sock")?, btf.structure("tcp_sock")?);
    let (common, connection) = (
        btf.structure("sock_common")?,
        btf.structure("inet_connection_sock")?,
    );
    Some(SocketLayout {
        family: common.offset("skc_family")?,
        state: common.offset("skc_state")?,
        protocol: socket.offset("sk_protocol")?,
        error: socket.offset("sk_err")?,
        backlog: socket.offset("sk_max_ack_backlog")?,
        ports: [
            connection.offset("icsk_inet.inet_sport")?,
            common.offset("skc_dport")?,
        ],
        ipv4: [
            connection.offset("icsk_inet.inet_saddr")?,
            common.offset("skc_daddr")?,
        ],
        // A kernel without IPv6 has no socket of that family to read them from.
        ipv6: ["skc_v6_rcv_saddr", "skc_v6_daddr"]
            .map(|field| common.offset(field).unwrap_or_default()),
        timeouts: connection.offset("icsk_retransmits")?,
        first_unacknowledged: tcp.offset("snd_una")?,
        next_to_send: tcp.offset("snd_nxt")?,
        held_by_the_peer: tcp.offset("sacked_out")?,
        segments_received: tcp.offset("data_segs_in")?,
        sent_at: tcp.offset("lsndtime")?,
        received_at: connection.offset("icsk_ack.lrcvtime")?,
    })
}

fn conntrack(btf: &Btf, layout: &mut Layout) -> Option<()> {
    let (entry, slot) = (
        btf.structure("nf_conn")?,
        btf.structure("nf_conntrack_tuple_hash")?,
    );
    let tuple = btf.structure("nf_conntrack_tuple")?;
    layout.ct_status = entry.offset("status")?;
    layout.ct_original = entry.offset("tuplehash")? + slot.offset("tuple")?;
    layout.ct_reply = layout.ct_original + slot.size();
    layout.tuple_source_port = tuple.offset("src.u")?;
    layout.tuple_version = tuple.offset("src.l3num")?;
    layout.tuple_destination = tuple.offset("dst.u3")?;
    layout.tuple_destination_port = tuple.offset("dst.u")?;
    layout.tuple_protocol = tuple.offset("dst.protonum")?;
    Some(())
}

fn rules(btf: &Btf, layout: &mut Layout) -> Option<()> {
    let (trace, chain) = (
        btf.structure("nft_traceinfo")?,
        btf.structure("nft_base_chain")?,
    );
    let table = btf.structure("nft_table")?;
    let rule = btf
        .structure("nft_rule_dp")
        .or_else(|| btf.structure("nft_rule"))?;
    layout.pktinfo_skb = btf.structure("nft_pktinfo")?.offset("skb")?;
    layout.trace_basechain = trace.offset("basechain")?;
    layout.basechain_policy = chain.offset("policy")?;
    layout.basechain_name = chain.offset("chain.name")?;
    layout.basechain_table = chain.offset("chain.table")?;
    layout.table_name = table.offset("name")?;
    layout.table_family_bit = table.bit_offset("family")?;
    layout.rule_handle_bit = rule.bit_offset("handle")?;
    layout.trace_pkt = trace.offset("pkt").unwrap_or(ABSENT);
    if layout.trace_pkt == ABSENT {
        return (btf.argument_index("__nft_trace_packet", "nft_traceinfo")? == 3).then_some(());
    }
    layout.trace_rule = trace.offset("rule")?;
    layout.trace_verdict = trace.offset("verdict")?;
    (btf.argument_index("__nft_trace_packet", "nft_chain")? == 1).then_some(())
}

fn legacy_tables(btf: &Btf, layout: &mut Layout) -> Option<()> {
    let skb = ["ipt_do_table", "ip6t_do_table"]
        .iter()
        .find_map(|f| btf.argument_index(f, "sk_buff"))?;
    layout.legacy_skb_argument = skb;
    // The table moved from last to first when the function became a hook itself.
    layout.legacy_table_argument = if skb == 0 { 2 } else { 0 };
    layout.legacy_table_name = btf.structure("xt_table")?.offset("name")?;
    Some(())
}
