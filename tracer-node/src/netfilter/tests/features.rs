use tracer_model::netfilter::ProxyMode;

use crate::netfilter::features::{BuildOptions, in_the_way_of_all, judge};

fn missing(
    mode: ProxyMode,
    options: &str,
    has_numgen: Option<bool>,
    is_loaded: bool,
) -> Vec<String> {
    let options = BuildOptions {
        path: "/proc/config.gz".into(),
        text: options.into(),
    };
    let has_expression = |name: &str| has_numgen.filter(|_| name == "numgen");
    judge(mode, Some(&options), has_expression, |_| is_loaded)
        .into_iter()
        .map(|feature| feature.config.to_string())
        .collect()
}

#[test]
fn the_kernels_answer_outranks_its_build_options() {
    let unset = "# CONFIG_NFT_NUMGEN is not set";
    assert_eq!(
        missing(
            ProxyMode::Nftables,
            "CONFIG_NFT_NUMGEN=m",
            Some(false),
            false
        ),
        ["CONFIG_NFT_NUMGEN"]
    );
    assert_eq!(
        missing(ProxyMode::Nftables, unset, None, false),
        ["CONFIG_NFT_NUMGEN"]
    );
    assert!(missing(ProxyMode::Nftables, unset, Some(true), false).is_empty());
    assert!(missing(ProxyMode::Nftables, unset, None, true).is_empty());
}

#[test]
fn silence_and_other_modes_needs_are_no_evidence() {
    assert!(missing(ProxyMode::Nftables, "", None, false).is_empty());
    assert!(
        missing(
            ProxyMode::IptablesNft,
            "# CONFIG_IP_VS is not set",
            Some(false),
            false
        )
        .is_empty()
    );
}

#[test]
fn iptables_mode_needs_only_one_of_its_backends() {
    let missing = |unset: &[&str]| {
        let lines = unset
            .iter()
            .map(|name| format!("# CONFIG_{name} is not set\n"));
        let options = BuildOptions {
            path: "/proc/config.gz".into(),
            text: lines.collect(),
        };
        let by_mode = [ProxyMode::IptablesNft, ProxyMode::IptablesLegacy]
            .map(|mode| judge(mode, Some(&options), |_| None, |_| false));
        let missing = in_the_way_of_all(by_mode.into()).into_iter();
        missing.map(|feature| feature.module).collect::<Vec<_>>()
    };
    assert_eq!(missing(&["NF_TABLES"]), [""; 0]);
    assert_eq!(missing(&["IP_NF_IPTABLES"]), [""; 0]);
    assert_eq!(missing(&["NF_TABLES", "NF_NAT"]), ["nf_nat"]);
    assert_eq!(
        missing(&["NF_TABLES", "IP_NF_IPTABLES"]),
        ["nf_tables", "ip_tables"]
    );
}
