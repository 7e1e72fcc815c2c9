//! Finds what kube-proxy needs and this kernel lacks.
//!
//! Asking the kernel for a feature loads its module, which may change how packets are handled. So
//! only harmless nftables expressions are asked for, and the rest is looked up in the kernel's
//! build options. That misses a module that was built but not installed.

use std::fs::File;
use std::io;
use std::path::Path;

use flate2::read::GzDecoder;
use tracer_model::net::Family;
use tracer_model::netfilter::ProxyMode;
use tracer_model::node::MissingFeature;
use tracer_model::text::{FilePath, Term, text};

use super::nft::OWN_TABLE_PREFIX;
use super::nft::batch::{Batch, expression};
use super::presence::has_nf_tables;
use super::wire::{Writer, connect};
use crate::host::{Netns, read_at_most};

struct Feature {
    name: &'static str,
    module: &'static str,
    option: &'static str,
    /// The nftables expression to ask for, if that is harmless.
    expression: Option<&'static str>,
}

const fn feature(name: &'static str, module: &'static str, option: &'static str) -> Feature {
    Feature {
        name,
        module,
        option,
        expression: None,
    }
}

const EVERY_MODE: &[Feature] = &[
    feature("connection tracking", "nf_conntrack", "NF_CONNTRACK"),
    feature("NAT", "nf_nat", "NF_NAT"),
];
const NFTABLES: &[Feature] = &[
    feature("nftables", "nf_tables", "NF_TABLES"),
    Feature {
        expression: Some("numgen"),
        ..feature("nftables numgen", "nft_numgen", "NFT_NUMGEN")
    },
    Feature {
        expression: Some("reject"),
        ..feature("nftables reject", "nft_reject_ipv4", "NFT_REJECT")
    },
    feature("nftables ct", "nft_ct", "NFT_CT"),
    feature("nftables nat", "nft_nat", "NFT_NAT"),
    feature("nftables masquerade", "nft_masq", "NFT_MASQ"),
];
const EXTENSIONS: &[Feature] = &[
    feature(
        "iptables comment match",
        "xt_comment",
        "NETFILTER_XT_MATCH_COMMENT",
    ),
    feature(
        "iptables conntrack match",
        "xt_conntrack",
        "NETFILTER_XT_MATCH_CONNTRACK",
    ),
    feature(
        "iptables addrtype match",
        "xt_addrtype",
        "NETFILTER_XT_MATCH_ADDRTYPE",
    ),
    feature("iptables MARK target", "xt_mark", "NETFILTER_XT_MARK"),
    feature(
        "iptables MASQUERADE target",
        "xt_MASQUERADE",
        "NETFILTER_XT_TARGET_MASQUERADE",
    ),
];
const IPTABLES: &[Feature] = &[
    feature(
        "iptables statistic match",
        "xt_statistic",
        "NETFILTER_XT_MATCH_STATISTIC",
    ),
    feature("iptables DNAT target", "xt_nat", "NETFILTER_XT_NAT"),
    feature(
        "iptables REJECT target",
        "ipt_REJECT",
        "IP_NF_TARGET_REJECT",
    ),
];
const IPTABLES_NFT: &[Feature] = &[
    feature("nftables", "nf_tables", "NF_TABLES"),
    feature(
        "iptables extensions in nftables",
        "nft_compat",
        "NFT_COMPAT",
    ),
];
const IPTABLES_LEGACY: &[Feature] = &[
    feature("legacy iptables", "ip_tables", "IP_NF_IPTABLES"),
    feature("legacy iptables", "ip_tables", "NETFILTER_XTABLES_LEGACY"),
    feature("the legacy filter table", "iptable_filter", "IP_NF_FILTER"),
    feature("the legacy nat table", "iptable_nat", "IP_NF_NAT"),
];
const IPVS: &[Feature] = &[
    feature("IPVS", "ip_vs", "IP_VS"),
    feature("ipset", "ip_set", "IP_SET"),
    feature("iptables set match", "xt_set", "NETFILTER_XT_SET"),
];

/// Reports a feature only on positive evidence that it is missing. `modes` are those that
/// kube-proxy may be trying, and nothing is reported if one of them can work.
pub fn missing_features(modes: &[ProxyMode]) -> Vec<MissingFeature> {
    let is_loaded = |module: &str| Path::new("/sys/module").join(module).exists();
    let options = build_options();
    let of_mode =
        |mode: &ProxyMode| judge(*mode, options.as_ref(), kernel_has_expression, is_loaded);
    in_the_way_of_all(modes.iter().map(of_mode).collect())
}

/// What every one of the modes lacks, or else what each of them does.
pub(super) fn in_the_way_of_all(by_mode: Vec<Vec<MissingFeature>>) -> Vec<MissingFeature> {
    let is_common = |feature: &&MissingFeature| by_mode.iter().all(|own| own.contains(feature));
    let first = by_mode.first().into_iter().flatten();
    let common: Vec<_> = first.filter(is_common).cloned().collect();
    match common.is_empty() && !by_mode.iter().any(Vec::is_empty) {
        true => by_mode.concat(),
        false => common,
    }
}

pub(super) struct BuildOptions {
    pub path: FilePath,
    pub text: String,
}

pub(super) fn judge(
    mode: ProxyMode,
    options: Option<&BuildOptions>,
    has_expression: impl Fn(&str) -> Option<bool>,
    is_loaded: impl Fn(&str) -> bool,
) -> Vec<MissingFeature> {
    let needs: &[&[Feature]] = match mode {
        ProxyMode::Nftables => &[EVERY_MODE, NFTABLES],
        ProxyMode::IptablesNft => &[EVERY_MODE, IPTABLES_NFT, EXTENSIONS, IPTABLES],
        ProxyMode::IptablesLegacy => &[EVERY_MODE, IPTABLES_LEGACY, EXTENSIONS, IPTABLES],
        ProxyMode::Ipvs => &[EVERY_MODE, IPVS, EXTENSIONS],
    };
    let missing = |feature: &Feature| {
        let config = Term::from(format!("CONFIG_{}", feature.option));
        // An option that the file does not mention may just have another name in this version.
        let unset = format!("# {config} is not set");
        let built_without =
            options.filter(|options| options.text.lines().any(|line| line == unset));
        let built_without =
            built_without.map(|options| text!("{} says that {config} is not set", options.path));
        let evidence = match feature
            .expression
            .and_then(|name| Some((name, has_expression(name)?)))
        {
            Some((_, true)) => return None,
            Some((name, false)) => {
                let refusal = text!(
                    "the kernel refused a trial rule with `{name}` (No such file or directory)"
                );
                built_without.map_or(refusal.clone(), |unset| text!("{refusal}, and {unset}"))
            }
            None => built_without.filter(|_| !is_loaded(feature.module))?,
        };
        Some(MissingFeature {
            name: feature.name.into(),
            module: feature.module.into(),
            config,
            evidence,
        })
    };
    needs
        .iter()
        .copied()
        .flatten()
        .filter_map(missing)
        .collect()
}

/// `None` if the kernel gave no clear answer.
fn kernel_has_expression(name: &str) -> Option<bool> {
    let connection = has_nf_tables()
        .then(Netns::private)?
        .ok()?
        .enter(connect)
        .ok()?
        .ok()?;
    let mut batch = Batch::new(Family::Ip, OWN_TABLE_PREFIX);
    batch.add_table(0);
    batch.add_chain("trial", None);
    // The kernel finds the expression's type before it complains that the attributes are missing.
    batch.add_rule("trial", vec![expression(name, Writer::default())]);
    match &batch.rehearse(&connection).ok()?[..] {
        [Ok(()), Ok(()), Ok(())] => Some(true),
        [Ok(()), Ok(()), Err(error)] => match error.raw_os_error()? {
            libc::ENOENT => Some(false),
            libc::EINVAL => Some(true),
            _ => None,
        },
        _ => None,
    }
}

fn build_options() -> Option<BuildOptions> {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let in_boot = format!("/boot/config-{}", release.trim());
    let paths = [
        "/proc/config.gz".into(),
        format!("/proc/1/root{in_boot}"),
        in_boot,
    ];
    paths.into_iter().find_map(|path| {
        Some(BuildOptions {
            text: read_text(&path).ok()?,
            path: path.into(),
        })
    })
}

fn read_text(path: &str) -> io::Result<String> {
    const MAX_LEN: u64 = 4 << 20;
    let bytes = match File::open(path)? {
        file if path.ends_with(".gz") => read_at_most(GzDecoder::new(file), MAX_LEN)?,
        file => read_at_most(file, MAX_LEN)?,
    };
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
