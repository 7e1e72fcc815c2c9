//! Does what `dns`, `service` and `doctor` do on a node, and sends the capture in place of a report.

use std::cell::Cell;

use anyhow::{Result, ensure};

use tracer_node::kernel::{Depth, require_root};
use tracer_node::survey::Focus;

use super::gzip_pipe::GzipPipe;
use super::lease::Lease;

use super::uplink::Uplink;
use crate::fleet::bulletin::{Announcement, Bulletin};
use crate::fleet::protocol::{Message, Order, Task};
use crate::interrupt::Interrupt;
use crate::live::checking::{retrace, sweep};
use crate::live::{News, NodeRun, Settings, watch};

/// How many of a sweep's probes the client hears of at a time.
const PROGRESS_STEP: usize = 16;

pub async fn carry_out(order: Order, lease: &Lease, uplink: &Uplink) -> Result<()> {
    if let Task::Recall(recall) = &order.task {
        return recall.carry_out(&order.question.topic, uplink);
    }
    require_root()?;
    let focus = Focus {
        node_name: Some(order.node.clone()),
        pod_ranges: order.pod_ranges.clone(),
        ..Focus::default()
    };
    match &order.task {
        Task::Inspect(inspect) => uplink.send(Message::Inspected(inspect.carry_out(focus)?.into())),
        Task::Sweep(errands, allowance) => {
            let (interrupt, probes) = (Interrupt::on_signals()?, Cell::new(0));
            let on_probe = || {
                probes.update(|so_far| so_far + 1);
                if probes.get() % PROGRESS_STEP == 0 {
                    uplink.send(Message::Probed(PROGRESS_STEP));
                }
            };
            let outcomes = sweep(errands, &focus, *allowance, &interrupt, on_probe).await?;
            uplink.send(Message::Tried(outcomes));
        }
        _ => capture(order, focus, lease, uplink).await?,
    }
    Ok(())
}

async fn capture(order: Order, focus: Focus, lease: &Lease, uplink: &Uplink) -> Result<()> {
    let pipe = GzipPipe::to(uplink.capture())?;
    let settings = Settings {
        depth: match order.tracing.is_light {
            true => Depth::Tracepoints,
            false => Depth::Full,
        },
        read_only: order.tracing.read_only,
        functions: order.tracing.functions,
        write: Some(pipe.path()),
        max_probes: order.max_probes,
        ..Settings::default()
    };
    let (is_a_watch, has_bulletins) = (
        order.question.is_a_watch(),
        order.question.is_about_all_traffic(),
    );
    let mut run = NodeRun::new(order.question, focus)?;
    run.query_string = order.query_string;
    let mut session = if is_a_watch {
        let (mut session, scope) = run.prepare_watch(&settings, order.backends)?;
        let tell = |news: News| {
            match news {
                News::Ready => uplink.send(Message::Armed),
                _ if !has_bulletins => {}
                News::Met(finding) => {
                    uplink.send(Message::Bulletin(Bulletin::Met(Announcement::of(finding))))
                }
                News::Table(rows) => uplink.send(Message::Bulletin(Bulletin::table(rows))),
            }
            true
        };
        watch(&mut session, scope, None, tell).await?;
        // A watch that ended early would seem to have missed the later probes.
        ensure!(lease.is_told_to_stop(), "it was stopped on the node");
        session
    } else if let Task::Retrace(errands) = &order.task {
        let (session, outcomes) = retrace(run, errands, &settings).await?;
        uplink.send(Message::Tried(outcomes));
        session
    } else {
        run.check(&settings).await?
    };
    let (_, write_error) = session.finish();
    drop(session);
    pipe.finish()?;
    write_error.map_or(Ok(()), Err)
}
