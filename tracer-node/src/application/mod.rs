//! The program that a probe stands in for: who it is, and what it goes by.

mod cgroup;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod library;

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use socket2::{Domain, Socket, Type};
use tracer_model::node::{Namespace, Node};
use tracer_model::resolver::{Resolver, addresses_in_hosts};
use tracer_model::text::{Text, text};

use crate::host::{Process, Root, on_a_thread};
use crate::platform::{self, User};

/// The processes of meshes, which their own rules let past.
const PROXIES: [&str; 5] = [
    "envoy",
    "pilot-agent",
    "linkerd2-proxy",
    "kuma-dp",
    "consul-dataplan",
];
/// These start a pod's real program, often under another user.
const LAUNCHERS: [&str; 10] = [
    "ash",
    "bash",
    "catatonit",
    "dash",
    "dumb-init",
    "s6-supervise",
    "s6-svscan",
    "sh",
    "supervisord",
    "tini",
];
/// These only keep a container running.
const IDLERS: [&str; 3] = ["cat", "sleep", "tail"];
const USER_WORDS: [&str; 2] = ["--uid-owner", "skuid"];
const GROUP_WORDS: [&str; 2] = ["--gid-owner", "skgid"];
const MARK_WORDS: [&str; 2] = ["--mark", "mark"];

#[derive(Clone, Default)]
pub struct Application {
    pub identity: Identity,
    /// `None` if nothing tells which it has.
    pub resolver: Option<Resolver>,
    /// Its files are those of a glibc image, whatever it runs.
    pub has_glibc: bool,
    /// A sentence for each way in which a probe cannot pass for it.
    pub shortfalls: Vec<Text>,
    root: Option<Root>,
    /// Set if file permissions hold for it.
    reader: Option<User>,
}

/// What rules and programs can tell a socket by.
#[derive(Clone, Default)]
pub struct Identity {
    /// `None` for nettrace's own.
    pub user: Option<User>,
    pub mark: u32,
    cgroup: Option<Arc<File>>,
}

/// Which of a pod's processes is its application: not its sandbox, proxy or launcher, and not a
/// master that keeps root while its workers do the work.
pub fn choose<'a>(pod: &Namespace, processes: &'a [Process]) -> Option<&'a Process> {
    let exempt = match pod.rules.redirects() {
        Some(_) => pod.rules.numbers_after(&USER_WORDS),
        None => Default::default(),
    };
    processes.iter().min_by_key(|process| {
        let uid = process.user().map_or(0, |(user, _)| user.uid);
        let name = process.name.as_str();
        (
            process.is_sandbox(),
            PROXIES.contains(&name) || exempt.contains(&uid),
            LAUNCHERS.contains(&name),
            uid == 0,
            IDLERS.contains(&name),
        )
    })
}

impl Application {
    /// For the node, or a namespace with no process in it.
    pub fn under(root: Option<Root>) -> Self {
        Self {
            root,
            ..Self::default()
        }
    }

    /// `rules_tell_cgroups` is from [`rules_tell_cgroups`].
    pub fn of(process: &Process, rules_tell_cgroups: bool) -> Self {
        let mut this = Self::under(Some(process.root()));
        // A sandbox's process is nobody's client.
        if process.is_sandbox() {
            return this;
        }
        let library = library::resolver_of(process);
        this.has_glibc = library == Some(Resolver::Glibc);
        // An idle process or a shell looks nothing up, and what it starts may bring any resolver.
        // musl stands, since no other is stricter.
        let name = process.name.as_str();
        let is_a_client = !IDLERS.contains(&name) && !LAUNCHERS.contains(&name);
        this.resolver = library.filter(|library| is_a_client || library.is_musl());
        if let Some((user, reads_anything)) = process.user() {
            match on_a_thread(|| platform::act_as_user(&user)) {
                Ok(()) => {
                    this.reader = (!reads_anything).then(|| user.clone());
                    this.identity.user = Some(user);
                }
                Err(_) if (user.uid, user.gid) == (0, 0) => {}
                Err(_) => this.shortfalls.push(text!(
                    "it runs as user {}, which nettrace cannot act as without CAP_SETUID and CAP_SETGID",
                    user.uid
                )),
            }
        }
        match cgroup::if_it_matters(process, rules_tell_cgroups) {
            Ok(cgroup) => this.identity.cgroup = cgroup.map(Arc::new),
            Err(error) => this.shortfalls.push(text!(
                "its cgroup bears on its packets, and cannot be joined ({error})"
            )),
        }
        this
    }

    /// The same, as each of the users, groups and marks that the pod's rules single out. One of
    /// them is how its proxy gets past the redirect.
    pub fn as_its_proxy(&self, pod: &Namespace) -> Vec<Self> {
        let own = self.identity.user.clone().unwrap_or_default();
        let with = |user, mark| Self {
            identity: Identity {
                user,
                mark,
                cgroup: self.identity.cgroup.clone(),
            },
            ..self.clone()
        };
        let numbers = |words: &[&str]| pod.rules.numbers_after(words).into_iter();
        let users = numbers(&USER_WORDS).map(|uid| User { uid, ..own.clone() });
        let groups = numbers(&GROUP_WORDS).map(|gid| User { gid, ..own.clone() });
        let users = (users.chain(groups))
            .filter(|user| on_a_thread(|| platform::act_as_user(user)).is_ok());
        let marks = numbers(&MARK_WORDS).map(|mark| with(self.identity.user.clone(), mark));
        users.map(|user| with(Some(user), 0)).chain(marks).collect()
    }

    /// Its user, if the file is there and that user may not read it.
    pub fn is_denied(&self, path: &str) -> Option<u32> {
        let (root, user) = self.root.as_ref().zip(self.reader.as_ref())?;
        let error = root.open_as(user, path).err()?;
        (error.kind() == io::ErrorKind::PermissionDenied).then_some(user.uid)
    }

    /// The file's bytes, if it could read them.
    pub fn read(&self, path: &str) -> Option<Vec<u8>> {
        let bytes = self.root.as_ref()?.read_bytes(path).ok()?;
        self.is_denied(path).is_none().then_some(bytes)
    }

    pub fn addresses_in_hosts(&self, name: &str) -> Vec<IpAddr> {
        let file = self.read("/etc/hosts").unwrap_or_default();
        addresses_in_hosts(&String::from_utf8_lossy(&file), name)
    }
}

pub fn rules_tell_cgroups(node: &Node, pod: &Namespace) -> bool {
    pod.rules.tells_cgroups_apart() || node.host.rules.tells_cgroups_apart()
}

impl Identity {
    pub fn uid(&self) -> u32 {
        self.user.as_ref().map_or(0, |user| user.uid)
    }

    /// It may leave the calling thread acting as this user.
    pub(crate) fn socket(&self, domain: Domain, kind: Type, protocol: i32) -> io::Result<Socket> {
        let user = self.user.as_ref();
        let socket = match &self.cgroup {
            Some(cgroup) => platform::socket_in_cgroup(cgroup, user, (domain, kind, protocol))
                .or_else(|error| match error.raw_os_error() {
                    // The container has ended since, and its cgroup with it.
                    Some(libc::ENODEV | libc::ENOENT) => {
                        Socket::new(domain, kind, Some(protocol.into()))
                    }
                    _ => Err(error),
                })?,
            None => {
                user.map(platform::act_as_user).transpose()?;
                Socket::new(domain, kind, Some(protocol.into()))?
            }
        };
        if self.mark != 0 {
            platform::set_mark(&socket, self.mark)?;
        }
        Ok(socket)
    }
}
