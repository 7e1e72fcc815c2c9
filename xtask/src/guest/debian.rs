//! Fetches kernels, and programs for other architectures, from this machine's Debian mirror.
//!
//! apt runs on lists of its own, so the kernel may come from another release than the machine's,
//! and the machine's sources stay as they are.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::Kernel;
use crate::system;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Downloads the newest build of `kernel` into the empty `directory`.
pub fn download(sh: &Shell, kernel: Kernel, directory: &Path) -> Result<PathBuf> {
    let options = &own_lists(sh, kernel, directory)?;
    let _inside = sh.push_dir(directory);
    let series = kernel.series();
    let prefix = format!("linux-image-{series}.");
    let names = cmd!(sh, "apt-cache {options...} pkgnames {prefix}").read()?;
    let package =
        newest(&names, kernel).with_context(|| format!("the mirror has no Linux {series}"))?;
    eprintln!("Fetching {package}");
    cmd!(sh, "apt-get {options...} -qq download {package}")
        .quiet()
        .run()?;
    packages_in(sh, directory)?
        .pop()
        .context("apt fetched nothing")
}

/// Unpacks `packages` and all that they depend on into `root`, running none of their scripts.
pub fn unpack_programs(sh: &Shell, kernel: Kernel, packages: &[&str], root: &Path) -> Result<()> {
    let scratch = sh.create_temp_dir()?;
    let options = own_lists(sh, kernel, scratch.path())?;
    let archives = sh.create_dir(scratch.path().join("archives"))?;
    cmd!(
        sh,
        "apt-get {options...} -qq install --download-only --no-install-recommends {packages...}"
    )
    .quiet()
    .run()?;
    for package in packages_in(sh, &archives)? {
        cmd!(sh, "dpkg-deb --extract {package} {root}")
            .quiet()
            .run()?;
    }
    Ok(())
}

fn packages_in(sh: &Shell, directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = sh.read_dir(directory)?;
    files.retain(|file| file.extension().is_some_and(|kind| kind == "deb"));
    Ok(files)
}

/// Fetches the lists of `kernel`'s release into `directory`. Returns apt's options to use them.
fn own_lists(sh: &Shell, kernel: Kernel, directory: &Path) -> Result<Vec<String>> {
    let architecture = kernel.architecture();
    let suites: &[_] = match kernel {
        Kernel::Linux5_10 => &[("Debian", "bullseye")],
        _ => &[
            ("Debian", "bookworm"),
            ("Debian-Security", "bookworm-security"),
        ],
    };
    let mut sources = String::new();
    for (archive, suite) in suites {
        let mirror = mirror(sh, archive)?;
        sources += &format!(
            "deb [arch={architecture} signed-by={KEYRING} target=Packages] {mirror} {suite} main\n"
        );
    }
    let _inside = sh.push_dir(directory);
    sh.write_file("sources.list", sources)?;
    sh.create_dir("lists/partial")?;
    let options = vec![
        format!(
            "-oDir::Etc::SourceList={}/sources.list",
            directory.display()
        ),
        format!("-oDir::State::Lists={}/lists", directory.display()),
        format!("-oDir::Cache={}", directory.display()),
        format!("-oAPT::Architecture={architecture}"),
        format!("-oAPT::Architectures={architecture}"),
        "-oDebug::NoLocking=true".into(),
        "-oDir::Etc::SourceParts=-".into(),
        "-oDir::State::Status=/dev/null".into(),
        "-oAPT::Sandbox::User=root".into(),
    ];
    cmd!(sh, "apt-get -qq update")
        .args(&options)
        .quiet()
        .run()?;
    Ok(options)
}

/// The address that this machine uses for the archive labelled `archive`.
fn mirror(sh: &Shell, archive: &str) -> Result<String> {
    let find = || {
        let (format, label) = ("$(REPO_URI)", format!("Label: {archive}"));
        let found = cmd!(sh, "apt-get indextargets --format {format} {label}")
            .read()
            .ok()?;
        found.lines().next().map(str::to_owned)
    };
    if find().is_none() {
        system::update_package_lists(sh)?;
    }
    find().with_context(|| format!("apt has no source labelled {archive}: guests need Debian"))
}

/// Of the generic flavour, as opposed to `cloud-amd64`, `rt-amd64` and `amd64-dbg`.
fn newest(names: &str, kernel: Kernel) -> Option<&str> {
    let is_generic = |name: &&str| {
        name.strip_suffix(&format!("-{}", kernel.architecture()))
            .is_some_and(|rest| rest.ends_with(|last: char| last.is_ascii_digit()))
    };
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|character: char| !character.is_ascii_digit())
            .flat_map(str::parse)
            .collect()
    };
    names.lines().filter(is_generic).max_by_key(numbers)
}
