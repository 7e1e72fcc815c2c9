//! The ends of a container's logs, in CRI's or Docker's format.

use std::io;
use std::io::{Read, Seek, SeekFrom};
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use tracer_model::text::LogLine;

use crate::host::Root;

const TAIL_LEN: u64 = 64 << 10;
const MAX_QUOTE_CHARS: usize = 280;

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub time: SystemTime,
    pub text: String,
}

impl Line {
    pub fn is_within(&self, window: Duration, now: SystemTime) -> bool {
        now.duration_since(self.time).unwrap_or_default() <= window
    }

    pub fn has_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.text.contains(phrase))
    }
}

/// A directory with a file for each run: `0.log`, `1.log` and so on.
pub struct ContainerLog<'a> {
    root: &'a Root,
    directory: String,
    /// The newest first.
    runs: Vec<u32>,
}

impl<'a> ContainerLog<'a> {
    pub fn open(root: &'a Root, directory: String) -> Option<Self> {
        let names = root.list(&directory);
        let number = |name: &String| name.strip_suffix(".log")?.parse().ok();
        let mut runs: Vec<u32> = names.iter().filter_map(number).collect();
        runs.sort_by(|a, b| b.cmp(a));
        root.exists(&directory).then_some(Self {
            root,
            directory,
            runs,
        })
    }

    pub fn latest(&self) -> Vec<Line> {
        self.run(0)
    }

    pub fn previous(&self) -> Vec<Line> {
        self.run(1)
    }

    fn run(&self, age: usize) -> Vec<Line> {
        let path = |run| format!("{}/{run}.log", self.directory);
        let tail = self.runs.get(age).map(|run| tail(self.root, &path(run)));
        parse(&tail.and_then(Result::ok).unwrap_or_default())
    }
}

/// One line that is safe to print. A long one loses its middle: Go puts the root cause last.
pub fn quote(text: &str) -> LogLine {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let mut chars: Vec<_> = words.join(" ").chars().collect();
    if chars.len() > MAX_QUOTE_CHARS {
        let half = MAX_QUOTE_CHARS / 2;
        chars.splice(half..=chars.len() - half, ['…']);
    }
    String::from_iter(chars).into()
}

fn tail(root: &Root, path: &str) -> io::Result<String> {
    let mut file = root.open(path)?;
    let start = file.metadata()?.len().saturating_sub(TAIL_LEN);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.take(TAIL_LEN).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(match text.split_once('\n') {
        Some((_cut, whole)) if start > 0 => whole.to_owned(),
        _ => text.into_owned(),
    })
}

pub(super) fn parse(log: &str) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    let mut continues = false;
    for (line, is_partial) in log.lines().filter_map(|it| cri(it).or_else(|| docker(it))) {
        match lines.last_mut() {
            Some(last) if continues => last.text.push_str(&line.text),
            _ => lines.push(line),
        }
        continues = is_partial;
    }
    lines
}

/// `TIME STREAM P|F TEXT`
fn cri(record: &str) -> Option<(Line, bool)> {
    let mut fields = record.splitn(4, ' ');
    let time = parse_time(fields.next()?)?;
    let is_partial = fields.nth(1)?.starts_with('P');
    let text = fields.next().unwrap_or_default().to_owned();
    Some((Line { time, text }, is_partial))
}

fn docker(record: &str) -> Option<(Line, bool)> {
    #[derive(Deserialize)]
    struct Record {
        log: String,
        time: String,
    }
    let Record { log, time } = serde_json::from_str(record).ok()?;
    let line = Line {
        time: parse_time(&time)?,
        text: log.trim_end_matches(['\n', '\r']).to_owned(),
    };
    Some((line, !log.ends_with('\n')))
}

/// Runtimes write the node's own time zone, which humantime does not take.
fn parse_time(text: &str) -> Option<SystemTime> {
    if !text.is_ascii() {
        return None;
    }
    if text.ends_with('Z') {
        return humantime::parse_rfc3339(text).ok();
    }
    let (local, zone) = text.split_at(text.len().checked_sub("+00:00".len())?);
    let local = humantime::parse_rfc3339_weak(local).ok()?;
    let (hours, minutes) = zone[1..].split_once(':')?;
    let minutes = hours.parse::<u64>().ok()? * 60 + minutes.parse::<u64>().ok()?;
    match &zone[..1] {
        "+" => local.checked_sub(Duration::from_mins(minutes)),
        "-" => local.checked_add(Duration::from_mins(minutes)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::{Files, lines};
    use super::*;

    #[test]
    fn reads_both_formats_in_any_time_zone() {
        let cri = "2026-12-25T16:03:05+08:00 stdout P Core\n\
                   2026-12-25T08:03:05.5Z stdout F DNS\n\
                   2026-12-25T04:33:05.000000000-03:30 stderr F \tnext\n2026-12-2";
        let docker = r#"{"log":"Core","stream":"stdout","time":"2026-12-25T08:03:05Z"}
{"log":"DNS\n","stream":"stdout","time":"2026-12-25T08:03:06Z"}
{"log":"\u0009next\n","stream":"stderr","time":"2026-12-25T08:03:05Z"}"#;
        assert_eq!(parse(cri), lines(0, "CoreDNS\n\tnext"));
        assert_eq!(parse(docker), lines(0, "CoreDNS\n\tnext"));
        assert_eq!(parse("é\n+\n\n2026-13-45T99:00:00+é:00 a F b\n{}"), []);
    }

    #[test]
    fn follows_links_and_reads_only_the_end_of_the_newest_run() {
        let files = Files::new();
        files.log("c/9.log", 0, "before");
        files.log("c/11.log.20261225-080000", 0, "rotated");
        files.log("docker.log", 0, &("filler\n".repeat(10_000) + "last"));
        files.link("/var/log/pods/c/10.log", "/var/log/pods/docker.log");
        let log = ContainerLog::open(&files.root, "/var/log/pods/c".into()).unwrap();
        assert_eq!(log.previous(), lines(0, "before"));
        assert_eq!(log.latest().pop().unwrap().text, "last");
        assert!(log.latest().len() < 2_000);
    }

    #[test]
    fn a_quote_is_one_short_plain_line() {
        assert_eq!(quote(" a\x1b[2J\n\tb "), "a [2J b");
        let long = quote(&format!("start {} cause", "é".repeat(900)));
        assert!(long.starts_with("start é") && long.ends_with("é cause"));
        assert_eq!(long.chars().count(), MAX_QUOTE_CHARS);
    }
}
