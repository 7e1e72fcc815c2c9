//! A kernel, its modules and an initramfs, kept in target/guests once made.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::{Kernel, debian};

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

pub struct Image {
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
    pub modules: PathBuf,
}

impl Image {
    pub fn get(sh: &Shell, kernel: Kernel) -> Result<Self> {
        // kmod's programs are not on an ordinary user's path.
        let _path = sh.push_env("PATH", format!("{}:/usr/sbin:/sbin", sh.var("PATH")?));
        let root = sh.current_dir().join("target/guests").join(kernel.series());
        if !root.exists() {
            unpack(sh, kernel, &root)?;
        }
        let release = release(sh, &root)?;
        Ok(Self {
            kernel: root.join(format!("boot/vmlinuz-{release}")),
            initramfs: pack_initramfs(sh, &root, &release)?,
            modules: root.join("lib/modules").join(release),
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
    std::fs::rename(files, root)?;
    Ok(sh.remove_path(scratch)?)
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

fn pack_initramfs(sh: &Shell, root: &Path, release: &str) -> Result<PathBuf> {
    let staging = sh.create_temp_dir()?;
    let _inside = sh.push_dir(staging.path());
    sh.copy_file("/bin/busybox", "busybox")?;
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
        root.join(format!("initramfs.{}", std::process::id())),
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
