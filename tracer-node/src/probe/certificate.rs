//! Judges a server's certificate as far as any client would.
//!
//! Clusters have private issuers, whose roots an application may keep anywhere. So the dates and
//! the name are checked whoever signed it, and an issuer that is not known ends no handshake.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use rustls::client::ResolvesClientCert;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tracer_model::record::Certificate;
use tracer_model::text::{DnsName, Term};
use webpki::{EndEntityCert, KeyUsage};

use super::ProbePlan;

/// Where Debian and Alpine, Red Hat, and SUSE keep their roots.
const BUNDLES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];
const MAX_NAMES: usize = 16;

#[derive(Debug)]
pub struct Inspector {
    roots: RootCertStore,
    provider: Arc<CryptoProvider>,
    flaw: OnceLock<Certificate>,
    was_asked_for_ours: AtomicBool,
}

impl Inspector {
    /// It trusts the roots in the source's own files.
    pub fn for_plan(plan: &ProbePlan) -> Arc<Self> {
        let application = plan.source.application();
        let bundle = BUNDLES.iter().find_map(|path| application.read(path));
        Self::trusting(&bundle.unwrap_or_default())
    }

    pub(super) fn trusting(bundle: &[u8]) -> Arc<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
        Arc::new(Self {
            roots,
            provider: Arc::new(provider()),
            flaw: OnceLock::new(),
            was_asked_for_ours: AtomicBool::new(false),
        })
    }

    pub fn configuration(self: &Arc<Self>) -> ClientConfig {
        let mut configuration = ClientConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()
            .expect("ring has both versions")
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_client_cert_resolver(self.clone());
        configuration.alpn_protocols = vec![b"http/1.1".to_vec()];
        configuration
    }

    /// What is wrong with the certificate, and whether the server asked for one in turn.
    pub fn seen(&self) -> (Option<Certificate>, bool) {
        let was_asked = self.was_asked_for_ours.load(Ordering::Relaxed);
        (self.flaw.get().cloned(), was_asked)
    }

    fn flaw_in(
        &self,
        own: &CertificateDer,
        issuers: &[CertificateDer],
        name: &ServerName,
        now: UnixTime,
    ) -> Option<Certificate> {
        let Ok(certificate) = EndEntityCert::try_from(own) else {
            return Some(Certificate::Unreadable);
        };
        let verify = |roots: &[TrustAnchor], issuers| {
            let (algorithms, usage) = (
                self.provider.signature_verification_algorithms.all,
                KeyUsage::server_auth(),
            );
            (certificate.verify_for_usage(algorithms, roots, issuers, now, usage, None, None)).err()
        };
        // With nothing to build a path from, any date that is wrong is the certificate's own.
        let in_its_dates = match verify(&[], &[]) {
            Some(webpki::Error::CertExpired { not_after, .. }) => {
                Some(Certificate::Expired(Some(date(not_after))))
            }
            Some(webpki::Error::InvalidCertValidity) => Some(Certificate::Expired(None)),
            Some(webpki::Error::CertNotValidYet { not_before, .. }) => {
                Some(Certificate::NotYetValid(date(not_before)))
            }
            _ => None,
        };
        let in_its_chain = || match verify(&self.roots.roots, issuers)? {
            // Clients pass over an old issuer if they know a root without it, and ours may not.
            webpki::Error::CertExpired { .. } if issuers.len() == 1 => {
                Some(Certificate::IssuerExpired)
            }
            _ => Some(Certificate::UnknownIssuer),
        };
        (in_its_dates.or_else(|| flaw_in_the_name(&certificate, name))).or_else(in_its_chain)
    }
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, which no server insists on"
)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn flaw_in_the_name(certificate: &EndEntityCert, name: &ServerName) -> Option<Certificate> {
    certificate.verify_is_valid_for_subject_name(name).err()?;
    let names = certificate.valid_dns_names().take(MAX_NAMES);
    let (names, wanted) = (Vec::from_iter(names.map(DnsName::from)), name.to_str());
    let wildcard = wanted
        .split_once('.')
        .map(|(_, parent)| format!("*.{parent}"));
    // In DER, a short string comes after its length.
    let is_the_subject = |name: &str| {
        let encoded = [&[name.len() as u8], name.as_bytes()].concat();
        memchr::memmem::find(certificate.subject(), &encoded).is_some()
    };
    let is_named = is_the_subject(&wanted) || wildcard.as_deref().is_some_and(is_the_subject);
    Some(match names.is_empty() && is_named {
        true => Certificate::NameOnlyInSubject,
        false => Certificate::ForOtherNames(names),
    })
}

fn date(time: UnixTime) -> Term {
    let time = UNIX_EPOCH + Duration::from_secs(time.as_secs());
    humantime::format_rfc3339_seconds(time).to_string().into()
}

/// The handshake's signatures are taken as they come. They would only show that the server has
/// the key of a certificate that may be anybody's.
impl ServerCertVerifier for Inspector {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        issuers: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.flaw_in(own, issuers, name, now) {
            Some(flaw) if self.flaw.get_or_init(|| flaw.clone()).is_fatal() => {
                Err(CertificateError::ApplicationVerificationFailure.into())
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let algorithms = &self.provider.signature_verification_algorithms;
        let mut schemes = algorithms.supported_schemes();
        schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        schemes
    }
}

impl ResolvesClientCert for Inspector {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_asked_for_ours.store(true, Ordering::Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        true
    }
}
