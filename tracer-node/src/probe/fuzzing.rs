//! What servers send back, from the fuzzer.

use std::time::Duration;

use anyhow::Result;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::UnixTime;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tracer_model::record::Dialogue;

use super::certificate::Inspector;
use super::web;
use crate::kubernetes::http;

/// It is within the dates of the seeds' certificates.
const NOW: Duration = Duration::from_secs(2_000_000_000);

pub fn dns(answer: &[u8]) {
    let id = answer.first_chunk().copied().unwrap_or_default();
    super::dns::decode(u16::from_be_bytes(id), answer, None);
}

/// The bytes stand for the server's certificate, its issuer's, and the pod's bundle of roots.
pub fn certificate(bytes: &[u8]) -> Result<()> {
    let (name, now) = ("web.test".try_into()?, UnixTime::since_unix_epoch(NOW));
    let inspector = Inspector::trusting(bytes);
    inspector.verify_server_cert(&bytes.into(), &[bytes.into()], &name, &[], now)?;
    Ok(())
}

/// A probe gets the response, and so does the client for kube-proxy and Cilium's agent.
pub async fn http(response: &[u8]) -> Result<()> {
    let (get, patience) = (
        web::Get::new("web".into(), "/", None)?,
        Duration::from_secs(60),
    );
    let mut dialogue = Dialogue::default();
    web::request(serve(response), &get, patience, &mut dialogue, &|_| {}).await;
    http::exchange(serve(response), "web".into(), "/").await?;
    Ok(())
}

fn serve(response: &[u8]) -> DuplexStream {
    let ((client, mut server), response) = (tokio::io::duplex(4096), response.to_vec());
    tokio::spawn(async move {
        server.read_u8().await?;
        server.write_all(&response).await
    });
    client
}
