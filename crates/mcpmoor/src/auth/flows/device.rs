//! The device flow (RFC 8628), for a machine with no browser.

use std::time::Duration;

use tokio::time::sleep;

use super::{FlowResult, Login, Plan};
use crate::auth::client::DEVICE_GRANT;
use crate::auth::record::{Client, Tokens};
use crate::auth::token::{self, Caller, Denial};
use crate::auth::{LoginPrompt, misconfigured, violation};
use crate::error::{ErrorKind, Result};

pub(super) const ENDPOINT: &str = "device_authorization_endpoint";

/// Both the default time between polls and what `slow_down` adds to it.
const STEP_SECONDS: u64 = 5;
const MAX_INTERVAL_SECONDS: u64 = 300;

/// Polls in a row that may meet an outage before the login is given up.
const MAX_OUTAGES: u8 = 3;

pub(super) async fn run(login: &Login<'_>, plan: &Plan<'_>) -> FlowResult {
    let web = login.web;
    let endpoint = plan.found.issuer.metadata.url(ENDPOINT).ok_or_else(|| {
        misconfigured("its authorization server has no device flow")
            .with_hint("log in by browser; on another machine, paste the URL that it ends at")
    })?;
    let client = login.client(plan, None).await?;
    let scope = plan.scope.parameter();
    let fields = [("scope", scope.as_deref()), ("resource", Some(&*plan.found.resource))];
    let caller = Caller { proof_key: None, ..plan.caller(&client) };
    let offer = token::document(&caller.post(&endpoint, &fields).await?);

    // The last is Google's spelling.
    let pages = ["verification_uri_complete", "verification_uri", "verification_url"];
    let page = pages.into_iter().find_map(|name| offer.url(name));
    let code = offer.text("user_code").filter(|code| !code.contains(char::is_control));
    let (Some(page), Some(code), Some(device_code)) = (page, code, offer.text("device_code"))
    else {
        return Err(violation("its authorization server gave no usable device code").into());
    };
    web.context.secrets.add(device_code);
    web.vet(&page).await?;

    let (server, url, code) = (web.context.name.clone(), page.into(), code.to_owned());
    let interval = offer.seconds("interval").unwrap_or(STEP_SECONDS);
    let polling = async { Ok(poll(plan, &client, device_code, interval).await) };
    let prompt = LoginPrompt::Device { server, url, code };
    let tokens = login.prompter.during(prompt, polling, |_| None).await??;
    Ok((client, tokens))
}

/// The issuer ends this when the code expires, and the login's deadline in any case.
async fn poll(
    plan: &Plan<'_>,
    client: &Client,
    device_code: &str,
    mut interval: u64,
) -> Result<Tokens, Denial> {
    let fields = [("grant_type", Some(DEVICE_GRANT)), ("device_code", Some(device_code))];
    let mut outages = 0;
    loop {
        interval = interval.min(MAX_INTERVAL_SECONDS);
        sleep(Duration::from_secs(interval)).await;
        let denial = match plan.tokens(client, &fields).await {
            Ok(tokens) => return Ok(tokens),
            Err(denial) => denial,
        };
        match denial.code.as_str() {
            "authorization_pending" => outages = 0,
            "slow_down" => interval += STEP_SECONDS,
            _ if denial.error.kind() == ErrorKind::Unavailable && outages < MAX_OUTAGES => {
                (outages, interval) = (outages + 1, interval * 2);
            }
            _ => return Err(denial),
        }
    }
}
