//! Faults in connection tracking's state, with rules that are all correct.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::Result;
use lab::cluster::{KUBE_DNS, Lab, OUTSIDE_PORT, TARGET_PORT};
use lab::nettrace::Run;
use lab::proxy::Mode;
use lab::question::Question;
use lab::report::Report;
use lab::scenario::Scenario;
use lab::server::{bind, connect, fetch_page};
use socket2::{SockRef, Type};

use crate::probing::start_repeating;

const STALE: &str = "conntrack-stale";
const INSERT_FAILED: &str = "conntrack-insert-failed";
const INVALID: &str = "conntrack-invalid";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(STALE, live_socket_is_pinned_to_a_deleted_pod),
        Scenario::broken(STALE, live_socket_is_pinned_to_a_deleted_pod_elsewhere).remote_backend(),
        Scenario::healthy(live_socket_uses_a_pod_that_drains_elsewhere)
            .remote_backend()
            .resembles(STALE),
        Scenario::healthy(entry_is_deleted_a_moment_later)
            .once()
            .resembles(STALE),
        Scenario::healthy(leftovers_of_a_rollout_are_unused).resembles(STALE),
        Scenario::healthy(live_socket_uses_a_current_pod).resembles(STALE),
        Scenario::broken(INSERT_FAILED, only_snat_port_is_taken).resembles("firewall-drop"),
        Scenario::healthy(snat_ports_are_few_but_enough).resembles(INSERT_FAILED),
        // iptables mode drops invalid segments, and so prevents the reset.
        Scenario::broken(INVALID, entry_vanishes_mid_flow)
            .modes(&[Mode::Nftables])
            .resembles("bridge-netfilter-off"),
        Scenario::healthy(client_ends_with_a_reset).resembles(INVALID),
    ]
}

fn roll_out_dns(lab: &mut Lab) -> Result<()> {
    lab.move_dns_to_the_peer()?;
    lab.delete_pod(&lab.local)?;
    lab.dns().wait_until_it_works()
}

fn live_socket_is_pinned_to_a_deleted_pod(lab: &mut Lab) -> Result<()> {
    let question = lab.long_lived_dns()?.with_irreversible_fix();
    roll_out_dns(lab)?;
    let report = lab.diagnose(&question)?;
    report.finding_mentions(lab.local.ip())?;
    report.offers_a_fix()
}

/// As a change of zone hints does too.
fn take_the_remote_pod_out(lab: &mut Lab) -> Result<Question> {
    let (question, local) = (lab.long_lived_dns()?, lab.local.ip());
    lab.edit_service(KUBE_DNS, |service| service.endpoints[0].set_ip(local))?;
    Ok(question)
}

fn live_socket_is_pinned_to_a_deleted_pod_elsewhere(lab: &mut Lab) -> Result<()> {
    let question = take_the_remote_pod_out(lab)?.with_irreversible_fix();
    lab.peer
        .configure(&format!("link delete {}", lab.remote.veth))?;
    let report = lab.diagnose(&question)?;
    report.finding_mentions(lab.remote.ip())?;
    report.offers_a_fix()
}

fn live_socket_uses_a_pod_that_drains_elsewhere(lab: &mut Lab) -> Result<()> {
    let question = take_the_remote_pod_out(lab)?;
    lab.diagnose(&question)?;
    let report = lab.diagnose(&question.put_to_the_doctor())?;
    report.mentions("notes", lab.remote.ip()).map(drop)
}

/// kube-proxy catches up after nettrace has first read the node.
fn entry_is_deleted_a_moment_later(lab: &mut Lab) -> Result<()> {
    let _client = lab.long_lived_dns()?;
    roll_out_dns(lab)?;
    let child = start_repeating(lab, "dns --count 200")?;
    lab.node.run(&format!(
        "conntrack -D -p udp --reply-src {}",
        lab.local.ip()
    ))?;
    lab.judge_finished(&Report::of(&Run::of(child)?)?)
}

fn leftovers_of_a_rollout_are_unused(lab: &mut Lab) -> Result<()> {
    roll_out_dns(lab)?;
    lab.diagnose(&lab.dns()).map(drop)
}

fn live_socket_uses_a_current_pod(lab: &mut Lab) -> Result<()> {
    lab.diagnose(&lab.long_lived_dns()?).map(drop)
}

/// Leaves the client only `ports` to be translated to, and holds one of them.
fn diagnose_with_snat_ports(lab: &mut Lab, ports: &str) -> Result<()> {
    let question = lab.outside_web()?;
    lab.node.nft(&format!(
        "table inet egress {{
            chain narrow {{
                type nat hook postrouting priority 90
                tcp dport {OUTSIDE_PORT} masquerade to :{ports}
            }}
        }}"
    ))?;
    let server = SocketAddr::new(lab.outside.ip(), OUTSIDE_PORT);
    let _holder = lab.client.enter(|| Ok(connect(server)?))?;
    lab.diagnose(&question).map(drop)
}

fn only_snat_port_is_taken(lab: &mut Lab) -> Result<()> {
    diagnose_with_snat_ports(lab, "20000")
}

fn snat_ports_are_few_but_enough(lab: &mut Lab) -> Result<()> {
    diagnose_with_snat_ports(lab, "20000-20063")
}

/// The server's next segment finds no entry, so it reaches the client from the pod's own address,
/// and the client's kernel resets it.
pub fn entry_vanishes_mid_flow(lab: &mut Lab) -> Result<()> {
    lab.servers.local_web.clear();
    let listener = bind(&lab.local, lab.any(TARGET_PORT), Type::STREAM)?;
    listener.listen(8)?;
    lab.node
        .sysctl("net.netfilter.nf_conntrack_tcp_loose", "0")?;
    let (node, client, service) = (lab.node.clone(), lab.client.clone(), lab.web_address());
    let listener = TcpListener::from(listener);
    let converse = move || -> Result<bool> {
        let mut near: TcpStream = client.enter(|| Ok(connect(service)?))?;
        let (mut far, _) = listener.accept()?;
        node.run("conntrack --flush")?;
        far.write_all(b"late")?;
        Ok(near.read_exact(&mut [0; 4]).is_ok())
    };
    let conversation = move || converse().expect("the connection is made before the fault");
    lab.diagnose(&Question::new(&format!("service {service}"), conversation).watched())
        .map(drop)
}

fn client_ends_with_a_reset(lab: &mut Lab) -> Result<()> {
    let (client, service) = (lab.client.clone(), lab.web_address());
    let fetch_and_abort = move || {
        let stream = connect(service)?;
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        Ok(fetch_page(&stream)?)
    };
    let question = Question::new(&format!("service {service}"), move || {
        client.enter(fetch_and_abort).is_ok()
    });
    lab.diagnose(&question.watched()).map(drop)
}
