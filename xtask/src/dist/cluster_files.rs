//! What a release has for putting the agents into a cluster: the chart, a manifest and the roles.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::{VERSION, copy_deploy, pack};

const MANIFEST: &str = "nettrace-agents.yaml";
const ROLES: &str = "nettrace-roles.yaml";

pub fn names() -> [String; 3] {
    [chart_name(), MANIFEST.to_owned(), ROLES.to_owned()]
}

/// `native` is a nettrace that runs here. `image` replaces the one in `deploy/`.
pub fn write(sh: &Shell, native: &Path, image: Option<&str>, directory: &Path) -> Result<()> {
    let option = image.map(|image| format!("--image={image}"));
    let manifest = cmd!(sh, "{native} fleet install --dry-run --offline {option...}");
    sh.write_file(directory.join(MANIFEST), manifest.output()?.stdout)?;
    sh.copy_file("deploy/rbac/roles.yaml", directory.join(ROLES))?;
    chart(sh, image, &directory.join(chart_name()))
}

/// A packaged chart is a tarball of one directory, so making one takes no Helm.
pub fn chart(sh: &Shell, image: Option<&str>, path: &Path) -> Result<()> {
    let staging = sh.create_temp_dir()?;
    let chart = staging.path().join("nettrace");
    copy_deploy(sh, &chart)?;
    if let Some(image) = image {
        let values = chart.join("values.yaml");
        sh.write_file(&values, with_image(&sh.read_file(&values)?, image)?)?;
    }
    pack(sh, staging.path(), &["nettrace"], path)
}

fn chart_name() -> String {
    format!("nettrace-{VERSION}.tgz")
}

/// Edits the text, since `helm show values` prints the comments.
fn with_image(values: &str, image: &str) -> Result<String> {
    let parts = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (repository, tag) = parts.with_context(|| format!("the image {image} has no tag"))?;
    let default = "  repository: localhost/nettrace\n  tag: dev\n";
    ensure!(values.contains(default), "values.yaml has another image");
    let named = format!("  repository: {repository:?}\n  tag: {tag:?}\n");
    Ok(values.replace(default, &named))
}
