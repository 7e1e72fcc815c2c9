//! Gives the names in format 1's sentences their types. A sentence that is not among those known
//! is kept whole as a quote: it reads the same, and `--redact` replaces all of it.

use serde_json::{Value, json};

use crate::capture::format::sentences::Sentences;
use crate::record::Note;
use crate::text::{Quote, Text, recognise, text};

/// Where a `visibility` or a `node` has sentences. `*` is each item of a list.
const PLACES: [&str; 8] = [
    "gaps/*",
    "missing_features/*/evidence",
    "host/resolv_conf/remarks/*",
    "pods/*/resolv_conf/remarks/*",
    "kubernetes/kubelet/problems/*",
    "kubernetes/kubelet/flaw/detail",
    "kubernetes/kubelet/resolv_conf/set_by",
    "kubernetes/kubelet/resolv_conf/contents/remarks/*",
];

pub fn within(value: &mut Value) {
    for place in PLACES {
        at(value, &Vec::from_iter(place.split('/')));
    }
}

fn at(value: &mut Value, path: &[&str]) {
    match (path, value) {
        ([], value) => {
            if let Some(sentence) = value.as_str() {
                *value = json!(typed(sentence).encode());
            }
        }
        (["*", rest @ ..], Value::Array(items)) => items.iter_mut().for_each(|it| at(it, rest)),
        ([key, rest @ ..], value) => value.get_mut(key).into_iter().for_each(|it| at(it, rest)),
    }
}

pub fn note(value: &mut Value) -> Option<()> {
    let sentence = value.as_str()?;
    let picked = (sentence.strip_prefix("Picked "))
        .and_then(|rest| rest.strip_suffix(" to probe from; --pod names another."));
    let note = match (sentence, picked) {
        (_, Some(pods)) => Note::Picked(pods.splitn(2, " and ").map(Into::into).collect()),
        (REDACTED, _) => Note::Redacted,
        (GOES_ON, _) => Note::GoesOnInAnotherFile,
        (CONTINUES, _) => Note::ContinuesAnotherFile,
        _ => Note::Remark(typed(sentence)),
    };
    *value = json!(note);
    Some(())
}

fn typed(sentence: &str) -> Text {
    let templates = Vec::from_iter(include_str!("sentences.txt").lines());
    let known = |sentence| recognise(sentence, &templates);
    let of_resolv_conf = || {
        let (owner, remark) = sentence.split_once(": ")?;
        let owner = recognise(owner, &["resolv.conf of {host}"])?;
        Some(text!("{owner}: {}", known(remark)?))
    };
    (known(sentence).or_else(of_resolv_conf)).unwrap_or_else(|| text!("{}", Quote::from(sentence)))
}

const REDACTED: &str = "Addresses and names are stand-ins. Take the fix's commands from a report \
    made without --redact.";
const GOES_ON: &str = "This capture reached its size limit, and went on in another file.";
const CONTINUES: &str =
    "This capture continues an earlier file, so it holds only the latest part of the watch.";
