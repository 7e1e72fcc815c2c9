use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;

use anyhow::Result;

use crate::fleet::{DEFAULT_METRICS_PORT, agent};

/// What the DaemonSet runs on each node
#[derive(clap::Subcommand)]
pub enum Agent {
    /// Wait, attaching nothing
    Idle,
    /// Watch DNS and connections to Services, serve metrics, and keep incidents
    Monitor {
        /// Where to serve the metrics
        #[arg(long)]
        address: IpAddr,
        #[arg(long, default_value_t = DEFAULT_METRICS_PORT)]
        port: u16,
    },
    /// Take one order from `nettrace fleet` on standard input
    Serve,
}

impl Agent {
    pub async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Idle => agent::idle().await?,
            Self::Monitor { address, port } => {
                let node_name = std::env::var("NODE_NAME").ok();
                agent::monitor(SocketAddr::new(address, port), node_name).await?;
            }
            Self::Serve => agent::serve().await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
