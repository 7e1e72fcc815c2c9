//! One trial, as its node is told of it and answers.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};
use tracer_model::record::{Answer, Response, TrialResult};
use tracer_model::text::{HostName, NamespaceName};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Errand {
    pub kind: ErrandKind,
    /// A Service picks a backend for each.
    pub tries: usize,
    pub is_from_the_node: bool,
    /// The pod that it failed from before.
    pub pod: Option<HostName>,
    /// A policy is likelier to admit a pod from here.
    pub namespace: Option<NamespaceName>,
    /// The pods with these addresses would be asking themselves.
    pub backends_here: Vec<IpAddr>,
    /// Nothing listens there, so a refusal shows that the path works.
    pub may_be_refused: bool,
    pub tests_size: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ErrandKind {
    /// A cluster name, asked of a pod's own nameserver.
    #[default]
    LookUp,
    /// The same, of this server.
    Query(SocketAddr),
    /// It is never finished, so no application hears of it.
    Handshake(SocketAddr),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub result: TrialResult,
    /// `None` for the node itself.
    pub pod: Option<HostName>,
    pub server: Option<SocketAddr>,
}

impl Errand {
    pub(super) fn is_satisfied_by(&self, response: &Response) -> bool {
        match (self.kind, response) {
            (ErrandKind::Handshake(_), Response::Failed { errno }) => {
                self.may_be_refused && *errno == libc::ECONNREFUSED
            }
            (ErrandKind::Handshake(_), _) => matches!(response, Response::Connected { .. }),
            _ => response.answer().is_some_and(Answer::resolves),
        }
    }
}
