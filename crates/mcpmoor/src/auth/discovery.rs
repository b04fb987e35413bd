//! From a server's challenge to its authorization server (RFC 9728 and RFC 8414).

use serde_json::json;
use url::Url;

use super::challenge::Challenge;
use super::http_client::{AuthHttp, JsonFields, parse_url};
use super::scope::Scopes;
use super::{misconfigured, violation};
use crate::error::{Error, ErrorKind, Result};
use crate::transport::http::masked_url;

const RESOURCE_METADATA: &str = "oauth-protected-resource";
const OAUTH_METADATA: &str = "oauth-authorization-server";
const OPENID_METADATA: &str = "openid-configuration";

/// What a grant needs to know.
pub(super) struct Discovery {
    /// The server's name in requests for tokens (RFC 8707).
    pub(super) resource: String,
    /// The scopes to ask for, if nothing more is demanded.
    pub(super) scope: Scopes,
    /// Whether to bind tokens to a key.
    pub(super) dpop: bool,
    pub(super) issuer: Issuer,
}

/// An authorization server.
pub(super) struct Issuer {
    /// Exactly as its own metadata spells it.
    pub(super) id: String,
    pub(super) token_endpoint: Url,
    pub(super) metadata: JsonFields,
    /// It published nothing, and the endpoints are those that 2025-03-26 says to assume.
    pub(super) is_assumed: bool,
}

/// `known` is the issuer of the credentials that we have, and is kept if the server still names it.
pub(super) async fn discover(
    http: &AuthHttp<'_>,
    challenge: &Challenge,
    known: Option<&str>,
) -> Result<Discovery> {
    let (server, oauth) = (&http.context.remote.url, &http.context.oauth);
    let described = resource_metadata(http, challenge).await?.unwrap_or_default();
    let named = described.list("authorization_servers");
    let among_named = |id: &str| named.iter().copied().find(|named| same_issuer(named, id));
    let issuer = match (oauth.issuer.as_deref(), named.first()) {
        (Some(pinned), Some(first)) if among_named(pinned).is_none() => {
            let first = http.excerpt(first);
            let message = format!("its authorization server is {first}, not {pinned}");
            return Err(misconfigured(message).with_hint("check `oauth.issuer`"));
        }
        (Some(pinned), _) => Issuer::fetch(http, pinned).await?,
        (None, Some(first)) => {
            Issuer::fetch(http, known.and_then(among_named).unwrap_or(first)).await?
        }
        (None, None) => Issuer::at_origin(http, server).await?,
    };

    let scope = match &oauth.scope {
        Some(configured) => Scopes::of([configured]),
        None if challenge.scope.is_empty() => Scopes::of(described.list("scopes_supported")),
        None => challenge.scope.clone(),
    };
    // Many authorization servers offer DPoP to servers that would refuse such a token, so the
    // server has to show that it takes one.
    let algorithms = "dpop_signing_alg_values_supported";
    let is_taken = challenge.dpop || described.list(algorithms).contains(&"ES256");
    let dpop = oauth.dpop.unwrap_or(
        described.flag("dpop_bound_access_tokens_required")
            || is_taken && issuer.metadata.list(algorithms).contains(&"ES256"),
    );
    let resource = described.text("resource").map_or_else(|| canonical(server), str::to_owned);
    Ok(Discovery { resource, scope, dpop, issuer })
}

async fn resource_metadata(
    http: &AuthHttp<'_>,
    challenge: &Challenge,
) -> Result<Option<JsonFields>> {
    let server = &http.context.remote.url;
    let mut places = Vec::from_iter(challenge.resource_metadata.as_deref().and_then(parse_url));
    for place in [server.path(), ""].map(|path| well_known(server, RESOURCE_METADATA, path)) {
        if !places.contains(&place) {
            places.push(place);
        }
    }
    for place in places {
        let Some(document) = document_at(http, &place).await? else { continue };
        let Some(resource) = document.text("resource") else { continue };
        if !covers(resource, server) {
            let (resource, server) = (http.excerpt(resource), canonical(server));
            return Err(violation(format!("its OAuth metadata is for {resource}, not {server}"))
                .with_hint("if that is the same server, set `url` to the address that it names"));
        }
        return Ok(Some(document));
    }
    Ok(None)
}

/// An outage is an error, because treating it as absence would fall back to guessed endpoints.
async fn document_at(http: &AuthHttp<'_>, url: &Url) -> Result<Option<JsonFields>> {
    let reply = http.get(url).await?;
    if reply.is_outage() {
        let message = format!("could not read its OAuth metadata: {}", http.describe(&reply));
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    Ok(reply.document().filter(|_| reply.status.is_success()))
}

impl Issuer {
    pub(super) async fn fetch(http: &AuthHttp<'_>, id: &str) -> Result<Self> {
        Self::search(http, id, |stated| same_issuer(stated, id)).await?.ok_or_else(|| {
            let message = format!("the authorization server {} has no metadata", http.excerpt(id));
            Error::new(ErrorKind::Unavailable, message)
        })
    }

    /// A server of 2025-03-26 is its own authorization server. Nobody has named an issuer, so the
    /// metadata may name any on that origin.
    async fn at_origin(http: &AuthHttp<'_>, server: &Url) -> Result<Self> {
        let id = server.origin().ascii_serialization();
        let is_here =
            |stated: &str| Url::parse(stated).is_ok_and(|it| it.origin() == server.origin());
        if let Some(issuer) = Self::search(http, &id, is_here).await? {
            return Ok(issuer);
        }
        let assumed = [
            ("authorization_endpoint", json!(at_path(server, "/authorize").as_str())),
            ("registration_endpoint", json!(at_path(server, "/register").as_str())),
            ("code_challenge_methods_supported", json!(["S256"])),
        ];
        let metadata =
            JsonFields(assumed.into_iter().map(|(name, it)| (name.into(), it)).collect());
        Ok(Self { id, token_endpoint: at_path(server, "/token"), metadata, is_assumed: true })
    }

    async fn search(
        http: &AuthHttp<'_>,
        id: &str,
        fits: impl Fn(&str) -> bool,
    ) -> Result<Option<Self>> {
        let url = parse_url(id).filter(Url::has_host).ok_or_else(|| {
            violation(format!("its authorization server `{}` is not a URL", http.excerpt(id)))
        })?;
        let mut mismatch = None;
        for place in metadata_urls(&url) {
            let Some(metadata) = document_at(http, &place).await? else { continue };
            let Some(token_endpoint) = metadata.url("token_endpoint") else { continue };
            let stated = metadata.text("issuer").unwrap_or_default();
            if fits(stated) {
                let id = stated.to_owned();
                return Ok(Some(Self { id, token_endpoint, metadata, is_assumed: false }));
            }
            let (place, stated, id) = (masked_url(&place), http.excerpt(stated), http.excerpt(id));
            mismatch.get_or_insert(format!("{place} names the issuer `{stated}`, not `{id}`"));
        }
        mismatch.map_or(Ok(None), |message| {
            Err(violation(message).with_hint("the server's operator has to make the two agree"))
        })
    }
}

/// Issuers are compared as text. The one exception is the slash of an empty path, which URL
/// libraries add unasked.
pub(super) fn same_issuer(a: &str, b: &str) -> bool {
    fn bare(id: &str) -> &str {
        id.strip_suffix('/').filter(|rest| rest.matches('/').count() == 2).unwrap_or(id)
    }
    bare(a) == bare(b)
}

fn metadata_urls(issuer: &Url) -> Vec<Url> {
    let path = issuer.path().trim_end_matches('/');
    let mut places =
        [OAUTH_METADATA, OPENID_METADATA].map(|it| well_known(issuer, it, path)).to_vec();
    if !path.is_empty() {
        places.push(at_path(issuer, &format!("{path}/.well-known/{OPENID_METADATA}")));
    }
    places
}

fn well_known(base: &Url, name: &str, path: &str) -> Url {
    at_path(base, &format!("/.well-known/{name}{}", path.trim_end_matches('/')))
}

fn at_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(path);
    url.set_query(None);
    url.set_fragment(None);
    url
}

/// The query is left out: it may hold a key that is for the server alone.
fn canonical(server: &Url) -> String {
    server.origin().ascii_serialization() + server.path().trim_end_matches('/')
}

/// Whether `resource` is the server, or a part of its origin that holds it.
fn covers(resource: &str, server: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        let rest = server.path().strip_prefix(resource.path().trim_end_matches('/'));
        resource.origin() == server.origin()
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metadata_is_sought_in_the_specified_order() {
        let places = |issuer: &str| -> Vec<String> {
            metadata_urls(&issuer.parse().unwrap()).into_iter().map(Into::into).collect()
        };
        assert_eq!(
            places("https://as/t/"),
            [
                "https://as/.well-known/oauth-authorization-server/t",
                "https://as/.well-known/openid-configuration/t",
                "https://as/t/.well-known/openid-configuration",
            ]
        );
        assert_eq!(places("https://as").len(), 2);
    }

    #[test]
    fn issuers_may_differ_only_in_the_slash_of_an_empty_path() {
        assert!(same_issuer("https://as/", "https://as"));
        for other in ["https://AS", "https://as:443", "https://as//", "http://as"] {
            assert!(!same_issuer("https://as", other), "{other}");
        }
        assert!(!same_issuer("https://as/t/", "https://as/t"));
    }

    #[test]
    fn a_resource_must_hold_the_server() {
        let server = "https://h/a/mcp?key=1".parse().unwrap();
        for resource in ["https://h", "https://H:443/a/", "https://h/a/mcp/"] {
            assert!(covers(resource, &server), "{resource}");
        }
        for resource in
            ["https://h/a/m", "https://h/b", "http://h", "https://h:1", "h", "https://g"]
        {
            assert!(!covers(resource, &server), "{resource}");
        }
        assert_eq!(canonical(&server), "https://h/a/mcp");
    }
}
