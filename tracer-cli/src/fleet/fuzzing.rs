//! What the fleet's client and agent are told, from the fuzzer.

use std::io::Cursor;

use hyper::Uri;

use super::api::proxy::Proxy;
use super::protocol::{Control, GREETING, Order, VERSION};
use super::run::{Conversation, Spool};
use super::transport::AgentStreams;
use super::{Placement, Selection};

pub fn selector(text: &str) {
    let (labels, names) = (Some(text.to_owned()), Vec::new());
    let labels = Selection { labels, names }.requirements();
    let names = Vec::from_iter(text.split(',').nth(1).map(String::from));
    drop(Placement { labels, names }.check());
}

/// The API server, `HTTPS_PROXY` and `NO_PROXY`, a line each.
pub fn proxy(text: &str) {
    let line = |number| text.lines().nth(number).map(String::from);
    let server: Uri = line(0).and_then(|it| it.parse().ok()).unwrap_or_default();
    let variable = |name: &str| line(if name == "NO_PROXY" { 2 } else { 1 });
    if let Ok(Some(proxy)) = Proxy::choose(&server, None, variable) {
        drop((proxy.uri(), proxy.to_string()));
    }
}

pub fn order(line: &str) {
    drop(serde_json::from_str::<Order>(line));
    drop(serde_json::from_str::<Control>(line));
}

/// All that an agent says after its greeting.
pub async fn agent(said: &[u8]) -> Option<()> {
    let said = [format!("{GREETING}{VERSION}\n").as_bytes(), said].concat();
    let streams = AgentStreams {
        input: Box::pin(tokio::io::sink()),
        output: Box::pin(Cursor::new(said)),
        last_words: Box::pin(async { String::new() }),
    };
    let slot = Spool::new(None, 1).ok()?.slot("node", "probe");
    let conversation = Conversation::begin(streams, &Order::default(), slot).await;
    conversation.ok()?.finish().await.ok().map(drop)
}
