//! Why a node did not report. None of these says anything about its network.

use std::fmt;
use std::time::Duration;

use tracer_model::text::{FilePath, Phrase, Quote, Term, Text, text};

use super::protocol::VERSION;

#[derive(Clone, Debug, PartialEq)]
pub enum Absence {
    /// With the API's word on it.
    Down(Quote),
    NoAgent,
    /// Its agent's pod is not running, for this reason.
    NotStarted(Text),
    /// kubelet cannot open this file, and so starts no pod.
    ResolvConfMissing(FilePath),
    /// RBAC denies the user exec.
    Forbidden(Quote),
    /// Exec itself failed.
    Unreachable(Quote),
    /// Exec gave no sign for this long.
    Silent(Duration),
    /// Something on the way to the API server would not carry exec's WebSocket.
    NoWebSocket(Quote),
    /// Exec had failed on so many nodes that this one was spared it.
    NotTried,
    /// The agent's version.
    OtherVersion(Quote),
    Slow(Duration),
    Failed(Text),
    /// The client had nowhere to put its capture.
    Unsaved(Quote),
    Interrupted,
}

impl Absence {
    /// Exec gave up with these words, and the agent had not spoken yet.
    pub fn before_greeting(words: String) -> Self {
        let has = |part| words.contains(part);
        if has("container not found") {
            Self::NotStarted(text!("its container has just ended"))
        } else if has("exit code") || has("OCI runtime") {
            Self::ended_early(words)
        } else {
            Self::Unreachable(words.into())
        }
    }

    pub fn ended_early(last_words: String) -> Self {
        Self::Failed(text!("it ended early ({})", Quote::from(last_words)))
    }

    pub fn is_of_exec(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_) | Self::Silent(_) | Self::NoWebSocket(_) | Self::NotTried
        )
    }
}

impl Phrase for Absence {
    fn add_to(&self, text: &mut Text) {
        let why = match self {
            Self::Down(why) => text!("the node is down or cut off: {why}"),
            Self::NoAgent => text!("it has no agent"),
            Self::NotStarted(why) => text!("its agent is not running: {why}"),
            Self::ResolvConfMissing(path) => {
                text!("its agent cannot start: kubelet cannot open {path}")
            }
            Self::Forbidden(why) => text!("exec was refused: {why}"),
            Self::Unreachable(why) => text!("exec failed: {why}"),
            Self::Silent(time) => text!("exec failed: no answer in {}", spelled(*time)),
            Self::NoWebSocket(why) => {
                text!("exec failed: the upgrade to a WebSocket was refused ({why})")
            }
            Self::NotTried => text!("not tried, as exec had failed on every node before"),
            Self::OtherVersion(theirs) => {
                text!("its agent is nettrace {theirs} and this client is {VERSION}")
            }
            Self::Slow(deadline) => text!("its agent did not finish within {}", spelled(*deadline)),
            Self::Failed(why) => text!("its agent failed: {why}"),
            Self::Unsaved(why) => text!("its capture could not be saved here: {why}"),
            Self::Interrupted => text!("the run was interrupted before it reported"),
        };
        why.add_to(text);
    }
}

impl fmt::Display for Absence {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Text::from(self).fmt(out)
    }
}

fn spelled(time: Duration) -> Term {
    humantime::format_duration(time).to_string().into()
}
