//! Plants names in every field of every recording, and looks for them in every output.
//!
//! A planted word of our own cannot be searched for, since reports use it anyway. So each run is
//! made twice: with such words, and with a marker before each. The marker must not come out, and
//! the two runs must come out with the same words. Then no name survived and no sentence changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anstream::adapter::strip_str;
use fastrand::Rng;
use serde_json::{Value, json};
use tracer_model::record::Record;
use tracer_report::redact::Redactor;
use tracer_report::{html, json_line, manual, markdown, pcapng, render};

use super::{records, replay, runs};

const MARKER: &str = "zq";
const TRIAL: &str = "does-a-name-fit-here";
const MAX_EVENTS: usize = 250;
/// Only nettrace or the kernel writes these, so nothing is planted there.
const NOT_NAMES: [&str; 31] = [
    "/holders/*/state",
    "/action/discard",
    "/datapath",
    "/ebpf_datapath/name",
    "/ipsec/policies/*/direction",
    "/policies/*/kind",
    "/policy/kind",
    "/port_state",
    "/routes/*/kind",
    "/detail",
    "/drop/function",
    "/drop/reason",
    "/evidence/*",
    "/field",
    "/gaps/*/*",
    "/incident/cause",
    "/incident/summary/*",
    "/probe_fails/kind",
    "/probe_fails/probe/*",
    "/keyword",
    "/kube_proxy/mode",
    "/links/*/kind",
    "/detail/*",
    "/problems/*/*",
    "/question/1",
    "/remark/*",
    "/remarks/*/*",
    "/sandbox",
    "/set_by/*",
    "/why/*",
    "/why_no_endpoints/*/*",
];
/// Each is fixed for one kind of name, where it rightly stays.
const FIXED: [&str; 11] = [
    "azure",
    "calico",
    "default",
    "filter",
    "kubernetes",
    "masquerading",
    "nat",
    "raw",
    "reject",
    "security",
    "services",
];

struct Planter<'a> {
    words: &'a [String],
    marker: &'static str,
    random: Rng,
    /// What each original became, so that names still refer to each other.
    planted: HashMap<String, Option<[String; 2]>>,
    /// Whether a name can stand at a path, and not only a variant or an address.
    takes_a_name: &'a mut BTreeMap<String, bool>,
}

impl Planter<'_> {
    fn record(&mut self, record: &Record) -> Record {
        let original = json!(record);
        let mut value = original.clone();
        self.walk(&mut value, &original, "", "");
        serde_json::from_value(value).unwrap()
    }

    fn walk(&mut self, value: &mut Value, whole: &Value, pointer: &str, path: &str) {
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    let is_a_pair = path.ends_with("/question")
                        || path.ends_with("/in_set")
                        || path.ends_with("_map");
                    let step = if is_a_pair {
                        index.to_string()
                    } else {
                        "*".to_owned()
                    };
                    self.walk(
                        item,
                        whole,
                        &format!("{pointer}/{index}"),
                        &format!("{path}/{step}"),
                    );
                }
            }
            Value::Object(members) => {
                let has_names_for_keys = ["/chains", "/sets", "/sysctls"]
                    .iter()
                    .any(|it| path.ends_with(it));
                for (key, mut member) in std::mem::take(members) {
                    let pointer = format!("{pointer}/{}", key.replace('/', "~1"));
                    let step = if has_names_for_keys { "*" } else { &key };
                    self.walk(&mut member, whole, &pointer, &format!("{path}/{step}"));
                    let key = if has_names_for_keys {
                        self.name(&key, path)
                    } else {
                        key
                    };
                    members.insert(key, member);
                }
            }
            Value::String(text) if !NOT_NAMES.iter().any(|ending| path.ends_with(ending)) => {
                let takes_a_name = self.takes_a_name.entry(path.to_owned()).or_insert_with(|| {
                    let mut trial = whole.clone();
                    *trial.pointer_mut(pointer).unwrap() = json!(TRIAL);
                    serde_json::from_value(trial)
                        .is_ok_and(|read: Record| json!(read).to_string().contains(TRIAL))
                });
                if *takes_a_name {
                    *text = self.name(text, path);
                }
            }
            _ => {}
        }
    }

    fn name(&mut self, original: &str, path: &str) -> String {
        let (words, marker, random) = (self.words, self.marker, &mut self.random);
        let is_the_first = self.planted.is_empty();
        let planted = self.planted.entry(original.to_owned()).or_insert_with(|| {
            // Nodes are sorted by name, and a marker on only some would change their order.
            let is_a_node = ["node-", "worker-"]
                .iter()
                .any(|it| original.starts_with(it));
            let is_planted = random.bool() || is_the_first || is_a_node;
            is_planted.then(|| {
                [(); 2].map(|()| format!("{marker}{}", words[random.usize(..words.len())]))
            })
        });
        let Some([a, b]) = planted else {
            return original.to_owned();
        };
        match path.rsplit('/').next().unwrap() {
            "text" if original.starts_with('-') => {
                format!("-A {a} -i {b} -m comment --comment {a} -j {b}")
            }
            "text" => format!("iifname \"{a}\" ip saddr @{b} jump {a} comment \"{b} {a}\""),
            "sysctls" => format!("net/ipv4/conf/{a}/rp_filter"),
            "comment" => format!("{a}/{b} cluster IP"),
            _ if original.starts_with("service-") => format!("service-ABCDEFGH-{a}/{b}/tcp/{a}"),
            _ if original.contains(".svc.") => format!("{a}.{b}.svc.cluster.local."),
            _ if original.contains('/') => format!("{a}/{b}"),
            _ => a.clone(),
        }
    }
}

fn every_output(captures: &[Vec<Record>], mut redactor: Redactor) -> (String, Vec<u8>) {
    let copies = String::from_iter(
        captures
            .iter()
            .flatten()
            .map(|it| json!(redactor.record(it)).to_string()),
    );
    let report = redactor.report(&replay(captures));
    let renderings = [
        // A colour's code would join whichever word happens to start a line.
        strip_str(&render(&report, true)).to_string(),
        markdown(&report, true),
        html(&report),
        json_line(&report).unwrap(),
    ];
    (copies + &renderings.concat(), pcapng(&report).unwrap())
}

/// Without stand-ins and addresses, which differ from run to run.
fn words_in(output: &str) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for word in output.split(|c: char| !c.is_ascii_alphanumeric() && !":.".contains(c)) {
        let is_an_address = word.contains([':', '.'])
            && word
                .chars()
                .all(|c| c.is_ascii_hexdigit() || ":.".contains(c));
        let pieces = word.split([':', '.']).filter(|_| !is_an_address);
        for piece in pieces.filter(|it| !it.is_empty() && it.chars().all(char::is_alphabetic)) {
            *counts.entry(piece).or_default() += 1;
        }
    }
    counts
}

#[test]
fn no_planted_name_survives_and_no_word_of_ours_is_touched() {
    let vocabulary =
        manual().to_ascii_lowercase() + " api client cluster gateway local mesh svc tcp jump";
    let words = vocabulary.split(|c: char| !c.is_ascii_lowercase());
    let words = words.filter(|word| !word.is_empty() && !FIXED.contains(word));
    let words = Vec::from_iter(BTreeSet::from_iter(words.map(str::to_owned)));
    let mut takes_a_name = BTreeMap::new();
    for (seed, (name, files)) in (0..).zip(runs()) {
        let mut captures: Vec<_> = files.iter().map(records).collect();
        for records in &mut captures {
            let mut events = 0;
            records.retain(|record| {
                let is_one = matches!(record, Record::Event(_) | Record::Rule { .. });
                events += usize::from(is_one);
                !is_one || events <= MAX_EVENTS
            });
        }
        // The same addresses both times, since their length decides where a label is cut.
        let redactor = Redactor::default();
        let [(ours, _), (marked, frames)] = ["", MARKER].map(|marker| {
            let mut planter = Planter {
                words: &words,
                marker,
                random: Rng::with_seed(seed),
                planted: HashMap::new(),
                takes_a_name: &mut takes_a_name,
            };
            let mut plant =
                |records: &Vec<Record>| Vec::from_iter(records.iter().map(|it| planter.record(it)));
            let planted: Vec<_> = captures.iter().map(&mut plant).collect();
            assert!(json!(planted).to_string().contains(marker));
            every_output(&planted, redactor.clone())
        });
        if let Some(at) = marked.find(MARKER) {
            panic!(
                "{name}: {}",
                &marked[marked.floor_char_boundary(at.saturating_sub(200))..at + MARKER.len()]
            );
        }
        let is_a_name = |bytes: &[u8]| {
            bytes.starts_with(MARKER.as_bytes()) && bytes.iter().all(u8::is_ascii_lowercase)
        };
        assert!(!frames.windows(MARKER.len() + 3).any(is_a_name), "{name}");
        let (ours, marked) = (words_in(&ours), words_in(&marked));
        let all = BTreeSet::from_iter(ours.keys().chain(marked.keys()));
        let changed = Vec::from_iter(
            all.into_iter()
                .filter(|word| ours.get(*word) != marked.get(*word)),
        );
        assert!(changed.is_empty(), "{name}: {changed:?}");
    }
    let fields = takes_a_name.values().filter(|takes| **takes).count();
    assert!(fields > 50, "only {fields} fields were planted in");
}
