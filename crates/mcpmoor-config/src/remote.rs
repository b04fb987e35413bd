//! Resolves a remote server's entry: its URL, its headers, its TLS files and its proxy.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use super::resolve::{Resolver, percent_decode};
use super::server::{Fault, ProxyKey, RemoteKeys, Transport};
use super::tree::{self, Problem, Reading};
use super::{ClientCert, Proxy, Remote, Target, Verify, inherit, live, mask, oauth, variables};
use crate::store;
use mcpmoor_wire::error::Result;

const AUTHORIZATION: &str = "authorization";

/// Header values by name in lower case.
type Headers = BTreeMap<String, String>;

pub(super) fn check(keys: &RemoteKeys) -> Result<(), Fault> {
    if keys.live_endpoint.is_none() && !variables::has_any(&keys.url) {
        parse_url(&keys.url).map_err(|problem| ("url", problem))?;
    }
    for (name, value) in &keys.headers {
        check_header(name, value).map_err(|problem| ("headers", problem))?;
    }
    if let Some((name, value)) = &keys.identity {
        check_header(name, value.as_deref().unwrap_or_default())
            .map_err(|problem| ("identity_header", problem))?;
    }
    if keys.client_cert.is_none() && (keys.client_key.is_some() || keys.passphrase.is_some()) {
        return Err(("client_key", Problem::new("it has no certificate", "add `client_cert`")));
    }
    Ok(())
}

/// No problem quotes the URL, any part of which may be a secret.
pub(super) fn parse_url(text: &str) -> Reading<Url> {
    let wrong = |cause| Problem::new(cause, "write a URL such as `https://example.com/mcp`");
    // `Url` would take `http:///mcp` for the host `mcp`, and `localhost:80` for a scheme.
    let Some((scheme, rest)) = text.trim().split_once("://") else {
        return Err(wrong("the URL does not start with http:// or https://".into()));
    };
    if !["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme)) {
        return Err(wrong(format!("the URL must be http or https, not {}", tree::quoted(scheme))));
    }
    if rest.starts_with(['/', '\\']) {
        return Err(wrong("the URL has no host".into()));
    }
    let mut url = Url::parse(text).map_err(|error| wrong(format!("invalid URL: {error}")))?;
    url.set_fragment(None);
    Ok(url)
}

pub(super) fn check_header(name: &str, value: &str) -> Reading<()> {
    let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    // Someone who wrote a whole header as the name has put its value there too.
    let shown = || tree::quoted(name.split_inclusive(|c| !is_token(c)).next().unwrap_or_default());
    let (cause, fix) = if name.is_empty() || !name.chars().all(is_token) {
        ("is not a header's name", r#"write {"Name": "value"}, with no space or colon in the name"#)
    } else if ["content-length", "transfer-encoding"].contains(&name) {
        ("depends on each request", "remove it")
    } else if value.trim().contains(|c: char| c.is_ascii_control() && c != '\t') {
        ("has a line break or control character in its value", "remove that character")
    } else {
        return Ok(());
    };
    Err(Problem::new(format!("{} {cause}", shown()), fix))
}

/// The target, and its digest.
pub(super) fn resolve(resolver: &Resolver<'_>) -> Result<(Target, String)> {
    let keys = &resolver.entry.remote;
    let (url, headers) = address(resolver)?;
    let sse = resolver.entry.transport == Transport::Sse;
    let strict_redirect_headers = !keys.loose_redirect_headers;

    let mut inputs = Inputs::default();
    inputs.add("http", format!("{sse} {strict_redirect_headers} {} {url}", keys.skip_verify));
    inputs.add("profile", resolver.resolve_context.profile.as_str());
    for (name, value) in &headers {
        inputs.add("header", format!("{name}: {value}"));
    }
    let verify = match inputs.file(resolver, "ssl_verify", &keys.ca_bundle)? {
        Some(bundle) => Verify::Bundle(bundle),
        None if keys.skip_verify => Verify::Off,
        None => match resolver.environment.get(OsStr::new("SSL_CERT_FILE")) {
            Some(file) if Some(file) != std::env::var_os("SSL_CERT_FILE").as_ref() => {
                Verify::SystemAnd(resolver.workspace("ssl_verify")?.join(file))
            }
            _ => Verify::System,
        },
    };
    let client_cert = client_cert(resolver, &mut inputs)?;
    let proxy = proxy(resolver, &mut inputs)?;
    let oauth = oauth::resolve(resolver, headers.contains_key(AUTHORIZATION), &mut inputs)?;

    let headers = headers.into_iter().map(|(name, value)| (name, value.into())).collect();
    let remote = Remote {
        url,
        sse,
        headers,
        strict_redirect_headers,
        verify,
        client_cert,
        proxy,
        oauth: oauth.map(Arc::new),
    };
    Ok((Target::Remote(Box::new(remote)), store::fingerprint(inputs.0)))
}

/// What goes into the digest.
#[derive(Default)]
pub(super) struct Inputs(Vec<Vec<u8>>);

impl Inputs {
    pub(super) fn add(&mut self, label: &str, value: impl Into<Vec<u8>>) {
        self.0.extend([label.into(), value.into()]);
    }

    /// Adds a file by its contents: a renewed certificate has the old one's path.
    fn file(
        &mut self,
        resolver: &Resolver<'_>,
        key: &'static str,
        written: &Option<PathBuf>,
    ) -> Result<Option<PathBuf>> {
        let Some(written) = written else { return Ok(None) };
        let (path, contents) = resolver.read(key, written)?;
        self.add(key, contents);
        Ok(Some(path))
    }
}

fn address(resolver: &Resolver<'_>) -> Result<(Url, Headers)> {
    let keys = &resolver.entry.remote;
    let header = |key, name: &str, value: String| {
        resolver.note_named(name, &value);
        check_header(name, &value).map_err(|problem| resolver.fail((key, problem)))?;
        Result::<_>::Ok((name.to_owned(), value.trim().to_owned()))
    };
    let mut headers = Headers::new();
    for (name, written) in &keys.headers {
        let (name, value) = header("headers", name, resolver.expand("headers", written)?)?;
        // A header that is only an optional variable is itself optional.
        if !value.is_empty() || !variables::has_any(written) {
            headers.insert(name, value);
        }
    }

    let mut url = if let Some(path) = &keys.live_endpoint {
        let endpoint = live::read(&resolver.path("live_endpoint", path)?, &keys.live_fields)?;
        if let Some(token) = endpoint.token {
            headers.extend([header("live_endpoint", AUTHORIZATION, format!("Bearer {token}"))?]);
        }
        endpoint.url
    } else {
        let text = resolver.expand_escaped("url", &keys.url, escape_in_url)?;
        parse_url(&text).map_err(|problem| resolver.fail(("url", problem)))?
    };
    resolver.note_urls(url.as_str());
    // Some services put the key in the path or the query, which errors quote.
    mask::tokens(&url[url::Position::BeforePath..]).for_each(|token| resolver.secrets.add(token));
    if let Some(basic) = take_credentials(&mut url) {
        let (name, value) = header("url", AUTHORIZATION, basic)?;
        headers.entry(name).or_insert(value);
    }

    if let Some((name, value)) =
        keys.identity.as_ref().filter(|(name, _)| !headers.contains_key(name))
    {
        let value = match value {
            Some(written) => resolver.expand("identity_header", written)?,
            None => resolver.resolve_context.profile.clone(),
        };
        headers.extend([header("identity_header", name, value)?]);
    }
    Ok((url, headers))
}

/// Keeps a variable that stands for a password or a parameter's value from ending that part of
/// the URL. A `%` is left alone, so a value that is already encoded works too.
fn escape_in_url(written: &str, span: Range<usize>, value: String) -> String {
    let (before, after) = (&written[..span.start], &written[span.end..]);
    let in_parameter = before.contains('?')
        && before.rsplit(['?', '&']).next().is_some_and(|pair| pair.contains('='));
    let in_credentials =
        before.split_once("://").is_some_and(|(_, rest)| !rest.contains(['/', '?']))
            && after.split(['/', '?']).next().is_some_and(|rest| rest.contains('@'));
    let reserved = match (in_parameter, in_credentials) {
        (true, _) => "&#+",
        (false, true) => "/?#@\\",
        (false, false) => return value,
    };
    let encode =
        |c: char| if reserved.contains(c) { format!("%{:02X}", u32::from(c)) } else { c.into() };
    value.chars().map(encode).collect()
}

/// Moves `user:password@` out of the URL, into the value of an `Authorization` header.
fn take_credentials(url: &mut Url) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_username("").and_then(|()| url.set_password(None)).ok()?;
    Some(format!("Basic {}", BASE64_STANDARD.encode(percent_decode(&pair))))
}

fn client_cert(resolver: &Resolver<'_>, inputs: &mut Inputs) -> Result<Option<ClientCert>> {
    let keys = &resolver.entry.remote;
    let Some(cert) = inputs.file(resolver, "client_cert", &keys.client_cert)? else {
        return Ok(None);
    };
    let key = inputs.file(resolver, "client_key", &keys.client_key)?;
    let expand = |written| resolver.expand("client_cert", written);
    let passphrase = keys.passphrase.as_deref().map(expand).transpose()?;
    if let Some(passphrase) = &passphrase {
        resolver.secrets.add(passphrase);
        inputs.add("passphrase", passphrase.as_str());
    }
    Ok(Some(ClientCert { cert, key, passphrase: passphrase.map(Into::into) }))
}

fn proxy(resolver: &Resolver<'_>, inputs: &mut Inputs) -> Result<Proxy> {
    let key = &resolver.entry.remote.proxy;
    for (name, value) in &resolver.environment {
        let name = name.to_string_lossy();
        let overridden = *key != ProxyKey::Ambient && name.to_ascii_uppercase().ends_with("_PROXY");
        if inherit::decides_route(&name) && !overridden {
            resolver.note_address(&value.to_string_lossy());
            inputs.add(&name, value.as_encoded_bytes());
        }
    }
    match key {
        ProxyKey::Ambient => {
            let text = |text: &OsStr| text.to_string_lossy().into_owned();
            let all = resolver.environment.iter().map(|(name, value)| (text(name), text(value)));
            // `REQUEST_METHOD` tells that `HTTP_PROXY` may be a visitor's header.
            let matters = |name: &str| inherit::decides_route(name) || name == "REQUEST_METHOD";
            Ok(Proxy::Ambient(all.filter(|(name, _)| matters(name)).collect()))
        }
        ProxyKey::Direct => {
            inputs.add("direct", "");
            Ok(Proxy::Direct)
        }
        ProxyKey::Named(written) => {
            let url = resolver.expand_escaped("proxy", written.trim(), escape_in_url)?;
            if url.is_empty() {
                let problem = Problem::new("it is empty", "write a proxy's URL, or false for none");
                return Err(resolver.fail(("proxy", problem)));
            }
            resolver.note_address(&url);
            inputs.add("proxy", url.as_str());
            Ok(Proxy::Named(url.into()))
        }
    }
}
