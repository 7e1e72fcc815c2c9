//! Small pieces of English.

use std::collections::BTreeSet;

use std::time::Duration;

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

pub fn hex(number: u32) -> Text {
    text!("{}", super::Term::from(format!("{number:#x}")))
}

/// "1 probe", "2 probes".
pub fn count(number: impl TryInto<u64>, noun: &'static str) -> Text {
    let number = number.try_into().unwrap_or(u64::MAX);
    text!("{number} {noun}{}", (number != 1).then_some("s"))
}

pub fn sorted_set<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    items.into_iter().collect()
}

/// "0.3 ms", "42 ms", "1.5 s".
pub fn span(time: Duration) -> Text {
    let tenths = |unit_us: u128| {
        let tenths = u64::try_from(time.as_micros() * 10 / unit_us).unwrap_or(u64::MAX);
        text!("{}.{}", tenths / 10, tenths % 10)
    };
    match time.as_millis() {
        0..10 => text!("{} ms", tenths(1000)),
        10..1000 => text!("{} ms", time.subsec_millis()),
        _ => text!("{} s", tenths(1_000_000)),
    }
}

/// The name that `typed` is most plausibly a slip for. `spelling` says how each is typed.
pub fn nearest<T>(
    typed: &str,
    names: impl IntoIterator<Item = T>,
    spelling: impl Fn(&T) -> String,
) -> Option<T> {
    let allowed = (typed.len() / 4).clamp(1, 3);
    let measured = names
        .into_iter()
        .map(|name| (strsim::osa_distance(typed, &spelling(&name)), name));
    let near = measured.filter(|(distance, _)| *distance <= allowed);
    Some(near.min_by_key(|(distance, _)| *distance)?.1)
}
