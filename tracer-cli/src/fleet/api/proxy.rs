//! The proxy on the way to the API server, chosen as kubectl chooses it.
//!
//! kube and hyper read the same variables by other rules than Go's, so a set-up that was made to
//! work with kubectl would fail with either.

use std::ffi::OsString;
use std::net::IpAddr;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use hyper::Uri;
use ipnet::IpNet;
use url::Url;

const FOR_HTTPS: [&str; 2] = ["HTTPS_PROXY", "https_proxy"];
const FOR_HTTP: [&str; 2] = ["HTTP_PROXY", "http_proxy"];
const EXEMPTIONS: [&str; 2] = ["NO_PROXY", "no_proxy"];
const SOCKS_PORT: u16 = 1080;

pub struct Proxy {
    url: Url,
    named_by: &'static str,
}

impl Proxy {
    /// The kubeconfig's own, if it has one, holds whatever the variables say.
    pub fn choose(
        server: &Uri,
        in_kubeconfig: Option<&Uri>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>> {
        if let Some(named) = in_kubeconfig {
            let source = "the kubeconfig's proxy-url";
            let url =
                parse(&named.to_string()).with_context(|| format!("{source} is not a URL"))?;
            return Self::new(url, source).map(Some);
        }
        let first_set = |names: [&'static str; 2]| {
            let set = |name| Some((name, variable(name).filter(|text| !text.is_empty())?));
            names.into_iter().find_map(set)
        };
        let (names, usual_port) = match server.scheme_str() {
            Some("http") => (FOR_HTTP, 80),
            _ => (FOR_HTTPS, 443),
        };
        let host = server.host().unwrap_or_default().to_lowercase();
        let (host, port) = (unbracketed(&host), server.port_u16().unwrap_or(usual_port));
        let exemptions = first_set(EXEMPTIONS).map(|(_, all)| all.to_lowercase());
        let mut exemptions = exemptions.iter().flat_map(|all| all.split(','));
        if is_loopback(host) || exemptions.any(|entry| covers(entry.trim(), host, port)) {
            return Ok(None);
        }
        // Go ignores a value that it cannot parse.
        let proxy = first_set(names).and_then(|(name, text)| Some((name, parse(&text)?)));
        proxy.map(|(name, url)| Self::new(url, name)).transpose()
    }

    fn new(mut url: Url, named_by: &'static str) -> Result<Self> {
        let is_socks = matches!(url.scheme(), "socks5" | "socks5h");
        ensure!(
            is_socks || matches!(url.scheme(), "http" | "https"),
            "{named_by} names a {} proxy, and only http, https and socks5 ones can be used",
            url.scheme()
        );
        if is_socks && url.port().is_none() {
            let _ = url.set_port(Some(SOCKS_PORT));
        }
        Ok(Self { url, named_by })
    }

    pub fn uri(&self) -> Result<Uri> {
        let uri = self.url.as_str().parse();
        uri.with_context(|| format!("cannot use {self}"))
    }
}

/// Without its password.
impl fmt::Display for Proxy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = &self.url[url::Position::BeforeHost..url::Position::AfterPort];
        write!(out, "the proxy {address} in {}", self.named_by)
    }
}

/// Keeps the variables from kube, which has no other way to leave them unread and fails on values
/// that Go accepts. They are back when this is dropped, as credential plugins need them.
pub struct HiddenVariables(Vec<(&'static str, OsString)>);

impl HiddenVariables {
    /// # Safety
    ///
    /// No other thread may run until it is dropped.
    pub unsafe fn hide() -> Self {
        let names = FOR_HTTPS.into_iter().chain(EXEMPTIONS);
        let hidden = Vec::from_iter(names.filter_map(|name| Some((name, env::var_os(name)?))));
        for (name, _) in &hidden {
            // SAFETY: the caller promises that there is no other thread.
            unsafe { env::remove_var(name) };
        }
        Self(hidden)
    }
}

impl Drop for HiddenVariables {
    fn drop(&mut self) {
        for (name, value) in &self.0 {
            // SAFETY: as in `hide`.
            unsafe { env::set_var(name, value) };
        }
    }
}

fn parse(text: &str) -> Option<Url> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    Url::parse(&format!("{scheme}{text}")).ok()
}

fn unbracketed(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}

fn address(host: &str) -> Option<IpAddr> {
    host.parse().ok().map(|ip: IpAddr| ip.to_canonical())
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || address(host).is_some_and(|ip| ip.is_loopback())
}

/// Whether one entry of `NO_PROXY` exempts the server. One that makes no sense exempts nothing.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if let Ok(range) = entry.parse::<IpNet>() {
        return address(host).is_some_and(|ip| range.contains(&ip));
    }
    let (name, its_port) = match entry.rsplit_once(':') {
        Some((name, port)) if address(entry).is_none() => (unbracketed(name), port),
        _ => (entry, ""),
    };
    let is_the_host = match (address(name), address(host)) {
        (None, None) => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            Some(domain) => host.ends_with(&format!(".{domain}")),
            None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
        },
        (named, actual) => named == actual,
    };
    entry == "*" || (is_the_host && (its_port.is_empty() || its_port == port.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(
        server: &str,
        own: Option<&str>,
        variables: &[(&str, &str)],
    ) -> Result<Option<Proxy>> {
        let variable = |wanted: &str| {
            let found = variables.iter().find(|(name, _)| *name == wanted);
            found.map(|(_, value)| (*value).to_owned())
        };
        let own: Option<Uri> = own.map(|text| text.parse().unwrap());
        Proxy::choose(&server.parse().unwrap(), own.as_ref(), variable)
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        let named = "https://API.corp.example:6443";
        let cases = [
            (named, "corp.example", true),
            (named, ", a b,,.CORP.example ,", true),
            (named, "*.corp.example:6443", true),
            (named, "other,*", true),
            (named, "corp.example:443", false),
            (named, "orp.example", false),
            (named, ".api.corp.example", false),
            (named, ",:6443,10.0.0.0/8", false),
            ("https://10.1.2.3", "10.0.0.0/8", true),
            ("https://10.1.2.3", "10.1.2.3:443", true),
            ("https://10.1.2.3", "10.1.2.3:6443,10.1.2.4", false),
            ("https://[fd00::1]:6443", "fd00:0::1", true),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", true),
            ("https://[fd00::1]:6443", "fd00::/8", true),
            ("https://127.0.0.2:6443", "", true),
            ("https://[::1]:6443", "", true),
            ("https://localhost:6443", "", true),
        ];
        for (server, no_proxy, is_direct) in cases {
            let variables = [("https_proxy", "proxy:3128"), ("no_proxy", no_proxy)];
            let proxy = chosen(server, None, &variables).unwrap();
            assert_eq!(proxy.is_none(), is_direct, "{server} with {no_proxy:?}");
        }
    }

    #[test]
    fn the_proxy_is_the_one_that_kubectl_would_use() {
        let uri = |server, own, variables: &[_]| {
            let proxy = chosen(server, own, variables).unwrap();
            proxy.map_or("none".to_owned(), |it| it.uri().unwrap().to_string())
        };
        let both = [
            ("HTTPS_PROXY", "secure:3128"),
            ("HTTP_PROXY", "socks5://plain"),
        ];
        assert_eq!(uri("https://api", None, &both), "http://secure:3128/");
        assert_eq!(uri("http://api", None, &both), "socks5://plain:1080/");
        assert_eq!(uri("https://api", None, &both[1..]), "none");
        assert_eq!(uri("https://api", None, &[("HTTPS_PROXY", "a b")]), "none");
        let tunnel = Some("http://own:8");
        assert_eq!(
            uri("https://localhost", tunnel, &[("NO_PROXY", "*")]),
            "http://own:8/"
        );
    }

    #[test]
    fn messages_name_the_variable_and_never_the_password() {
        let with = |value| chosen("https://api", None, &[("HTTPS_PROXY", value)]);
        let proxy = with("me:p@ss@proxy:3128").unwrap().unwrap();
        assert_eq!(proxy.to_string(), "the proxy proxy:3128 in HTTPS_PROXY");
        assert_eq!(proxy.uri().unwrap(), "http://me:p%40ss@proxy:3128/");
        let error = with("ftp://me:secret@proxy").err().unwrap().to_string();
        assert!(error.contains("HTTPS_PROXY") && !error.contains("secret"));
    }
}
