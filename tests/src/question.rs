//! What nettrace is asked, paired with an ordinary client that knows the true answer.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::cluster::Lab;
use crate::dns::client::{LongLivedClient, resolve};
use crate::dns::{API_NAME, OUTSIDE_NAME};
use crate::host::Host;
use crate::machine;
use crate::proxy::Protocol;
use crate::server::fetches;

pub struct Question {
    command: String,
    source: String,
    options: String,
    client: Box<dyn Fn() -> bool>,
    /// When watching: the signal that ends it once the client has run, if any.
    pub(crate) stop_signal: Option<Signal>,
    pub(crate) fix_is_reversible: bool,
    pub(crate) needs_a_journey: bool,
    pub(crate) kernel_is_restricted: bool,
}

impl Question {
    /// `command` is nettrace's arguments, as plain words.
    pub fn new(command: &str, client: impl Fn() -> bool + 'static) -> Self {
        Self {
            command: command.to_owned(),
            source: String::new(),
            options: String::new(),
            client: Box::new(client),
            stop_signal: None,
            fix_is_reversible: true,
            needs_a_journey: true,
            kernel_is_restricted: false,
        }
    }

    /// Looks `name` up over UDP and TCP, and wants `answer`.
    pub fn lookup(from: &Host, name: &'static str, answer: IpAddr) -> Self {
        let command = if name == API_NAME {
            "dns".into()
        } else {
            format!("dns {name}")
        };
        let client = from.clone();
        let resolves =
            move |protocol| resolve(&client, name, protocol).is_ok_and(|got| got == answer);
        Self::new(&command, move || {
            resolves(Protocol::Udp) && resolves(Protocol::Tcp)
        })
        .from_process(from)
    }

    pub fn fetch(from: &Host, server: SocketAddr) -> Self {
        let client = from.clone();
        Self::new(&format!("service {server}"), move || {
            fetches(&client, server)
        })
        .from_process(from)
    }

    /// Replaces the subcommand and its target.
    pub fn asked_as(mut self, command: &str) -> Self {
        self.command = command.to_owned();
        self
    }

    /// Replaces the option that says where the probe starts; "" lets nettrace pick.
    pub fn starting_at(mut self, source: &str) -> Self {
        self.source = source.to_owned();
        self
    }

    pub fn from_process(self, host: &Host) -> Self {
        self.starting_at(&format!("--pid {}", host.pid))
    }

    pub fn with(mut self, options: &str) -> Self {
        self.options += &format!(" {options}");
        self
    }

    /// nettrace watches while the client runs, and is then interrupted.
    pub fn watched(self) -> Self {
        self.watched_until(Some(Signal::SIGINT))
    }

    pub fn watched_until(mut self, signal: Option<Signal>) -> Self {
        self.stop_signal = signal;
        self.starting_at("").with("--watch")
    }

    /// The client must succeed `times` in a row, for faults that hit only some attempts.
    pub fn repeated(mut self, times: usize) -> Self {
        let once = self.client;
        self.client = Box::new(move || (0..times).all(|_| once()));
        self
    }

    /// The fix deletes state that no command can bring back.
    pub fn with_irreversible_fix(mut self) -> Self {
        self.fix_is_reversible = false;
        self
    }

    /// The scenario withheld a facility, so even a guest need not offer function probes.
    pub fn on_a_restricted_kernel(mut self) -> Self {
        self.kernel_is_restricted = true;
        self.without_a_journey()
    }

    /// The verdict may rest on files alone.
    pub fn without_a_journey(mut self) -> Self {
        self.needs_a_journey = false;
        self
    }

    /// Asks `nettrace doctor` about what this client finds.
    pub fn put_to_the_doctor(self) -> Self {
        self.asked_as("doctor").starting_at("")
    }

    pub fn works(&self) -> bool {
        (self.client)()
    }

    pub fn wait_until_it_works(&self) -> Result<()> {
        machine::eventually(
            &format!("the client of `{}` succeeds", self.command),
            || self.works(),
        )
    }

    pub fn arguments(&self) -> String {
        let Self {
            command,
            source,
            options,
            ..
        } = self;
        let slow = machine::is_guest() && self.traces();
        format!(
            "{command} {source} {options} {}",
            if slow { "--timeout 4s" } else { "" }
        )
    }

    pub(crate) fn traces(&self) -> bool {
        self.command != "doctor"
    }

    pub(crate) fn has_option(&self, option: &str) -> bool {
        self.options.split_whitespace().any(|word| word == option)
    }
}

impl Lab {
    /// The client pod looks up a name of the cluster's own.
    pub fn dns(&self) -> Question {
        self.dns_from(&self.client)
    }

    pub fn dns_from(&self, client: &Host) -> Question {
        Question::lookup(client, API_NAME, self.plan.service(self.family(), 1))
    }

    /// The client pod looks up a name that the cluster's server has to forward.
    pub fn outside_dns(&self) -> Question {
        Question::lookup(&self.client, OUTSIDE_NAME, self.outside.ip())
    }

    /// Like [`Self::dns`], but the client keeps one socket, which has already been answered once.
    pub fn long_lived_dns(&self) -> Result<Question> {
        let client = LongLivedClient::open(&self.client, self.dns_ip())?;
        let question = Question::new("dns", move || client.resolve().is_ok());
        question.wait_until_it_works()?;
        Ok(question.from_process(&self.client))
    }

    /// The client pod fetches a page through the web Service.
    pub fn web(&self) -> Question {
        Question::fetch(&self.client, self.web_address())
    }

    pub fn web_without_its_service(&self) -> Question {
        Question::fetch(&self.client, self.web_backend())
    }
}
