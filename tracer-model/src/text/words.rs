//! Small pieces of English.

use std::collections::BTreeSet;

use super::{Phrase, Text, text};

const MAX_LISTED: usize = 8;

/// "a, b and c", cut short if it is long.
pub fn list(items: impl IntoIterator<Item: Phrase>) -> Text {
    let mut items: Vec<_> = items.into_iter().map(|item| text!("{item}")).collect();
    if items.len() > MAX_LISTED {
        let more = items.split_off(MAX_LISTED - 1).len();
        items.push(text!("{more} more"));
    }
    match items.split_last() {
        None => text!("none"),
        Some((only, [])) => only.clone(),
        Some((last, rest)) => text!("{} and {last}", joined(rest, ", ")),
    }
}

pub fn joined(items: impl IntoIterator<Item: Phrase>, between: &'static str) -> Text {
    let mut text = Text::default();
    for (index, item) in items.into_iter().enumerate() {
        (index > 0).then_some(between).add_to(&mut text);
        item.add_to(&mut text);
    }
    text
}

/// "1 probe", "2 probes".
pub fn count(number: impl TryInto<u64>, noun: &'static str) -> Text {
    let number = number.try_into().unwrap_or(u64::MAX);
    text!("{number} {noun}{}", (number != 1).then_some("s"))
}

pub fn sorted_set<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    items.into_iter().collect()
}
