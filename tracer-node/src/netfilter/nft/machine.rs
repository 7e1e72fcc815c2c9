//! Turns a rule's bytecode back into matches and statements.
//!
//! The kernel keeps a rule as loads into registers, followed by tests and actions on them. This
//! runs the rule on descriptions in place of values: a register holds "the destination port", and
//! a comparison with it becomes a condition. Anything not understood becomes a placeholder with an
//! unknown effect, so that a walk says "maybe". The text can differ from `nft`'s in rare forms.

use std::collections::BTreeMap;

use tracer_model::net::Family;
use tracer_model::netfilter::{Condition, Field, Step};

use super::operand::{Context, Operand};
use super::sets::Sets;
use super::statement;
use super::uapi::{
    FIRST_WORD_REGISTER, VERDICT_REGISTER, bitwise, byteorder, counter, ct, expression, fib,
    immediate, meta, numgen, payload, xt,
};
use crate::netfilter::piece::{Names, Piece};
use crate::netfilter::wire::Attributes;
use crate::netfilter::xtables::Extension;
use crate::platform::c_str;

const NFT_SOCKET_CGROUPV2: u32 = 3;
/// All that iptables-nft writes, in any version.
const IPTABLES_EXPRESSIONS: [&str; 12] = [
    "payload",
    "meta",
    "ct",
    "cmp",
    "range",
    "bitwise",
    "immediate",
    "counter",
    "limit",
    "log",
    "match",
    "target",
];

#[derive(Default)]
pub struct Decoded {
    pub pieces: Vec<Piece>,
    pub packets: Option<u64>,
    pub has_extensions: bool,
    pub is_native_only: bool,
}

#[derive(Clone)]
pub enum Register {
    Loaded(Operand),
    Constant(Vec<u8>),
    /// The value that a map has for a key.
    Mapped {
        key: Vec<Operand>,
        set: String,
    },
}

pub struct Machine<'a> {
    pub family: Family,
    pub names: Names,
    pub sets: &'a mut Sets,
    pub context: Context,
    /// The pieces that `nft` leaves out if a later header field implies them, by header.
    pub implied: BTreeMap<u32, usize>,
    pub decoded: Decoded,
    /// The value in a `>=` that nothing has followed yet.
    pub lower_bound: Option<Vec<u8>>,
    /// By the first of their 4-byte words.
    registers: BTreeMap<usize, Register>,
}

impl<'a> Machine<'a> {
    pub fn new(family: Family, names: Names, sets: &'a mut Sets) -> Self {
        let ip_version = match family {
            Family::Ip => Some(4),
            Family::Ip6 => Some(6),
            _ => None,
        };
        Self {
            family,
            names,
            sets,
            context: Context {
                ip_version,
                protocol: None,
            },
            implied: BTreeMap::new(),
            decoded: Decoded::default(),
            lower_bound: None,
            registers: BTreeMap::new(),
        }
    }

    pub fn run(mut self, expressions: Attributes) -> Decoded {
        for item in expressions.items() {
            let name = c_str(item.bytes(expression::NAME).unwrap_or_default());
            self.decoded.is_native_only |= !IPTABLES_EXPRESSIONS.contains(&&*name);
            if self.execute(&name, item.nested(expression::DATA)).is_none() {
                self.registers.clear();
                self.push(Piece::new(format!("<{name}>"), [Step::Unknown]));
            }
        }
        self.decoded
    }

    fn execute(&mut self, name: &str, data: Attributes) -> Option<()> {
        let piece = match name {
            "payload" => return self.payload(data),
            "meta" => {
                let operand = Operand::of_meta(self.family, data.number(meta::KEY)?);
                return self.load_or_assign(
                    operand,
                    data.number(meta::DESTINATION),
                    data.number(meta::SOURCE),
                );
            }
            "ct" => {
                return self.load_or_assign(
                    Operand::of_conntrack(data),
                    data.number(ct::DESTINATION),
                    data.number(ct::SOURCE),
                );
            }
            "fib" => return self.load(data.number(fib::DESTINATION)?, Operand::of_route(data)?),
            "numgen" => {
                return self.load(
                    data.number(numgen::DESTINATION)?,
                    Operand::of_generator(data)?,
                );
            }
            // Only the attribute that names their register matters here.
            "exthdr" | "osf" | "rt" | "xfrm" if let Some(register) = data.number(1) => {
                return self.load(register, Operand::unknown(name));
            }
            "socket" if data.number(1) == Some(NFT_SOCKET_CGROUPV2) => {
                return self.load(data.number(2)?, Operand::unknown("socket cgroupv2"));
            }
            "hash" | "socket" | "tunnel" => {
                return self.load(data.number(2)?, Operand::unknown(name));
            }
            "immediate" => return self.immediate(data),
            "bitwise" => return self.bitwise(data),
            "byteorder" => {
                let operand = self.operand(data.number(byteorder::SOURCE)?);
                return self.load(
                    data.number(byteorder::DESTINATION)?,
                    Operand {
                        is_swapped: !operand.is_swapped,
                        ..operand
                    },
                );
            }
            "cmp" => return self.compare(data),
            "range" => self.range(data)?,
            "lookup" => return self.lookup(data),
            "dynset" => self.set_update(data)?,
            "nat" => self.nat(data)?,
            "masq" => self.masquerade(data),
            "redir" => self.redirect(data),
            "tproxy" => self.tproxy(data),
            "match" | "target" => self.extension(name, data)?,
            "counter" => {
                self.decoded.packets = data.long(counter::PACKETS);
                Piece {
                    iptables: Some(String::new()),
                    ..Piece::new("counter", [])
                }
            }
            "reject" => statement::reject(self.family, self.context, data)?,
            "log" => statement::log(data),
            "limit" => statement::limit(data)?,
            "queue" => statement::queue(data),
            "notrack" => Piece::new("notrack", [Step::Untrack]),
            "connlimit" | "quota" => Piece::condition(format!("<{name}>"), Condition::Unknown),
            "objref" => statement::object(data)?,
            "dup" | "exthdr" | "flow_offload" | "last" => Piece::new(format!("<{name}>"), []),
            _ => return None,
        };
        self.push(piece);
        Some(())
    }

    pub fn push(&mut self, piece: Piece) {
        self.lower_bound = None;
        self.decoded.pieces.push(piece);
    }

    pub fn register(&self, number: u32) -> Option<&Register> {
        self.registers.get(&word_of(number)?)
    }

    pub fn operand(&self, register: u32) -> Operand {
        match self.register(register) {
            Some(Register::Loaded(operand)) => operand.clone(),
            _ => Operand::unknown("value"),
        }
    }

    /// The operands that lie side by side in `len` bytes from `register`.
    pub fn concatenation(&self, register: u32, len: usize) -> Option<Vec<Operand>> {
        let start = word_of(register)?;
        let (mut operands, mut word) = (Vec::new(), start);
        while word < start + len.div_ceil(4) {
            let Register::Loaded(operand) = self.registers.get(&word)? else {
                return None;
            };
            word += operand.len.div_ceil(4).max(1);
            operands.push(operand.clone());
        }
        (word == start + len.div_ceil(4) && !operands.is_empty()).then_some(operands)
    }

    pub fn store(&mut self, register: u32, len: usize, content: Register) -> Option<()> {
        let start = word_of(register)?;
        self.lower_bound = None;
        self.registers
            .retain(|word, _| !(start..start + len.div_ceil(4)).contains(word));
        self.registers.insert(start, content);
        Some(())
    }

    fn load(&mut self, register: u32, operand: Operand) -> Option<()> {
        self.store(register, operand.len, Register::Loaded(operand))
    }

    fn payload(&mut self, data: Attributes) -> Option<()> {
        let base = data.number(payload::BASE)?;
        let len = data
            .number(payload::LEN)
            .filter(|len| (1..=64).contains(len))? as usize;
        let operand = Operand::of_header(
            self.context,
            base,
            data.number(payload::OFFSET)? as usize,
            len,
        );
        if let Some(field) = Operand::header_field(self.context, base, operand.origin?.1) {
            let implied_headers: &[u32] = match field.name.split(' ').next() {
                Some("th") => &[],
                Some("icmp" | "icmpv6") => &[payload::NETWORK, payload::TRANSPORT],
                _ => &[base],
            };
            for index in implied_headers
                .iter()
                .filter_map(|header| self.implied.remove(header))
            {
                self.decoded.pieces.get_mut(index)?.nft.clear();
            }
        }
        self.load_or_assign(
            operand,
            data.number(payload::DESTINATION),
            data.number(payload::SOURCE),
        )
    }

    fn load_or_assign(
        &mut self,
        target: Operand,
        destination: Option<u32>,
        source: Option<u32>,
    ) -> Option<()> {
        if let Some(register) = destination {
            return self.load(register, target);
        }
        let (value, mark) = match self.register(source?)? {
            Register::Constant(bytes) => (
                target.value_text(bytes),
                target.number(bytes).map(|flip| (0, flip)),
            ),
            Register::Loaded(operand) => {
                let arithmetic = operand
                    .bitwise
                    .as_ref()
                    .filter(|_| operand.field == Field::Mark);
                (
                    operand.text(),
                    arithmetic
                        .and_then(|(mask, xor)| operand.number(mask).zip(operand.number(xor))),
                )
            }
            Register::Mapped { key, set } => (
                self.map_text(key, set, |value| target.value_text(value)),
                None,
            ),
        };
        let step = match (target.field, mark) {
            (Field::Mark, Some((keep, flip))) => Some(Step::SetMark { keep, flip }),
            // A write to unnamed bytes may hit any field.
            (Field::Unknown, _) => target.name.starts_with('@').then_some(Step::Unknown),
            (field, _) => Some(Step::Overwrite(field)),
        };
        self.push(Piece::new(format!("{} set {value}", target.name), step));
        Some(())
    }

    fn immediate(&mut self, data: Attributes) -> Option<()> {
        match data.number(immediate::DESTINATION)? {
            VERDICT_REGISTER => {
                let (text, step) = statement::verdict(data.nested(immediate::DATA))?;
                self.push(Piece::new(text, [step]));
                Some(())
            }
            register => {
                let value = data.value(immediate::DATA)?;
                self.store(register, value.len(), Register::Constant(value.to_vec()))
            }
        }
    }

    fn bitwise(&mut self, data: Attributes) -> Option<()> {
        let operand = self.operand(data.number(bitwise::SOURCE)?);
        let is_boolean = data.number(bitwise::OPERATION).unwrap_or(0) == 0;
        let result = match data.value(bitwise::MASK).zip(data.value(bitwise::XOR)) {
            Some((mask, xor)) if is_boolean && operand.bitwise.is_none() => {
                // nft may give whole words for a shorter operand.
                let cut = |bytes: &[u8]| bytes.get(..operand.len).unwrap_or(bytes).to_vec();
                Operand {
                    bitwise: Some((cut(mask), cut(xor))),
                    choices: None,
                    ..operand
                }
            }
            _ => Operand {
                len: operand.len,
                ..Operand::unknown("bitwise")
            },
        };
        self.load(data.number(bitwise::DESTINATION)?, result)
    }

    fn extension(&mut self, role: &str, data: Attributes) -> Option<Piece> {
        self.decoded.has_extensions = true;
        let extension = Extension {
            family: self.family,
            name: &c_str(data.bytes(xt::NAME)?),
            revision: data.number(xt::REVISION)?,
            data: data.bytes(xt::INFO).unwrap_or_default(),
        };
        Some(if role == "match" {
            extension.as_match(self.names)
        } else {
            extension.as_target()
        })
    }
}

fn word_of(register: u32) -> Option<usize> {
    match register {
        1..=4 => Some((register as usize - 1) * 4),
        _ => register
            .checked_sub(FIRST_WORD_REGISTER)
            .filter(|word| *word < 16)
            .map(|word| word as usize),
    }
}
