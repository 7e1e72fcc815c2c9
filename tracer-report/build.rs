use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs, io};

#[path = "build/english.rs"]
mod english;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    let mut words = BTreeSet::new();
    for part in ["cli", "diagnose", "model", "node", "report"] {
        english::gather(Path::new(&format!("../tracer-{part}/src")), &mut words)?;
    }
    let directory = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(
        Path::new(&directory).join("english.txt"),
        Vec::from_iter(words).join("\n"),
    )
}
