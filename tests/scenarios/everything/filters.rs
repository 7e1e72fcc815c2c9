//! FILTER and `--pod`, which the kernel applies.

use anyhow::{Result, ensure};
use lab::cluster::Lab;
use lab::judge::CAPTURE;
use lab::nettrace::Nettrace;
use lab::scenario::Scenario;
use lab::server::{Server, echoes, fetches};

use super::{SERVER, start, stop, use_the_node};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::custom(each_takes_only_its_own).in_both_families(),
        Scenario::custom(longest_one_loads)
            .once()
            .in_old_guests_too(),
        Scenario::custom(other_words_are_named).once(),
    ]
}

/// Returns the destinations' ports, sorted, and the capture's events.
fn followed(lab: &Lab, filter: &str) -> Result<(String, String)> {
    let watcher = start(lab, filter)?;
    use_the_node(lab)?;
    ensure!(
        echoes(&lab.client, (lab.local.ip(), 7000).into()),
        "the echo does not work"
    );
    ensure!(
        fetches(&lab.node, (lab.local.ip(), 7001).into()),
        "the node is not served"
    );
    let report = stop(watcher)?;
    report.has("findings.0", ())?;
    let names = report.column("destinations", "name");
    let mut ports = Vec::from_iter(names.iter().filter_map(|name| name.rsplit(':').next()));
    ports.sort_unstable();
    let capture = std::fs::read_to_string(CAPTURE)?;
    Ok((
        ports.join(" "),
        capture
            .lines()
            .filter(|line| line.starts_with("{\"event\""))
            .collect(),
    ))
}

fn serve(lab: &Lab) -> Result<[Server; 2]> {
    Ok([
        Server::echo(&lab.local, lab.any(7000))?,
        Server::web(&lab.local, lab.any(7001))?,
    ])
}

fn each_takes_only_its_own(lab: &mut Lab) -> Result<()> {
    let _servers = serve(lab)?;
    let (client, service) = (lab.client.ip(), lab.web_address().ip());
    let everywhere = lab.family().pick("0.0.0.0/0", "::/0");
    let cases = [
        (
            format!("net {everywhere}"),
            "53 53/udp 7000/udp 7001 80",
            "",
        ),
        ("udp and not port 53".into(), "7000/udp", ":53\""),
        (format!("dst host {service}"), "80", ":7001\""),
        ("tcp dst port 8080 or 7001".into(), "7001 80", ":7000\""),
        (format!("not (src {client} or port 53)"), "7001", ":7000\""),
        ("not port 8080 and tcp".into(), "53 7001", ":7000\""),
        (
            format!("--pod {}", lab.client.name),
            "53 53/udp 7000/udp 80",
            ":7001\"",
        ),
        (
            format!("--pod {SERVER} tcp and not port 53"),
            "7001 80",
            ":7000\"",
        ),
    ];
    for (filter, wanted, left_in_the_kernel) in cases {
        let (ports, events) = followed(lab, &filter)?;
        ensure!(ports == wanted, "`{filter}` follows {ports}");
        ensure!(
            left_in_the_kernel.is_empty() || !events.contains(left_in_the_kernel),
            "`{filter}` sent other packets up"
        );
    }
    Ok(())
}

fn longest_one_loads(lab: &mut Lab) -> Result<()> {
    let _servers = serve(lab)?;
    let hosts = String::from_iter((1..32).map(|host| format!("host 2001:db8::{host} or ")));
    let (ports, _) = followed(lab, &format!("--pod {} {hosts} port 7000", lab.client.name))?;
    ensure!(ports == "7000/udp", "it follows {ports}");
    Ok(())
}

fn other_words_are_named(lab: &mut Lab) -> Result<()> {
    for (filter, word) in [
        ("port 80 and vlan 7", "'vlan'"),
        ("host web.shop", "'web.shop'"),
    ] {
        Nettrace::on(&lab.node, &format!("watch {filter}"))
            .run()?
            .refused_about(word)?;
    }
    Ok(())
}
