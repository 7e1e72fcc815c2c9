//! Pod names, DNS names and rule comments come from strangers, and must stay text.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use lab::cluster::Lab;
use lab::dns::API_NAME;
use lab::judge::CAPTURE;
use lab::proxy::Mode;
use lab::scenario::Scenario;
use serde_json::json;

use crate::browser::Browser;
use crate::page::PAGE;
use crate::run::{last_json, replay, stdout, tshark};

const MARKUP: &str = "</title></pre><img/src=x><script>0</script>`|```[a](//b)@c**d**\x1b[2J'\x1b]0;t\x07\u{9b}2J\u{202e}";
const AS_SHOWN: &str = r"</title></pre><img/src=x><script>0</script>`|```[a](//b)@c**d**\u{1b}[2J";
const KINDS: [&str; 3] = ["pod", "dns", "comment"];
const PCAPNG: &str = "/run/lab/report.pcapng";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken("firewall-drop", markup_stays_text_in_every_output).once(),
        Scenario::broken("firewall-drop", a_chain_name_stays_one_word_in_the_fix)
            .ipv4_only()
            .modes(&[Mode::IptablesLegacy]),
    ]
}

fn ensure_inert(form: &str, text: &str) -> Result<()> {
    let acts = ["\x1b[2J", "\x1b]", "\x07", "\u{9b}", "\u{202e}"];
    ensure!(
        !acts.iter().any(|escape| text.contains(escape)),
        "{form} has an escape in it: {text:?}"
    );
    Ok(())
}

fn markup_stays_text_in_every_output(lab: &mut Lab) -> Result<()> {
    let rule =
        format!("-I FORWARD -p udp --dport 53 -m comment --comment \"comment{MARKUP}\" -j DROP");
    lab.add_iptables(Mode::IptablesNft, "filter", &rule)?;
    lab.diagnose(&lab.dns())?;
    // Neither kubelet nor DNS lets such names through, but anyone can send a capture.
    let mut capture = fs::read_to_string(CAPTURE)?;
    for (kind, name) in [
        ("pod", &*lab.client.name),
        ("pod", &lab.node.hostname),
        ("dns", API_NAME),
    ] {
        let quoted = json!(format!("{kind}{MARKUP}\"\n# x")).to_string();
        capture = capture.replace(name, &quoted[1..quoted.len() - 1]);
    }
    fs::write(CAPTURE, capture)?;

    let text = replay(&[CAPTURE], &[&"-v", &"--html", &PAGE, &"--pcapng", &PCAPNG])?;
    ensure_inert("the text", &text)?;
    let lines = replay(&[CAPTURE], &[&"--json"])?;
    ensure_inert("the JSON", &lines)?;
    ensure!(
        last_json(&lines)?["node"]
            .as_str()
            .is_some_and(|name| name.contains(MARKUP)),
        "the JSON changed a name"
    );
    let frames = tshark(PCAPNG, &["frame.interface_name", "frame.comment"])?
        .concat()
        .concat();
    ensure_inert("the pcapng", &frames)?;
    ensure!(
        frames.contains("pod</title>"),
        "the frames do not name the pod"
    );
    check_page()?;
    check_markdown()
}

fn check_page() -> Result<()> {
    ensure_inert("the page", &fs::read_to_string(PAGE)?)?;
    let mut page = Browser::open(PAGE)?;
    ensure!(
        page.evaluate("document.querySelectorAll('img, script, a').length")? == 0,
        "a name became an element"
    );
    KINDS
        .iter()
        .try_for_each(|kind| page.shows("body", &format!("{kind}{AS_SHOWN}")))
}

/// With GitHub's own parser.
fn check_markdown() -> Result<()> {
    let (source, file) = (replay(&[CAPTURE], &[&"--markdown"])?, "/run/lab/report.md");
    ensure_inert("the Markdown", &source)?;
    fs::write(file, source)?;
    let extensions = ["-e", "table", "-e", "autolink", "-e", "strikethrough"];
    let html = stdout(
        Command::new("cmark-gfm")
            .arg("--unsafe")
            .args(extensions)
            .arg(file),
    )?;
    for markup in ["<img", "<script", "<a ", "<h1", "<strong>d"] {
        ensure!(!html.contains(markup), "a name became {markup}: {html}");
    }
    let mut outside_code = html
        .split("<code")
        .map(|part| part.split_once("</code>").map_or(part, |(_, after)| after));
    ensure!(
        !outside_code.any(|text| text.contains("@c")),
        "a name would notify a user: {html}"
    );
    for kind in KINDS {
        ensure!(
            html.contains(&format!("{kind}&lt;/title&gt;")),
            "the {kind} is not shown: {html}"
        );
    }
    Ok(())
}

/// The judge pastes the fix and its undo into a shell, and both have to work.
fn a_chain_name_stays_one_word_in_the_fix(lab: &mut Lab) -> Result<()> {
    let chain = "a;>/run/lab/x;$(id)'`";
    let rules =
        format!(":{chain} - [0:0]\n-I FORWARD -j {chain}\n-A {chain} -p udp --dport 53 -j DROP");
    lab.add_iptables(Mode::IptablesLegacy, "filter", &rules)?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_has(&[("rule.chain", chain)])?;
    report.offers_a_fix()?;
    ensure!(
        !Path::new("/run/lab/x").exists(),
        "the shell ran part of a name"
    );
    Ok(())
}
