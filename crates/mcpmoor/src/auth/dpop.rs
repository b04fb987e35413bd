//! Proofs that bind a token to a key of ours, so that a stolen token is of no use (RFC 9449).

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use parking_lot::Mutex;
use serde_json::{Value, json};
use url::Url;

use super::jose::{self, SigningKey};
use super::misconfigured;
use crate::error::Result;

pub(super) const PROOF: HeaderName = HeaderName::from_static("dpop");
pub(super) const NONCE_ERROR: &str = "use_dpop_nonce";

pub(super) struct ProofKey {
    key: SigningKey,
    public: Value,
    /// The private key as it is stored.
    pub(super) stored: String,
}

impl ProofKey {
    pub(super) fn generate() -> Result<Self> {
        let document = EcdsaKeyPair::generate(&ES256).and_then(|pair| pair.to_pkcs8v1());
        let key = document.ok().and_then(|document| Self::restore(&jose::encode(document)));
        key.ok_or_else(|| misconfigured("could not make a key for DPoP"))
    }

    pub(super) fn restore(stored: &str) -> Option<Self> {
        let pair = EcdsaKeyPair::from_pkcs8(&ES256, &jose::decode(stored)?).ok()?;
        // An uncompressed point: a tag, then both coordinates.
        let (x, y) = pair.public_key().as_ref().get(1..)?.split_at_checked(32)?;
        let public =
            json!({"kty": "EC", "crv": "P-256", "x": jose::encode(x), "y": jose::encode(y)});
        Some(Self { key: SigningKey::Ecdsa(pair, "ES256"), public, stored: stored.to_owned() })
    }

    /// The proof for one request, which presents `token` if it has one.
    pub(super) fn prove(
        &self,
        method: &Method,
        url: &Url,
        token: Option<&str>,
        nonce: &Nonce,
    ) -> Result<HeaderValue> {
        let target = url.origin().ascii_serialization() + url.path();
        let mut claims = json!({"jti": jose::random(), "htm": method.as_str(), "htu": target, "iat": jose::now()});
        if let Some(token) = token {
            claims["ath"] = jose::digest(token).into();
        }
        if let Some(nonce) = nonce.0.lock().as_deref() {
            claims["nonce"] = nonce.into();
        }
        let proof = self.key.jwt(json!({"typ": "dpop+jwt", "jwk": self.public}), &claims)?;
        Ok(HeaderValue::try_from(proof).expect("a JWT is Base64 and dots"))
    }
}

/// The latest nonce of one server.
#[derive(Default)]
pub(super) struct Nonce(Mutex<Option<String>>);

impl Nonce {
    /// Keeps the nonce of a response, and says whether it has one.
    pub(super) fn take_from(&self, headers: &HeaderMap) -> bool {
        let nonce = headers.get("dpop-nonce").and_then(|nonce| nonce.to_str().ok());
        if let Some(nonce) = nonce {
            *self.0.lock() = Some(nonce.to_owned());
        }
        nonce.is_some()
    }
}
