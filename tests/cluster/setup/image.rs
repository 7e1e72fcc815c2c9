//! The one container image: busybox. Pods mount larger programs from their node.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::tools::{run, static_busybox};

pub const NAME: &str = "localhost/busybox:1";
pub const ARCHIVE: &str = "/run/lab/image.tar";

/// Writes [`ARCHIVE`] in the format of `docker save`.
pub fn build() -> Result<()> {
    let work = Path::new("/run/image");
    fill(&work.join("root"))?;
    let in_work = |script: &str| run(Command::new("sh").args(["-ec", script]).current_dir(work));
    let digest = in_work("tar -cf layer.tar -C root .; sha256sum layer.tar | cut -d' ' -f1")?;
    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        // As the sandbox image it only has to stay alive.
        "config": {"Env": ["PATH=/bin"], "Cmd": ["/bin/sleep", "86400"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", digest.trim())]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [NAME], "Layers": ["layer.tar"]}]);
    fs::write(work.join("config.json"), config.to_string())?;
    fs::write(work.join("manifest.json"), manifest.to_string())?;
    in_work(&format!(
        "tar -cf {ARCHIVE} manifest.json config.json layer.tar"
    ))
    .map(drop)
}

fn fill(root: &Path) -> Result<()> {
    for directory in ["bin", "etc", "tmp", "run"] {
        fs::create_dir_all(root.join(directory))?;
    }
    let busybox = static_busybox()?;
    fs::copy(&busybox, root.join("bin/busybox"))?;
    for applet in run(Command::new(busybox).arg("--list"))?
        .lines()
        .filter(|it| *it != "busybox")
    {
        symlink("busybox", root.join("bin").join(applet))?;
    }

    // kube-proxy's pod mounts the node's /usr for nft and iptables, and picks a backend by PATH.
    symlink("usr/lib", root.join("lib"))?;
    symlink("usr/lib64", root.join("lib64"))?;
    fs::write(
        root.join("etc/protocols"),
        "tcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n",
    )?;
    for backend in ["nft", "legacy"] {
        let directory = root.join("xtables").join(backend);
        fs::create_dir_all(&directory)?;
        for tool in ["iptables", "ip6tables"] {
            for suffix in ["", "-save", "-restore"] {
                let link = directory.join(format!("{tool}{suffix}"));
                symlink(format!("/usr/sbin/xtables-{backend}-multi"), link)?;
            }
        }
    }
    Ok(())
}
