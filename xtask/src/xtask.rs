mod ebpf;

fn main() -> anyhow::Result<()> {
    let sh = xshell::Shell::new()?;
    match std::env::args().nth(2).as_deref() {
        Some("--check") => ebpf::check(&sh),
        Some("--clippy") => ebpf::clippy(&sh),
        _ => ebpf::build(&sh),
    }
}
