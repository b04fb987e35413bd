//! Flows with no person in them: client credentials, a workload's JWT (RFC 7523), and a company's
//! ID token, exchanged at its identity provider for such a JWT (RFC 8693).

use secrecy::ExposeSecret;

use super::Plan;
use crate::auth::challenge::Challenge;
use crate::auth::context::AuthContext;
use crate::auth::discovery::Issuer;
use crate::auth::record::{Client, Record, Registration, Tokens};
use crate::auth::token::Caller;
use crate::auth::web::Web;
use crate::auth::{client, misconfigured};
use crate::config::{Assertion, ClientAuth, IdentityProvider, OAuthFlow};
use crate::error::Result;

const JWT_GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";

pub(in crate::auth) async fn machine(
    web: &Web<'_>,
    challenge: &Challenge,
    earlier: Option<&Record>,
) -> Result<Record> {
    let (plan, oauth) = (Plan::make(web, challenge, earlier).await?, &web.context.oauth);
    plan.pin_issuer().await?;
    let assertion = match (oauth.flow, &oauth.idp) {
        (Some(OAuthFlow::Enterprise), Some(idp)) => Some(exchange(&plan, idp).await?),
        (Some(OAuthFlow::Workload), _) => Some(assertion(web.context).await?),
        _ => None,
    };
    // A workload's JWT says who it is.
    let anonymous =
        Client { id: None, auth: ClientAuth::None, algorithms: Vec::new(), registration: None };
    let client = client::configured(oauth, &plan.found.issuer).unwrap_or(anonymous);
    let scope = plan.scope.parameter();
    let fields = [
        ("grant_type", Some(if assertion.is_some() { JWT_GRANT } else { "client_credentials" })),
        ("assertion", assertion.as_deref()),
        ("scope", scope.as_deref()),
    ];
    let tokens = plan.tokens(&client, &fields).await?;
    // The same grant is made again when the time comes.
    Ok(plan.into_record(client, Tokens { refresh_token: None, ..tokens }))
}

/// A file is read for each grant, because platforms replace it while we run.
async fn assertion(context: &AuthContext) -> Result<String> {
    let text = match context.oauth.assertion.clone() {
        Some(Assertion::Text(text)) => text.expose_secret().to_owned(),
        Some(Assertion::File(path)) => {
            let read = tokio::task::spawn_blocking(move || crate::config::read_file(&path)).await;
            let bytes = read.map_err(std::io::Error::other).flatten().map_err(|error| {
                misconfigured(format!("cannot read `oauth.assertion_file`: {error}"))
            })?;
            String::from_utf8_lossy(&bytes).into_owned()
        }
        None => return Err(misconfigured("`oauth.assertion` is missing")),
    };
    context.secrets.add(&text);
    Ok(text.trim().to_owned())
}

async fn exchange(plan: &Plan<'_>, idp: &IdentityProvider) -> Result<String> {
    let context = plan.web.context;
    let (IdentityProvider { issuer, token_endpoint, .. }, id_token) =
        (idp, assertion(context).await?);
    let named = token_endpoint.clone().or_else(|| issuer.parse().ok());
    let web = &Web::trusting(context, named.as_ref().and_then(url::Url::host_str)).await?;
    let endpoint = match token_endpoint {
        Some(endpoint) => endpoint.clone(),
        None => Issuer::fetch(web, issuer).await?.token_endpoint,
    };
    // As a registration, so that the secret meant for the server's issuer is not used here.
    let secret = idp.client_secret.as_ref().map(|secret| secret.expose_secret().to_owned());
    let registration = Some(Registration { secret, expires_at: None, redirect_uri: None });
    let (id, auth) = (idp.client_id.clone(), ClientAuth::Basic);
    let client = &Client { id, auth, algorithms: Vec::new(), registration };
    let scope = plan.scope.parameter();
    let fields = [
        ("grant_type", Some("urn:ietf:params:oauth:grant-type:token-exchange")),
        ("requested_token_type", Some("urn:ietf:params:oauth:token-type:id-jag")),
        ("subject_token_type", Some("urn:ietf:params:oauth:token-type:id_token")),
        ("subject_token", Some(&*id_token)),
        ("audience", Some(&*plan.found.issuer.id)),
        ("resource", Some(&*plan.found.resource)),
        ("scope", scope.as_deref()),
    ];
    let grant = Caller { web, issuer, client, proof_key: None }.tokens(&endpoint, &fields).await;
    let grant = grant.map_err(|denial| {
        let error = denial.error.reword(|cause| format!("exchanging the ID token failed: {cause}"));
        error.with_hint("check `oauth.idp_issuer`, its client, and that the ID token is current")
    })?;
    context.secrets.add(&grant.access_token);
    Ok(grant.access_token)
}
