//! Asks Cilium's agent, over the socket of api/v1/openapi.yaml@0097d010.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use crate::host::Root;
use crate::kubernetes::http;

const SOCKET: &str = "/var/run/cilium/cilium.sock";
/// For all requests together. A hung agent must not hold up the verdict.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Agent<'a> {
    root: &'a Root,
    deadline: Instant,
    /// It limits the rate of requests, so none is repeated.
    answers: RefCell<HashMap<String, Option<String>>>,
}

impl<'a> Agent<'a> {
    pub fn under(root: &'a Root) -> Self {
        Self {
            root,
            deadline: Instant::now() + PATIENCE,
            answers: RefCell::default(),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        let mut answers = self.answers.borrow_mut();
        let body = answers.entry(path.to_owned()).or_insert_with(|| {
            let ask = |socket: &_| http::get_from(socket, path, self.deadline);
            self.root.with_path(SOCKET, ask).ok()?
        });
        let parsed = serde_json::from_str(body.as_ref()?);
        parsed
            .inspect_err(|error| log::debug!("GET {path}: {error}"))
            .ok()
    }
}
