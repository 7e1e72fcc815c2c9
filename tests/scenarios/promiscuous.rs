//! A bridge in promiscuous mode, as kubenet, the bridge plugin's `promiscMode` and tcpdump leave
//! it. The node routes a copy of each translated packet, with no conntrack state, and the pods
//! answer the copies too.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use lab::cluster::{Lab, TARGET_PORT};
use lab::machine::patience;
use lab::proxy::Mode;
use lab::question::Question;
use lab::scenario::Scenario;
use lab::server::{PAGE, Server};
use socket2::{Domain, Socket, Type};

use crate::bridge::disable_hairpin;
use crate::conntrack::entry_vanishes_mid_flow;

const INVALID: &str = "conntrack-invalid";
const REPEATS: usize = 10;

pub fn scenarios() -> Vec<Scenario> {
    let routed = [
        Scenario::healthy(last_ack_arrives_twice).resembles(INVALID),
        Scenario::healthy(pod_reaches_itself).resembles(INVALID),
        Scenario::broken("firewall-drop", client_drops_masqueraded_replies),
        Scenario::broken("no-listener", syn_is_refused_twice),
        Scenario::broken(INVALID, entry_really_vanishes),
    ]
    .map(|scenario| scenario.modes(&[Mode::Nftables]));
    // iptables mode drops the copies as invalid, by a rule that is not to blame.
    let routed_or_dropped = [
        Scenario::healthy(service_masquerades)
            .resembles("bridge-netfilter-off")
            .resembles("firewall-drop"),
        Scenario::broken("firewall-drop", rule_matches_the_request_only),
        Scenario::broken("hairpin-off", pod_cannot_reach_itself),
    ]
    .map(|scenario| scenario.modes(&[Mode::Nftables, Mode::IptablesNft]));
    routed.into_iter().chain(routed_or_dropped).collect()
}

fn make_promiscuous(lab: &Lab) -> Result<()> {
    lab.node
        .configure(&format!("link set {} promisc on", lab.plan.bridge))
}

/// As kube-proxy's `masqueradeAll` does.
fn masquerade_all(lab: &Lab) -> Result<()> {
    lab.node.nft(
        "table inet everything {
            chain leaving {
                type nat hook postrouting priority 90
                ct status dnat masquerade
            }
        }",
    )
}

fn diagnose_both_ways(lab: &Lab, question: impl Fn() -> Question) -> Result<()> {
    lab.diagnose(&question())?;
    lab.diagnose(&question().repeated(REPEATS).watched())
        .map(drop)
}

/// The server's FIN waits behind a small window, so that the last ACK finds its socket idle and
/// ends it at once. The copy of that ACK is then reset.
fn fetch_slowly(server: SocketAddr) -> io::Result<bool> {
    let socket = Socket::new(Domain::for_address(server), Type::STREAM, None)?;
    socket.set_recv_buffer_size(1)?;
    socket.set_read_timeout(Some(patience()))?;
    socket.connect_timeout(&server.into(), patience())?;
    let mut stream = TcpStream::from(socket);
    stream.shutdown(Shutdown::Write)?;
    thread::sleep(Duration::from_millis(20));
    Ok(stream.read_to_end(&mut Vec::new())? == PAGE.len())
}

fn last_ack_arrives_twice(lab: &mut Lab) -> Result<()> {
    make_promiscuous(lab)?;
    lab.servers.local_web.clear();
    let _server = Server::tcp(&lab.local, lab.any(TARGET_PORT), |mut stream| {
        stream.read_to_end(&mut Vec::new())?;
        stream.write_all(&PAGE)
    })?;
    let (client, service) = (lab.client.clone(), lab.web_address());
    let fetch = move || client.enter(|| Ok(fetch_slowly(service)?)).unwrap_or(false);
    let question = Question::new(&format!("service {service}"), fetch);
    lab.diagnose(&question.repeated(REPEATS).watched())
        .map(drop)
}

fn pod_reaches_itself(lab: &mut Lab) -> Result<()> {
    make_promiscuous(lab)?;
    diagnose_both_ways(lab, || Question::fetch(&lab.local, lab.web_address()))
}

fn service_masquerades(lab: &mut Lab) -> Result<()> {
    make_promiscuous(lab)?;
    masquerade_all(lab)?;
    diagnose_both_ways(lab, || lab.web())?;
    diagnose_both_ways(lab, || lab.dns())
}

fn client_drops_masqueraded_replies(lab: &mut Lab) -> Result<()> {
    make_promiscuous(lab)?;
    masquerade_all(lab)?;
    let rule = format!(
        "udp sport 53 {} saddr {} drop",
        lab.family().keyword(),
        lab.dns_ip()
    );
    let chain = lab.add_rule(&lab.client, "input", &rule)?;
    for question in [lab.dns(), lab.dns().watched()] {
        lab.diagnose(&question)?
            .finding_has(&[("rule.chain", &chain)])?;
    }
    Ok(())
}

/// The rule asks conntrack, so it does not match the copy.
fn rule_matches_the_request_only(lab: &mut Lab) -> Result<()> {
    make_promiscuous(lab)?;
    let chain = lab.add_rule(&lab.node, "forward", "ct status dnat udp dport 53 drop")?;
    for question in [lab.dns(), lab.dns().watched()] {
        lab.diagnose(&question)?
            .finding_has(&[("rule.chain", &chain)])?;
    }
    Ok(())
}

fn pod_cannot_reach_itself(lab: &mut Lab) -> Result<()> {
    make_promiscuous(lab)?;
    disable_hairpin(lab)?;
    lab.diagnose(&Question::fetch(&lab.local, lab.web_address()))
        .map(drop)
}

fn syn_is_refused_twice(lab: &mut Lab) -> Result<()> {
    make_promiscuous(lab)?;
    lab.servers.local_web.clear();
    diagnose_both_ways(lab, || lab.web())
}

fn entry_really_vanishes(lab: &mut Lab) -> Result<()> {
    make_promiscuous(lab)?;
    entry_vanishes_mid_flow(lab)
}
