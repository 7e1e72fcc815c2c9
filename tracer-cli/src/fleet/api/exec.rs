//! Reaches an agent through the API server's exec: one WebSocket for each conversation.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{AttachParams, AttachedProcess};
use kube::core::Status;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::cluster::{Cluster, reason};
use crate::fleet::absence::Absence;
use crate::fleet::manifest::CONTAINER;
use crate::fleet::protocol::COMMAND;
use crate::fleet::transport::{AgentStreams, Transport};

const BUFFER_LEN: usize = 64 << 10;
const MAX_COMPLAINT_LEN: u64 = 1024;
/// A gateway may answer with a whole page.
const MAX_QUOTE_LEN: usize = 120;

pub struct Exec(Api<Pod>);

impl Exec {
    pub fn new(cluster: &Cluster, namespace: &str) -> Self {
        Self(cluster.within(namespace))
    }
}

impl Transport for Exec {
    async fn open(&self, pod: &str) -> Result<AgentStreams, Absence> {
        let streams = AttachParams {
            container: Some(CONTAINER.to_owned()),
            stdin: true,
            max_stdout_buf_size: Some(BUFFER_LEN),
            max_stderr_buf_size: Some(BUFFER_LEN),
            ..AttachParams::default()
        };
        let opened = self.0.exec(pod, COMMAND, &streams).await;
        let mut process = opened.map_err(|error| absence(&error))?;
        let (Some(input), Some(output), Some(errors)) =
            (process.stdin(), process.stdout(), process.stderr())
        else {
            return Err(Absence::Unreachable("a stream is missing".into()));
        };
        Ok(AgentStreams {
            input: Box::pin(input),
            output: Box::pin(output),
            last_words: Box::pin(last_words(process, errors)),
        })
    }
}

fn absence(error: &kube::Error) -> Absence {
    let why = reason(error);
    match error {
        kube::Error::UpgradeConnection(_) => Absence::NoWebSocket(why.into()),
        kube::Error::Api(status) if is_refusal_to_upgrade(status) => {
            let words: String = why.chars().take(MAX_QUOTE_LEN).collect();
            let words = Vec::from_iter(words.split_whitespace()).join(" ");
            Absence::NoWebSocket(format!("HTTP {}: {words}", status.code).into())
        }
        // A kubelet that refuses the API server is a 403 too, and no fault of the user's.
        kube::Error::Api(status) if status.is_forbidden() && why.contains("pods") => {
            Absence::Forbidden(why.into())
        }
        _ => Absence::before_greeting(why),
    }
}

/// Either a gateway dropped the request's `Upgrade` header, which the API server then misses, or it
/// refused the request itself. Only the API server answers with a Status, and so with a reason.
fn is_refusal_to_upgrade(status: &Status) -> bool {
    let is_of_kubelet = status.message.contains("resource=nodes");
    let is_of_gateway = !status.reason.chars().all(|c| c.is_ascii_alphabetic()) && !is_of_kubelet;
    status.message.contains("Upgrade request required")
        || (is_of_gateway && [400, 403, 405, 426, 501].contains(&status.code))
}

/// Owns the process, so that dropping this future closes the connection.
async fn last_words(mut process: AttachedProcess, errors: impl AsyncRead + Unpin) -> String {
    let mut said = Vec::new();
    let _ = errors.take(MAX_COMPLAINT_LEN).read_to_end(&mut said).await;
    let status = match process.take_status() {
        Some(status) => status.await,
        None => None,
    };
    let said = String::from_utf8_lossy(&said);
    let said = said.lines().map(str::trim).filter(|line| !line.is_empty());
    let ending = status
        .and_then(|status| status.message)
        .map(without_request);
    let words: Vec<_> = said.take(2).chain(ending.as_deref()).collect();
    words.join("; ")
}

/// The API server quotes its whole request to the kubelet before the reason why that failed.
fn without_request(message: String) -> String {
    let request = message.split_once("error sending request: Post \"");
    let reason = request.and_then(|(_, rest)| rest.split_once("\": "));
    reason
        .map_or(message.as_str(), |(_, reason)| reason)
        .to_owned()
}

#[cfg(test)]
mod tests {
    use kube::client::UpgradeConnectionError;

    use super::*;

    /// The reason that kube gives an answer that is not a Status.
    const NO_STATUS: &str = "Failed to parse error data";

    fn told(code: u16, reason: &str, message: &str) -> String {
        let status = Status::failure(message, reason).with_code(code);
        absence(&kube::Error::Api(status.boxed())).to_string()
    }

    #[test]
    fn a_refused_upgrade_is_told_from_other_refusals() {
        let ignored = UpgradeConnectionError::ProtocolSwitch(hyper::StatusCode::OK);
        let refusals = [
            absence(&kube::Error::UpgradeConnection(ignored)).to_string(),
            told(400, "BadRequest", "Upgrade request required"),
            told(403, NO_STATUS, "<h1>No WebSockets to /pods</h1>"),
        ];
        assert!(
            refusals
                .iter()
                .all(|it| it.contains("upgrade to a WebSocket"))
        );
        let others = [
            told(403, "Forbidden", "pods \"a\" is forbidden"),
            told(403, NO_STATUS, "Forbidden (user=api, resource=nodes)"),
            told(400, "BadRequest", "container agent is not valid"),
            told(502, NO_STATUS, "Bad Gateway"),
        ];
        assert!(!others.iter().any(|it| it.contains("WebSocket")));
    }
}
