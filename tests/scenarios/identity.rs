//! Faults that hit the pod's application, and would spare a probe from root.

use std::io::Read;
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, bail};
use lab::bpf::{Instruction, Kind, Program};
use lab::cgroup::Cgroup;
use lab::cluster::{Lab, WEB_PORT};
use lab::machine::eventually;
use lab::question::Question;
use lab::scenario::Scenario;
use lab::server::{Server, connect};

const FIREWALL: &str = "firewall-drop";
const NO_PORTS: &str = "source-ports-exhausted";
const AS_THE_APPLICATION: &str = "setpriv --reuid=1000 --regid=2000 --groups=3000";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(FIREWALL, rule_drops_the_applications_user).in_guests_too(),
        Scenario::broken(FIREWALL, rule_drops_one_of_its_groups),
        Scenario::healthy(rule_drops_only_root).resembles(FIREWALL),
        Scenario::broken("dns-wrong-nameserver", user_may_not_read_resolv_conf),
        Scenario::healthy(balancer_serves_only_the_pods_cgroup)
            .once()
            .resembles("service-rules-missing"),
        Scenario::broken(NO_PORTS, leaked_connections_take_every_port).in_both_families(),
        Scenario::healthy(ports_are_taken_for_another_destination)
            .resembles(NO_PORTS)
            .in_both_families(),
    ]
}

/// Starts a process of user 1000 in the client pod, and asks by the pod's name alone.
fn as_the_application(lab: &Lab, command: &str, script: String) -> Result<Question> {
    let pid = lab
        .client
        .start(&format!("{AS_THE_APPLICATION} sleep infinity"))?;
    let name = || std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    eventually("it has changed its user", || name() == "sleep\n")?;
    let client = lab.client.clone();
    let works = move || {
        client
            .shell(&format!(
                "{AS_THE_APPLICATION} timeout 1 bash -c '{script}'"
            ))
            .is_ok()
    };
    Ok(Question::new(command, works).starting_at(&format!("--pod {}", lab.client.name)))
}

fn connection(lab: &Lab) -> Result<Question> {
    let web = lab.web_address();
    as_the_application(
        lab,
        &format!("service {web}"),
        format!("</dev/tcp/{}/{WEB_PORT}", web.ip()),
    )
}

fn rule_drops_the_applications_user(lab: &mut Lab) -> Result<()> {
    let chain = lab.add_rule(
        &lab.client,
        "output",
        "meta skuid 1000 meta skgid 2000 drop",
    )?;
    lab.diagnose(&connection(lab)?)?
        .finding_has(&[("rule.chain", &chain)])
}

fn rule_drops_one_of_its_groups(lab: &mut Lab) -> Result<()> {
    let iptables = lab.proxy.mode.iptables(lab.family());
    lab.client.run(&format!(
        "{iptables} -A OUTPUT -m owner --gid-owner 3000 --suppl-groups -j REJECT"
    ))?;
    lab.diagnose(&connection(lab)?)?
        .finding_mentions("--gid-owner 3000")
}

fn rule_drops_only_root(lab: &mut Lab) -> Result<()> {
    lab.add_rule(
        &lab.client,
        "output",
        "meta skuid 0 meta l4proto tcp tcp flags syn drop",
    )?;
    lab.diagnose(&connection(lab)?)?
        .mentions("tested", "as user 1000")
        .map(drop)
}

fn user_may_not_read_resolv_conf(lab: &mut Lab) -> Result<()> {
    let question = as_the_application(lab, "dns web.default", "getent ahosts web.default".into())?;
    question.wait_until_it_works()?;
    lab.client.run("chmod 600 /etc/resolv.conf")?;
    lab.diagnose(&question)?.finding_mentions("may not read")
}

/// As under Cilium in kind: the program is on a cgroup that nettrace is not in.
fn balancer_serves_only_the_pods_cgroup(lab: &mut Lab) -> Result<()> {
    let (SocketAddr::V4(service), SocketAddr::V4(backend)) = (lab.web_address(), lab.web_backend())
    else {
        bail!("the program knows only IPv4");
    };
    lab.proxy.services.clear();
    lab.sync()?;
    let cgroup = Cgroup::around(lab)?;
    let (pods, members) = cgroup.set_apart(lab.client.pid)?;
    let code = Instruction::redirecting_connect(service, backend);
    let _attached =
        Program::load(Kind::CONNECT4, "sock4_connect", &code)?.attach_to_cgroup(&pods)?;
    let (node, pid) = (lab.node.clone(), lab.client.pid);
    let script = format!(
        "echo $$ > {members}; nsenter -t {pid} -n timeout 1 bash -c '</dev/tcp/{}/{WEB_PORT}'",
        service.ip()
    );
    let question = Question::new(&format!("service {service}"), move || {
        node.shell(&script).is_ok()
    });
    anyhow::ensure!(
        !lab.web().works(),
        "a process outside the cgroup is served too"
    );
    lab.diagnose(&question.from_process(&lab.client))?
        .mentions("exchanges", backend)
        .map(drop)
}

/// Opens connections to `server` until the client pod has no port left for it.
fn use_up_the_ports(lab: &Lab, server: SocketAddr) -> Result<Vec<TcpStream>> {
    lab.client
        .sysctl("net.ipv4.ip_local_port_range", "21000 21031")?;
    lab.client
        .enter(|| Ok(std::iter::from_fn(|| connect(server).ok()).collect()))
}

fn leaked_connections_take_every_port(lab: &mut Lab) -> Result<()> {
    let _held = use_up_the_ports(lab, lab.web_address())?;
    lab.diagnose(&lab.web())?
        .finding_mentions(format!("32 sockets in ESTAB to {}", lab.web_address()))
}

fn ports_are_taken_for_another_destination(lab: &mut Lab) -> Result<()> {
    let other = SocketAddr::new(lab.remote.ip(), 5432);
    let _server = Server::tcp(&lab.remote, other, |mut stream| {
        stream.read(&mut [0]).map(drop)
    })?;
    let _held = use_up_the_ports(lab, other)?;
    lab.diagnose(&lab.web()).map(drop)
}
