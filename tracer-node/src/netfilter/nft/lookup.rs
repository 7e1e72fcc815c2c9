//! The expressions that use sets and maps.

use tracer_model::netfilter::{Condition, Field, Pattern, Step};

use super::comparison::not;
use super::kind::Kind;
use super::machine::{Machine, Register};
use super::operand::Operand;
use super::sets::{Member, RawSet, changes_with_traffic};
use super::uapi::{VERDICT_REGISTER, dynset, lookup, set};
use crate::netfilter::piece::{Names, Piece};
use crate::netfilter::wire::Attributes;

impl Machine<'_> {
    pub fn lookup(&mut self, data: Attributes) -> Option<()> {
        let name = data.string(lookup::SET)?;
        let key = self.key(data.number(lookup::SOURCE)?, &name)?;
        let piece = match data.number(lookup::DESTINATION) {
            None => {
                let negated = data.number(lookup::FLAGS).unwrap_or(0) & 1 != 0;
                let is_masked = key.iter().any(|operand| operand.bitwise.is_some());
                let operator = if is_masked && !negated {
                    "== "
                } else {
                    not(negated)
                };
                let text = format!(
                    "{} {operator}{}",
                    key_text(&key),
                    self.set_text(&key, &name, |_| None)
                );
                Piece::condition(text, self.membership(&key, &name).negated_if(negated))
            }
            Some(VERDICT_REGISTER) => {
                let members = self.set_text(&key, &name, |member| {
                    Some(member.verdict.as_ref()?.0.clone())
                });
                Piece::new(
                    format!("{} vmap {members}", key_text(&key)),
                    [self.verdict_map(&key, &name)?],
                )
            }
            Some(register) => {
                // A key that the map lacks ends the rule.
                let may_miss = !covers_every_choice(&key, self.sets.get(&name)?);
                let step = may_miss.then(|| Step::If(self.membership(&key, &name)));
                let len = self
                    .sets
                    .get(&name)?
                    .members
                    .first()
                    .and_then(|member| member.value.as_deref())
                    .map_or(4, <[u8]>::len);
                self.store(register, len, Register::Mapped { key, set: name })?;
                Piece::new("", step)
            }
        };
        self.push(piece);
        Some(())
    }

    pub fn set_update(&self, data: Attributes) -> Option<Piece> {
        let name = data.string(dynset::SET)?;
        let key = key_text(&self.key(data.number(dynset::KEY)?, &name)?);
        let verb = ["add", "update", "delete"].get(data.number(dynset::OPERATION)? as usize)?;
        let is_meter = data
            .bytes(dynset::EXPRESSION)
            .or(data.bytes(dynset::EXPRESSIONS))
            .is_some();
        Some(if is_meter {
            Piece::condition(
                format!("{verb} @{name} {{ {key} <meter> }}"),
                Condition::Unknown,
            )
        } else {
            Piece::new(format!("{verb} @{name} {{ {key} }}"), [])
        })
    }

    pub fn map_text(
        &self,
        key: &[Operand],
        name: &str,
        value_text: impl Fn(&[u8]) -> String,
    ) -> String {
        format!(
            "{} map {}",
            key_text(key),
            self.set_text(key, name, |member| member.value.as_deref().map(&value_text))
        )
    }

    fn key(&self, register: u32, name: &str) -> Option<Vec<Operand>> {
        let len = self.sets.get(name)?.key_len;
        Some(self.concatenation(register, len).unwrap_or_else(|| {
            vec![Operand {
                len,
                ..Operand::unknown("key")
            }]
        }))
    }

    fn set_text(
        &self,
        key: &[Operand],
        name: &str,
        data_text: impl Fn(&Member) -> Option<String>,
    ) -> String {
        let Some(set) = self
            .sets
            .get(name)
            .filter(|set| set.flags & set::IS_ANONYMOUS != 0)
        else {
            return format!("@{name}");
        };
        let mut members: Vec<_> = set.members.iter().collect();
        // nft sorts by numeric value, and takes even a name for a number in host order.
        if let [operand] = key
            && (operand.is_in_host_order() || operand.kind == Kind::InterfaceName)
        {
            members.sort_by(|one, other| one.first.iter().rev().cmp(other.first.iter().rev()));
        }
        let member_text = |member: &Member| {
            let parts = parts(key, member)
                .map(|(operand, first, last)| operand.range_text(first, last, self.names));
            let key = if member.first.is_empty() {
                "*".into()
            } else {
                parts.collect::<Vec<_>>().join(" . ")
            };
            data_text(member).map_or(key.clone(), |data| format!("{key} : {data}"))
        };
        format!(
            "{{ {} }}",
            members
                .into_iter()
                .map(member_text)
                .collect::<Vec<_>>()
                .join(", ")
        )
    }

    fn membership(&mut self, key: &[Operand], name: &str) -> Condition {
        let Some(set) = self
            .sets
            .get(name)
            .filter(|set| !changes_with_traffic(set.flags))
        else {
            return Condition::Unknown;
        };
        let is_plain_list = set.flags & set::IS_ANONYMOUS != 0
            && set.members.iter().all(|member| !member.first.is_empty());
        if let ([field], true) = (&fields(key)[..], is_plain_list) {
            let patterns = set
                .members
                .iter()
                .flat_map(|member| patterns(key, member, self.names));
            return Condition::Is(*field, patterns.collect());
        }
        if self.keep(key, name) {
            Condition::InSet(fields(key), name.into())
        } else {
            Condition::Unknown
        }
    }

    fn verdict_map(&mut self, key: &[Operand], name: &str) -> Option<Step> {
        let set = self.sets.get(name)?;
        if covers_every_choice(key, set) {
            let verdicts = set
                .members
                .iter()
                .map(|member| Some(member.verdict.clone()?.1));
            return verdicts.collect::<Option<_>>().map(Step::OneOf);
        }
        let is_known = !changes_with_traffic(set.flags) && self.keep(key, name);
        Some(if is_known {
            Step::VerdictMap(fields(key), name.into())
        } else {
            Step::Unknown
        })
    }

    fn keep(&mut self, key: &[Operand], name: &str) -> bool {
        let reading = key
            .iter()
            .map(|operand| (operand.kind, operand.len, operand.is_swapped))
            .collect();
        let names = self.names;
        self.sets
            .keep(name, reading, |member| patterns(key, member, names))
    }
}

/// Whether the key is a generated number, and the set has exactly its values.
fn covers_every_choice(key: &[Operand], set: &RawSet) -> bool {
    let [
        operand @ Operand {
            choices: Some(choices),
            ..
        },
    ] = key
    else {
        return false;
    };
    let is_choice = |member: &Member| {
        operand
            .number(&member.first)
            .is_some_and(|number| choices.contains(&number))
    };
    set.members.len() == choices.len() && set.members.iter().all(is_choice)
}

fn key_text(key: &[Operand]) -> String {
    key.iter()
        .map(Operand::text)
        .collect::<Vec<_>>()
        .join(" . ")
}

fn fields(key: &[Operand]) -> Vec<Field> {
    key.iter()
        .map(|operand| {
            if operand.bitwise.is_some() {
                Field::Unknown
            } else {
                operand.field
            }
        })
        .collect()
}

fn patterns(key: &[Operand], member: &Member, names: Names) -> Vec<Pattern> {
    let parts = parts(key, member).filter(|_| !member.first.is_empty());
    parts
        .map(|(operand, first, last)| operand.pattern(first, last, names))
        .collect()
}

/// Each operand with its share of the member's first and last key. Shares start on whole words.
fn parts<'a>(
    key: &'a [Operand],
    member: &'a Member,
) -> impl Iterator<Item = (&'a Operand, &'a [u8], &'a [u8])> {
    key.iter().scan(0, |offset, operand| {
        let share = *offset..*offset + operand.len;
        *offset += operand.len.next_multiple_of(4);
        Some((
            operand,
            member.first.get(share.clone()).unwrap_or_default(),
            member.last.get(share).unwrap_or_default(),
        ))
    })
}
