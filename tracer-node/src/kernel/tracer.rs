//! The loaded programs. Nothing is pinned, so they end with the process, however it ends.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use aya::maps::{Array, MapData, RingBuf};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use nix::sys::resource::{Resource, setrlimit};
use tokio::io::unix::AsyncFd;
use tracer_common::watch::Watch;
use tracer_model::node::Node;
use tracer_model::record::{Missed, Record, RuleTrace, Scope, Visibility};
use tracer_model::text::{Term, Text, count, text};

use super::attach::FunctionProbes;
use super::counts::Counts;
use super::decode::{Decoder, is_a_probes, socket_news};
use super::filter::{Following, Shared, take_map};
use super::layout::Kernel;
use super::program_log::ProgramLog;
use super::support::release_freed_memory;
use super::symbols::Symbols;
use super::{attach, breadth, functions, object, refusal};
use crate::platform::{raise_to_the_hard_limit, require_spare_files};

/// Under a flood the ring never empties, and signals and deadlines must still get their turn.
const MAX_EVENTS_PER_READ: usize = 4096;
/// For every map, program and link, with room to spare.
const FILES_NEEDED: usize = 64;
/// At the most that one source may open, a flow is remembered for three seconds.
const MAX_FLOWS_OF_A_BROAD_WATCH: u32 = 1 << 17;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Tracepoints,
    /// Function probes too, which cost every packet on the node.
    Full,
}

pub struct Tracer {
    pub following: Following,
    pub programs: Programs,
    pub visibility: Visibility,
    events: AsyncFd<RingBuf<MapData>>,
    counts: Counts,
    sampling: Array<MapData, u32>,
    had_conntrack: bool,
    decoder: Decoder,
    logger: Option<EbpfLogger<ProgramLog>>,
}

/// Changes the depth. That takes a while, so it can be done from another thread.
#[derive(Clone)]
pub struct Programs {
    ebpf: Arc<Mutex<Ebpf>>,
    essential: Vec<&'static str>,
    known: FunctionProbes,
}

impl Programs {
    /// Returns whether function probes are now attached, and whether they trace rules.
    pub fn set_depth(&self, depth: Depth) -> (bool, RuleTrace) {
        let mut ebpf = self.ebpf.lock().unwrap_or_else(PoisonError::into_inner);
        attach::detach_all_but(&mut ebpf, &self.essential);
        if depth == Depth::Tracepoints {
            return (false, RuleTrace::None);
        }
        let types = attach::has_function_probes()
            .then(|| Btf::from_sys_fs().ok())
            .flatten();
        offered(attach::deep_programs(&mut ebpf, types.as_ref(), self.known).unwrap_or_default())
    }
}

impl Tracer {
    /// An error is one sentence with the cause and what to do.
    /// Of `scope`, only whether it has every connection and its filter are taken here, for good.
    pub fn start(depth: Depth, ring_bytes: u32, scope: &Scope, node: &Node) -> Result<Self> {
        let watch = breadth::of(scope, node)?;
        // aya takes a feature that it could not test to be missing.
        require_spare_files(FILES_NEEDED)?;
        let mut kernel = Kernel::read()?;
        if kernel.charges_locked_memory {
            raise_to_the_hard_limit(Resource::RLIMIT_MEMLOCK);
            // If this fails and the limit matters, the refusal says so.
            let _ = setrlimit(
                Resource::RLIMIT_MEMLOCK,
                libc::RLIM_INFINITY,
                libc::RLIM_INFINITY,
            );
        }
        let mut loaded = Self::load(&kernel, depth, ring_bytes, watch);
        // A kernel that has the cast may still refuse it, as it does with the JIT compiler off.
        if let Err(error) = &loaded
            && kernel.give_up_casts()
        {
            log::debug!("the kernel refused the programs with casts: {error:?}");
            loaded = Self::load(&kernel, depth, ring_bytes, watch);
        }
        loaded.map_err(|error| anyhow!(refusal::explain(&error, &kernel)))
    }

    fn load(kernel: &Kernel, depth: Depth, ring_bytes: u32, watch: Watch) -> Result<Self> {
        let had_types = has_conntrack_types();
        let is_debugging = log::log_enabled!(log::Level::Debug);
        let log_level = if is_debugging { u8::MAX } else { 0 };
        let is_broad = watch.connections != 0;
        let mut loader = EbpfLoader::new();
        if is_broad {
            loader.map_max_entries("FLOWS", MAX_FLOWS_OF_A_BROAD_WATCH);
        }
        if watch.datagrams != 0 {
            loader.map_max_entries("PAIRS", MAX_FLOWS_OF_A_BROAD_WATCH);
        }
        let watch = Shared(watch);
        let mut ebpf = loader
            .btf(None)
            .override_global("WATCH", &watch, true)
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("LAYOUT", &Shared(kernel.layout), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("EVENTS", ring_bytes)
            .load(bytemuck::cast_slice(&object::with_casts(
                kernel.cast_function,
            )))?;

        let types = Btf::from_sys_fs().ok();
        let mut essential = attach::tracepoints(&mut ebpf, types.as_ref())?;
        // Hardly one run in a thousand of the sockets' programs has news, so a skipped one is no loss.
        let counts = Counts::take(&mut ebpf, &essential)?;
        let of_sockets = (is_broad && kernel.knows_sockets)
            .then(|| attach::socket_tracepoints(&mut ebpf))
            .flatten();
        essential.extend(of_sockets.into_iter().flatten());
        let blind_to_sockets = (is_broad && of_sockets.is_none()).then(|| {
            text!("TCP's sockets cannot be traced, so resets and loss beyond the node are missed once a connection is open.")
        });
        let known = FunctionProbes {
            hooks: true,
            rules: kernel.knows_rules,
            legacy_tables: kernel.knows_legacy_tables,
        };
        let deep = match depth {
            Depth::Full => attach::deep_programs(&mut ebpf, types.as_ref(), known),
            Depth::Tracepoints => Ok(FunctionProbes::default()),
        };
        let (function_probes, rule_trace) = offered(deep.as_ref().copied().unwrap_or_default());
        drop(types);
        release_freed_memory();
        let ring = take_map(&mut ebpf, "EVENTS")?;
        // SAFETY: the ring owns its descriptor, and is never replaced while it is registered.
        let events = unsafe { AsyncFd::register(ring) }.map_err(std::io::Error::from)?;
        Ok(Self {
            following: Following::take(&mut ebpf)?,
            visibility: Visibility {
                tracepoints: true,
                function_probes,
                rule_trace,
                gaps: [
                    gaps(kernel, function_probes, deep.err()),
                    Vec::from_iter(blind_to_sockets),
                ]
                .concat(),
            },
            events,
            counts,
            sampling: take_map(&mut ebpf, "SAMPLING")?,
            had_conntrack: kernel.knows_conntrack || had_types,
            decoder: Decoder {
                drop_reasons: kernel.drop_reasons.clone(),
                symbols: Symbols::default(),
            },
            logger: is_debugging
                .then(|| EbpfLogger::init_with_logger(&mut ebpf, ProgramLog).ok())
                .flatten(),
            programs: Programs {
                ebpf: Arc::new(Mutex::new(ebpf)),
                essential,
                known,
            },
        })
    }

    /// Probes the functions that `globs` match, and returns a sentence on how that went. An error
    /// is the operator's to mend, and nothing has then been attached.
    pub fn probe_functions(&self, globs: &[String]) -> Result<Text> {
        let functions = match attach::has_function_probes() {
            true => functions::matching(globs)?,
            false => Default::default(),
        };
        let mut ebpf = self
            .programs
            .ebpf
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let matched = count(functions.len(), "matching function");
        Ok(match attach::chosen_functions(&mut ebpf, &functions) {
            Ok(attached) => text!("--functions attached to {attached} of {matched}."),
            Err(error) => text!(
                "--functions attached to none: {}.",
                Term::from(error.root_cause().to_string())
            ),
        })
    }

    /// Conntrack has come since the programs were given their offsets, and they need its.
    pub fn is_outdated(&self) -> bool {
        !self.had_conntrack && has_conntrack_types()
    }

    /// Returns when events may be waiting.
    pub async fn readable(&self) {
        if let Ok(mut ready) = self.events.readable().await {
            ready.clear_ready();
        }
    }

    /// The waiting events, oldest first, and whether they are all that there were.
    pub fn read(&mut self, ignores_probes: bool) -> (Vec<Record>, bool) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        let mut events = Vec::new();
        for _ in 0..MAX_EVENTS_PER_READ {
            let Some(item) = self.events.get_mut().next() else {
                return (events, true);
            };
            if let Ok(raw) = bytemuck::try_from_bytes(&item) {
                events.extend(socket_news(raw).map(Record::Socket));
                continue;
            }
            let raw = bytemuck::try_from_bytes(&item)
                .ok()
                .filter(|raw| !(ignores_probes && is_a_probes(raw)));
            events.extend(
                raw.and_then(|raw| self.decoder.event(raw))
                    .map(Record::Event),
            );
        }
        (events, false)
    }

    /// What has gone unreported since the last call, and whether any of it for lack of room.
    pub fn newly_missed(&mut self) -> (Missed, bool) {
        self.counts.since_last_time()
    }

    /// Reports only one watched exchange in two to the power `halvings`.
    pub fn set_sampling(&mut self, halvings: u32) -> Result<()> {
        Ok(self.sampling.set(0, halvings, 0)?)
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.programs.set_depth(Depth::Tracepoints);
    }
}

fn has_conntrack_types() -> bool {
    std::path::Path::new("/sys/kernel/btf/nf_conntrack").exists()
}

fn offered(attached: FunctionProbes) -> (bool, RuleTrace) {
    let rule_trace = if attached.rules {
        RuleTrace::FunctionProbes
    } else {
        RuleTrace::None
    };
    (attached.hooks, rule_trace)
}

fn gaps(kernel: &Kernel, has_function_probes: bool, refusal: Option<anyhow::Error>) -> Vec<Text> {
    let refusal = refusal.map(|error| {
        text!(
            "Function probes could not be used: {} (-vv shows more).",
            Term::from(error.root_cause().to_string())
        )
    });
    let gaps = [
        (
            has_function_probes
                && !kernel.knows_rules
                && std::path::Path::new("/sys/module/nf_tables").exists(),
            "There is no BTF for nf_tables, so function probes cannot trace its rules.",
        ),
        (
            kernel.layout.names_functions == 0 && !Symbols::are_visible(),
            "Kernel symbols are hidden, so the function behind a drop is not named.",
        ),
        (
            !kernel.knows_conntrack && std::path::Path::new("/sys/module/nf_conntrack").exists(),
            "There is no BTF for conntrack, so a packet is not followed past masquerading.",
        ),
    ];
    let gaps = gaps
        .into_iter()
        .filter_map(|(applies, gap)| applies.then_some(gap));
    let gaps = kernel.drop_reasons.gap().into_iter().chain(gaps);
    refusal
        .into_iter()
        .chain(gaps.map(|gap| text!("{gap}")))
        .collect()
}
