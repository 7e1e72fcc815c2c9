//! A scenario: a function that changes a working lab, and what nettrace must then say.

use std::any::type_name;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};

use crate::cluster::{Lab, Shape};
use crate::host::Network;
use crate::plan::Family;
use crate::proxy::Mode;
use crate::report::Report;

/// One scenario runs in each process, so this is that scenario's.
static WAS_JUDGED: AtomicBool = AtomicBool::new(false);

pub trait Body: Fn(&mut Lab) -> Result<()> + 'static {}
impl<F: Fn(&mut Lab) -> Result<()> + 'static> Body for F {}

#[derive(Clone, Default)]
pub struct Expectation {
    /// The statuses that are right; none if the scenario judges for itself.
    statuses: &'static [&'static str],
    /// The first finding must be one of these.
    pub causes: Vec<&'static str>,
    /// Causes that the scenario looks like, and that no finding may name.
    pub resembles: Vec<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Venue {
    Native,
    Everywhere,
    Guests,
}

pub struct Scenario {
    /// The body's module and name.
    pub name: &'static str,
    pub expectation: Expectation,
    pub(crate) venue: Venue,
    pub(crate) modes: Vec<Mode>,
    pub(crate) families: Vec<Family>,
    pub(crate) in_each_family: bool,
    pub(crate) in_old_guests: bool,
    pub(crate) in_each_guest: bool,
    pub(crate) is_slow: bool,
    pub(crate) guest_series: Option<&'static str>,
    shape: Shape,
    body: Box<dyn Body>,
}

impl Scenario {
    /// A scenario that makes its own checks, and does not call [`Lab::diagnose`].
    pub fn custom<F: Body>(body: F) -> Self {
        let path = type_name::<F>();
        Self {
            name: path.split_once("::").map_or(path, |(_, name)| name),
            expectation: Expectation::default(),
            venue: Venue::Native,
            modes: vec![Mode::Nftables, Mode::IptablesNft, Mode::IptablesLegacy],
            families: vec![Family::V4, Family::V6],
            in_each_family: false,
            in_old_guests: false,
            in_each_guest: false,
            is_slow: false,
            guest_series: None,
            shape: Shape::default(),
            body: Box::new(body),
        }
    }

    pub fn healthy(body: impl Body) -> Self {
        Self::custom(body).with_status(&["healthy"])
    }

    pub fn broken(cause: &'static str, body: impl Body) -> Self {
        Self::custom(body).with_status(&["broken"]).or(cause)
    }

    pub fn inconclusive(cause: &'static str, body: impl Body) -> Self {
        Self::broken(cause, body).with_status(&["inconclusive"])
    }

    /// The evidence ends beyond the node, so either broken or inconclusive is honest.
    pub fn suspected(cause: &'static str, body: impl Body) -> Self {
        Self::broken(cause, body).with_status(&["broken", "inconclusive"])
    }

    /// Accepts one more cause as the first finding.
    pub fn or(mut self, cause: &'static str) -> Self {
        self.expectation.causes.push(cause);
        self
    }

    /// Makes this a look-alike of `cause`.
    pub fn resembles(mut self, cause: &'static str) -> Self {
        self.expectation.resembles.push(cause);
        self
    }

    pub fn routed(mut self) -> Self {
        self.shape.wiring.routed = true;
        self
    }

    pub fn remote_backend(mut self) -> Self {
        self.shape.remote_backend = true;
        self
    }

    /// A remote backend, reached through VXLAN.
    pub fn overlay(mut self) -> Self {
        self.shape.wiring.overlay = true;
        self.remote_backend()
    }

    pub fn dual_stack(mut self) -> Self {
        self.shape.dual_stack = true;
        self
    }

    pub fn modes(mut self, modes: &[Mode]) -> Self {
        self.modes = modes.to_vec();
        self
    }

    pub fn ipv4_only(mut self) -> Self {
        self.families = vec![Family::V4];
        self
    }

    /// In each, even where the seed otherwise picks one.
    pub fn in_both_families(mut self) -> Self {
        self.in_each_family = true;
        self
    }

    pub fn in_guests_too(mut self) -> Self {
        self.venue = Venue::Everywhere;
        self
    }

    /// In both guests even when they share the work, for what differs between their kernels.
    pub fn in_each_guest_too(mut self) -> Self {
        self.in_each_guest = true;
        self.in_guests_too()
    }

    /// Also on Linux 5.10, which has time for only a few.
    pub fn in_old_guests_too(mut self) -> Self {
        self.in_old_guests = true;
        self.in_guests_too()
    }

    /// Makes the guest itself the node, for limits that only its first namespace can see and set.
    /// Routed pods and nftables leave nothing there that the next such scenario does not replace.
    pub fn with_the_guest_as_node(mut self) -> Self {
        self.shape.node_network = Network::GuestsOwn;
        self.routed().modes(&[Mode::Nftables]).in_guests_only()
    }

    /// For a scenario that no proxy mode or IP family could affect.
    pub fn once(self) -> Self {
        self.modes(&[Mode::Nftables]).ipv4_only()
    }

    /// For faults that need kernel-wide settings or modules.
    pub fn in_guests_only(mut self) -> Self {
        self.venue = Venue::Guests;
        self
    }

    /// The same, but left out when the guests share the work, as they do for every change.
    pub fn in_slow_guests_only(mut self) -> Self {
        self.is_slow = true;
        self.in_guests_only()
    }

    /// For what only one of the guests' kernels has, such as `6.12`.
    pub fn only_on_linux(mut self, series: &'static str) -> Self {
        self.guest_series = Some(series);
        self.in_old_guests_too().in_guests_only()
    }

    fn with_status(mut self, statuses: &'static [&'static str]) -> Self {
        self.expectation.statuses = statuses;
        self
    }

    pub(crate) fn play(&self, seed: u64, mode: Mode, family: Family) -> Result<()> {
        let mut lab = Lab::build(seed, mode, family, self.shape)?;
        lab.expectation = self.expectation.clone();
        (self.body)(&mut lab)?;
        let judged = self.expectation.statuses.is_empty() || WAS_JUDGED.load(Ordering::Relaxed);
        ensure!(judged, "the scenario never called `diagnose`");
        Ok(())
    }
}

impl Expectation {
    pub(crate) fn is_healthy(&self) -> bool {
        self.statuses == ["healthy"]
    }

    pub(crate) fn check(&self, report: &Report) -> Result<()> {
        WAS_JUDGED.store(true, Ordering::Relaxed);
        let (status, causes) = (report.text("status"), report.column("findings", "cause"));
        let right_cause = causes
            .first()
            .map_or(self.causes.is_empty(), |first| self.causes.contains(first));
        ensure!(
            self.statuses.contains(&status) && right_cause,
            "nettrace says {status} {causes:?}; the truth is {} {:?}",
            self.statuses.join(" or "),
            self.causes
        );
        let confidences = report.column("findings", "confidence");
        for (cause, confidence) in causes.iter().zip(confidences) {
            ensure!(
                !self.resembles.contains(cause),
                "nettrace fell for the look-alike of {cause}"
            );
            ensure!(
                confidence != "proven" || *cause == causes[0],
                "one fault, but {cause} is proven too"
            );
        }
        Ok(())
    }
}
