//! Reads certificates and keys from files. No error quotes a file's contents.

use std::path::Path;

use pkcs8::der::pem;
use pkcs8::der::zeroize::Zeroizing;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use secrecy::{ExposeSecret, SecretString};

use crate::config::{ClientCert, read_file};
use crate::error::{Error, ErrorKind, Result};

const ENCRYPTED_BEGIN: &str = "-----BEGIN ENCRYPTED PRIVATE KEY-----";
const ENCRYPTED_END: &str = "-----END ENCRYPTED PRIVATE KEY-----";

/// The first byte of anything in DER that could be a certificate.
const DER_SEQUENCE: u8 = 0x30;

/// A client's certificate chain and its key.
pub(super) fn load(
    files: &ClientCert,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let chain = certificates("client_cert", &files.cert)?;
    let (setting, path) = match &files.key {
        Some(path) => ("client_key", path),
        None => ("client_cert", &files.cert),
    };
    let bytes = read(setting, path)?;
    let key = private_key(&bytes, files.passphrase.as_ref())
        .map_err(|(problem, hint)| unusable(setting, path, problem).with_hint(hint))?;
    Ok((chain, key))
}

/// The certificates in a PEM file, or the one in a DER file.
pub(super) fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let bytes = read(setting, path)?;
    let mut found: Vec<_> = CertificateDer::pem_slice_iter(&bytes).flatten().collect();
    if found.is_empty() && bytes.first() == Some(&DER_SEQUENCE) {
        let der = CertificateDer::from(bytes.to_vec());
        found.extend(rustls::RootCertStore::empty().add(der.clone()).is_ok().then_some(der));
    }
    if found.is_empty() {
        return Err(unusable(setting, path, "holds no certificate").with_hint(
            "it should be PEM; `openssl pkcs12 -in FILE -out NEW.pem` converts a .p12 or .pfx file",
        ));
    }
    Ok(found)
}

pub(super) fn unusable(setting: &str, path: &Path, problem: &str) -> Error {
    Error::new(ErrorKind::Config, format!("`{setting}`: {} {problem}", path.display())).permanent()
}

/// The failure for a certificate and key that TLS will not take.
pub(super) fn rejected_by_tls(files: &ClientCert, fault: &rustls::Error) -> Error {
    let problem = match fault {
        rustls::Error::InconsistentKeys(_) => "does not belong to the key given with it".to_owned(),
        other => format!("cannot be used: {other}"),
    };
    unusable("client_cert", &files.cert, &problem)
}

fn read(setting: &str, path: &Path) -> Result<Zeroizing<Vec<u8>>> {
    read_file(path)
        .map(Zeroizing::new)
        .map_err(|fault| unusable(setting, path, &format!("cannot be read: {fault}")))
}

/// Fails with the problem and a hint.
fn private_key(
    bytes: &[u8],
    passphrase: Option<&SecretString>,
) -> Result<PrivateKeyDer<'static>, (&'static str, &'static str)> {
    const CONVERT_HINT: &str =
        "`openssl pkcs8 -topk8 -in FILE -out NEW.pem` writes one that we read";
    const PASSPHRASE_HINT: &str = "write `client_cert` as [certificate, key, passphrase]";
    let text = String::from_utf8_lossy(bytes);
    if text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(("holds a key encrypted in OpenSSL's old format", CONVERT_HINT));
    }
    let Some(start) = text.find(ENCRYPTED_BEGIN) else {
        return PrivateKeyDer::from_pem_slice(bytes)
            .map_err(|_| ("holds no private key", "name the key's PEM file in `client_key`"));
    };
    let passphrase =
        passphrase.ok_or(("holds an encrypted key, and no passphrase is set", PASSPHRASE_HINT))?;
    let unreadable = ("holds an encrypted key of a kind that we cannot read", CONVERT_HINT);
    let len = text[start..].find(ENCRYPTED_END).ok_or(unreadable)? + ENCRYPTED_END.len();
    let (_, der) = pem::decode_vec(text[start..start + len].as_bytes()).map_err(|_| unreadable)?;
    let key = pkcs8::EncryptedPrivateKeyInfoRef::try_from(der.as_slice())
        .map_err(|_| unreadable)?
        .decrypt(passphrase.expose_secret())
        .map_err(|_| ("holds a key that the passphrase does not open", PASSPHRASE_HINT))?;
    Ok(PrivatePkcs8KeyDer::from(key.as_bytes().to_vec()).into())
}
