use tracer_model::net::{Family, Hook};
use tracer_model::netfilter::{Rule, Ruleset, Verdict};

use super::{RECORDINGS, ruleset};
use crate::netfilter::verdict::verdict_from_code;

fn find(rules: &Ruleset, text: &str) -> Rule {
    let mut all = rules.tables.iter().flat_map(|table| {
        table.chains.iter().flat_map(move |(name, chain)| {
            (0..chain.rules.len()).filter_map(move |index| table.rule_at(name, index))
        })
    });
    all.find(|rule| rule.text.contains(text)).unwrap()
}

#[test]
fn rulesets_survive_json() {
    for recording in RECORDINGS {
        let rules = ruleset(recording);
        let json = serde_json::to_string(&rules).unwrap();
        assert_eq!(
            serde_json::from_str::<Ruleset>(&json).unwrap(),
            rules,
            "{recording}"
        );
    }
    assert_eq!(serde_json::to_string(&Ruleset::default()).unwrap(), "{}");
}

#[test]
fn a_handle_finds_its_rule() {
    let rules = ruleset("firewall.nft");
    let rule = find(&rules, "@blocked");
    assert_eq!(
        rules
            .rule(Family::Inet, "wall", rule.handle.unwrap())
            .as_ref(),
        Some(&rule)
    );
    assert_eq!(
        (rule.chain.as_str(), rule.position, rule.verdict),
        ("input", Some(4), Some(Verdict::Drop))
    );
    assert_eq!(
        (rule.comment.as_deref(), rule.packets),
        (Some("known bad"), Some(0))
    );
    assert_eq!(rules.rule(Family::Ip, "wall", rule.handle.unwrap()), None);
}

#[test]
fn policies_read_in_their_backends_syntax() {
    let native = ruleset("firewall.nft");
    assert_eq!(
        native.policy(Family::Inet, "wall", "input").unwrap().text,
        "policy drop"
    );
    assert_eq!(native.policy(Family::Inet, "wall", "public"), None);
    assert_eq!(
        native.hook_of(Family::Netdev, "edge", "ingress"),
        Some(Hook::Ingress)
    );
    for recording in ["firewall.iptables-nft", "firewall.iptables-legacy"] {
        let rules = ruleset(recording);
        assert_eq!(
            rules.policy(Family::Ip, "filter", "FORWARD").unwrap().text,
            "-P FORWARD DROP"
        );
        assert_eq!(rules.has_nft_chains(), recording.ends_with("nft"));
    }
}

#[test]
fn a_legacy_counter_follows_its_rule_when_it_moves() {
    let before = ruleset("firewall.iptables-legacy");
    let rule = find(&before, "cali:abc");
    let mut after = before.clone();
    let filter = after
        .tables
        .iter_mut()
        .find(|table| table.name == "filter")
        .unwrap();
    let entries = &mut filter.chains.get_mut("cali-fw-cali1").unwrap().rules;
    entries[3].packets = Some(7);
    entries.rotate_right(1);
    assert_eq!(after.counter_of(&rule), Some(7));
    assert_eq!(ruleset("firewall.iptables-nft").counter_of(&rule), None);
}

#[test]
fn only_rules_that_single_out_invalid_packets_say_so() {
    let (native, iptables) = (ruleset("firewall.nft"), ruleset("firewall.iptables-nft"));
    assert!(find(&native, "ct state vmap").matches_invalid);
    assert!(!find(&native, "ct state != invalid").matches_invalid);
    assert!(find(&iptables, "--ctstate INVALID").matches_invalid);
    assert!(!find(&iptables, "ESTABLISHED").matches_invalid);
}

#[test]
fn only_redirecting_rulesets_redirect() {
    for recording in RECORDINGS {
        assert_eq!(
            ruleset(recording).redirects().is_some(),
            recording.starts_with("firewall"),
            "{recording}"
        );
    }
}

#[test]
fn verdict_codes_lose_their_errno_and_queue() {
    let codes = [
        (0, Verdict::Drop),
        (1 << 16, Verdict::Drop),
        (1, Verdict::Accept),
        (7 << 16 | 0x8003, Verdict::Queue),
        (-1, Verdict::Continue),
        (-3, Verdict::Jump),
    ];
    for (code, verdict) in codes {
        assert_eq!(verdict_from_code(code), verdict);
    }
}
