//! `--functions`, which every command that traces takes.

const MAX_GLOB_LEN: usize = 128;

#[derive(clap::Args)]
pub struct Functions {
    /// Also show the kernel functions that match and take a packet, such as 'ip_*', as hops; at most 128
    #[arg(long, value_name = "GLOB", value_delimiter = ',', value_parser = glob, help_heading = "Tracing")]
    functions: Vec<String>,
}

impl Functions {
    pub fn globs(&self) -> Vec<String> {
        self.functions.clone()
    }
}

fn glob(text: &str) -> Result<String, String> {
    let text = text.trim();
    let is_valid = (1..=MAX_GLOB_LEN).contains(&text.len())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_*?".contains(c));
    is_valid.then(|| text.to_owned()).ok_or_else(|| format!("give a function's name, with * and ? as wildcards, in at most {MAX_GLOB_LEN} characters"))
}
