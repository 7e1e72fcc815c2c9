//! Monitor mode on one node: which connections count, and what it makes of their failures.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, ensure};
use lab::cluster::{Lab, TARGET_PORT, WEB};
use lab::machine::eventually;
use lab::nettrace::{Nettrace, Watcher};
use lab::proxy::Mode;
use lab::scan::scan;
use lab::scenario::Scenario;
use lab::server::fetches;
use nix::sys::signal::Signal;
use serde_json::Value;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::custom(service_loses_its_pods)
            .in_both_families()
            .in_old_guests_too(),
        Scenario::custom(ipvs_service_loses_its_pods)
            .modes(&[Mode::Ipvs])
            .in_slow_guests_only(),
        Scenario::custom(only_clients_of_services_count).once(),
        Scenario::custom(masqueraded_node_is_rejected)
            .remote_backend()
            .once(),
        Scenario::custom(large_node_knows_its_own_endpoints).once(),
    ]
}

pub struct Monitor<'a> {
    lab: &'a Lab,
    watcher: Watcher,
}

impl<'a> Monitor<'a> {
    pub fn start(lab: &'a Lab) -> Result<Self> {
        std::fs::create_dir_all("/run/nettrace")?;
        let watcher = Nettrace::on(&lab.node, "agent monitor --address 127.0.0.1").watch()?;
        Ok(Self { lab, watcher })
    }

    /// The sum of the series that have all of `words`.
    fn total(&self, words: &[&str]) -> Result<u64> {
        let page = self.lab.node.enter(|| {
            let (mut stream, mut page) = (TcpStream::connect("127.0.0.1:9753")?, String::new());
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
            stream.read_to_string(&mut page)?;
            Ok(page)
        })?;
        let series = page
            .lines()
            .filter(|line| words.iter().all(|word| line.contains(word)));
        Ok(series
            .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok())
            .sum())
    }

    pub fn await_a_count(&self, words: &[&str], traffic: impl Fn()) -> Result<()> {
        eventually(&format!("{words:?} is counted"), || {
            traffic();
            self.total(words).is_ok_and(|total| total > 0)
        })
    }

    /// Ends it, and returns the last line of the one incident in its log.
    pub fn only_incident(self, cause: &str, traffic: impl Fn()) -> Result<Value> {
        self.await_a_count(&["nettrace_incidents_failing"], traffic)?;
        let log = self.watcher.finish(Some(Signal::SIGTERM))?.stdout;
        print!("{log}");
        let lines: Vec<Value> = log
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<_, _>>()?;
        let last = lines.last().context("the log is empty")?;
        ensure!(
            lines
                .iter()
                .all(|it| it["id"] == last["id"] && it["cause"] == cause),
            "it is not one {cause}"
        );
        Ok(last.clone())
    }
}

fn loses_its_pods(lab: &mut Lab) -> Result<Value> {
    let web = lab.web();
    web.wait_until_it_works()?;
    lab.proxy
        .services
        .iter_mut()
        .filter(|it| it.name == WEB)
        .for_each(|it| it.endpoints.clear());
    let monitor = Monitor::start(lab)?;
    monitor.await_a_count(&["nettrace_connections_total", "client"], || {
        _ = web.works()
    })?;
    lab.sync()?;
    monitor.only_incident("no-endpoints", || _ = web.works())
}

fn service_loses_its_pods(lab: &mut Lab) -> Result<()> {
    ensure!(loses_its_pods(lab)?["service"] == WEB, "it is not of {WEB}");
    Ok(())
}

fn ipvs_service_loses_its_pods(lab: &mut Lab) -> Result<()> {
    let address = lab.web_address().ip().to_string();
    ensure!(
        loses_its_pods(lab)?["subject"] == address,
        "it is not of {address}"
    );
    Ok(())
}

fn only_clients_of_services_count(lab: &mut Lab) -> Result<()> {
    let scanner = lab.add_pod("security/scanner", 3)?.host;
    lab.edit_service(WEB, |service| service.node_port = Some(30080))?;
    lab.add_rule_to(
        &lab.node,
        "inet guard",
        "prerouting",
        "tcp dport 30080 drop",
    )?;
    lab.web().wait_until_it_works()?;
    let monitor = Monitor::start(lab)?;
    ensure!(
        !fetches(&lab.client, SocketAddr::new(lab.local.ip(), 9)),
        "something listens there"
    );
    ensure!(
        fetches(&lab.node, lab.web_backend()),
        "kubelet's probe would fail"
    );
    for question in [lab.web(), lab.dns()] {
        ensure!(
            Nettrace::on(&lab.node, &question.arguments()).run()?.code == Some(0),
            "it is not healthy"
        );
    }
    ensure!(lab.web().works(), "the Service does not work");
    monitor.await_a_count(&["nettrace_connections_total"], || {})?;
    let totals = ["connections_total", "dns_queries_total", "failures_total"]
        .map(|name| monitor.total(&[&format!("nettrace_{name}")]).ok());
    ensure!(totals == [1, 0, 0].map(Some), "it counted {totals:?}");

    for target in [lab.web_address().ip(), lab.local.ip()] {
        scan(
            &scanner,
            target,
            &[lab.web_address().port(), TARGET_PORT, 22],
        )?;
    }
    scan(&lab.outside, lab.node.ip(), &[30080, 22])?;
    monitor.await_a_count(&["nettrace_dns_queries_total"], || _ = lab.dns().works())?;
    ensure!(
        monitor.total(&["nettrace_failures_total"])? == 0,
        "a scan counts as a failure"
    );
    Ok(())
}

/// The first sight of such a request is after both translations.
fn masqueraded_node_is_rejected(lab: &mut Lab) -> Result<()> {
    let (monitor, connect) = (Monitor::start(lab)?, || {
        _ = fetches(&lab.node, lab.web_address())
    });
    monitor.await_a_count(&["nettrace_connections_total", WEB], connect)?;
    lab.add_rule(&lab.peer, "forward", "tcp flags syn reject with tcp reset")?;
    ensure!(
        monitor.only_incident("no-listener", connect)?["service"] == WEB,
        "it is not of {WEB}"
    );
    Ok(())
}

fn large_node_knows_its_own_endpoints(lab: &mut Lab) -> Result<()> {
    lab.add_bystanders(crate::large::SERVICES);
    lab.sync()?;
    let (monitor, connect) = (Monitor::start(lab)?, || {
        _ = fetches(&lab.remote, lab.web_backend())
    });
    monitor.await_a_count(&["nettrace_connections_total", WEB, "server"], connect)?;
    lab.add_rule(&lab.node, "forward", "tcp flags syn drop")?;
    ensure!(
        monitor.only_incident("firewall-drop", connect)?["service"] == WEB,
        "it is not of {WEB}"
    );
    Ok(())
}
