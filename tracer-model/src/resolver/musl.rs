//! musl's `getaddrinfo`, by `src/network/lookup_name.c` and `res_msend.c`.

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

/// Only NXDOMAIN takes the search further. Whatever is wrong with one answer spoils the other.
fn is_denied(walk: &mut Walk, name: &DnsName, knows_tcp: bool) -> Result<bool, Unasked> {
    let settings = walk.settings;
    let mut winners: [Option<(Duration, Answer, Duration)>; 2] = [None, None];
    for (place, server) in settings.nameservers.iter().enumerate() {
        let question = (*server, name);
        let replies = walk.hear(question, &RecordType::ADDRESSES, Protocol::Udp)?;
        let types = RecordType::ADDRESSES.into_iter().zip(replies);
        for ((record_type, heard), winner) in types.zip(&mut winners) {
            let Heard::Answer(mut answer, mut after) = heard.within(settings.timeout) else {
                continue;
            };
            let arrival = after + NEAR_TIE * u32::from(place != walk.turn);
            let has_lost = winner.as_ref().is_some_and(|(best, ..)| *best <= arrival);
            if Answer::is_server_error(answer.code) || has_lost {
                continue;
            }
            if answer.truncated && knows_tcp {
                let again = walk.hear_one(question, record_type, Protocol::Tcp)?;
                let Heard::Answer(whole, more) = again else {
                    continue;
                };
                (answer, after) = (whole, after + more);
            }
            *winner = Some((arrival, answer, after));
        }
    }
    let times = winners
        .iter()
        .map(|winner| winner.as_ref().map_or(settings.timeout, |won| won.2));
    walk.spend(times.max().unwrap_or_default());
    let mut answers = Vec::new();
    for winner in winners {
        match winner {
            Some((_, answer, _)) if answer.code == Answer::NO_ERROR => answers.push(answer),
            Some((_, answer, _)) => return Ok(answer.code == Answer::NO_SUCH_NAME),
            None => return Ok(false),
        }
    }
    walk.take(&answers);
    Ok(false)
}
