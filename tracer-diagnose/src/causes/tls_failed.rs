//! The network carried the handshake, which failed by itself.

use tracer_model::record::{Certificate, Dialogue, Ending, Stage};
use tracer_model::text::{Text, list, text};

use super::application_error::{
    certainty, log_of_the_server, name_of_the_server, pod_of_the_server,
};
use crate::evidence::Case;
use crate::finding::{Cause, Checks, Confidence, Finding, Manual, Rank, Section, Subject, Trait};

pub static CAUSE: Cause = Cause {
    id: "tls-failed",
    manual: Manual {
        section: Section::Application,
        symptom: "Connections open, and HTTPS fails.",
        evidence: "The bytes crossed and the handshake did not finish, or the certificate is out of \
            date or for another name. An issuer that the pod's roots lack is only a note. A server \
            that wants a client's certificate, or only HTTP/2, makes the result inconclusive.",
        fix: "Renew or correct the certificate, or check that this port speaks TLS.",
    },
    rank: Rank::Inference,
    traits: &[Trait::Symptom],
    explains: &[],
    checks: Checks {
        reply: Some(reply),
        ..Checks::NONE
    },
};

fn reply(case: &Case) -> Option<Finding> {
    let dialogue = case.exchange.dialogue()?;
    // In TLS 1.3 the server's verdict on the client comes after the client has finished.
    let is_turned_away = dialogue.stage == Stage::Request
        && (dialogue.wants_a_certificate || matches!(dialogue.ending, Ending::Alert(_)))
        && dialogue.ending != Ending::Silence;
    if dialogue.stage != Stage::Tls && !is_turned_away {
        return None;
    }
    let server = name_of_the_server(case);
    let (summary, confidence, fix) = match &dialogue.certificate {
        Some(flaw) if flaw.is_fatal() => (
            text!("The certificate of {server} {}.", describe(flaw)),
            Confidence::Proven,
            match flaw {
                Certificate::ForOtherNames(_) => {
                    text!(
                        "The network is not at fault. Use a name that the certificate has, or issue it for this one too."
                    )
                }
                _ => text!(
                    "The network is not at fault. Renew it, and have the server load the new one. If the \
                     date is right, check this node's clock."
                ),
            },
        ),
        _ => of_the_handshake(case, dialogue, &server),
    };
    let (sureness, doubt) = certainty(case, dialogue);
    let finding = (case
        .finding(&CAUSE, summary)
        .at_most(confidence)
        .at_most(sureness))
    .in_pod(pod_of_the_server(case))
    .about(Subject::Port(case.exchange.server));
    Some(finding.evidence(doubt).fix(fix))
}

fn of_the_handshake(case: &Case, dialogue: &Dialogue, server: &Text) -> (Text, Confidence, Text) {
    let read_its_log = text!(
        "The network delivered the handshake.{}",
        log_of_the_server(case)
    );
    let untested = text!("The network works. Test the rest with the application's own client.");
    match &dialogue.ending {
        _ if dialogue.wants_a_certificate => (
            text!("{server} wants a client's certificate, and nettrace has none."),
            Confidence::Possible,
            untested,
        ),
        Ending::Alert(alert) if alert == "NoApplicationProtocol" => (
            text!("{server} does not take HTTP/1.1, which is all that nettrace speaks."),
            Confidence::Possible,
            untested,
        ),
        Ending::Incompatible => (
            text!("{server} offers only a kind of TLS that nettrace lacks, such as 1.0 or 1.1."),
            Confidence::Likely,
            text!("Most clients refuse that too. Enable TLS 1.2 or 1.3 on the server."),
        ),
        Ending::Alert(alert) => (
            text!("{server} ended the TLS handshake with the alert {alert}."),
            Confidence::Likely,
            text!(
                "Check that it has a certificate for this name. nettrace offers TLS 1.2 and 1.3 with \
                 ECDHE and AEAD ciphers, so a client with older ones may fare better.{}",
                log_of_the_server(case)
            ),
        ),
        Ending::Garbled | Ending::BadCertificate | Ending::Done => (
            text!("{server} answered the TLS handshake with something that is not TLS."),
            Confidence::Proven,
            text!("This port probably speaks plain text. Use http://, or the port that has TLS."),
        ),
        Ending::Silence => (
            text!("{server} took the start of the TLS handshake, and did not go on."),
            Confidence::Proven,
            read_its_log,
        ),
        Ending::Closed | Ending::Reset => (
            text!("{server} hung up in the TLS handshake."),
            Confidence::Proven,
            read_its_log,
        ),
    }
}

/// To follow "the certificate".
pub(crate) fn describe(flaw: &Certificate) -> Text {
    match flaw {
        Certificate::Expired(Some(date)) => text!("expired at {date}"),
        Certificate::Expired(None) => text!("has expired: it ends before it begins"),
        Certificate::NotYetValid(date) => text!("is not valid until {date}"),
        Certificate::IssuerExpired => text!("comes with an issuer's that has expired"),
        Certificate::ForOtherNames(names) if names.is_empty() => text!("is not for this name"),
        Certificate::ForOtherNames(names) => text!("is not for this name, but for {}", list(names)),
        Certificate::NameOnlyInSubject => {
            text!("has the name only in its subject, which Go and browsers refuse and curl accepts")
        }
        Certificate::UnknownIssuer => {
            text!(
                "has an issuer that the client's system roots lack, so the application must bring its own"
            )
        }
        Certificate::Unreadable => {
            text!("is of a kind that nettrace cannot read, so it was not checked")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn verdict_on(stage: Stage, ending: Ending, change: impl FnOnce(&mut Dialogue)) -> Verdict {
        let mut node = TestNode::a();
        node.get(WEB).acknowledged().ends(stage, ending, change);
        node.verdict()
    }

    #[test]
    fn an_expired_certificate_proves_it_and_an_unknown_issuer_is_a_note() {
        let expired = |it: &mut Dialogue| it.certificate = Some(Certificate::Expired(None));
        verdict_on(Stage::Tls, Ending::BadCertificate, expired).assert_cause(&CAUSE, Proven);
        let private = |it: &mut Dialogue| {
            (it.certificate, it.status) = (Some(Certificate::UnknownIssuer), Some(200))
        };
        assert_eq!(
            verdict_on(Stage::Body, Ending::Done, private)
                .assert_healthy()
                .report
                .notes
                .len(),
            1
        );
    }

    #[test]
    fn a_server_that_wants_a_certificate_is_not_blamed() {
        let alert = Ending::Alert("CertificateRequired".into());
        (verdict_on(Stage::Request, alert, |it| it.wants_a_certificate = true)
            .assert_cause(&CAUSE, Possible))
        .assert_status(Status::Inconclusive);
    }

    #[test]
    fn a_hello_that_never_arrives_is_not_the_servers_doing() {
        let mut node = TestNode::a();
        let hello = node
            .get(API)
            .segment(Direction::Request, (0, 0), 300)
            .leaves();
        hello.ends(Stage::Tls, Ending::Silence, |_| {});
        node.verdict()
            .assert_cause(&unanswered_beyond_node::CAUSE, Possible);
    }
}
