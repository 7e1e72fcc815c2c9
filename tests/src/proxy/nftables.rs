//! kube-proxy's nftables mode.

use std::net::SocketAddr;

use super::{Service, View};

pub(super) fn script(view: &View) -> String {
    let (ip, pods) = (view.family.keyword(), view.cluster_range);
    let mut script = String::new();
    for table in ["kube-proxy", "cni-masquerade"] {
        script += &format!("add table {ip} {table}\ndelete table {ip} {table}\n");
    }
    if view.proxy.masquerade {
        script += &format!(
            "add table {ip} cni-masquerade
             add chain {ip} cni-masquerade leaving {{ type nat hook postrouting priority 101; }}
             add rule {ip} cni-masquerade leaving {ip} saddr {pods} {ip} daddr != {pods} masquerade\n"
        );
    }
    if view.services.is_empty() {
        return script;
    }
    script += &include_str!("skeleton.nft")
        .replace("$ip", ip)
        .replace("$address", view.family.pick("ipv4_addr", "ipv6_addr"))
        .replace("$node", &view.node_ip.to_string())
        .replace("$services", &view.service_range.to_string());
    for service in &view.services {
        let mut writer = Writer {
            view,
            service,
            ip,
            script: &mut script,
        };
        writer.cluster_ip();
        if service.is_external() {
            writer.external();
        }
    }
    script
}

/// Appends one Service's chains and map entries.
struct Writer<'a> {
    view: &'a View<'a>,
    service: &'a Service,
    ip: &'a str,
    script: &'a mut String,
}

impl Writer<'_> {
    fn cluster_ip(&mut self) {
        let Service {
            address,
            protocol,
            internal_policy_local: local,
            ..
        } = *self.service;
        self.element("cluster-ips", &address.ip().to_string());
        let key = format!("{} . {protocol} . {}", address.ip(), address.port());
        match self.balancer(local) {
            Some(chain) => self.element("service-ips", &format!("{key} : goto {chain}")),
            None => self.refuse("no-endpoint-services", &key),
        }
    }

    /// Expects a Service whose internal policy is Cluster.
    fn external(&mut self) {
        let (service, ip) = (self.service, self.ip);
        let chain = (!service.endpoints.is_empty()).then(|| {
            let cluster = self.name("service", None);
            let mut rules = vec!["jump mark-for-masquerade".into(), format!("goto {cluster}")];
            if service.external_policy_local {
                let pods = self.view.cluster_range;
                rules = vec![
                    format!("{ip} saddr {pods} goto {cluster} comment \"short-circuit pod traffic\""),
                    "fib saddr type local jump mark-for-masquerade".into(),
                    format!("fib saddr type local goto {cluster} comment \"short-circuit local traffic\""),
                ];
                rules.extend(self.balancer(true).map(|local| format!("goto {local}")));
            }
            self.chain(self.name("external", None), &rules)
        });
        let (protocol, port) = (service.protocol, service.address.port());
        let node_port = service.node_port.map(|port| format!("{protocol} . {port}"));
        let address = service
            .external_ip
            .map(|address| format!("{address} . {protocol} . {port}"));
        for (key, served, refused) in [
            (node_port, "service-nodeports", "no-endpoint-nodeports"),
            (address, "service-ips", "no-endpoint-services"),
        ] {
            let Some(key) = key else { continue };
            if let Some(chain) = &chain {
                self.element(served, &format!("{key} : goto {chain}"));
            }
            if self
                .view
                .endpoints(service, service.external_policy_local)
                .is_empty()
            {
                self.refuse(refused, &key);
            }
        }
    }

    /// The chain that picks an endpoint, if the policy leaves any.
    fn balancer(&mut self, local: bool) -> Option<String> {
        let endpoints = self.view.endpoints(self.service, local);
        let count = Some(endpoints.len()).filter(|&count| count > 0)?;
        let choice = |(index, endpoint)| format!("{index} : goto {}", self.endpoint(endpoint));
        let choices: Vec<_> = endpoints.into_iter().enumerate().map(choice).collect();
        let (ip, address, pods) = (self.ip, self.service.address.ip(), self.view.cluster_range);
        let rules = [
            format!("{ip} daddr {address} {ip} saddr != {pods} jump mark-for-masquerade"),
            format!(
                "numgen random mod {count} vmap {{ {} }}",
                choices.join(", ")
            ),
        ];
        Some(self.chain(
            self.name(if local { "local" } else { "service" }, None),
            &rules,
        ))
    }

    fn endpoint(&mut self, endpoint: SocketAddr) -> String {
        let (name, address) = (self.name("endpoint", Some(endpoint)), endpoint.ip());
        let rules = [
            format!("{} saddr {address} jump mark-for-masquerade", self.ip),
            format!("meta l4proto {} dnat to {endpoint}", self.service.protocol),
        ];
        let address = address.to_string().replace(':', ".");
        self.chain(format!("{name}__{address}/{}", endpoint.port()), &rules)
    }

    fn refuse(&mut self, map: &str, key: &str) {
        let verdict = if self.service.endpoints.is_empty() {
            "goto reject-chain"
        } else {
            "drop"
        };
        self.element(
            map,
            &format!("{key} comment \"{}\" : {verdict}", self.service.label()),
        );
    }

    fn name(&self, kind: &str, endpoint: Option<SocketAddr>) -> String {
        let Service {
            name,
            protocol,
            port_name,
            ..
        } = self.service;
        format!(
            "{kind}-{}-{name}/{protocol}/{port_name}",
            self.service.digest(endpoint, 8)
        )
    }

    fn chain(&mut self, name: String, rules: &[String]) -> String {
        let chain = format!("{} kube-proxy {name}", self.ip);
        *self.script += &format!("add chain {chain}\nflush chain {chain}\n");
        self.script.extend(
            rules
                .iter()
                .map(|rule| format!("add rule {chain} {rule}\n")),
        );
        name
    }

    fn element(&mut self, set: &str, element: &str) {
        *self.script += &format!("add element {} kube-proxy {set} {{ {element} }}\n", self.ip);
    }
}
