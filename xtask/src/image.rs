//! A container image that holds one static binary, made with no container engine.
//!
//! The archive is an OCI layout. It also has the `manifest.json` that older Docker needs.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use object::Object;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use xshell::Shell;

use crate::dist::DIRECTORY;
use crate::platform::Architecture;

const NAME: &str = "localhost/nettrace:dev";
const MEDIA: &str = "application/vnd.oci.image";

/// The image is for the binary's own architecture. The same binary gives the same bytes.
pub fn write(sh: &Shell, binary: &Path) -> Result<()> {
    let program = sh.read_binary_file(binary)?;
    let architecture = architecture(&program)
        .with_context(|| format!("{} cannot go into an image", binary.display()))?;
    let layer = tar(&[("bin/nettrace".to_owned(), program)], 0o755)?;

    let mut files = Vec::new();
    let mut add = |kind: &str, blob: Vec<u8>| {
        let sum = Sha256::digest(&blob);
        let sum: String = sum.iter().map(|byte| format!("{byte:02x}")).collect();
        let (path, size) = (format!("blobs/sha256/{sum}"), blob.len());
        files.push((path.clone(), blob));
        let (kind, digest) = (format!("{MEDIA}.{kind}"), format!("sha256:{sum}"));
        (
            path,
            json!({"mediaType": kind, "digest": digest, "size": size}),
        )
    };
    let bytes = |value: Value| value.to_string().into_bytes();
    let (layer_path, layer) = add("layer.v1.tar", layer);
    let config = json!({
        "os": "linux",
        "architecture": architecture.to_string(),
        "config": {"Env": ["PATH=/bin"], "Entrypoint": ["nettrace"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let (config_path, config) = add("config.v1+json", bytes(config));
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA}.manifest.v1+json"),
        "config": config,
        "layers": [layer],
    });
    let (_, mut manifest) = add("manifest.v1+json", bytes(manifest));
    manifest["platform"] = json!({"os": "linux", "architecture": architecture.to_string()});
    manifest["annotations"] =
        json!({"io.containerd.image.name": NAME, "org.opencontainers.image.ref.name": NAME});

    let for_docker = json!([{"Config": config_path, "RepoTags": [NAME], "Layers": [layer_path]}]);
    let tops = [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        (
            "index.json",
            json!({"schemaVersion": 2, "manifests": [manifest]}),
        ),
        ("manifest.json", for_docker),
    ];
    files.extend(tops.map(|(name, value)| (name.to_owned(), bytes(value))));
    let archive = match architecture == Architecture::HOST {
        true => format!("{DIRECTORY}/nettrace-image.tar"),
        false => format!("{DIRECTORY}/nettrace-image-{architecture}.tar"),
    };
    sh.write_file(&archive, tar(&files, 0o644)?)?;
    println!("{archive}: {NAME} for linux/{architecture}");
    Ok(())
}

fn architecture(program: &[u8]) -> Result<Architecture> {
    let elf = object::File::parse(program).context("it is not a Linux program")?;
    ensure!(
        elf.section_by_name(".interp").is_none(),
        "it needs a dynamic loader; `cargo xtask dist` builds a static one"
    );
    match elf.architecture() {
        object::Architecture::X86_64 => Ok(Architecture::Amd64),
        object::Architecture::Aarch64 => Ok(Architecture::Arm64),
        other => bail!("nettrace does not run on {other:?}"),
    }
}

fn tar(files: &[(String, Vec<u8>)], mode: u32) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, contents) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(contents.len() as u64);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        archive.append_data(&mut header, path, &contents[..])?;
    }
    Ok(archive.into_inner()?)
}
