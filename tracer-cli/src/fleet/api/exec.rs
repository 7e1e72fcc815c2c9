//! Reaches an agent through the API server's exec: one WebSocket for each conversation.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{AttachParams, AttachedProcess};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::cluster::{Cluster, reason};
use crate::fleet::absence::Absence;
use crate::fleet::manifest::CONTAINER;
use crate::fleet::protocol::COMMAND;
use crate::fleet::run::{Link, Transport};

const BUFFER_LEN: usize = 64 << 10;
const MAX_COMPLAINT_LEN: u64 = 1024;

pub struct Exec(Api<Pod>);

impl Exec {
    pub fn new(cluster: &Cluster, namespace: &str) -> Self {
        Self(cluster.within(namespace))
    }
}

impl Transport for Exec {
    async fn open(&self, pod: &str) -> Result<Link, Absence> {
        let streams = AttachParams {
            container: Some(CONTAINER.to_owned()),
            stdin: true,
            max_stdout_buf_size: Some(BUFFER_LEN),
            max_stderr_buf_size: Some(BUFFER_LEN),
            ..AttachParams::default()
        };
        let opened = self.0.exec(pod, COMMAND, &streams).await;
        let mut process = opened.map_err(|error| match (reason(&error), error) {
            // A kubelet that refuses the API server is a 403 too, and no fault of the user's.
            (why, kube::Error::Api(status)) if status.is_forbidden() && why.contains("pods") => {
                Absence::Forbidden(why)
            }
            (why, _) => Absence::before_greeting(why),
        })?;
        let (Some(input), Some(output), Some(errors)) =
            (process.stdin(), process.stdout(), process.stderr())
        else {
            return Err(Absence::Unreachable("a stream is missing".to_owned()));
        };
        Ok(Link {
            input: Box::pin(input),
            output: Box::pin(output),
            last_words: Box::pin(last_words(process, errors)),
        })
    }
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
