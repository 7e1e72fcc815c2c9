//! A real proxy behind redirect rules, as a mesh has it.

use anyhow::Result;

use crate::cluster::Lab;
use crate::host::Host;
use crate::sandbox::SHARED;

pub const OUTBOUND_PORT: u16 = 15001;
pub const INBOUND_PORT: u16 = 15006;
const USER: u32 = 1337;

impl Lab {
    /// HAProxy takes all of the pod's TCP, in `mode`, and dials the address that was meant.
    pub fn inject_haproxy(&self, pod: &Host, mode: &str) -> Result<()> {
        let file = format!("{SHARED}/{}.cfg", pod.hostname);
        let configuration = format!(
            "global\n uid {USER}\n gid {USER}\n maxconn 50\n nbthread 1\n\
             listen mesh\n mode {mode}\n bind :{OUTBOUND_PORT}\n bind :{INBOUND_PORT}\n retries 0\n\
             timeout connect 10s\n timeout client 10s\n timeout server 10s\n server meant 0.0.0.0\n"
        );
        std::fs::write(&file, configuration)?;
        pod.start(&format!("haproxy -db -f {file}"))?;
        pod.wait_for_a_listener(INBOUND_PORT)?;
        pod.nft(&format!(
            "table inet mesh {{
                chain outbound {{
                    type nat hook output priority -100
                    meta skuid {USER} return
                    oifname != lo meta l4proto tcp redirect to :{OUTBOUND_PORT}
                }}
                chain inbound {{
                    type nat hook prerouting priority -100
                    meta l4proto tcp redirect to :{INBOUND_PORT}
                }}
            }}"
        ))
    }
}
