//! The loaded probes. Nothing is pinned, so they end with the process, however it ends.

use anyhow::Result;
use aya::maps::{MapData, PerCpuArray, RingBuf};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use nix::sys::resource::{Resource, setrlimit};
use tokio::io::unix::AsyncFd;

use super::attach;
use super::decode::Decoder;
use super::filter::{Following, Shared, take_map};
use super::layout::Kernel;
use super::support::explain_refusal;
use super::symbols::Symbols;
use crate::capture::{Event, RuleTrace, Visibility};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../ebpf/probes.o");

const RING_BYTES: u32 = 8 << 20;
/// Under a flood the ring never empties, and signals and deadlines must still get their turn.
const MAX_EVENTS_PER_READ: usize = 16_384;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Tracepoints,
    /// Function probes too, which cost every packet on the node.
    Full,
}

pub struct Tracer {
    pub following: Following,
    pub visibility: Visibility,
    events: AsyncFd<RingBuf<MapData>>,
    lost: PerCpuArray<MapData, u64>,
    lost_so_far: u64,
    decoder: Decoder,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    _probes: Ebpf,
}

impl Tracer {
    /// An error is one sentence with the cause and what to do.
    pub fn start(depth: Depth) -> Result<Self> {
        Self::load(Kernel::read()?, depth).map_err(|error| explain_refusal(&error))
    }

    fn load(kernel: Kernel, depth: Depth) -> Result<Self> {
        // Before Linux 5.11 maps count against this limit. Later kernels load them regardless.
        let _ = setrlimit(
            Resource::RLIMIT_MEMLOCK,
            libc::RLIM_INFINITY,
            libc::RLIM_INFINITY,
        );
        let is_debugging = log::log_enabled!(log::Level::Debug);
        let log_level = if is_debugging { u8::MAX } else { 0 };
        let mut probes = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("LAYOUT", &Shared(kernel.layout), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("EVENTS", RING_BYTES)
            .load(OBJECT)?;

        attach::tracepoints(&mut probes)?;
        let functions = match depth {
            Depth::Full => attach::function_probes(&mut probes, &kernel),
            Depth::Tracepoints => attach::FunctionProbes::default(),
        };
        if !functions.hooks {
            attach::socket_tracepoint(&mut probes)?;
        }
        let visibility = Visibility {
            tracepoints: true,
            function_probes: functions.hooks,
            rule_trace: if functions.rules {
                RuleTrace::FunctionProbes
            } else {
                RuleTrace::None
            },
            gaps: gaps(&kernel),
        };
        let ring = take_map(&mut probes, "EVENTS")?;
        // SAFETY: the ring owns its descriptor, and is never replaced while it is registered.
        let events = unsafe { AsyncFd::register(ring) }.map_err(std::io::Error::from)?;
        Ok(Self {
            following: Following::take(&mut probes)?,
            visibility,
            events,
            lost: take_map(&mut probes, "LOST")?,
            lost_so_far: 0,
            decoder: Decoder {
                drop_reasons: kernel.drop_reasons.unwrap_or_default(),
                symbols: Symbols::default(),
            },
            logger: is_debugging
                .then(|| EbpfLogger::init(&mut probes).ok())
                .flatten(),
            _probes: probes,
        })
    }

    /// Returns when events may be waiting.
    pub async fn readable(&self) {
        if let Ok(mut ready) = self.events.readable().await {
            ready.clear_ready();
        }
    }

    /// The waiting events, oldest first, and whether they are all that there were.
    pub fn read(&mut self) -> (Vec<Event>, bool) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        let mut events = Vec::new();
        for _ in 0..MAX_EVENTS_PER_READ {
            let Some(item) = self.events.get_mut().next() else {
                return (events, true);
            };
            let raw = bytemuck::try_from_bytes(&item).ok();
            events.extend(raw.and_then(|raw| self.decoder.event(raw)));
        }
        (events, false)
    }

    /// How many events did not fit in the ring since the last call.
    pub fn newly_lost(&mut self) -> u64 {
        let total = self
            .lost
            .get(&0, 0)
            .map_or(self.lost_so_far, |counts| counts.iter().sum());
        total - std::mem::replace(&mut self.lost_so_far, total)
    }
}

fn gaps(kernel: &Kernel) -> Vec<String> {
    let gaps = [
        (
            kernel.drop_reasons.is_none(),
            "This kernel gives no drop reasons, so drops are told apart by function.",
        ),
        (
            !Symbols::are_visible(),
            "Kernel symbols are hidden, so the function behind a drop is not named.",
        ),
        (
            !kernel.knows_conntrack && std::path::Path::new("/sys/module/nf_conntrack").exists(),
            "There is no BTF for conntrack, so a packet is not followed past masquerading.",
        ),
    ];
    gaps.into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, gap)| gap.to_owned())
        .collect()
}
