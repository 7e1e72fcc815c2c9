//! A made-up resolv.conf and what its nameservers do, for a model and a library to meet alike.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use lab::dns::server::Action;
use lab::dns::wire::{self, Message, receive_framed, send_framed};
use lab::dns::{Code, PORT};
use lab::host::Host;
use lab::plan::hash;
use lab::server::Server;
use tracer_model::net::Protocol;
use tracer_model::record::{Answer, RecordType};
use tracer_model::resolver::{Ask, Heard};

const NAMES: [&str; 5] = [
    "web",
    "web.shop",
    "web.shop.",
    "api.example.test",
    "a.b.c.d.e.test",
];
const SUFFIXES: [&str; 5] = ["shop.svc.local", "svc.local", "local.", "corp.test", "."];
const OPTIONS: [&str; 12] = [
    "ndots:0",
    "ndots:2",
    "ndots:5",
    "ndots:5",
    "ndots:99",
    "rotate",
    "single-request",
    "single-request-reopen",
    "use-vc",
    "edns0",
    "no-aaaa",
    "no-tld-query",
];
/// The first is where resolvers turn when they are given none.
const SERVERS: [[u8; 4]; 4] = [
    [127, 0, 0, 1],
    [127, 0, 0, 2],
    [127, 0, 0, 3],
    [127, 0, 0, 4],
];

#[derive(Clone, Debug)]
pub struct World {
    seed: u64,
    pub name: &'static str,
    pub resolv_conf: String,
    moods: [Mood; 4],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mood {
    Sound,
    WithoutTcp,
    Absent,
    Always(Reply),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reply {
    Address,
    Code(u8),
    /// An address, over TCP.
    Truncated,
    Nothing,
}

/// A query as its server got it: server, name, whether for AAAA, and whether over TCP.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sent(IpAddr, String, bool, bool);

impl From<&Ask> for Sent {
    fn from(ask: &Ask) -> Self {
        let (is_aaaa, is_tcp) = (
            ask.record_type == RecordType::Aaaa,
            ask.protocol == Protocol::Tcp,
        );
        Self(ask.server, ask.name.bare().to_string(), is_aaaa, is_tcp)
    }
}

type Log = Arc<Mutex<BTreeSet<Sent>>>;

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(hash(seed));
        let mood = |_| match random.u8(..16) {
            0 => Mood::Absent,
            1 | 2 => Mood::WithoutTcp,
            3 => Mood::Always(Reply::Nothing),
            4 => Mood::Always(Reply::Code([2, 3, 5][random.usize(..3)])),
            _ => Mood::Sound,
        };
        Self {
            seed,
            moods: SERVERS.map(mood),
            name: NAMES[random.usize(..NAMES.len())],
            resolv_conf: resolv_conf(&mut random),
        }
    }

    pub fn listens_for(&self, ask: &Ask) -> bool {
        match self.mood(ask.server) {
            Mood::Absent => false,
            mood => mood != Mood::WithoutTcp || ask.protocol == Protocol::Udp,
        }
    }

    pub fn heard(&self, ask: &Ask) -> Heard {
        let (sent, mut answer) = (Sent::from(ask), Answer::default());
        match self.reply_to(&sent) {
            _ if !self.listens_for(ask) => return Heard::Refusal,
            Reply::Nothing => return Heard::Silence,
            Reply::Truncated if !sent.3 => answer.truncated = true,
            Reply::Address | Reply::Truncated => answer.addresses.push(address_for(&sent)),
            Reply::Code(code) => answer.code = code.into(),
        }
        Heard::Answer(answer, delay_for(&sent))
    }

    /// Starts the nameservers. Returns them, and the queries that they get.
    pub fn serve(&self, host: &Host) -> Result<(Vec<Server>, Log)> {
        let (mut servers, log) = (Vec::new(), Arc::new(Mutex::new(BTreeSet::new())));
        for server in SERVERS.map(IpAddr::from) {
            let (world, log, mood) = (self.clone(), log.clone(), self.mood(server));
            let answer = move |query: &[u8], is_tcp| {
                let message = Message::parse(query)?;
                let sent = || {
                    Sent(
                        server,
                        message.name.clone(),
                        message.record_type == wire::AAAA,
                        is_tcp,
                    )
                };
                log.lock().unwrap().insert(sent());
                // Nobody has a name with a CR in it, and the model does not ask for one.
                if message.name.contains('\r') {
                    log.lock().unwrap().remove(&sent());
                    return Some(message.reply(Code::NoSuchName, &[]));
                }
                let protocol = if is_tcp {
                    lab::proxy::Protocol::Tcp
                } else {
                    lab::proxy::Protocol::Udp
                };
                Action::Late(delay_for(&sent()), world.action_for(&sent()).into())
                    .on(protocol, query)
            };
            let (address, over_tcp) = (SocketAddr::new(server, PORT), answer.clone());
            if mood != Mood::Absent {
                servers.push(Server::udp(host, address, move |query| {
                    answer(query, false)
                })?);
            }
            if !matches!(mood, Mood::Absent | Mood::WithoutTcp) {
                servers.push(Server::tcp(host, address, move |stream| {
                    loop {
                        if let Some(reply) = over_tcp(&receive_framed(&stream)?, true) {
                            send_framed(&stream, &reply)?;
                        }
                    }
                })?);
            }
        }
        Ok((servers, log))
    }

    fn mood(&self, server: IpAddr) -> Mood {
        let index = SERVERS.iter().position(|one| IpAddr::from(*one) == server);
        index.map_or(Mood::Absent, |index| self.moods[index])
    }

    fn reply_to(&self, Sent(server, name, is_aaaa, _): &Sent) -> Reply {
        use Reply::{Address, Code, Nothing, Truncated};
        if let Mood::Always(reply) = self.mood(*server) {
            return reply;
        }
        let pair = match hash((self.seed, name)) % 24 {
            0..2 => [Address, Address],
            2..5 => [Address, Code(0)],
            5 => [Code(0), Address],
            6 => [Code(0); 2],
            7 => [Code(2); 2],
            8 => [Code(5); 2],
            9 => [Nothing; 2],
            10 => [Address, Nothing],
            11 => [Nothing, Address],
            12 => [Address, Code(2)],
            13 => [Address, Code(3)],
            14 => [Code(5), Address],
            15 => [Truncated, Code(0)],
            _ => [Code(3); 2],
        };
        pair[usize::from(*is_aaaa)]
    }

    fn action_for(&self, sent: &Sent) -> Action {
        match self.reply_to(sent) {
            Reply::Address => Action::Answer(vec![address_for(sent)]),
            Reply::Truncated => Action::TooBig(vec![address_for(sent)]),
            Reply::Nothing => Action::Ignore,
            Reply::Code(0) => Action::Fail(Code::NoError),
            Reply::Code(2) => Action::Fail(Code::ServerFailure),
            Reply::Code(3) => Action::Fail(Code::NoSuchName),
            Reply::Code(_) => Action::Fail(Code::Refused),
        }
    }
}

/// It tells which name was found.
fn address_for(Sent(_, name, is_aaaa, _): &Sent) -> IpAddr {
    let [high, low, ..] = hash(name).to_le_bytes();
    match is_aaaa {
        true => [0x2001, 0xdb8, 0, 0, 0, 0, high.into(), low.into()].into(),
        false => [198, 18, high, low].into(),
    }
}

/// Far enough apart that musl's race always has the same winner.
fn delay_for(Sent(server, _, is_aaaa, _): &Sent) -> Duration {
    let place = SERVERS.iter().position(|one| IpAddr::from(*one) == *server);
    Duration::from_millis(10 + 60 * place.unwrap_or_default() as u64 + 20 * u64::from(*is_aaaa))
}

fn resolv_conf(random: &mut Rng) -> String {
    let mut some = |all: &[&'static str], most: usize| {
        let count = random.usize(..=most);
        random.choose_multiple(all.iter().copied(), count).join(" ")
    };
    let (search, domain, options) = (
        some(&SUFFIXES, 3),
        some(&SUFFIXES[..4], 2),
        some(&OPTIONS, 3),
    );
    let mut servers = SERVERS.map(|one| format!("nameserver {}", IpAddr::from(one)));
    random.shuffle(&mut servers);
    let mut lines = servers[..[0, 1, 1, 1, 2, 2, 3, 4][random.usize(..8)]].to_vec();
    lines.extend([
        format!("search {search}"),
        format!("options {options}"),
        "# a comment".to_owned(),
    ]);
    lines.extend((random.u8(..6) == 0).then(|| format!("domain {domain}")));
    random.shuffle(&mut lines);
    for line in &mut lines {
        match random.u8(..40) {
            0 => line.insert(0, ' '),
            1 => line.push('\r'),
            2 => *line = line.replace(' ', "\t"),
            3 => *line = line.replacen(' ', &" ".repeat(260), 1),
            _ => {}
        }
    }
    lines.push(format!("options timeout:1 attempts:{}\n", random.u8(1..=2)));
    lines.join("\n")
}
