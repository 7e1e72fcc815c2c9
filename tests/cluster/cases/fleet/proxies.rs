//! Proxies and gateways between the client and the API server.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cluster::Cluster;
use crate::fleet::{exits, expect_words};
use crate::setup::control_plane::{ADDRESS, API_PORT, PKI, kubeconfig};
use crate::setup::wait::until;

const TUNNELS: &str = "/run/tunnels";

pub fn on_the_way(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let machine = &cluster.control.machine;
    // Serves one CONNECT, and leads to the API server whatever that names.
    let tunnel = format!(
        "read -r request; echo \"$request\" >>{TUNNELS}
         while read -r header && [ ${{#header}} -gt 1 ]; do :; done
         printf 'HTTP/1.1 200 OK\\r\\n\\r\\n'; exec busybox nc {ADDRESS} {API_PORT}"
    );
    machine.write("/run/tunnel.sh", &tunnel)?;
    machine.start_daemon("busybox nc -ll -p 3128 -e sh /run/tunnel.sh")?;
    // By default it refuses exec, as a gateway without WebSockets does.
    machine.start_daemon(&format!(
        "kubectl --kubeconfig={PKI}/admin.conf proxy --port=8001"
    ))?;
    until("both listen", || {
        machine.shell("ss -Hltn '( sport = 3128 or sport = 8001 )' | wc -l | grep -x 2")
    })?;
    let with = |code, arguments: &str, proxy: &str, no_proxy: &str| {
        let mut command = cluster.fleet_command(arguments);
        command.envs([
            ("HTTPS_PROXY", proxy),
            ("HTTP_PROXY", proxy),
            ("NO_PROXY", no_proxy),
        ]);
        exits(code, command, arguments)
    };
    let (doctor, dead) = ("doctor --node node-1", "me:secret@127.0.0.1:1");

    // One exec may take over the connection of the requests, so it takes two nodes to need another.
    with(0, "doctor", "127.0.0.1:3128", ",.example.test,")?;
    let tunnels = machine.shell(&format!("grep -c 'CONNECT {ADDRESS}:{API_PORT}' {TUNNELS}"))?;
    ensure!(
        tunnels.trim().parse::<u32>()? >= 2,
        "exec went around the proxy"
    );
    with(0, doctor, dead, &format!("other,,{ADDRESS}:{API_PORT}"))?;
    let said = with(2, doctor, dead, "")?;
    expect_words(
        &said,
        &[
            "proxy 127.0.0.1:1 in HTTPS_PROXY",
            "the proxy itself cannot be reached",
        ],
    )?;
    ensure!(!said.contains("secret"), "it printed the proxy's password");

    // Being on loopback, the gateway is never reached through a proxy.
    let gateway = kubeconfig("http://127.0.0.1:8001", &format!("{PKI}/ca.crt"), json!({}));
    machine.write("/run/gateway.conf", &gateway)?;
    let said = with(2, "doctor --kubeconfig /run/gateway.conf", dead, "")?;
    expect_words(
        &said,
        &[
            "upgrade to a WebSocket was refused (HTTP 403",
            "has to pass WebSockets",
        ],
    )?;
    machine.stop_daemon("busybox")?;
    machine.stop_daemon("kubectl")
}
