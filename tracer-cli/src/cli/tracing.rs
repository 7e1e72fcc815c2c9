//! The options that a probe and a watch both take, on a node and in a fleet.

use std::time::Duration;

use super::functions::Functions;
use super::trace::duration;

#[derive(clap::Args)]
pub struct TracingOptions {
    /// How long a request may go unanswered [default: 2s; 5s for a look-up, a GET or a watch]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Tracing")]
    pub timeout: Option<Duration>,
    /// Never add a temporary nftables table; the deciding rule is then inferred
    #[arg(long, help_heading = "Tracing")]
    pub read_only: bool,
    #[command(flatten)]
    pub functions: Functions,
    /// Stop watching after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Watching")]
    pub duration: Option<Duration>,
    /// Keep rule tracing and function probes on while watching, as a probe always does
    #[arg(long, help_heading = "Watching")]
    pub deep: bool,
}
