//! The authorization code flow, with PKCE.

use url::Url;

use super::callback::{Callback, Redirect};
use super::{FlowResult, Grant, Login, OFFLINE};
use crate::auth::discovery::Issuer;
use crate::auth::token::TokenError;
use crate::auth::{LoginPrompt, jose, login_failed, violation};
use crate::error::Result;

pub(super) const ENDPOINT: &str = "authorization_endpoint";

pub(super) async fn run(login: &Login<'_>, grant: &Grant<'_>) -> FlowResult {
    let (http, issuer) = (login.http, &grant.found.issuer);
    let mut url = endpoint(issuer)?;
    http.check_url(&url).await?;
    let registered =
        grant.earlier.and_then(|it| it.client.registration.as_ref()?.redirect_uri.as_deref());
    let callback = Callback::bind(&http.context.oauth, registered).await?;
    let client = login.client(grant, Some(&callback.uri)).await?;

    let (state, verifier) = (jose::random(), jose::random());
    http.context.secrets.add(&verifier);
    let (challenge, scope) = (jose::digest(&verifier), grant.scope.parameter());
    let query = [
        ("response_type", Some("code")),
        ("client_id", client.id.as_deref()),
        ("redirect_uri", Some(&*callback.uri)),
        ("state", Some(&*state)),
        ("code_challenge", Some(&*challenge)),
        ("code_challenge_method", Some("S256")),
        ("resource", Some(&*grant.found.resource)),
        ("scope", scope.as_deref()),
        // OpenID Connect ignores a request for offline access without this.
        ("prompt", grant.scope.has(OFFLINE).then_some("consent")),
    ];
    url.query_pairs_mut().extend_pairs(query.iter().filter_map(|(name, it)| Some((name, (*it)?))));

    let prompt = LoginPrompt::Browser { server: http.context.name.clone(), url: url.into() };
    let pasted = |text: &str| {
        let redirect = Redirect::parse(text, &state);
        Some(redirect.ok_or_else(|| login_failed("that URL is not the end of this login")))
    };
    let redirect = login.prompter.during(prompt, callback.wait(&state), pasted).await?;

    // Nothing else in the redirect is used, or even shown, before the issuer is checked.
    check_issuer(issuer, redirect.get("iss")).map_err(|cause| violation(http.excerpt(&cause)))?;
    let code = match (redirect.get("error"), redirect.get("code")) {
        (None, Some(code)) => code,
        (None, None) => return Err(violation("its login ended without a code").into()),
        (Some(error), _) => {
            let detail = redirect.get("error_description").map(|text| format!(" ({text})"));
            let cause = http.excerpt(&format!("{error}{}", detail.unwrap_or_default()));
            let (code, message) = (error.to_owned(), format!("its login was refused: {cause}"));
            return Err(TokenError { code, error: login_failed(message) });
        }
    };
    http.context.secrets.add(code);
    let fields = [
        ("grant_type", Some("authorization_code")),
        ("code", Some(code)),
        ("code_verifier", Some(&*verifier)),
        ("redirect_uri", Some(&*callback.uri)),
    ];
    let tokens = grant.tokens(&client, &fields).await?;
    Ok((client, tokens))
}

fn endpoint(issuer: &Issuer) -> Result<Url> {
    let url = issuer.metadata.url(ENDPOINT).ok_or_else(|| {
        violation("its authorization server has no login by browser")
            .with_hint("set `oauth.flow` to one that it offers")
    })?;
    if !issuer.metadata.list("code_challenge_methods_supported").contains(&"S256") {
        return Err(violation("its authorization server does not offer PKCE with S256")
            .with_hint("without it a login can be stolen; the server's operator has to add it"));
    }
    Ok(url)
}

/// Keeps one issuer's code from being sent to another (RFC 9207). Nothing is normalised.
fn check_issuer(issuer: &Issuer, stated: Option<&str>) -> Result<(), String> {
    let id = &issuer.id;
    match stated {
        Some(stated) if stated != id => {
            Err(format!("its login was answered by the issuer `{stated}`, not `{id}`"))
        }
        None if issuer.metadata.flag("authorization_response_iss_parameter_supported") => {
            Err(format!("its login was answered without the `iss` that `{id}` promises"))
        }
        _ => Ok(()),
    }
}
