//! Why a node did not report. None of these says anything about its network.

use std::fmt;
use std::time::Duration;

use super::protocol::VERSION;

#[derive(Clone, Debug, PartialEq)]
pub enum Absence {
    /// With the API's word on it.
    Down(String),
    NoAgent,
    /// Its agent's pod is not running, for this reason.
    NotStarted(String),
    /// kubelet cannot open this file, and so starts no pod.
    ResolvConfMissing(String),
    /// RBAC denies the user exec.
    Forbidden(String),
    /// Exec itself failed.
    Unreachable(String),
    /// Something on the way to the API server would not carry exec's WebSocket.
    NoWebSocket(String),
    /// Exec had failed on so many nodes that this one was spared it.
    NotTried,
    /// The agent's version.
    OtherVersion(String),
    Slow(Duration),
    Failed(String),
    /// The client had nowhere to put its capture.
    Unsaved(String),
    Interrupted,
}

impl Absence {
    /// Exec gave up with these words, and the agent had not spoken yet.
    pub fn before_greeting(words: String) -> Self {
        let has = |part| words.contains(part);
        if has("container not found") {
            Self::NotStarted("its container has just ended".to_owned())
        } else if has("exit code") || has("OCI runtime") {
            Self::Failed(format!("it ended early ({words})"))
        } else {
            Self::Unreachable(words)
        }
    }

    pub fn is_of_exec(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_) | Self::NoWebSocket(_) | Self::NotTried
        )
    }
}

impl fmt::Display for Absence {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Down(why) => write!(out, "the node is down or cut off: {why}"),
            Self::NoAgent => write!(out, "it has no agent"),
            Self::NotStarted(why) => write!(out, "its agent is not running: {why}"),
            Self::ResolvConfMissing(path) => {
                write!(out, "its agent cannot start: kubelet cannot open {path}")
            }
            Self::Forbidden(why) => write!(out, "exec was refused: {why}"),
            Self::Unreachable(why) => write!(out, "exec failed: {why}"),
            Self::NoWebSocket(why) => write!(
                out,
                "exec failed: the upgrade to a WebSocket was refused ({why})"
            ),
            Self::NotTried => write!(out, "not tried, as exec had failed on every node before"),
            Self::OtherVersion(theirs) => write!(
                out,
                "its agent is nettrace {theirs} and this client is {VERSION}"
            ),
            Self::Slow(deadline) => write!(
                out,
                "its agent did not finish within {}",
                humantime::format_duration(*deadline)
            ),
            Self::Failed(why) => write!(out, "its agent failed: {why}"),
            Self::Unsaved(why) => write!(out, "its capture could not be saved here: {why}"),
            Self::Interrupted => write!(out, "the run was interrupted before it reported"),
        }
    }
}
