//! The way to an agent. Exec is the real one, and tests have their own.

use std::pin::Pin;

use tokio::io::{AsyncRead, AsyncWrite};

use super::absence::Absence;

pub trait Transport {
    fn open(&self, pod: &str) -> impl Future<Output = Result<AgentStreams, Absence>>;
}

/// The streams of a running agent. Dropping it closes the connection.
pub struct AgentStreams {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: Pin<Box<dyn AsyncRead + Send>>,
    /// What is known of why it ended, once it has.
    pub last_words: Pin<Box<dyn Future<Output = String> + Send>>,
}
