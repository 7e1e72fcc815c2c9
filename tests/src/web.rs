//! HTTP and TLS servers, and curl as their ordinary client.

use std::io::{BufRead, BufReader, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;

use crate::cluster::{Lab, TARGET_PORT};
use crate::host::Host;
use crate::question::Question;
use crate::sandbox::SHARED;
use crate::server::Server;

/// Where the pods of the web Service serve HTTP or TLS.
pub const PORT: u16 = TARGET_PORT + 100;

/// The head of each request that nettrace has made.
pub type Requests = Arc<Mutex<Vec<String>>>;

impl Lab {
    /// Makes the web Service's pod answer by the path: `/STATUS`, `/big`, `/stuck` or `/hang-up`.
    pub fn serve_pages(&mut self) -> Result<Requests> {
        let requests = Requests::default();
        let log = requests.clone();
        let server = Server::tcp(
            &self.use_the_web_port()?,
            self.any(PORT),
            move |mut stream| {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
                if head.contains("nettrace") {
                    log.lock().unwrap().push(head.clone());
                }
                let (status, length) = match head.split([' ', '?']).nth(1).unwrap_or_default() {
                    "/hang-up" | "" => return Ok(()),
                    "/stuck" => {
                        std::thread::sleep(Duration::from_secs(60));
                        return Ok(());
                    }
                    "/big" => (200, 20_000),
                    path => (path[1..].parse().unwrap_or(200), 2),
                };
                let head = format!(
                    "HTTP/1.1 {status} Said\r\nLocation: /\r\nContent-Length: {length}\r\n\r\n"
                );
                stream.write_all(&[head.as_bytes(), &vec![b'.'; length]].concat())
            },
        )?;
        self.servers.others.push(server);
        Ok(requests)
    }

    /// Makes it speak TLS, with a certificate of its own making. `options` are `s_server`'s.
    pub fn serve_tls(&mut self, name: &str, days: i32, options: &str) -> Result<()> {
        let (pod, key, certificate) = (
            self.use_the_web_port()?,
            format!("{SHARED}/key"),
            certificate(),
        );
        pod.shell(&format!(
            "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {key} -subj /CN=lab \
             -addext subjectAltName=DNS:{name} -out {key}.request &&
             openssl x509 -req -in {key}.request -signkey {key} -days {days} -copy_extensions copy -out {certificate}"
        ))?;
        let address = self.any(PORT);
        pod.start(&format!(
            "openssl s_server -www -accept {address} -cert {certificate} -key {key} {options}"
        ))?;
        pod.wait_for_a_listener(PORT)
    }

    /// The client pod fetches `url`. Any status under 500 will do.
    pub fn url(&self, url: &str) -> Question {
        let trust = url
            .starts_with("https")
            .then(|| format!("--cacert {}", certificate()));
        let line = format!(
            "curl -qsg --noproxy * -m 1 -o /dev/null -w %{{http_code}} {} {url}",
            trust.unwrap_or_default()
        );
        let client = self.client.clone();
        let works = move || {
            client
                .run(&line)
                .is_ok_and(|status| !status.starts_with('5'))
        };
        Question::new(&format!("service {url}"), works).from_process(&self.client)
    }

    fn use_the_web_port(&mut self) -> Result<Host> {
        self.edit_service(crate::cluster::WEB, |service| {
            service.endpoints[0].set_port(PORT)
        })?;
        let pod = if self.shape.remote_backend {
            &self.remote
        } else {
            &self.local
        };
        Ok(pod.host.clone())
    }
}

fn certificate() -> String {
    format!("{SHARED}/certificate")
}
