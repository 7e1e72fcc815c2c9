//! Why the programs did not load, in words that blame only what failed.

use std::{fs, io};

use aya::programs::{ProgramError, loaded_programs};
use nix::sys::resource::{Resource, getrlimit};

use super::layout::Kernel;
use crate::platform::shortage;

const LOCKDOWN: &str = "kernel lockdown (confidentiality) forbids eBPF to read packets; boot with \
    lockdown=integrity to trace";

/// What bears on a refusal, besides the error.
#[derive(Default)]
struct Circumstances {
    says_it_is_locked_down: bool,
    lacks_ring_buffers: bool,
    /// In bytes, where maps count against it and nothing else forbids them.
    locked_memory_limit: Option<u64>,
}

/// One sentence, without the verifier's log.
pub fn explain(error: &anyhow::Error, kernel: &Kernel) -> String {
    log::debug!("the programs did not load: {error:?}");
    let lockdown = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    // Listing programs takes no locked memory.
    let may_use_ebpf = || !matches!(loaded_programs().next(), Some(Err(_)));
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map(|(soft, _)| soft);
    let circumstances = Circumstances {
        says_it_is_locked_down: lockdown.contains("[confidentiality]"),
        lacks_ring_buffers: !kernel.has_ring_buffers,
        locked_memory_limit: limit.ok().filter(|limit| {
            *limit != libc::RLIM_INFINITY && kernel.charges_locked_memory && may_use_ebpf()
        }),
    };
    circumstances.explain(error)
}

impl Circumstances {
    fn explain(&self, error: &anyhow::Error) -> String {
        let cause = error
            .chain()
            .find_map(|one| one.downcast_ref::<io::Error>());
        if let Some(shortage) = cause.and_then(shortage) {
            return shortage;
        }
        let log = error.chain().find_map(|one| match one.downcast_ref()? {
            ProgramError::LoadError { verifier_log, .. } => Some(verifier_log.to_string()),
            _ => None,
        });
        let log = log.unwrap_or_default();
        let code = cause.and_then(io::Error::raw_os_error);
        match (code, self.locked_memory_limit) {
            (Some(libc::ENOSYS), _) => "the bpf system call is missing; tracing needs a kernel \
                built with CONFIG_BPF_SYSCALL, and no sandbox that hides it"
                .to_owned(),
            _ if self.lacks_ring_buffers => {
                "this kernel has no eBPF ring buffers; tracing needs Linux 5.10 or later".to_owned()
            }
            _ if self.says_it_is_locked_down || withholds_reading(&log) => LOCKDOWN.to_owned(),
            (Some(libc::EPERM), Some(limit)) => format!(
                "this kernel counts eBPF maps as locked memory, and the limit of {} KiB could not \
                 be raised; give nettrace CAP_SYS_RESOURCE, or start it after `ulimit -l unlimited`",
                limit >> 10
            ),
            _ if !log.trim().is_empty() => {
                "this kernel's verifier refused the eBPF programs (-vv shows why)".to_owned()
            }
            (Some(libc::EPERM | libc::EACCES), _) => "this process is not permitted to load eBPF; \
                run it as the node's own root, outside any user namespace, seccomp filter or \
                security policy that forbids it"
                .to_owned(),
            _ => format!(
                "the eBPF programs could not be loaded: {} (-vv shows more)",
                error.root_cause()
            ),
        }
    }
}

/// Where securityfs is not mounted, as in a pod, this is all that shows of lockdown. aya has by
/// then swapped `bpf_probe_read_kernel` for `bpf_probe_read`, which is withheld too.
fn withholds_reading(verifier_log: &str) -> bool {
    ["unknown func", "cannot use helper"]
        .iter()
        .any(|refusal| verifier_log.contains(&format!("{refusal} bpf_probe_read")))
}

#[cfg(test)]
mod tests {
    use aya::EbpfError;
    use aya::maps::MapError;

    use super::*;

    fn of_a_map(code: i32) -> anyhow::Error {
        let (name, io_error) = ("EVENTS".to_owned(), io::Error::from_raw_os_error(code));
        EbpfError::MapError(MapError::CreateError { name, io_error }).into()
    }

    #[test]
    fn only_what_failed_is_blamed() {
        for (code, words) in [
            (libc::EMFILE, "ulimit -n"),
            (libc::ENFILE, "fs.file-max"),
            (libc::ENOMEM, "memory ran out"),
            (libc::ENOSPC, "No space left"),
            (libc::EINVAL, "Invalid argument"),
        ] {
            let said = Circumstances::default().explain(&of_a_map(code));
            assert!(said.contains(words), "{said}");
            let blames = ["kernel", "Linux", "root", "CAP_"].map(|word| said.contains(word));
            assert_eq!(blames, [false; 4], "{said}");
        }
        let old = Circumstances {
            lacks_ring_buffers: true,
            ..Circumstances::default()
        };
        assert!(old.explain(&of_a_map(libc::EINVAL)).contains("5.10"));
        assert!(old.explain(&of_a_map(libc::EMFILE)).contains("ulimit -n"));
    }

    #[test]
    fn locked_memory_is_named_only_where_it_counts() {
        let said = |locked_memory_limit| {
            let circumstances = Circumstances {
                locked_memory_limit,
                ..Circumstances::default()
            };
            circumstances.explain(&of_a_map(libc::EPERM))
        };
        assert!(said(Some(64 << 10)).contains("64 KiB could not be raised"));
        assert!(said(None).contains("not permitted"));
    }

    #[test]
    fn lockdown_shows_in_old_and_new_verifiers_words() {
        let call = "12: (85) call bpf_probe_read#4\n";
        for (refusal, is_lockdown) in [
            ("unknown func bpf_probe_read#4", true),
            ("unknown func bpf_probe_read_kernel#113", true),
            (
                "program of this type cannot use helper bpf_probe_read#4",
                true,
            ),
            ("unknown func bpf_snprintf#165", false),
            ("R1 invalid mem access 'scalar'", false),
        ] {
            assert_eq!(withholds_reading(&format!("{call}{refusal}")), is_lockdown);
        }
    }
}
