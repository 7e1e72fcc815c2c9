//! Does what `dns`, `service` and `doctor` do on a node, and sends the capture in place of a report.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use tracer_model::net::Protocol;
use tracer_model::record::{Question, Scope, Subject, Target};
use tracer_node::kernel::{Depth, require_root};
use tracer_node::survey::{Focus, Survey};

use super::gzip_pipe::GzipPipe;
use super::lease::Lease;
use super::monitor::Journal;
use super::uplink::Uplink;
use crate::fleet::protocol::{Message, Order, Origin, Task, Topic, Tracing};
use crate::live::{
    Allowance, DnsCheck, Effort, ServiceCheck, Session, Settings, Start, survey_for_doctor, watch,
};

/// What every task's session starts from.
struct Setting {
    focus: Focus,
    fleet_run: Option<String>,
    capture: PathBuf,
}

pub async fn carry_out(order: Order, lease: &Lease, uplink: &Uplink) -> Result<()> {
    if let Task::Recall = order.task {
        return recall(uplink);
    }
    require_root()?;
    let pipe = GzipPipe::to(uplink.capture(None))?;
    let setting = Setting {
        focus: Focus {
            node_name: Some(order.node),
            pod_ranges: order.pod_ranges,
            ..Focus::default()
        },
        fleet_run: order.fleet_run,
        capture: pipe.path(),
    };
    let mut session = match order.task {
        Task::Doctor | Task::Recall => setting.doctor()?,
        Task::Probe {
            topic,
            origin,
            tracing,
            effort,
            allowance,
        } => {
            let probing = setting.probe(topic, start(origin), tracing, effort, allowance);
            probing.await?
        }
        Task::Watch {
            topic,
            origin,
            tracing,
            backends,
        } => {
            let (mut session, scope) = setting.watch(topic, start(origin), tracing, backends)?;
            let on_ready = || uplink.send(Message::Armed);
            watch(&mut session, scope, None, on_ready, |_| true).await?;
            // A witness that left early would seem to have missed the later probes.
            ensure!(lease.is_told_to_stop(), "it was stopped on the node");
            session
        }
    };
    let (_, write_error) = session.finish();
    drop(session);
    pipe.finish()?;
    write_error.map_or(Ok(()), Err)
}

fn recall(uplink: &Uplink) -> Result<()> {
    uplink.send(Message::MonitoringSince(Journal::since()?));
    for (failed_at, gzipped) in Journal::entries() {
        let mut capture = uplink.capture(Some(failed_at));
        capture.write_all(&gzipped)?;
        capture.flush()?;
    }
    Ok(())
}

fn start(origin: Origin) -> Start {
    match origin {
        Origin::Pod(name) => Start::Pod(name),
        Origin::Host => Start::Host,
        Origin::Anywhere => Start::Anywhere,
    }
}

impl Setting {
    fn doctor(self) -> Result<Session> {
        let tracing = Tracing {
            deep: true,
            read_only: false,
            timeout: Duration::ZERO,
        };
        let survey = survey_for_doctor(&self.focus)?;
        let mut session = self.session(Subject::Doctor, None, false, tracing, survey)?;
        session.report_rule_tracing_on_offer();
        Ok(session)
    }

    async fn probe(
        mut self,
        topic: Topic,
        start: Start,
        tracing: Tracing,
        effort: Effort,
        allowance: usize,
    ) -> Result<Session> {
        let survey = self.survey_for(&topic)?;
        let (focus, timeout) = (self.focus.clone(), tracing.timeout);
        match topic {
            Topic::Dns { name } => {
                let check = DnsCheck::new(name.as_deref(), &start, &survey, &focus, timeout)?;
                let label = Some(check.label());
                let mut session = self.session(Subject::Dns, label, false, tracing, survey)?;
                session.allowance = Allowance::of(allowance);
                check.run(&mut session, effort).await.map(|()| session)
            }
            Topic::Service { label, ports } => {
                let check = ServiceCheck::of_ports(ports, &start, &survey, &focus, timeout)?;
                let label = Some(label);
                let mut session = self.session(Subject::Service, label, false, tracing, survey)?;
                session.allowance = Allowance::of(allowance);
                check.run(&mut session, effort).await.map(|()| session)
            }
        }
    }

    fn watch(
        mut self,
        topic: Topic,
        start: Start,
        tracing: Tracing,
        backends: Vec<Target>,
    ) -> Result<(Session, Scope)> {
        let survey = self.survey_for(&topic)?;
        let source = start.named(&survey, &self.focus)?;
        let mut scope = Scope {
            targets: backends,
            origins: source.map(|source| vec![source.netns.id]),
            ..Scope::default()
        };
        let (subject, label) = match topic {
            Topic::Dns { name } => {
                scope.targets.extend(Target::ANY_DNS);
                scope.name = name.clone();
                (Subject::Dns, name.map(|name| format!("DNS for {name}")))
            }
            Topic::Service { label, ports } => {
                scope
                    .targets
                    .extend(ports.iter().map(|(protocol, server)| Target {
                        protocol: *protocol,
                        address: Some(server.ip()),
                        port: server.port(),
                    }));
                (Subject::Service, Some(label))
            }
        };
        Ok((self.session(subject, label, true, tracing, survey)?, scope))
    }

    fn survey_for(&mut self, topic: &Topic) -> Result<Survey> {
        if let Topic::Service { ports, .. } = topic {
            let servers = ports.iter().map(|(_, server)| (server.ip(), server.port()));
            (
                self.focus.interest.addresses,
                self.focus.interest.node_ports,
            ) = servers.unzip();
            let over_udp = ports.iter().filter(|(over, _)| *over == Protocol::Udp);
            self.focus.addresses = over_udp.map(|(_, server)| server.ip()).collect();
        }
        Survey::take(&self.focus)
    }

    fn session(
        self,
        subject: Subject,
        target: Option<String>,
        watch: bool,
        tracing: Tracing,
        survey: Survey,
    ) -> Result<Session> {
        let question = Question {
            subject,
            target,
            watch,
            timeout_ms: tracing.timeout.as_millis() as u64,
            fleet_run: self.fleet_run,
        };
        let settings = Settings {
            limits: Default::default(),
            depth: match tracing.deep {
                true => Depth::Full,
                false => Depth::Tracepoints,
            },
            read_only: tracing.read_only,
            write: Some(self.capture),
            redact: false,
            timeout: tracing.timeout,
        };
        Session::start(question, survey, self.focus, &settings)
    }
}
