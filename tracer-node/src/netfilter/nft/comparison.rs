//! The `cmp` and `range` expressions.

use tracer_model::net::Family;
use tracer_model::netfilter::{Condition, Field, Pattern};

use super::kind::{Kind, STATUS_DNAT, padded};
use super::machine::Machine;
use super::operand::Operand;
use super::uapi::{cmp, payload, range};
use crate::netfilter::piece::Piece;
use crate::netfilter::wire::Attributes;

impl Machine<'_> {
    pub fn compare(&mut self, data: Attributes) -> Option<()> {
        let operand = self.operand(data.number(cmp::SOURCE)?);
        let value = data.value(cmp::DATA)?;
        match data.number(cmp::OPERATION)? {
            cmp::EQUAL => {
                for (operand, value) in self
                    .unmerged(&operand, value)
                    .unwrap_or_else(|| vec![(operand, value)])
                {
                    let piece = self.equality(&operand, value, false);
                    self.learn_from(&operand, value);
                    self.push(piece);
                }
            }
            cmp::NOT_EQUAL => self.push(self.equality(&operand, value, true)),
            operation => self.ordering(&operand, operation, value)?,
        }
        Some(())
    }

    pub fn range(&self, data: Attributes) -> Option<Piece> {
        let operand = self.operand(data.number(range::SOURCE)?);
        let negated = data.number(range::OPERATION)? == cmp::NOT_EQUAL;
        let (first, last) = (data.value(range::FIRST)?, data.value(range::LAST)?);
        let text = format!(
            "{} {}{}",
            operand.text(),
            not(negated),
            operand.range_text(first, last, self.names)
        );
        Some(Piece::condition(
            text,
            self.within(&operand, first, last).negated_if(negated),
        ))
    }

    /// `nft` joins tests on adjacent header fields into one.
    fn unmerged<'v>(
        &self,
        operand: &Operand,
        mut value: &'v [u8],
    ) -> Option<Vec<(Operand, &'v [u8])>> {
        let (base, mut offset) = operand
            .origin
            .filter(|_| operand.kind == Kind::Raw && operand.bitwise.is_none())?;
        let mut parts = Vec::new();
        while !value.is_empty() {
            let field = Operand::header_field(self.context, base, offset)?;
            let (part, rest) = value.split_at_checked(field.len)?;
            (offset, value) = (offset + field.len, rest);
            parts.push((field, part));
        }
        Some(parts)
    }

    /// Notes a match that tells which header follows. Call it just before pushing that match.
    fn learn_from(&mut self, operand: &Operand, value: &[u8]) {
        let (None, Pattern::Number(number)) =
            (&operand.bitwise, operand.pattern(value, value, self.names))
        else {
            return;
        };
        let (known, header) = match operand.field {
            Field::IpVersion => (&mut self.context.ip_version, payload::NETWORK),
            Field::Protocol => (&mut self.context.protocol, payload::TRANSPORT),
            _ => return,
        };
        *known = Some(number);
        // In a table of both IP versions, `ip protocol` says more than the next field implies.
        let narrows_version = header == payload::TRANSPORT
            && operand.origin.is_some()
            && !matches!(self.family, Family::Ip | Family::Ip6);
        if !narrows_version {
            self.implied.insert(header, self.decoded.pieces.len());
        }
    }

    fn equality(&self, operand: &Operand, value: &[u8], negated: bool) -> Piece {
        let (text, condition) = match &operand.bitwise {
            None => {
                let shown = operand.range_text(value, value, self.names);
                let operator = if operand.kind.flags().is_some() && !negated {
                    "== "
                } else {
                    not(negated)
                };
                (
                    format!("{} {operator}{shown}", operand.name),
                    known(operand.field, operand.pattern(value, value, self.names)),
                )
            }
            Some((mask, xor)) => {
                let condition = masked(operand, mask, xor, value).unwrap_or(Condition::Unknown);
                (masked_text(operand, mask, xor, value, negated), condition)
            }
        };
        // This is how iptables-nft asks whether the fragment offset is zero.
        let tests_fragment = operand.origin == Some((payload::NETWORK, 6))
            && value == [0, 0]
            && operand
                .bitwise
                .as_ref()
                .is_some_and(|(mask, _)| mask == &[0x1f, 0xff]);
        Piece {
            iptables: tests_fragment.then(|| if negated { "-f" } else { "! -f" }.into()),
            ..Piece::condition(text, condition.negated_if(negated))
        }
    }

    fn ordering(&mut self, operand: &Operand, operation: u32, value: &[u8]) -> Option<()> {
        let (lowest, highest) = (vec![0; value.len()], vec![0xff; value.len()]);
        let (operator, condition) = match operation {
            cmp::LESS => ("<", self.within(operand, value, &highest).negated_if(true)),
            cmp::AT_MOST => ("<=", self.within(operand, &lowest, value)),
            cmp::GREATER => (">", self.within(operand, &lowest, value).negated_if(true)),
            cmp::AT_LEAST => (">=", self.within(operand, value, &highest)),
            _ => return None,
        };
        let piece = match self.lower_bound.take() {
            // `nft` writes a range as two comparisons in a row.
            Some(first) if operation == cmp::AT_MOST => {
                self.decoded.pieces.pop();
                let text = format!(
                    "{} {}",
                    operand.text(),
                    operand.range_text(&first, value, self.names)
                );
                Piece::condition(text, self.within(operand, &first, value))
            }
            _ => Piece::condition(
                format!(
                    "{} {operator} {}",
                    operand.text(),
                    operand.value_text(value)
                ),
                condition,
            ),
        };
        self.push(piece);
        self.lower_bound = (operation == cmp::AT_LEAST).then(|| value.to_vec());
        Some(())
    }

    fn within(&self, operand: &Operand, first: &[u8], last: &[u8]) -> Condition {
        // The kernel compares bytes, which orders only numbers that are in network order.
        if operand.bitwise.is_some() || operand.is_in_host_order() {
            return Condition::Unknown;
        }
        known(operand.field, operand.pattern(first, last, self.names))
    }
}

pub fn not(negated: bool) -> &'static str {
    if negated { "!= " } else { "" }
}

fn known(field: Field, pattern: Pattern) -> Condition {
    if field == Field::Unknown || pattern == Pattern::Unknown {
        Condition::Unknown
    } else {
        Condition::is(field, pattern)
    }
}

/// The condition that `(operand & mask) ^ xor` equals `value`.
fn masked(operand: &Operand, mask: &[u8], xor: &[u8], value: &[u8]) -> Option<Condition> {
    let wanted: Vec<_> = value
        .iter()
        .zip(xor)
        .map(|(value, xor)| value ^ xor)
        .collect();
    if let Kind::Address(len) = operand.kind {
        return Some(known(
            operand.field,
            Pattern::masked(&padded(&wanted, len, 0), &padded(mask, len, 0)),
        ));
    }
    let (mask, value) = (operand.number(mask)?, operand.number(&wanted)?);
    Some(match operand.kind {
        Kind::State if value == 0 => {
            Condition::Is(Field::State, Pattern::states(|bit| bit & mask != 0)).negated_if(true)
        }
        Kind::State => Condition::Is(Field::State, Pattern::states(|bit| bit & mask == value)),
        Kind::Status if mask == STATUS_DNAT && value & !mask == 0 => {
            Condition::Translated.negated_if(value == 0)
        }
        Kind::Number | Kind::HostNumber | Kind::Mark | Kind::TcpFlags => {
            known(operand.field, Pattern::Bits { mask, value })
        }
        _ => return None,
    })
}

fn masked_text(operand: &Operand, mask: &[u8], xor: &[u8], value: &[u8], negated: bool) -> String {
    let is_zero = |bytes: &[u8]| bytes.iter().all(|byte| *byte == 0);
    let (name, shown) = (&operand.name, operand.value_text(value));
    if is_zero(xor) {
        if let (Kind::Address(_), Pattern::Network(network)) =
            (operand.kind, Pattern::masked(value, mask))
        {
            return format!("{name} {}{network}", not(negated));
        }
        if operand.kind.flags().is_some() {
            let flags = operand.value_text(mask);
            return match (is_zero(value), negated) {
                (true, true) => format!("{name} {flags}"),
                (true, false) => format!("{name} ! {flags}"),
                (false, _) => format!("{name} {}{shown} / {flags}", not(negated)),
            };
        }
    }
    format!(
        "{} {} {shown}",
        operand.text(),
        if negated { "!=" } else { "==" }
    )
}
