use tracer_model::netfilter::Backend;

use super::{RECORDINGS, fixture, ruleset};

/// What the tools print, and the placeholder that stands for it.
const PLACEHOLDERS: [(&str, &str); 3] = [
    ("quota 1 mbytes", "<quota>"),
    ("-m quota --quota 5", "-m <quota>"),
    ("--clamp-mss-to-pmtu", "<options>"),
];

fn printed_rules(source: &str) -> Vec<String> {
    let mut text = String::from_utf8(fixture(source)).unwrap();
    for (printed, placeholder) in PLACEHOLDERS {
        text = text.replace(printed, placeholder);
    }
    let mut is_in_chain = false;
    let is_rule = |line: &&str| {
        is_in_chain = line.starts_with("\tchain ") || is_in_chain && *line != "\t}";
        let is_heading = ["chain ", "type ", "comment "]
            .iter()
            .any(|word| line.trim().starts_with(word));
        line.starts_with("-A ") || is_in_chain && !is_heading
    };
    text.lines()
        .filter(is_rule)
        .map(|line| line.trim().into())
        .collect()
}

#[test]
fn rules_read_as_nft_and_iptables_save_print_them() {
    let mut differences = Vec::new();
    for recording in RECORDINGS {
        let printed = printed_rules(
            recording
                .trim_end_matches("-nft")
                .trim_end_matches("-legacy"),
        );
        let rules = ruleset(recording);
        let entries = rules
            .tables
            .iter()
            .flat_map(|table| table.chains.values())
            .flat_map(|chain| &chain.rules);
        let decoded: Vec<_> = entries.map(|entry| entry.text.to_string()).collect();
        assert_eq!(decoded.len(), printed.len(), "{recording}");
        for (label, these, those) in [
            ("printed", &printed, &decoded),
            ("decoded", &decoded, &printed),
        ] {
            let unmatched = these.iter().filter(|text| !those.contains(text));
            differences.extend(unmatched.map(|text| format!("{recording} {label}: {text}")));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn backends_are_told_apart() {
    for recording in RECORDINGS {
        let expected = match recording.rsplit_once("tables-") {
            Some((_, "nft")) => Backend::IptablesNft,
            Some(_) => Backend::IptablesLegacy,
            None => Backend::Nftables,
        };
        for chain in ruleset(recording).chains() {
            assert_eq!(chain.backend, expected, "{recording}: {chain:?}");
        }
    }
}
