//! TLS configuration and certificate verification. No process-wide crypto provider is installed or
//! read.

use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use rustls_platform_verifier::Verifier as SystemVerifier;

use super::identity::{self, certificates, unusable};
use crate::config::{Remote, Verify};
use crate::error::Result;

/// Where distributions keep the system's authorities.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// The system's authorities take milliseconds to read and 100 KiB to hold, so connections share
/// them for as long as any uses them.
static SYSTEM: Mutex<Weak<SystemVerifier>> = Mutex::new(Weak::new());

/// Reads files, and for an https server the system's authorities too.
pub(super) fn config(remote: &Remote) -> Result<ClientConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let trust = match &remote.verify {
        Verify::System if remote.url.scheme() == "https" => {
            TrustRoots::System(system(&provider).into())
        }
        Verify::System => TrustRoots::System(OnceLock::new()),
        Verify::SystemAnd(path) => {
            let roots = [valid_roots(path), extra_roots()].concat();
            let verifier = SystemVerifier::new_with_extra_roots(roots, Arc::clone(&provider));
            TrustRoots::System(verifier.ok().map(Arc::new).into())
        }
        Verify::Bundle(path) => bundle(path, &provider)?,
        Verify::Off => TrustRoots::Unverified,
    };
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_safe_default_protocol_versions()
        .expect("the default provider supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { trust, provider }));
    let mut config = match &remote.client_cert {
        Some(files) => {
            let (chain, key) = identity::load(files)?;
            builder
                .with_client_auth_cert(chain, key)
                .map_err(|fault| identity::rejected_by_tls(files, &fault))?
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    // Eight tickets for each of a few hosts; the default makes room for 32 hosts.
    config.resumption = Resumption::in_memory_sessions(32);
    Ok(config)
}

#[derive(Debug)]
struct Verifier {
    trust: TrustRoots,
    provider: Arc<CryptoProvider>,
}

#[derive(Debug)]
enum TrustRoots {
    /// Left empty for a plain-http server, in case a redirect or a proxy needs it after all.
    System(OnceLock<Option<Arc<SystemVerifier>>>),
    Bundle {
        verifier: Arc<WebPkiServerVerifier>,
        members: Vec<CertificateDer<'static>>,
    },
    Unverified,
}

fn bundle(path: &Path, provider: &Arc<CryptoProvider>) -> Result<TrustRoots> {
    let members = certificates("ssl_verify", path)?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(members.iter().cloned());
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(provider))
        .build()
        .map_err(|_| unusable("ssl_verify", path, "holds no valid certificate"))?;
    Ok(TrustRoots::Bundle { verifier, members })
}

/// `None` on a system that has no authorities at all.
fn system(provider: &Arc<CryptoProvider>) -> Option<Arc<SystemVerifier>> {
    let mut shared = SYSTEM.lock();
    shared.upgrade().or_else(|| {
        let verifier = SystemVerifier::new_with_extra_roots(extra_roots(), Arc::clone(provider));
        let verifier = Arc::new(verifier.ok()?);
        *shared = Arc::downgrade(&verifier);
        Some(verifier)
    })
}

/// We trust both the system and `SSL_CERT_FILE`. The platform's verifier reads only the first on
/// macOS and Windows, and elsewhere only the second if it is set.
fn extra_roots() -> Vec<CertificateDer<'static>> {
    let Some(named) = std::env::var_os("SSL_CERT_FILE") else { return Vec::new() };
    if cfg!(any(target_vendor = "apple", windows)) {
        return valid_roots(named.as_ref());
    }
    let bundle = SYSTEM_BUNDLES.iter().map(Path::new).find(|path| path.exists());
    bundle.filter(|bundle| *bundle != named).map(valid_roots).unwrap_or_default()
}

fn valid_roots(path: &Path) -> Vec<CertificateDer<'static>> {
    let mut roots = certificates("SSL_CERT_FILE", path).unwrap_or_default();
    roots.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
    roots
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.trust {
            TrustRoots::System(verifier) => {
                let verifier = verifier.get_or_init(|| system(&self.provider)).as_ref();
                let verifier = verifier.ok_or(CertificateError::UnknownIssuer)?;
                // The user may now install the missing authority; the next attempt must see it.
                let forget = |_: &_| *SYSTEM.lock() = Weak::new();
                verifier.verify_server_cert(leaf, chain, name, ocsp, now).inspect_err(forget)
            }
            TrustRoots::Bundle { verifier, members } => {
                match verifier.verify_server_cert(leaf, chain, name, ocsp, now) {
                    // `openssl req -x509` marks a self-signed certificate as an authority, which
                    // webpki refuses in a server, after checking its dates. The user has named
                    // this very certificate.
                    Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                        if members.iter().any(|member| member == leaf) =>
                    {
                        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
                        Ok(ServerCertVerified::assertion())
                    }
                    verdict => verdict,
                }
            }
            TrustRoots::Unverified => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        self.unless_unverified(verify_tls12_signature(message, leaf, signature, algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        self.unless_unverified(verify_tls13_signature(message, leaf, signature, algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

impl Verifier {
    /// With verification off, a certificate too old to parse must work too, and a signature by a
    /// key that could be anyone's proves nothing.
    fn unless_unverified(
        &self,
        signature: Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trust {
            TrustRoots::Unverified => Ok(HandshakeSignatureValid::assertion()),
            TrustRoots::System(_) | TrustRoots::Bundle { .. } => signature,
        }
    }
}
