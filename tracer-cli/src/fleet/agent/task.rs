//! Does what `dns`, `service` and `doctor` do on a node, and sends the capture in place of a report.

use std::io::Write;

use anyhow::{Result, ensure};
use tracer_model::record::Method;
use tracer_node::kernel::{Depth, require_root};
use tracer_node::survey::Focus;

use super::gzip_pipe::GzipPipe;
use super::lease::Lease;
use super::monitor::Journal;
use super::uplink::Uplink;
use crate::fleet::protocol::{Message, Order};
use crate::live::{NodeRun, Settings, watch};

pub async fn carry_out(order: Order, lease: &Lease, uplink: &Uplink) -> Result<()> {
    let method = order.question.method;
    if method == Method::Recall {
        return recall(uplink);
    }
    require_root()?;
    let pipe = GzipPipe::to(uplink.capture())?;
    let focus = Focus {
        node_name: Some(order.node),
        pod_ranges: order.pod_ranges,
        ..Focus::default()
    };
    let settings = Settings {
        depth: match order.tracing.is_light {
            true => Depth::Tracepoints,
            false => Depth::Full,
        },
        read_only: order.tracing.read_only,
        write: Some(pipe.path()),
        max_probes: order.max_probes,
        ..Settings::default()
    };
    let mut run = NodeRun::new(order.question, focus)?;
    run.query_string = order.query_string;
    let mut session = if method == Method::Watch {
        let (mut session, scope) = run.prepare_watch(&settings, order.backends)?;
        let on_ready = || uplink.send(Message::Armed);
        watch(&mut session, scope, None, on_ready, |_| true).await?;
        // A watch that ended early would seem to have missed the later probes.
        ensure!(lease.is_told_to_stop(), "it was stopped on the node");
        session
    } else {
        run.check(&settings).await?
    };
    let (_, write_error) = session.finish();
    drop(session);
    pipe.finish()?;
    write_error.map_or(Ok(()), Err)
}

fn recall(uplink: &Uplink) -> Result<()> {
    uplink.send(Message::MonitoringSince(Journal::since()?));
    for gzipped in Journal::entries() {
        let mut capture = uplink.capture();
        capture.write_all(&gzipped)?;
        capture.flush()?;
    }
    Ok(())
}
