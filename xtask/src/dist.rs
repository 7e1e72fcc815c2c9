//! Static binaries, and the files of a release around them.

pub mod cluster_files;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use object::Object;
use sha2::{Digest, Sha256};
use xshell::{Shell, cmd};

use crate::image;
use crate::platform::{self, Architecture, host_system};

pub const DIRECTORY: &str = "target/dist";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_BINARY_BYTES: usize = 20_000_000;
/// What `nettrace generate` is asked for, and where the tarball has it.
const GENERATED: [(&str, &str); 5] = [
    ("man", "nettrace.1"),
    ("schema", "report.schema.json"),
    ("bash", "completions/nettrace.bash"),
    ("zsh", "completions/_nettrace"),
    ("fish", "completions/nettrace.fish"),
];

pub fn build(sh: &Shell, architectures: &[Architecture]) -> Result<()> {
    let native = binary(sh, Architecture::HOST)?;
    sh.create_dir(DIRECTORY)?;
    sh.copy_file(&native, format!("{DIRECTORY}/nettrace"))?;
    for &architecture in architectures {
        let built = binary(sh, architecture)?;
        tarball(sh, &built, architecture, &native, DIRECTORY)?;
        if host_system() == "linux" {
            image::write(sh, &built)?;
        }
    }
    let image = sh.var("NETTRACE_IMAGE").ok();
    cluster_files::write(sh, &native, image.as_deref(), Path::new(DIRECTORY))?;
    index(sh)
}

pub fn binary(sh: &Shell, architecture: Architecture) -> Result<PathBuf> {
    let arguments = ["build", "--release", "--bin", "nettrace"];
    let built = platform::executable(sh, architecture, &arguments)?;
    let contents = sh.read_binary_file(&built)?;
    if host_system() == "linux" {
        let loader = object::File::parse(&*contents)?
            .section_by_name(".interp")
            .is_some();
        ensure!(!loader, "{} needs a dynamic loader", built.display());
    }
    ensure!(
        contents.len() < MAX_BINARY_BYTES,
        "{} has grown to {} bytes",
        built.display(),
        contents.len()
    );
    Ok(built)
}

/// Packs `binary`. `native` is a nettrace that runs here, and writes the files that go with it.
pub fn tarball(
    sh: &Shell,
    binary: &Path,
    architecture: Architecture,
    native: &Path,
    directory: &str,
) -> Result<PathBuf> {
    let staging = sh.create_temp_dir()?;
    let staging = staging.path();
    sh.copy_file(binary, staging.join("nettrace"))?;
    copy_deploy(sh, &staging.join("deploy"))?;
    let mut names = vec!["nettrace", "deploy"];
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        sh.copy_file(licence, staging)?;
        names.push(licence);
    }
    for (what, name) in GENERATED {
        let text = cmd!(sh, "{native} generate {what}").read()?;
        sh.write_file(staging.join(name), text + "\n")?;
        names.push(name);
    }
    let path = sh
        .create_dir(directory)?
        .join(tarball_name(host_system(), architecture));
    pack(sh, staging, &names, &path).map(|()| path)
}

fn copy_deploy(sh: &Shell, to: &Path) -> Result<()> {
    Ok(cmd!(sh, "cp -R deploy {to}").quiet().run()?)
}

fn pack(sh: &Shell, staging: &Path, names: &[&str], path: &Path) -> Result<()> {
    // Root would otherwise unpack a binary that belongs to whoever has the builder's user id.
    cmd!(
        sh,
        "tar -czf {path} --owner=0 --group=0 --numeric-owner -C {staging} {names...}"
    )
    .quiet()
    .run()?;
    Ok(())
}

fn tarball_name(system: &str, architecture: Architecture) -> String {
    format!("nettrace-{VERSION}-{system}-{architecture}.tar.gz")
}

fn checksum(sh: &Shell, file: &str) -> Result<String> {
    let digest = Sha256::digest(sh.read_binary_file(file)?);
    Ok(digest.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Writes the checksums and the krew manifest, of the tarballs that a Mac has added as well.
fn index(sh: &Shell) -> Result<()> {
    let _inside = sh.push_dir(DIRECTORY);
    let repository = sh.var("NETTRACE_REPOSITORY_URL").ok();
    // Without an address, krew takes the manifest together with `--archive`.
    let (homepage, downloads) = repository.map_or_else(Default::default, |url| {
        (
            format!("  homepage: {url}\n"),
            format!("{url}/releases/download/v{VERSION}/"),
        )
    });
    let (mut sums, mut platforms) = (String::new(), String::new());
    for system in ["linux", "darwin"] {
        for architecture in Architecture::ALL {
            let name = tarball_name(system, architecture);
            if !sh.path_exists(&name) {
                continue;
            }
            let sum = checksum(sh, &name)?;
            sums += &format!("{sum}  {name}\n");
            platforms += &format!(
                "    - selector: {{matchLabels: {{os: {system}, arch: {architecture}}}}}
      uri: {downloads}{name}
      sha256: \"{sum}\"
      bin: nettrace
"
            );
            println!("{DIRECTORY}/{name}");
        }
    }
    for name in cluster_files::names() {
        sums += &format!("{}  {name}\n", checksum(sh, &name)?);
        println!("{DIRECTORY}/{name}");
    }
    sh.write_file("SHA256SUMS", sums)?;
    let manifest = format!(
        "apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: nettrace
spec:
  version: v{VERSION}
{homepage}  shortDescription: Find where a pod's packets die, and why
  description: |
    Follows DNS and Service packets through every node with eBPF, and names
    the rule, route or setting that lost them, with a fix.
  caveats: |
    Start with `kubectl nettrace --help`. It needs a privileged DaemonSet.
  platforms:
{platforms}"
    );
    Ok(sh.write_file("nettrace.yaml", manifest)?)
}
