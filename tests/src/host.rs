//! A machine or a pod: network, mount and hostname namespaces, and a process that holds them.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::net::IpAddr;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nix::mount::{MntFlags, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::sethostname;

use crate::machine::eventually;
use crate::sandbox::{SHARED, bind, guest_network, mount_new};

/// A new namespace would otherwise inherit these from the machine, or wait a second for IPv6.
const DEFAULTS: [(&str, &str); 7] = [
    ("net.ipv4.ip_forward", "0"),
    ("net.ipv4.conf.all.rp_filter", "0"),
    ("net.ipv4.conf.default.rp_filter", "0"),
    ("net.ipv4.icmp_ratelimit", "0"),
    ("net.ipv6.icmp.ratelimit", "0"),
    ("net.ipv6.conf.default.accept_dad", "0"),
    ("net.ipv6.conf.default.router_solicitations", "0"),
];

#[derive(Clone, Copy, Debug, Default)]
pub enum Network {
    #[default]
    New,
    /// A guest's first namespace, which is where a real node's settings are.
    GuestsOwn,
}

#[derive(Clone)]
pub struct Host {
    pub hostname: String,
    pub pid: u32,
    /// One for each IP family in use, the lab's main family first.
    pub addresses: Vec<IpAddr>,
    namespaces: Arc<[File]>,
}

impl Host {
    /// A host with its own /var/lib, /var/log and resolv.conf.
    pub fn machine(hostname: &str, addresses: Vec<IpAddr>, network: Network) -> Result<Self> {
        on_a_thread(|| {
            unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS)?;
            network.enter()?;
            mount_new("tmpfs", "/var/lib")?;
            mount_new("tmpfs", "/var/log")?;
            fs::write("/var/lib/resolv.conf", "")?;
            bind("/var/lib/resolv.conf", "/etc/resolv.conf")?;
            Self::adopt_thread(hostname, "init", addresses)
        })
    }

    /// Names the calling thread's namespaces, and starts a process called `program` in them.
    pub(crate) fn adopt_thread(
        hostname: &str,
        program: &str,
        addresses: Vec<IpAddr>,
    ) -> Result<Self> {
        sethostname(hostname)?;
        let alias = Path::new(SHARED).join(program);
        if !alias.exists() {
            symlink("/bin/sleep", &alias)?;
        }
        let mut holder = Command::new(alias);
        holder.arg0("sleep").arg("infinity");
        let open = |kind| File::open(format!("/proc/thread-self/ns/{kind}"));
        Ok(Self {
            hostname: hostname.to_owned(),
            pid: holder
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?
                .id(),
            addresses,
            namespaces: Arc::new([open("net")?, open("uts")?, open("mnt")?]),
        })
    }

    pub fn ip(&self) -> IpAddr {
        self.addresses[0]
    }

    /// Runs `work` inside. Sockets, threads and processes that it starts stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_a_thread(|| {
            // A thread that shares its root directory with others may not change mount namespace.
            unshare(CloneFlags::CLONE_FS)?;
            for namespace in self.namespaces.iter() {
                setns(namespace, CloneFlags::empty())?;
            }
            work()
        })
        .with_context(|| format!("on {}", self.hostname))
    }

    /// Runs a command line of plain words, without a shell, and returns what it printed.
    pub fn run(&self, line: &str) -> Result<String> {
        self.feed(line, "")
    }

    /// Like [`Self::run`], with `input` on standard input.
    pub fn feed(&self, line: &str, input: &str) -> Result<String> {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().context("an empty command")?);
        command.args(words);
        let mut file = File::from(memfd_create("input", MFdFlags::MFD_CLOEXEC)?);
        file.write_all(input.as_bytes())?;
        file.rewind()?;
        command.stdin(file);
        self.finish(command)
            .with_context(|| format!("`{line}` failed\n{input}"))
    }

    /// Starts a command line of plain words, which ends with the sandbox. Returns its process.
    pub fn start(&self, line: &str) -> Result<u32> {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().context("an empty command")?);
        command
            .args(words)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        self.enter(move || Ok(command.spawn()?.id()))
    }

    pub fn wait_for_a_listener(&self, port: u16) -> Result<()> {
        let listeners = || self.run(&format!("ss -Hltn sport = :{port}"));
        eventually(&format!("port {port} is open"), || {
            listeners().is_ok_and(|all| !all.is_empty())
        })
    }

    pub fn shell(&self, script: &str) -> Result<String> {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).stdin(Stdio::null());
        self.finish(command)
            .with_context(|| format!("`{script}` failed"))
    }

    fn finish(&self, mut command: Command) -> Result<String> {
        let output = self.enter(move || Ok(command.output()?))?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Runs `ip` commands, one a line, in one process: starting each costs much in a guest.
    pub fn configure(&self, commands: &str) -> Result<()> {
        self.feed("ip -batch -", commands).map(drop)
    }

    /// Makes the neighbours resolved so far permanent, so that a fault which would also stop ARP
    /// or NDP stays the only fault.
    pub fn pin_neighbours(&self) -> Result<()> {
        let known = self.run("ip neighbour show")?;
        let pin = |line: &str| {
            let address_device_mac: Vec<_> = line.split(' ').take(5).collect();
            format!(
                "neighbour replace {} nud permanent\n",
                address_device_mac.join(" ")
            )
        };
        let resolved = known.lines().filter(|line| line.contains(" lladdr "));
        self.configure(&resolved.map(pin).collect::<String>())
    }

    pub fn nft(&self, script: &str) -> Result<()> {
        self.feed("nft -f -", &format!("{script}\n")).map(drop)
    }

    pub fn sysctl(&self, name: &str, value: &str) -> Result<()> {
        self.enter(|| set_sysctl(name, value))
    }

    pub fn read(&self, path: &str) -> Result<String> {
        self.enter(|| fs::read_to_string(path).with_context(|| format!("reading {path}")))
    }

    pub fn write(&self, path: &str, contents: &str) -> Result<()> {
        self.enter(|| write_file(path, contents))
    }
}

impl Network {
    pub(crate) fn enter(self) -> Result<()> {
        match self {
            Self::New => unshare(CloneFlags::CLONE_NEWNET)?,
            Self::GuestsOwn => setns(guest_network()?, CloneFlags::CLONE_NEWNET)?,
        }
        // sysfs shows the links of the namespace that it was mounted in.
        umount2("/sys", MntFlags::MNT_DETACH)?;
        mount_new("sysfs", "/sys")?;
        // A guest's own network outlives the last scenario, whose veths go some time after it.
        let has_no_uplink = || !Path::new("/sys/class/net/eth0").exists();
        eventually("the last scenario's links are gone", has_no_uplink)?;
        DEFAULTS
            .iter()
            .try_for_each(|(name, value)| set_sysctl(name, value))
    }
}

fn set_sysctl(name: &str, value: &str) -> Result<()> {
    fs::write(format!("/proc/sys/{}", name.replace('.', "/")), value)
        .with_context(|| format!("setting {name}"))
}

pub(crate) fn write_file(path: &str, contents: &str) -> Result<()> {
    fs::create_dir_all(Path::new(path).parent().context("not a file's path")?)?;
    fs::write(path, contents).with_context(|| format!("writing {path}"))
}

/// Keeps a change of namespace away from the calling thread.
pub(crate) fn on_a_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
