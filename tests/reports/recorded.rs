//! Checks that hold for every recorded capture. `NETTRACE_CAPTURES` names another set of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::originals::Originals;
use crate::run::{last_json, replay, stdout, tshark};

pub const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/captures/format-1");
const FORMAT_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/captures/format-2");
const SCHEMA: &str = include_str!("../../docs/report.schema.json");

/// The captures that are replayed together, by name.
type Sets = BTreeMap<String, Vec<PathBuf>>;

pub fn tests() -> Vec<Trial> {
    let test = |name: &str, check: fn(&Sets, &Path) -> Result<()>| {
        Trial::test(format!("recorded::{name}"), move || {
            let outcome = unpack().and_then(|(sets, scratch)| check(&sets, scratch.path()));
            Ok(outcome.map_err(|error| format!("{error:#}"))?)
        })
    };
    vec![
        test("every_report_fits_the_schema", fit_the_schema),
        test("tshark_reads_every_hop", read_with_tshark),
        test("no_original_survives_redaction", |sets, scratch| {
            let outcomes = sets
                .iter()
                .map(|(name, captures)| redact(captures, scratch).with_context(|| name.clone()));
            let failures = Vec::from_iter(
                outcomes.filter_map(|outcome| Some(format!("{:#}", outcome.err()?))),
            );
            ensure!(failures.is_empty(), "{}", failures.join("\n"));
            Ok(())
        }),
    ]
}

fn unpack() -> Result<(Sets, TempDir)> {
    let (mut sets, scratch) = (Sets::new(), tempdir()?);
    let recorded = || vec![FORMAT_1.into(), FORMAT_2.into()];
    let directories = env::var_os("NETTRACE_CAPTURES").map_or_else(recorded, |other| vec![other]);
    let listings = directories.iter().map(|directory| {
        fs::read_dir(directory).with_context(|| format!("reading {}", directory.display()))
    });
    for entry in listings.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        let (path, name) =
            entry.map(|entry| (entry.path(), entry.file_name().display().to_string()))?;
        if let Some((stem, _)) = name
            .split_once('.')
            .filter(|(_, ending)| ending.contains("capture"))
        {
            let plain = scratch.path().join(&name);
            fs::write(&plain, stdout(Command::new("gzip").arg("-dcf").arg(path))?)?;
            sets.entry(stem.to_owned()).or_default().push(plain);
        }
    }
    ensure!(!sets.is_empty(), "there are no captures");
    Ok((sets, scratch))
}

fn fit_the_schema(sets: &Sets, scratch: &Path) -> Result<()> {
    // The published schema lets later versions add fields. This version may have none unlisted.
    let schema = scratch.join("schema.json");
    fs::write(
        &schema,
        SCHEMA.replace(
            r#""type": "object","#,
            r#""type": "object", "additionalProperties": false,"#,
        ),
    )?;
    let validate = |reports: &[(&String, Value)]| {
        // Debian's packages are for its own Python, which need not be the first on the path.
        let mut command = Command::new("/usr/bin/python3");
        command.args(["-m", "jsonschema"]);
        for (name, report) in reports {
            let file = scratch.join(format!("{name}.json"));
            fs::write(&file, report.to_string())?;
            command.arg("-i").arg(file);
        }
        stdout(command.arg(&schema))
    };
    let reports = sets
        .iter()
        .map(|(name, captures)| Ok((name, last_json(&replay(captures, &[&"--json"])?)?)));
    let mut reports = reports.collect::<Result<Vec<_>>>()?;
    validate(&reports)?;
    reports[0].1["visibility"]["rule_trace"] = "guesswork".into();
    ensure!(
        validate(&reports[..1]).is_err(),
        "the schema takes anything"
    );
    Ok(())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// tshark is slow to start, so it gets all of the files joined into one.
fn read_with_tshark(sets: &Sets, scratch: &Path) -> Result<()> {
    let (joined, mut wanted) = (scratch.join("joined.pcapng"), Vec::new());
    let mut mergecap = Command::new("mergecap");
    mergecap.args(["-a", "-Inone", "-w"]).arg(&joined);
    for (name, captures) in sets {
        let file = scratch.join(format!("{name}.pcapng"));
        let report = last_json(&replay(captures, &[&"--json", &"--pcapng", &file])?)?;
        mergecap.arg(file);
        let hops = items(&report["exchanges"]).iter().flat_map(|exchange| {
            let hops = items(&exchange["packets"])
                .iter()
                .flat_map(|packet| items(&packet["hops"]));
            hops.map(|hop| (hop.clone(), exchange["protocol"] == "icmp"))
        });
        wanted.push((name, hops.collect::<Vec<_>>()));
    }
    stdout(&mut mergecap)?;
    let fields = [
        "_ws.malformed",
        "frame.interface_name",
        "frame.comment",
        "ip.dst",
        "ipv6.dst",
        "udp.dstport",
        "tcp.dstport",
        "dns.qry.name",
    ];
    let frames = tshark(&joined, &fields)?;
    ensure!(
        frames.len() == wanted.iter().map(|(_, hops)| hops.len()).sum::<usize>(),
        "there is not one frame for each hop"
    );
    ensure!(
        frames
            .iter()
            .any(|frame| frame[7].starts_with("kubernetes.default")),
        "no frame has a DNS question"
    );
    let mut frames = frames.iter();
    for (name, mut hops) in wanted {
        for frame in frames.by_ref().take(hops.len()) {
            ensure!(
                frame[0].is_empty(),
                "{name} has a malformed frame: {frame:?}"
            );
            // One hop's text can be the start of another's.
            let fitting =
                (0..hops.len()).filter(|&index| is_of_hop(frame, &hops[index].0, hops[index].1));
            let hop = fitting.max_by_key(|&index| hops[index].0["text"].to_string().len());
            hops.remove(hop.with_context(|| format!("{name} has no hop like {frame:?}"))?);
        }
    }
    Ok(())
}

fn is_of_hop(frame: &[String], hop: &Value, is_of_an_echo: bool) -> bool {
    let [_, interface, comment, v4, v6, udp, tcp, _] = frame else {
        return false;
    };
    let text = |key: &str| hop[key].as_str().unwrap_or_default();
    // An ICMP error has two addresses, and the quoted one is the hop's.
    let (addresses, port) = (format!("{v4}{v6}"), format!("{udp}{tcp}"));
    let address = addresses.rsplit(',').next().unwrap_or_default();
    interface.starts_with(hop["pod"].as_str().unwrap_or(text("node")))
        && comment.contains(text("text"))
        && text("destination").parse::<SocketAddr>().is_ok_and(|real| {
            real.ip().to_string() == address
                && ((is_of_an_echo && port.is_empty()) || real.port().to_string() == port)
        })
}

fn diagnosis(report: &Value) -> Vec<Value> {
    let paths = [
        "/status",
        "/findings/0/cause",
        "/findings/0/confidence",
        "/findings/0/place/hook",
        "/findings/0/rule/handle",
    ];
    paths
        .iter()
        .map(|path| report.pointer(path).cloned().unwrap_or_default())
        .collect()
}

fn redact(captures: &[PathBuf], scratch: &Path) -> Result<()> {
    let texts = captures
        .iter()
        .map(fs::read_to_string)
        .collect::<Result<String, _>>()?;
    let (originals, real) = (
        Originals::of(&texts)?,
        diagnosis(&last_json(&replay(captures, &[&"--json"])?)?),
    );
    let (page, pcapng) = (scratch.join("page"), scratch.join("frames"));
    ensure_none_survives(&originals, || {
        let public = tempdir()?;
        let options: [&dyn AsRef<OsStr>; _] = [
            &"--redact",
            &"--json",
            &"--html",
            &page,
            &"--pcapng",
            &pcapng,
            &"--write",
            &public.path(),
        ];
        let mut output = replay(captures, &options)?;
        let copies: Vec<_> = (1..=captures.len())
            .map(|number| public.path().join(format!("{number}.capture")))
            .collect();
        ensure!(
            diagnosis(&last_json(&output)?) == real,
            "the report's diagnosis changed"
        );
        ensure!(
            diagnosis(&last_json(&replay(&copies, &[&"--json"])?)?) == real,
            "the capture's diagnosis changed"
        );
        for file in copies.iter().chain([&page, &pcapng]) {
            output += &String::from_utf8_lossy(&fs::read(file)?);
        }
        Ok(output)
    })
}

/// One address's random stand-in can happen to be another's original. A leak is there every time.
pub fn ensure_none_survives(
    originals: &Originals,
    redacted: impl Fn() -> Result<String>,
) -> Result<()> {
    let mut survivors: BTreeSet<_> = originals.found_in(&redacted()?);
    for _ in 0..5 {
        if survivors.is_empty() {
            break;
        }
        survivors = &survivors & &originals.found_in(&redacted()?);
    }
    ensure!(survivors.is_empty(), "these survive: {survivors:?}");
    Ok(())
}
