//! Handles on network namespaces. Only short-lived threads ever enter one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tracer_model::node::NetnsId;

use crate::platform;

#[derive(Clone, Debug)]
pub struct Netns {
    pub id: NetnsId,
    file: Arc<File>,
}

impl Netns {
    pub fn current() -> io::Result<Self> {
        Self::open(Path::new("/proc/thread-self/ns/net"))
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        if !platform::is_namespace(&file)? {
            return Err(io::Error::other("it is not a namespace"));
        }
        // Reading the node again must not take a second open file for each pod. The kernel reuses
        // numbers, though never while the namespace is held, so this stays small and right.
        static HELD: Mutex<BTreeMap<NetnsId, Weak<File>>> = Mutex::new(BTreeMap::new());
        let id = file.metadata()?.ino() as NetnsId;
        let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
        let file = held
            .get(&id)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| Arc::new(file));
        held.insert(id, Arc::downgrade(&file));
        Ok(Self { id, file })
    }

    /// A new, empty namespace, which ends with the last handle or socket on it.
    pub fn private() -> io::Result<Self> {
        on_a_thread(|| {
            platform::enter_new_network_namespace()?;
            Self::current()
        })
    }

    /// Runs `work` inside. Sockets that it opens stay there; so does `/proc/thread-self/net`.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        on_a_thread(|| {
            platform::enter_network_namespace(self)?;
            Ok(work())
        })
    }
}

impl AsFd for Netns {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Keeps a change of namespace away from the calling thread.
pub fn on_a_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work)?;
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn handles_on_one_namespace_share_an_open_file() {
    let [one, other] = [(); 2].map(|()| Netns::current().unwrap());
    assert!(Arc::ptr_eq(&one.file, &other.file));
}
