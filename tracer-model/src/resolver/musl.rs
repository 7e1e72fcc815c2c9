//! musl's `getaddrinfo`, by `src/network/lookup_name.c` and `res_msend.c`.

use std::net::IpAddr;
use std::time::Duration;

use super::{Heard, Unasked, Walk, absolute, is_tried_as_it_is_first};
use crate::answer::{Answer, RecordType};
use crate::net::Protocol;
use crate::text::DnsName;

/// Nameservers whose replies come this close together can win the race in either order.
const NEAR_TIE: Duration = Duration::from_millis(2);

pub(super) fn look_up(walk: &mut Walk, name: &str, knows_tcp: bool) -> Result<(), Unasked> {
    let settings = walk.settings;
    let is_searched = !is_tried_as_it_is_first(settings, name);
    for suffix in settings.search.iter().filter(|_| is_searched) {
        let goes_on = match absolute(name, suffix).filter(|_| !suffix.is_empty()) {
            Some(name) => is_denied(walk, &name, knows_tcp)?,
            // The old one ends at a name that it cannot put in a query, as after `search .`.
            None => knows_tcp,
        };
        if !goes_on {
            return Ok(());
        }
    }
    match absolute(name, "") {
        Some(name) => is_denied(walk, &name, knows_tcp).map(drop),
        None => Ok(()),
    }
}

/// The first sound datagram for one type.
struct Winner {
    arrival: Duration,
    server: IpAddr,
    answer: Answer,
    after: Duration,
}

/// Only NXDOMAIN takes the search further. Whatever is wrong with one answer spoils the other.
fn is_denied(walk: &mut Walk, name: &DnsName, knows_tcp: bool) -> Result<bool, Unasked> {
    let limit = walk.settings.timeout;
    let (mut took, mut replies) = (Duration::ZERO, Vec::new());
    for (record_type, winner) in RecordType::ADDRESSES.into_iter().zip(race(walk, name)?) {
        let (answer, after) = match winner {
            None => (None, limit),
            // It keeps to that nameserver, whatever the others have said since.
            Some(won) if won.answer.truncated && knows_tcp => {
                match walk.hear_one((won.server, name), record_type, Protocol::Tcp)? {
                    Heard::Answer(whole, more) => (Some(whole), won.after + more),
                    Heard::Silence => (None, limit),
                    Heard::Refusal => {
                        walk.spend(won.after);
                        return Ok(false);
                    }
                }
            }
            Some(won) => (Some(won.answer), won.after),
        };
        took = took.max(after);
        replies.push(answer);
    }
    walk.spend(took);
    let mut answers = Vec::new();
    for reply in replies {
        match reply {
            Some(answer) if answer.code == Answer::NO_ERROR => answers.push(answer),
            other => return Ok(other.is_some_and(|answer| answer.code == Answer::NO_SUCH_NAME)),
        }
    }
    walk.take(&answers);
    Ok(false)
}

/// It asks every nameserver at once.
fn race(walk: &mut Walk, name: &DnsName) -> Result<[Option<Winner>; 2], Unasked> {
    let (settings, mut winners) = (walk.settings, [None, None]);
    for (place, &server) in settings.nameservers.iter().enumerate() {
        let replies = walk.hear((server, name), &RecordType::ADDRESSES, Protocol::Udp)?;
        for (heard, winner) in replies.into_iter().zip(&mut winners) {
            let Heard::Answer(answer, after) = heard.within(settings.timeout) else {
                continue;
            };
            let arrival = after + NEAR_TIE * u32::from(place != walk.turn);
            let is_first = winner
                .as_ref()
                .is_none_or(|best: &Winner| arrival < best.arrival);
            if is_first && !Answer::is_server_error(answer.code) {
                *winner = Some(Winner {
                    arrival,
                    server,
                    answer,
                    after,
                });
            }
        }
    }
    Ok(winners)
}
