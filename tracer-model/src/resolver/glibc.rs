//! glibc's `getaddrinfo`, by `resolv/res_query.c` and `resolv/res_send.c`.

use std::net::IpAddr;
use std::time::Duration;

use super::{Heard, Pairing, Unasked, Walk, absolute, is_tried_as_it_is_first};
use crate::answer::{Answer, RecordType};
use crate::net::Protocol;
use crate::text::DnsName;

/// What became of one name.
#[derive(PartialEq)]
enum Found {
    Addresses,
    /// The search goes on.
    Nothing,
    /// The rest of the search list is skipped, though not the name as typed.
    Failure,
    /// Every nameserver refused the datagram, and the look-up is over.
    NobodyThere,
}

/// What one nameserver did with the pair of queries.
enum Try {
    Answered(Vec<Answer>),
    Truncated,
    Error(u16),
    TimedOut,
    Refused,
}

pub(super) fn look_up(walk: &mut Walk, name: &str) -> Result<(), Unasked> {
    let settings = walk.settings;
    let mut pairing = settings.pairing;
    let mut ask = |suffix: &str| match absolute(name, suffix) {
        Some(name) => ask_the_nameservers(walk, &name, &mut pairing),
        None => Ok(Found::Nothing),
    };
    let mut was_tried = is_tried_as_it_is_first(settings, name);
    if was_tried && (ask("")? == Found::Addresses || name.ends_with('.')) {
        return Ok(());
    }
    for suffix in &settings.search {
        was_tried |= suffix.is_empty();
        match ask(suffix)? {
            Found::Addresses | Found::NobodyThere => return Ok(()),
            Found::Nothing => {}
            Found::Failure => break,
        }
    }
    let is_left_out = settings.no_bare_label && !name.contains('.') && !settings.search.is_empty();
    if !was_tried && !is_left_out {
        ask("")?;
    }
    Ok(())
}

fn ask_the_nameservers(
    walk: &mut Walk,
    name: &DnsName,
    pairing: &mut Pairing,
) -> Result<Found, Unasked> {
    let (settings, order) = (walk.settings, walk.next_order());
    let (mut is_over_tcp, mut was_anyone_there, mut last_code) = (settings.tcp_only, false, None);
    for _ in 0..settings.attempts {
        for &(place, server) in &order {
            let mut outcome = match is_over_tcp {
                true => Try::Truncated,
                false => over_udp(walk, (server, name), place, pairing)?,
            };
            if matches!(outcome, Try::Truncated) {
                is_over_tcp = true;
                outcome = over_tcp(walk, (server, name))?;
            }
            match outcome {
                Try::Answered(answers) => return Ok(found(walk, &answers)),
                Try::Error(code) => (was_anyone_there, last_code) = (true, Some(code)),
                Try::TimedOut => was_anyone_there = true,
                Try::Refused | Try::Truncated => {}
            }
        }
        // Over TCP, each nameserver gets one try.
        if is_over_tcp {
            return Ok(Found::NobodyThere);
        }
    }
    Ok(match last_code {
        _ if !was_anyone_there => Found::NobodyThere,
        Some(Answer::SERVER_FAILURE) => Found::Nothing,
        _ => Found::Failure,
    })
}

fn found(walk: &mut Walk, answers: &[Answer]) -> Found {
    let mut codes = answers.iter().map(|answer| answer.code);
    match codes.find(|code| *code != Answer::NO_ERROR) {
        _ if walk.take(answers) => Found::Addresses,
        None | Some(Answer::NO_SUCH_NAME | Answer::SERVER_FAILURE) => Found::Nothing,
        Some(_) => Found::Failure,
    }
}

fn types(walk: &Walk) -> &'static [RecordType] {
    match walk.settings.no_aaaa {
        true => &[RecordType::A],
        false => &RecordType::ADDRESSES,
    }
}

/// Where one reply comes and the other does not, it asks again with the pair further apart, and
/// keeps to that from then on.
fn over_udp(
    walk: &mut Walk,
    question: (IpAddr, &DnsName),
    place: usize,
    pairing: &mut Pairing,
) -> Result<Try, Unasked> {
    let limit = patience(walk, place);
    loop {
        let heard = match *pairing {
            Pairing::Together => walk.hear(question, types(walk), Protocol::Udp)?,
            Pairing::InTurn | Pairing::InTurnReopening => in_turn(walk, question, limit)?,
        };
        let (mut answers, mut error, mut is_missing) = (Vec::new(), None, false);
        let mut took = Duration::ZERO;
        for one in heard {
            match one.within(limit) {
                Heard::Refusal => return Ok(Try::Refused),
                Heard::Silence => is_missing = true,
                Heard::Answer(answer, after) if answer.truncated => {
                    walk.spend(after);
                    return Ok(Try::Truncated);
                }
                Heard::Answer(answer, after) => {
                    took = match *pairing {
                        Pairing::Together => took.max(after),
                        _ => took + after,
                    };
                    match is_passed_over(&answer) {
                        true => error = error.or(Some(answer.code)),
                        false => answers.push(answer),
                    }
                }
            }
        }
        walk.spend(if is_missing { limit } else { took });
        *pairing = match (*pairing, error) {
            (_, Some(code)) if answers.is_empty() => return Ok(Try::Error(code)),
            _ if answers.is_empty() => return Ok(Try::TimedOut),
            (Pairing::Together, _) if is_missing => Pairing::InTurn,
            (Pairing::InTurn, _) if is_missing => Pairing::InTurnReopening,
            _ => return Ok(Try::Answered(answers)),
        };
    }
}

/// The second query is sent only once the first has a sound answer.
fn in_turn(
    walk: &mut Walk,
    question: (IpAddr, &DnsName),
    limit: Duration,
) -> Result<Vec<Heard>, Unasked> {
    let mut all = Vec::new();
    for record_type in types(walk) {
        let heard = walk.hear_one(question, *record_type, Protocol::Udp)?;
        match all.push_mut(heard.within(limit)) {
            Heard::Answer(answer, _) if !answer.truncated && !is_passed_over(answer) => {}
            _ => break,
        }
    }
    Ok(all)
}

/// It sets no limit on a connection's silence, so the application gives up first.
fn over_tcp(walk: &mut Walk, question: (IpAddr, &DnsName)) -> Result<Try, Unasked> {
    const FOR_EVER: Duration = Duration::from_secs(120);
    let (mut answers, mut took) = (Vec::new(), Duration::ZERO);
    for heard in walk.hear(question, types(walk), Protocol::Tcp)? {
        match heard {
            Heard::Refusal => return Ok(Try::Refused),
            Heard::Silence => {
                walk.spend(FOR_EVER);
                return Ok(Try::TimedOut);
            }
            Heard::Answer(answer, after) => {
                took = took.max(after);
                answers.push(answer);
            }
        }
    }
    walk.spend(took);
    Ok(Try::Answered(answers))
}

fn is_passed_over(answer: &Answer) -> bool {
    [
        Answer::SERVER_FAILURE,
        Answer::NOT_IMPLEMENTED,
        Answer::REFUSED,
    ]
    .contains(&answer.code)
}

/// How long it waits for the nameserver at this place in the file.
fn patience(walk: &Walk, place: usize) -> Duration {
    let (timeout, servers) = (walk.settings.timeout, walk.settings.nameservers.len());
    let seconds = match place {
        0 => timeout.as_secs(),
        _ => timeout.as_secs().saturating_mul(1 << place.min(2)) / servers as u64,
    };
    Duration::from_secs(seconds.max(1))
}
