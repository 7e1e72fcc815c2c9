//! The API server's own time, which is what stamps its objects. A laptop's may be far from it.

use std::time::Duration;

use hyper::Request;
use hyper::header::DATE;
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use kube::client::Body;

use super::cluster::Cluster;

/// Where it is not known, all seems to have happened just now.
#[derive(Clone, Copy, Default)]
pub struct ApiTime(pub(super) Option<Timestamp>);

impl ApiTime {
    pub(super) fn since(self, then: Timestamp) -> Duration {
        let elapsed = self
            .0
            .and_then(|now| now.duration_since(then).try_into().ok());
        elapsed.unwrap_or_default()
    }
}

impl Cluster {
    pub(super) async fn now(&self) -> ApiTime {
        let read = async {
            let request = Request::get("/version").body(Body::empty()).ok()?;
            let response = self
                .call("read the time", self.client().send(request))
                .await
                .ok()?;
            let date = DateTimeParser::new()
                .parse_timestamp(response.headers().get(DATE)?)
                .ok();
            // Or the connection could not be used again.
            let _ = response.into_body().collect_bytes().await;
            date
        };
        ApiTime(read.await)
    }
}
