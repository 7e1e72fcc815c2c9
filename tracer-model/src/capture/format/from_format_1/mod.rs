//! Turns each record of format 1 into one of format 2.
//!
//! Format 1 had its question's target as a label, a probe's kind implied by two fields, its
//! sentences as plain strings, and one kind of pattern for both interfaces and keywords.

mod keywords;
mod sentences;

use std::net::{IpAddr, SocketAddr};

use serde::de::Error as _;
use serde_json::{Error, Result, Value, json};

use crate::record::Record;

/// Nearly all of a long capture, and the same in both formats.
const UNCHANGED: [&str; 2] = [r#"{"event":"#, r#"{"rule":"#];

pub fn decode(line: &str) -> Result<Record> {
    if UNCHANGED.iter().any(|start| line.starts_with(start)) {
        return serde_json::from_str(line);
    }
    let mut record: Value = serde_json::from_str(line)?;
    for (kind, value) in record.as_object_mut().into_iter().flatten() {
        let migrated = match kind.as_str() {
            "question" => question(value),
            "probe" => probe(value),
            "note" => sentences::note(value),
            "visibility" | "node" => {
                sentences::within(value);
                keywords::within(value);
                Some(())
            }
            _ => Some(()),
        };
        migrated.ok_or_else(|| Error::custom(format!("this is no {kind} of format 1")))?;
    }
    serde_json::from_value(record)
}

fn question(question: &mut Value) -> Option<()> {
    let target = question.get("target").and_then(Value::as_str);
    let topic = match question.get("subject")?.as_str()? {
        "dns" => {
            let name = target.map(|name| name.strip_prefix("DNS for ").unwrap_or(name));
            json!({"dns": {"name": name}})
        }
        "service" => json!({"service": service(target.unwrap_or_default())}),
        "doctor" => json!("node"),
        _ => return None,
    };
    question["topic"] = topic;
    if question.get("watch")?.as_bool()? {
        question["method"] = json!("watch");
    }
    Some(())
}

/// From `ADDRESS` or `NAME (ADDRESS)`, where ADDRESS has a port only if there was just one.
fn service(label: &str) -> Value {
    let named = label.strip_suffix(')').and_then(|it| it.rsplit_once(" ("));
    let (name, address) = named.map_or((None, label), |(name, address)| (Some(name), address));
    let (address, protocol) = match address.strip_suffix("/udp") {
        Some(address) => (address, "udp"),
        None => (address, "tcp"),
    };
    let with_no_port = |_| address.parse().map(|ip: IpAddr| SocketAddr::new(ip, 0));
    match address.parse().or_else(with_no_port) {
        Ok(server) => json!({"name": name, "ports": [[protocol, server]]}),
        Err(_) => json!({"name": Some(label).filter(|it| !it.is_empty()), "ports": []}),
    }
}

fn probe(probe: &mut Value) -> Option<()> {
    let protocol = probe.get("protocol")?.as_str()?;
    let kind = match (&probe["query"], &probe["size"], protocol) {
        (Value::Object(query), _, _) => json!({"query": {
            "name": query.get("name"),
            "record_type": if query.get("ipv6")?.as_bool()? { "AAAA" } else { "A" },
            "protocol": protocol,
            "strict": query.get("strict"),
        }}),
        (_, Value::Number(size), _) => json!({"echo": {"size": size}}),
        (_, _, "tcp") => json!("connection"),
        (_, _, "udp") => json!("datagram"),
        _ => return None,
    };
    probe["kind"] = kind;
    Some(())
}
