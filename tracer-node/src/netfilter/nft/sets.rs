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

pub struct Sets<'a> {
    raw: HashMap<String, RawSet<'a>>,
    used: BTreeMap<String, Vec<Element>>,
    /// How the first user of each set read its keys.
    readings: HashMap<String, Reading>,
}

pub struct RawSet<'a> {
    pub flags: u32,
    pub key_len: usize,
    pub members: Vec<Member<'a>>,
}

pub struct Member<'a> {
    /// Empty for the catch-all element.
    pub first: &'a [u8],
    pub last: Vec<u8>,
    pub value: Option<&'a [u8]>,
    pub verdict: Option<(String, Step)>,
    pub comment: Option<String>,
}

impl<'a> Sets<'a> {
    pub fn new(sets: &[Attributes<'a>], element_lists: &[Attributes<'a>]) -> Self {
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
        Self {
            raw: sets.iter().filter_map(decode).collect(),
            used: BTreeMap::new(),
            readings: HashMap::new(),
        }
    }

    pub fn get(&self, name: &str) -> Option<&RawSet<'a>> {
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

    pub fn into_used(self) -> BTreeMap<SetName, Vec<Element>> {
        let used = self.used.into_iter();
        used.map(|(name, elements)| (name.into(), elements))
            .collect()
    }
}

/// In order of their keys, with the two elements of each interval joined.
fn members(elements: Vec<Attributes<'_>>, flags: u32) -> Vec<Member<'_>> {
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
            first,
            last: last_key(start),
            value: item.value(element::DATA),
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
