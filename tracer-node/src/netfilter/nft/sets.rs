//! A table's sets. Their keys are plain bytes, which only the rule that looks them up can explain.

use std::collections::{BTreeMap, HashMap};

use tracer_model::netfilter::{Element, Pattern, Step};
use tracer_model::text::{Comment, SetName};

use super::comment_in;
use super::kind::Kind;
use super::statement::verdict;
use super::uapi::{element, elements, set};
use crate::netfilter::wire::Attributes;

/// The content of such a set at the time of reading says nothing about an earlier packet.
pub fn changes_with_traffic(flags: u32) -> bool {
    flags & (set::HAS_TIMEOUTS | set::IS_DYNAMIC) != 0
}

/// The kind and length of each part of a key, and whether its bytes were swapped.
pub type Reading = Vec<(Kind, usize, bool)>;

#[derive(Default)]
pub struct Sets {
    raw: HashMap<String, RawSet>,
    used: BTreeMap<SetName, Vec<Element>>,
    /// How the first user of each set read its keys.
    readings: HashMap<String, Reading>,
}

pub struct RawSet {
    pub flags: u32,
    pub key_len: usize,
    pub members: Vec<Member>,
}

pub struct Member {
    /// Empty for the catch-all element.
    pub first: Vec<u8>,
    pub last: Vec<u8>,
    pub value: Option<Vec<u8>>,
    pub verdict: Option<(String, Step)>,
    pub comment: Option<String>,
}

impl Sets {
    /// Adds `sets`, and borrows those that the table has in the model so far.
    pub fn begin_batch(
        &mut self,
        sets: &[Attributes],
        element_lists: &[Attributes],
        used: BTreeMap<SetName, Vec<Element>>,
    ) {
        let mut lists: HashMap<_, Vec<_>> = HashMap::new();
        for list in element_lists {
            lists
                .entry(list.string(elements::SET))
                .or_default()
                .extend(list.nested(elements::LIST).items());
        }
        let decode = |set: &Attributes| {
            let (name, flags) = (set.string(set::NAME), set.number(set::FLAGS).unwrap_or(0));
            let members = members(lists.remove(&name).unwrap_or_default(), flags);
            Some((
                name?,
                RawSet {
                    flags,
                    key_len: set.number(set::KEY_LEN)? as usize,
                    members,
                },
            ))
        };
        self.raw.extend(sets.iter().filter_map(decode));
        self.used = used;
    }

    /// Gives back the model's sets. No later rule can use an anonymous one.
    pub fn end_batch(&mut self) -> BTreeMap<SetName, Vec<Element>> {
        self.raw.retain(|_, raw| raw.flags & set::IS_ANONYMOUS == 0);
        std::mem::take(&mut self.used)
    }

    pub fn get(&self, name: &str) -> Option<&RawSet> {
        self.raw.get(name)
    }

    /// Puts a set in the model. False if another rule put it there with another `reading`.
    pub fn keep(
        &mut self,
        name: &str,
        reading: Reading,
        key: impl Fn(&Member) -> Vec<Pattern>,
    ) -> bool {
        if let Some(earlier) = self.readings.get(name) {
            return *earlier == reading;
        }
        let members = self.raw.get(name).into_iter().flat_map(|set| &set.members);
        let elements = members.map(|member| Element {
            key: key(member),
            verdict: member.verdict.clone().map(|(_, step)| step),
            comment: member.comment.clone().map(Comment::from),
        });
        self.used.insert(name.into(), elements.collect());
        self.readings.insert(name.into(), reading);
        true
    }

    /// Says what each value of a kept map does to a packet, unless another rule has.
    pub fn give_verdicts(&mut self, name: &str, verdict: impl Fn(&Member) -> Step) {
        let Some((elements, raw)) = self.used.get_mut(name).zip(self.raw.get(name)) else {
            return;
        };
        let pairs = elements.iter_mut().zip(&raw.members);
        for (element, member) in pairs.take_while(|(element, _)| element.verdict.is_none()) {
            element.verdict = Some(verdict(member));
        }
    }
}

/// In order of their keys, with the two elements of each interval joined.
fn members(elements: Vec<Attributes<'_>>, flags: u32) -> Vec<Member> {
    let keyed = elements.into_iter().map(|item| {
        let is_start = item.number(element::FLAGS).unwrap_or(0) & element::ENDS_INTERVAL == 0;
        (item.value(element::KEY).unwrap_or_default(), is_start, item)
    });
    let mut keyed: Vec<_> = keyed.collect();
    keyed.sort_by_key(|(key, is_start, _)| (*key, *is_start));
    let starts = keyed
        .iter()
        .enumerate()
        .filter(|(_, (_, is_start, _))| *is_start);
    let last_key = |(index, &(first, _, item)): (usize, &(_, _, Attributes<'_>))| {
        let first: &[u8] = first;
        match (item.value(element::KEY_END), keyed.get(index + 1)) {
            (Some(last), _) => last.to_vec(),
            // Concatenations, whose sets have this flag, hold a whole range in one element.
            _ if flags & set::HAS_INTERVALS == 0
                || flags & set::HAS_CONCATENATIONS != 0
                || first.is_empty() =>
            {
                first.to_vec()
            }
            (None, Some((next, ..))) => predecessor(next),
            (None, None) => vec![0xff; first.len()],
        }
    };
    starts
        .map(|start @ (_, &(first, _, item))| Member {
            first: first.to_vec(),
            last: last_key(start),
            value: item.value(element::DATA).map(<[u8]>::to_vec),
            verdict: verdict(item.nested(element::DATA)),
            comment: item.bytes(element::USER_DATA).and_then(comment_in),
        })
        .collect()
}

fn predecessor(key: &[u8]) -> Vec<u8> {
    let mut key = key.to_vec();
    for byte in key.iter_mut().rev() {
        *byte = byte.wrapping_sub(1);
        if *byte != 0xff {
            break;
        }
    }
    key
}
