//! Tells the programs, before they are loaded, how much of the node's traffic a watch follows.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use nix::time::{ClockId, clock_getres};
use tracer_common::watch::{MAX_STEPS, Step, Watch};
use tracer_model::net::Protocol;
use tracer_model::node::Node;
use tracer_model::record::{Filter, Scope, Target};

use super::filter::{is_plain, words_of};

const TICK: Duration = Duration::from_millis(250);
const PARTIES: [u16; 3] = [Step::CLIENT, Step::DIALLED, Step::BACKEND];

/// All zeroes unless the scope has every connection.
pub fn of(scope: &Scope, node: &Node) -> Result<Watch> {
    let mut watch = Watch::zeroed();
    if !scope.is_broad() {
        return Ok(watch);
    }
    // The coarse clock moves by a jiffy at a time.
    let jiffy = Duration::from(clock_getres(ClockId::CLOCK_MONOTONIC_COARSE)?);
    watch.tick_bits = TICK.div_duration_f64(jiffy).log2().round() as u32;
    let mut steps = Vec::new();
    watch.first_step = (scope.filter.as_ref()).map_or(Step::ACCEPT, |filter| {
        compile(filter, [Step::ACCEPT, Step::REJECT], &mut steps)
    });
    ensure!(
        steps.len() <= MAX_STEPS,
        "the filter and the pod's addresses are too much for the kernel; shorten the filter"
    );
    watch.steps[..steps.len()].copy_from_slice(&steps);
    let has_datagrams = scope.targets.contains(&Target::every(Protocol::Udp));
    (watch.connections, watch.datagrams) = (1, has_datagrams.into());
    watch.expects_conntrack = (has_datagrams && is_plain(node)).into();
    Ok(watch)
}

/// Adds the steps that go on to `next[0]` if the filter holds and else to `next[1]`. Returns the first.
fn compile(filter: &Filter, next @ [if_true, if_false]: [u8; 2], steps: &mut Vec<Step>) -> u8 {
    let test = |test, number| Step {
        test,
        number,
        if_true,
        ..Step::zeroed()
    };
    let (step, parties) = match filter {
        Filter::Not(inner) => return compile(inner, [if_false, if_true], steps),
        Filter::All(parts) => {
            return parts
                .iter()
                .rfold(next[0], |rest, part| compile(part, [rest, if_false], steps));
        }
        Filter::Any(parts) => {
            return parts
                .iter()
                .rfold(next[1], |rest, part| compile(part, [if_true, rest], steps));
        }
        Filter::Origin => (test(Step::ORIGIN, 0), &PARTIES[..1]),
        Filter::Protocol(protocol) => (
            test(Step::PROTOCOL, protocol.number(IpAddr::from([0; 4])).into()),
            &PARTIES[..1],
        ),
        Filter::Port(party, port) => (test(Step::PORT, *port), party.among(&PARTIES)),
        Filter::Network(party, range) => {
            let ((version, network), (_, mask)) =
                (words_of(range.network()), words_of(range.netmask()));
            (
                Step {
                    network,
                    mask,
                    ..test(Step::NETWORK, version.into())
                },
                party.among(&PARTIES),
            )
        }
    };
    parties.iter().fold(if_false, |if_false, &party| {
        steps.push(Step {
            party,
            if_false,
            ..step
        });
        (steps.len() - 1) as u8
    })
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tracer_model::record::Parties;

    use super::*;

    /// As the programs do it.
    fn run(watch: &Watch, parties: &Parties) -> bool {
        let mut next = watch.first_step;
        while let Some(step) = watch.steps.get(usize::from(next)) {
            let end = [parties.client, parties.dialled, parties.backend][usize::from(step.party)];
            let (version, address) = words_of(end.ip());
            let holds = match step.test {
                Step::PROTOCOL => step.number == u16::from(parties.protocol.number(end.ip())),
                Step::PORT => step.number == end.port(),
                _ => {
                    step.number == u16::from(version)
                        && (0..4).all(|at| address[at] & step.mask[at] == step.network[at])
                }
            };
            next = if holds { step.if_true } else { step.if_false };
        }
        next == Step::ACCEPT
    }

    fn expression(random: &mut fastrand::Rng, depth: u32) -> String {
        let tests = [
            "tcp",
            "udp port 53",
            "dst port 80",
            "src net 10.1.0.0/16",
            "host 10.2.0.1",
            "dst net fd00::/8",
        ];
        let not = ["", "not "][random.usize(..2)];
        if depth == 0 || random.u8(..4) == 0 {
            return format!("{not}{}", tests[random.usize(..tests.len())]);
        }
        let [one, other] = [(); 2].map(|()| expression(random, depth - 1));
        format!("{not}({one} {} {other})", ["and", "or"][random.usize(..2)])
    }

    #[test]
    fn the_kernel_takes_just_what_the_analysis_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let ends = [
            "10.1.0.1:40000",
            "10.2.0.1:80",
            "10.3.0.1:53",
            "[fd00::1]:80",
            "[a02:1::]:53",
        ];
        for _ in 0..2000 {
            let text = expression(&mut random, 4);
            let scope = Scope {
                targets: vec![Target::every(Protocol::Tcp)],
                filter: Filter::parse(&text).unwrap(),
                ..Scope::default()
            };
            let [client, dialled, backend]: [SocketAddr; 3] =
                [(); 3].map(|()| ends[random.usize(..ends.len())].parse().unwrap());
            let protocol = [Protocol::Tcp, Protocol::Udp][random.usize(..2)];
            let parties = Parties {
                protocol,
                client,
                dialled,
                backend,
                is_from_an_origin: false,
            };
            assert_eq!(
                run(&of(&scope, &Node::default()).unwrap(), &parties),
                scope.takes(&parties),
                "{text}"
            );
        }
    }
}
