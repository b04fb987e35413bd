//! Randomness, digests and signed JWTs, in the spellings that OAuth uses.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::rand::{self, SystemRandom};
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, RsaKeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::misconfigured;
use crate::error::Result;

pub(super) fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub(super) fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text).ok()
}

pub(super) fn digest(text: &str) -> String {
    encode(Sha256::digest(text))
}

/// 256 bits that nobody can guess.
pub(super) fn random() -> String {
    let mut bytes = [0; 32];
    rand::fill(&mut bytes).expect("AWS-LC aborts rather than fail to give randomness");
    encode(bytes)
}

/// Seconds since 1970.
pub(super) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub(super) enum SigningKey {
    Ecdsa(EcdsaKeyPair, &'static str),
    Ed25519(Ed25519KeyPair),
    Rsa { pair: RsaKeyPair, pss: bool },
}

impl SigningKey {
    /// The key decides the algorithm. `accepted` only settles an RSA key's padding.
    pub(super) fn from_pem(pem: &str, accepted: &[impl AsRef<str>]) -> Result<Self> {
        let takes = |name: &str| accepted.iter().any(|accepted| accepted.as_ref() == name);
        let der = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
        let key =
            der.and_then(|der| Self::from_der(der.secret_der(), takes("PS256") && !takes("RS256")));
        key.ok_or_else(|| {
            misconfigured("`oauth.private_key` holds no key that we can sign with").with_hint(
                "give an unencrypted PEM key: P-256, P-384, P-521, Ed25519, or RSA of 2048 bits or more",
            )
        })
    }

    fn from_der(der: &[u8], pss: bool) -> Option<Self> {
        let curves = [
            (&signature::ECDSA_P256_SHA256_FIXED_SIGNING, "ES256"),
            (&signature::ECDSA_P384_SHA384_FIXED_SIGNING, "ES384"),
            (&signature::ECDSA_P521_SHA512_FIXED_SIGNING, "ES512"),
        ];
        let ecdsa = curves.into_iter().find_map(|(curve, name)| {
            Some(Self::Ecdsa(EcdsaKeyPair::from_private_key_der(curve, der).ok()?, name))
        });
        ecdsa.or_else(|| Ed25519KeyPair::from_pkcs8(der).ok().map(Self::Ed25519)).or_else(|| {
            let pair = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)).ok()?;
            Some(Self::Rsa { pair, pss })
        })
    }

    fn algorithm(&self) -> &'static str {
        match self {
            Self::Ecdsa(_, name) => name,
            Self::Ed25519(_) => "EdDSA",
            Self::Rsa { pss: true, .. } => "PS256",
            Self::Rsa { pss: false, .. } => "RS256",
        }
    }

    /// A JWT. `header` gains its `alg`.
    pub(super) fn jwt(&self, mut header: Value, claims: &Value) -> Result<String> {
        header["alg"] = self.algorithm().into();
        let signed = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
        let (message, random) = (signed.as_bytes(), SystemRandom::new());
        let signature = match self {
            Self::Ecdsa(pair, _) => pair.sign(&random, message).map(encode),
            Self::Ed25519(pair) => pair.try_sign(message).map(encode),
            Self::Rsa { pair, pss } => {
                let padding: &dyn signature::RsaEncoding =
                    if *pss { &signature::RSA_PSS_SHA256 } else { &signature::RSA_PKCS1_SHA256 };
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(padding, &random, message, &mut signature).map(|()| encode(signature))
            }
        };
        let signature = signature.map_err(|_| misconfigured("the key could not sign a JWT"))?;
        Ok(format!("{signed}.{signature}"))
    }
}
