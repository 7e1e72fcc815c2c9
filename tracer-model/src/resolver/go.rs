//! Go's own resolver, by `src/net/dnsclient_unix.go`. No failure ends its search.

use std::net::IpAddr;
use std::time::Duration;

use super::{Heard, Pairing, Unasked, Walk, absolute, is_tried_as_it_is_first};
use crate::answer::{Answer, RecordType};
use crate::net::Protocol;
use crate::text::DnsName;

pub(super) fn look_up(walk: &mut Walk, name: &str) -> Result<(), Unasked> {
    let settings = walk.settings;
    let searched = settings.search.iter().filter(|_| !name.ends_with('.'));
    let mut suffixes: Vec<_> = searched.map(DnsName::as_str).collect();
    suffixes.retain(|suffix| !suffix.is_empty());
    match is_tried_as_it_is_first(settings, name) {
        true => suffixes.insert(0, ""),
        false => suffixes.push(""),
    }
    for name in suffixes.into_iter().filter_map(|one| absolute(name, one)) {
        let orders = RecordType::ADDRESSES.map(|_| walk.next_order());
        if settings.pairing == Pairing::Together && !settings.rotate {
            walk.hear(
                (orders[0][0].1, &name),
                &RecordType::ADDRESSES,
                first_protocol(walk),
            )?;
        }
        let (mut answers, mut took) = (Vec::new(), Duration::ZERO);
        for (record_type, order) in RecordType::ADDRESSES.into_iter().zip(orders) {
            let (answer, after) = ask(walk, &name, record_type, &order)?;
            answers.extend(answer);
            took = match settings.pairing {
                Pairing::Together => took.max(after),
                _ => took + after,
            };
        }
        walk.spend(took);
        if walk.take(&answers) {
            break;
        }
    }
    Ok(())
}

fn first_protocol(walk: &Walk) -> Protocol {
    match walk.settings.tcp_only {
        true => Protocol::Tcp,
        false => Protocol::Udp,
    }
}

fn ask(
    walk: &mut Walk,
    name: &DnsName,
    record_type: RecordType,
    order: &[(usize, IpAddr)],
) -> Result<(Option<Answer>, Duration), Unasked> {
    let (limit, mut took) = (walk.settings.timeout, Duration::ZERO);
    for (_, server) in (0..walk.settings.attempts).flat_map(|_| order) {
        let mut heard = walk.hear_one((*server, name), record_type, first_protocol(walk))?;
        if let Heard::Answer(answer, after) = &heard
            && answer.truncated
            && *after < limit
        {
            took += *after;
            heard = walk.hear_one((*server, name), record_type, Protocol::Tcp)?;
        }
        match heard.within(limit) {
            Heard::Answer(answer, after) if !Answer::is_server_error(answer.code) => {
                return Ok((Some(answer), took + after));
            }
            Heard::Answer(_, after) => took += after,
            Heard::Silence => took = took.saturating_add(limit),
            Heard::Refusal => {}
        }
    }
    Ok((None, took))
}
