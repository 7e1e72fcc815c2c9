//! Finds the programs that the cluster is made of, and fetches missing ones into `target/`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use lab::sandbox::bind;

/// Where every machine sees the conda prefix, and the unpacked Debian packages.
pub const KUBERNETES: &str = "/run/lab/kubernetes";
const DEBIAN: &str = "/run/lab/debian";
pub const PATH: &str = "/run/lab/kubernetes/bin:/run/lab/debian/usr/bin:/run/lab/debian/usr/sbin:\
                        /run/lab/debian/bin:\
                        /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

const CONDA_PACKAGES: [&str; 7] = [
    "kubernetes-server=1.34",
    "kubernetes-node=1.34",
    "kubernetes-client=1.34",
    "kubernetes-helm=4",
    "etcd",
    "coredns",
    "cni-plugins",
];
const CONDA_FILES: [&str; 10] = [
    "bin/kube-apiserver",
    "bin/kube-scheduler",
    "bin/kube-controller-manager",
    "bin/kubelet",
    "bin/kube-proxy",
    "bin/kubectl",
    "bin/helm",
    "bin/etcd",
    "bin/coredns",
    "lib/cni/bridge",
];
/// These need libraries, so they have to be installed properly.
const SYSTEM_PROGRAMS: [(&str, &str); 5] = [
    ("ip", "iproute2"),
    ("nft", "nftables"),
    ("xtables-legacy-multi", "iptables"),
    ("openssl", "openssl"),
    ("nsenter", "util-linux"),
];

pub fn cache() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .with_file_name("target")
        .join("cluster")
}

/// The error is the reason why the tests cannot run.
pub fn install() -> Result<()> {
    for (program, package) in SYSTEM_PROGRAMS {
        ensure!(
            find(program).is_some(),
            "{program} is missing: apt-get install {package}"
        );
    }
    fs::create_dir_all(cache().join("debian"))?;
    let prefix = prefix();
    let missing = || {
        CONDA_FILES
            .into_iter()
            .find(|file| !prefix.join(file).exists())
    };
    if let Some(file) = missing() {
        if env::var_os("NETTRACE_KUBERNETES").is_some() {
            bail!(
                "NETTRACE_KUBERNETES names {}, which has no {file}",
                prefix.display()
            );
        }
        eprintln!("installing Kubernetes into {}", prefix.display());
        let is_begun = prefix.join("conda-meta/history").exists();
        let mut micromamba = Command::new("micromamba");
        micromamba.args([
            if is_begun { "install" } else { "create" },
            "--quiet",
            "--yes",
            "--override-channels",
            "-c",
            "conda-forge",
        ]);
        run(micromamba.arg("--prefix").arg(&prefix).args(CONDA_PACKAGES))
            .context("Kubernetes could not be installed with micromamba")?;
        if let Some(file) = missing() {
            bail!("{} still has no {file}; remove it", prefix.display());
        }
    }
    for program in ["containerd", "runc"] {
        if find(program).is_none() {
            unpack(program)?;
        }
    }
    if static_busybox().is_err() {
        unpack("busybox-static")?;
    }
    if find("promtool").is_none() {
        // Until Debian 13 it is part of the server's package.
        unpack("promtool").or_else(|_| unpack("prometheus"))?;
    }
    Ok(())
}

/// In the sandbox: machines have their own /var/lib, which may hide the real paths.
pub fn mount() -> Result<()> {
    for (source, target) in [(prefix(), KUBERNETES), (cache().join("debian"), DEBIAN)] {
        fs::create_dir(target)?;
        bind(source, target)?;
    }
    Ok(())
}

pub fn static_busybox() -> Result<PathBuf> {
    let is_static = |path: &PathBuf| run(Command::new("ldd").arg(path)).is_err();
    find("busybox")
        .filter(is_static)
        .context("there is no static busybox")
}

/// Runs a command outside any machine, and returns what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("{:?} did not start", command.get_program()))?;
    ensure!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

fn prefix() -> PathBuf {
    env::var_os("NETTRACE_KUBERNETES").map_or_else(|| cache().join("kubernetes"), PathBuf::from)
}

fn find(program: &str) -> Option<PathBuf> {
    let unpacked = ["bin", "usr/bin", "usr/sbin"].map(|it| cache().join("debian").join(it));
    let directories = unpacked.into_iter().chain(env::split_paths(PATH));
    directories
        .map(|it| it.join(program))
        .find(|path| path.exists())
}

/// Installing containerd would also start it as a service on this machine.
fn unpack(package: &str) -> Result<()> {
    eprintln!("unpacking {package} into {}", cache().display());
    let downloads = tempfile::tempdir()?;
    run(Command::new("apt-get")
        .args(["download", package])
        .current_dir(&downloads))
    .with_context(|| format!("{package} is missing, and apt could not fetch it"))?;
    for file in fs::read_dir(&downloads)? {
        run(Command::new("dpkg-deb")
            .arg("-x")
            .arg(file?.path())
            .arg(cache().join("debian")))?;
    }
    Ok(())
}
