//! The HTML report, as Chromium lays it out.

use anyhow::{Result, ensure};
use lab::across::PEER_CAPTURE;
use lab::cluster::Lab;
use lab::judge::CAPTURE;
use lab::kubelet::Pod;
use lab::nettrace::Nettrace;
use lab::scenario::Scenario;

use crate::browser::Browser;
use crate::run::replay;

pub const PAGE: &str = "/run/lab/report.html";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::healthy(healthy_page).once(),
        Scenario::broken("bridge-netfilter-off", broken_page).once(),
        Scenario::broken("firewall-drop", cross_node_page)
            .remote_backend()
            .once(),
    ]
}

fn short_name(pod: &Pod) -> &str {
    pod.name.rsplit('/').next().unwrap_or_default()
}

fn colour(browser: &mut Browser, selector: &str, property: &str) -> Result<[u32; 3]> {
    let value = browser.style(selector, property)?;
    let channels: Vec<u32> = value
        .split(['(', ',', ' ', ')'])
        .flat_map(str::parse)
        .collect();
    Ok(channels[..].try_into()?)
}

/// Checks that `marker` is drawn under the heading of lane `number`.
fn ensure_in_lane(browser: &mut Browser, marker: &str, number: usize) -> Result<()> {
    let (lane, _) = browser.centre(&format!("#journey .lane:nth-child({number})"))?;
    let (x, _) = browser.centre(&format!("#journey {marker}"))?;
    ensure!(
        (x - lane).abs() < 2.0,
        "{marker} is at {x}, and lane {number} at {lane}"
    );
    Ok(())
}

fn healthy_page(lab: &mut Lab) -> Result<()> {
    let report = lab.diagnose(&lab.dns().with(&format!("--html {PAGE}")))?;
    let mut page = Browser::open(PAGE)?;
    page.shows("h1", report.text("headline"))?;
    let lanes = page.visible("#journey .lane b")?;
    ensure!(
        lanes
            == [
                short_name(&lab.client),
                &lab.node.hostname,
                short_name(&lab.local)
            ],
        "{lanes:?}"
    );
    ensure!(
        page.visible(".fault, .expected")?.is_empty(),
        "a healthy journey shows a fault"
    );
    page.shows("#journey .request .nat", "DNAT")?;
    ensure_in_lane(&mut page, ".request .translation", 2)?;

    ensure!(
        page.visible("#journey .hop dl")?.is_empty(),
        "details show before any click"
    );
    page.click("#journey .nat summary")?;
    page.shows(
        "#journey .nat pre",
        &format!("reply    {}:53", lab.local.ip()),
    )?;
    page.click("#journey input")?;
    page.click("#journey .hop:has(.chains) summary")?;
    page.shows("#journey .hop pre", "dnat to")?;

    for (scheme, is_dark) in [("light", false), ("dark", true)] {
        page.prefer(scheme)?;
        let (paper, ink) = (
            colour(&mut page, "body", "backgroundColor")?,
            colour(&mut page, "body", "color")?,
        );
        ensure!(
            (paper[1] < 64, ink[1] > 192) == (is_dark, is_dark),
            "{scheme}: {ink:?} on {paper:?}"
        );
    }
    Ok(())
}

fn broken_page(lab: &mut Lab) -> Result<()> {
    lab.disable_bridge_netfilter()?;
    let report = lab.diagnose(&lab.dns().with(&format!("--html {PAGE}")))?;
    let mut page = Browser::open(PAGE)?;
    page.shows(".cause", "bridge-netfilter-off")?;
    page.shows(
        ".commands",
        &report.strings("findings.0.fix.commands").join("\n"),
    )?;
    ensure!(
        page.centre(".commands")?.1 < page.centre("#journey h2")?.1,
        "the fix is not on top"
    );

    page.shows("#journey .reply .fault", "source not restored")?;
    ensure_in_lane(&mut page, ".reply .loss", 2)?;
    let [red, green, blue] = colour(&mut page, "#journey .loss", "fill")?;
    ensure!(red > 2 * green.max(blue), "the point of loss is not red");
    ensure!(
        page.style("#journey .expected .line", "strokeDasharray")? != "none",
        "the expected path is solid"
    );
    ensure!(
        page.style("#journey .reply .line", "strokeDasharray")? == "none",
        "the real path is dashed"
    );
    page.shows(
        "#journey .expected",
        &format!("source restored to {}:53", lab.dns_ip()),
    )?;
    ensure_in_lane(&mut page, ".expected .translation", 2)
}

/// Clients on both nodes ask for a pod on the peer, which drops what it forwards from the other.
fn cross_node_page(lab: &mut Lab) -> Result<()> {
    const PEER_PROBE: &str = "/run/lab/peer-probe";
    lab.add_rule(
        &lab.peer,
        "forward",
        &format!("ip saddr {} tcp dport 8080 drop", lab.client.ip()),
    )?;
    lab.capture_on_both(&lab.web(), &format!("service {}:8080", lab.remote.ip()))?;
    lab.join()?;
    Nettrace::on(
        &lab.peer,
        &format!("service {} --host --write {PEER_PROBE}", lab.web_address()),
    )
    .run()?;
    replay(&[CAPTURE, PEER_CAPTURE, PEER_PROBE], &[&"--html", &PAGE])?;

    let mut page = Browser::open(PAGE)?;
    let (node, peer) = (&*lab.node.hostname, &*lab.peer.hostname);
    let lanes = page.visible("#journey .lane b")?;
    ensure!(
        lanes
            == [
                short_name(&lab.client),
                node,
                "network",
                peer,
                short_name(&lab.remote)
            ],
        "{lanes:?}"
    );
    ensure_in_lane(&mut page, ".loss", 4)?;
    page.shows(".deciding", "tcp dport 8080 drop")?;
    page.shows("#grid thead", &format!("{}:8080", lab.remote.ip()))?;
    page.shows("#grid tr:has(td.broken)", node)?;
    page.shows("#grid tr:has(td.healthy)", peer)
}
