//! What an entry knows, before it is resolved, about whose login it uses.

use std::collections::HashMap;

use mcpmoor_wire::error::Result;

use crate::server::{AuthMode, LoginOwner, OAuthFlow, ServerConfig, parse_url};
use crate::store;
use crate::text::{Variable, variables};

/// Finds the entries of a configuration that have the same URL and client.
#[derive(Clone, Default)]
pub(crate) struct LoginIndex(HashMap<String, Users>);

#[derive(Clone)]
enum Users {
    One(String),
    Several,
}

impl LoginIndex {
    /// Takes note of the entry that has just been put under `name`. One that it has replaced still
    /// counts, since that one may have logged in.
    pub(crate) fn note(&mut self, name: &str, entries: &mut HashMap<String, Result<ServerConfig>>) {
        let Some(Ok(entry)) = entries.get(name) else { return };
        let Some(target) = entry.login_target() else { return };
        let users = self.0.entry(target.clone()).or_insert_with(|| Users::One(name.to_owned()));
        let first = match users {
            Users::One(first) if first == name => return,
            Users::One(first) => Some(std::mem::take(first)),
            Users::Several => None,
        };
        *users = Users::Several;
        for name in first.as_deref().into_iter().chain([name]) {
            if let Some(Ok(entry)) = entries.get_mut(name)
                && entry.login_target().as_ref() == Some(&target)
            {
                entry.remote.auth.login_owner = LoginOwner::OneOfSeveral;
            }
        }
    }
}

#[doc(hidden)]
impl ServerConfig {
    /// A server that is known by its URL alone, so that its login does not depend on a name.
    pub fn bare_url(url: &str) -> Self {
        let mut entry = Self::http(url);
        entry.remote.auth.login_owner = LoginOwner::BareUrl;
        entry
    }

    /// Whether it would use OAuth if its server asked for that.
    pub fn may_log_in(&self) -> bool {
        self.is_remote()
            && self.remote.auth.mode != AuthMode::None
            && !self.remote.headers.contains_key("authorization")
    }

    /// A hash of the URL and the client. It reads no file, so a variable that is not in this
    /// process's environment is compared by its name.
    fn login_target(&self) -> Option<String> {
        if !self.may_log_in() || self.remote.auth.login_owner.is_bare_url() {
            return None;
        }
        let oauth = match &self.remote.auth.mode {
            AuthMode::Configured(oauth) => Some(&**oauth),
            AuthMode::Automatic | AuthMode::None => None,
        };
        let text = |key| expand(oauth.and_then(|it| it.texts.get(key)).map_or("", |it| it.trim()));
        let role = match oauth.and_then(|it| it.flow) {
            None | Some(OAuthFlow::Browser | OAuthFlow::Device) => String::new(),
            Some(OAuthFlow::ClientCredentials) => format!("scope {}", text("oauth.scope")),
            Some(OAuthFlow::Enterprise | OAuthFlow::Workload) => return None,
        };
        let url = expand(&self.remote.url);
        let url = parse_url(&url).map_or(url, Into::into);
        Some(store::fingerprint([url, text("oauth.client_id"), text("oauth.issuer"), role]))
    }
}

fn expand(text: &str) -> String {
    variables::replace(text, |reference| {
        let Variable::Named(name) = reference.variable else { return None };
        let value = std::env::var(name).ok().filter(|value| !value.is_empty());
        value.or_else(|| reference.fallback.map(expand))
    })
}
