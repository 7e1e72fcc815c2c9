//! Where the probes start: the place that the operator named, or pods picked to cover the node.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use tracer_model::node::{Namespace, NetnsId};
use tracer_model::record::{Note, Origin};
use tracer_model::text::{Text, list, text};
use tracer_node::application::{self, Application, rules_tell_cgroups};
use tracer_node::host::{Netns, Process};
use tracer_node::probe::Source;
use tracer_node::survey::{Focus, Survey};

use super::picking::pick;
use crate::pod_name::{PodName, Workload};

#[derive(Default)]
pub struct Sources {
    pub chosen: Vec<Source>,
    /// To take the place of a picked pod that ends or is isolated.
    pub spares: Vec<Source>,
    /// The node, for when every pod has ended.
    pub last_resort: Option<Source>,
    pub notes: Vec<Note>,
    /// For the report to say of a source, if that is used.
    pub notes_on_use: HashMap<NetnsId, Text>,
}

pub fn focus_on(origin: &Origin) -> Result<Focus> {
    let netns = match origin {
        Origin::Process(pid) => {
            let opened = Netns::open(Path::new(&format!("/proc/{pid}/ns/net")));
            opened.map_err(|error| match error.kind() {
                ErrorKind::NotFound => {
                    anyhow!("there is no process {pid} here; give one that `ps` shows on this node")
                }
                _ => anyhow!("cannot open the network namespace of process {pid}: {error}"),
            })?
        }
        Origin::Netns(name) => {
            let path = if name.contains('/') {
                PathBuf::from(name.as_str())
            } else {
                Path::new("/run/netns").join(name.as_str())
            };
            let opened = Netns::open(&path).and_then(|netns| netns.enter(|| ()).map(|()| netns));
            opened.map_err(|error| anyhow!("{} is not a network namespace ({error}); `ip netns` and `lsns -t net` list them", path.display()))?
        }
        _ => return Ok(Focus::default()),
    };
    Ok(Focus {
        netns: Some(netns),
        ..Focus::default()
    })
}

/// The source that the operator named, if any.
pub fn named(origin: &Origin, survey: &Survey, focus: &Focus) -> Result<Option<Source>> {
    let of_focus = || {
        let namespace = survey.node.namespace(focus.netns.as_ref()?.id)?;
        of_pod(survey, namespace, false)
    };
    let source = match origin {
        Origin::Anywhere => return Ok(None),
        Origin::Pod(name) => Some(by_name(survey, name)?),
        Origin::Process(pid) => Process::with_pid(*pid)
            .zip(of_focus())
            .map(|(process, source)| as_process(survey, &process, source)),
        Origin::Netns(_) => of_focus(),
        Origin::Host => of_node(survey, false),
    };
    source
        .context("that namespace went away or cannot be entered; name another")
        .map(Some)
}

/// `servers` are the backends, and `suits` says whether a pod would make a real client.
pub fn sources(
    origin: &Origin,
    survey: &Survey,
    focus: &Focus,
    servers: &[SocketAddr],
    suits: impl Fn(&Namespace) -> bool,
) -> Result<Sources> {
    let Some(source) = named(origin, survey, focus)? else {
        return Ok(pick(survey, servers, suits));
    };
    let pod = survey.node.pod(source.netns.id);
    if let Some(runtime) = pod.and_then(|pod| pod.sandbox.as_ref()) {
        let note = text!(
            "{} runs in {runtime}, with a network stack of its own, so a probe from its namespace would not take the pod's path. Use --watch while the pod makes a request.",
            source.name
        );
        return Ok(Sources {
            notes: vec![note.into()],
            ..Sources::default()
        });
    }
    let is_detached =
        pod.is_some_and(|pod| survey.node.port_of(pod.id).is_none() && pod.parent_link().is_none());
    let note = is_detached.then(|| text!("{} is not behind one of this node's veths, so its packets are followed only until they leave it.", source.name));
    Ok(Sources {
        chosen: vec![source],
        notes: note.into_iter().map(Note::from).collect(),
        ..Sources::default()
    })
}

pub fn of_pod(survey: &Survey, pod: &Namespace, picked: bool) -> Option<Source> {
    let (node, id, root) = (survey.node.clone(), pod.id, survey.root.clone());
    let processes = survey
        .processes
        .iter()
        .filter(|process| process.netns == id);
    let processes: Vec<_> = processes.filter(|_| id != node.host.id).cloned().collect();
    let read = move || match node.pod(id) {
        Some(pod) => application::choose(pod, &processes)
            .map_or_else(Application::default, |process| {
                Application::of(process, rules_tell_cgroups(&node, pod))
            }),
        None => Application::under(Some(root)),
    };
    let mut source = Source::new(pod.name.clone(), survey.handle(id)?.clone(), read);
    (source.resolv_conf, source.picked) = (survey.resolv_conf(id), picked);
    Some(source)
}

pub fn of_node(survey: &Survey, picked: bool) -> Option<Source> {
    of_pod(survey, &survey.node.host, picked)
}

/// A process has its own user and resolv.conf, and on the host's network its own pod.
fn as_process(survey: &Survey, process: &Process, mut source: Source) -> Source {
    let resolv_conf = process.root().read("/etc/resolv.conf").ok();
    let uid = process.pod_uid();
    let pod = survey
        .pod_directories
        .iter()
        .find(|pod| uid.as_ref() == Some(&pod.uid));
    if let Some(pod) = pod {
        source.name = format!("{}/{}", pod.namespace, pod.name).into();
    }
    source.resolv_conf = resolv_conf.map(Into::into).or(source.resolv_conf);
    // The sandbox's process stands for its pod.
    if process.is_sandbox() {
        return source;
    }
    let (node, process) = (survey.node.clone(), process.clone());
    source.running(move || {
        let here = node.namespace(process.netns).unwrap_or(&node.host);
        Application::of(&process, rules_tell_cgroups(&node, here))
    })
}

fn by_name(survey: &Survey, wanted: &str) -> Result<Source> {
    let node = &survey.node;
    let mut known: Vec<_> = node
        .pods
        .iter()
        .filter_map(|pod| of_pod(survey, pod, false))
        .collect();
    let mut on_the_host: Vec<_> = survey
        .processes
        .iter()
        .filter(|process| process.netns == node.host.id)
        .collect();
    on_the_host.sort_by_key(|process| process.is_sandbox());
    if known.iter().all(|source| source.name != wanted) {
        let sources = on_the_host
            .into_iter()
            .filter(|process| process.pod_uid().is_some());
        for source in
            sources.filter_map(|process| Some(as_process(survey, process, of_node(survey, false)?)))
        {
            if source.name != *node.name() && known.iter().all(|other| other.name != source.name) {
                known.push(source);
            }
        }
    }
    let typed = PodName::parse(wanted);
    let owns = |workload: Workload, source: &Source| {
        workload.would_name(
            typed.name,
            source.name.rsplit('/').next().unwrap_or_default(),
        )
    };
    let found = typed.among(&known, |source| &source.name, owns)?;
    // Of a workload's pods, one may be starting or ending.
    let is_unwired = |source: &&Source| {
        node.pod(source.netns.id)
            .is_some_and(|pod| node.missing_wiring(pod).is_some())
    };
    if let Some(source) = found.into_iter().min_by_key(is_unwired) {
        return Ok(source.clone());
    }
    let names = || known.iter().map(|source| &source.name);
    match typed.nearest(names()) {
        _ if known.is_empty() => bail!(
            "no pod {wanted} runs on {}, nor any other; run this on the pod's node, or use --host",
            node.name()
        ),
        Some(nearest) => bail!(
            "no pod {wanted} runs on {}; the nearest here is {nearest}, or else run this on the pod's node",
            node.name()
        ),
        None => bail!(
            "no pod {wanted} runs on {}, which has {}; run this on the pod's node",
            node.name(),
            list(names())
        ),
    }
}
