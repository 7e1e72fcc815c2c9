//! A kernel, its modules and an initramfs, kept in target/guests once made.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::{Kernel, debian};
use crate::testing::{GUEST_TOOLS, LAB_PACKAGES};

/// What it takes to mount this machine's files.
const BOOT_MODULES: [&str; 4] = ["virtio_pci", "9pnet_virtio", "9p", "overlay"];
/// Most of a kernel package, and of no use without hardware.
const UNUSED_MODULES: [&str; 6] = [
    "sound",
    "drivers/gpu",
    "drivers/media",
    "drivers/scsi",
    "drivers/net/ethernet",
    "drivers/net/wireless",
];
/// What the lab takes for granted on a machine.
const BASE_PACKAGES: [&str; 10] = [
    "base-files",
    "busybox-static",
    "coreutils",
    "dash",
    "grep",
    "kmod",
    "mawk",
    "mount",
    "netbase",
    "util-linux",
];

pub struct Image {
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
    pub modules: PathBuf,
    /// The guest's root, where this machine's programs would not run.
    pub programs: Option<PathBuf>,
}

impl Image {
    pub fn get(sh: &Shell, kernel: Kernel) -> Result<Self> {
        // kmod's programs are not on an ordinary user's path.
        let _path = sh.push_env("PATH", format!("{}:/usr/sbin:/sbin", sh.var("PATH")?));
        let is_foreign = kernel == Kernel::Arm64;
        let name = if is_foreign { "arm64" } else { kernel.series() };
        let root = sh.current_dir().join("target/guests").join(name);
        let programs = is_foreign.then(|| root.join("programs"));
        let busybox = programs
            .as_deref()
            .unwrap_or(Path::new("/"))
            .join("bin/busybox");
        if !root.exists() {
            unpack(sh, kernel, &root)?;
        }
        let release = release(sh, &root)?;
        Ok(Self {
            kernel: root.join(format!("boot/vmlinuz-{release}")),
            initramfs: pack_initramfs(sh, &root, &release, &busybox)?,
            modules: root.join("lib/modules").join(release),
            programs,
        })
    }
}

/// `root` appears only once it is complete.
fn unpack(sh: &Shell, kernel: Kernel, root: &Path) -> Result<()> {
    let scratch = root.with_added_extension("partial");
    sh.remove_path(&scratch)?;
    let files = sh.create_dir(scratch.join("files"))?;
    let package = debian::download(sh, kernel, &scratch)?;
    cmd!(sh, "dpkg-deb --extract {package} {files}")
        .quiet()
        .run()?;
    let release = release(sh, &files)?;
    for unused in UNUSED_MODULES {
        sh.remove_path(files.join(format!("lib/modules/{release}/kernel/{unused}")))?;
    }
    cmd!(sh, "depmod --basedir {files} {release}")
        .quiet()
        .run()?;
    if kernel == Kernel::Arm64 {
        unpack_programs(sh, kernel, &sh.create_dir(files.join("programs"))?)?;
    }
    std::fs::rename(files, root)?;
    Ok(sh.remove_path(scratch)?)
}

fn unpack_programs(sh: &Shell, kernel: Kernel, root: &Path) -> Result<()> {
    let packages = [&BASE_PACKAGES[..], &LAB_PACKAGES, &GUEST_TOOLS].concat();
    debian::unpack_programs(sh, kernel, &packages, root)?;
    // Installing the packages would have chosen these.
    for (link, choice) in [
        ("bin/awk", "mawk"),
        ("sbin/iptables", "xtables-nft-multi"),
        ("sbin/ip6tables", "xtables-nft-multi"),
    ] {
        std::os::unix::fs::symlink(choice, root.join("usr").join(link))?;
    }
    Ok(())
}

fn release(sh: &Shell, root: &Path) -> Result<String> {
    let directories = sh.read_dir(root.join("lib/modules"))?;
    let name = directories
        .first()
        .and_then(|directory| directory.file_name()?.to_str());
    Ok(name
        .context("the kernel package has no modules")?
        .to_owned())
}

fn pack_initramfs(sh: &Shell, root: &Path, release: &str, busybox: &Path) -> Result<PathBuf> {
    let staging = sh.create_temp_dir()?;
    let _inside = sh.push_dir(staging.path());
    sh.copy_file(busybox, "busybox")?;
    sh.write_file("init", include_str!("init.sh"))?;
    cmd!(sh, "chmod +x init").quiet().run()?;
    let mut files = String::from("busybox\ninit\n");
    let plan = cmd!(
        sh,
        "modprobe --dirname {root} --set-version {release} --show-depends --all {BOOT_MODULES...}"
    )
    .read()?;
    let mut modules = Vec::new();
    for module in plan
        .lines()
        .filter_map(|line| line.strip_prefix("insmod "))
        .map(str::trim)
    {
        if !modules.contains(&module) {
            // The number makes the shell's sorted order the order of dependency.
            let name = format!("module-{:02}", modules.len());
            sh.copy_file(module, &name)?;
            files += &format!("{name}\n");
            modules.push(module);
        }
    }
    let (packed, initramfs) = (
        root.join(staging.path().file_name().unwrap_or_default()),
        root.join("initramfs"),
    );
    sh.write_file(
        &packed,
        cmd!(sh, "busybox cpio -o -H newc")
            .stdin(files)
            .output()?
            .stdout,
    )?;
    // Another run may be booting from it.
    std::fs::rename(packed, &initramfs)?;
    Ok(initramfs)
}
