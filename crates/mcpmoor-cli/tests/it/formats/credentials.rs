//! Logins. Their tokens and keys came from the test kit's authorization server, and open nothing.

use std::collections::HashMap;
use std::fs;

use mcpmoor::{Config, Host, LoginPrompt, LoginReply};
use mcpmoor_testkit::oauth::{Gate, Visit, browse};
use mcpmoor_testkit::{Sandbox, Script};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{assert_refuses_newer, only_file, parse, read, sample, succeed, updated};
use crate::support::{configured, run};

/// So that a sample's token has not expired when a test reads it.
const CENTURY: u64 = 100 * 365 * 24 * 3600;

const CALL: [&str; 4] = ["call", "notes", "echo", "text=hello"];

const TOKENS: [&str; 4] = [
    "/credentials/tokens/access_token",
    "/credentials/tokens/refresh_token",
    "/credentials/tokens/issued_at",
    "/credentials/tokens/expires_at",
];

/// A user whose stored login is a sample.
struct User {
    gate: Gate,
    sandbox: Sandbox,
    sample: Value,
}

impl User {
    /// `identity` is the entry's part in the file's name, and `random` what else a login makes up.
    async fn of(name: &str, oauth: Value, identity: &str, random: &[&str]) -> Self {
        let gate = Gate::new(Script::legacy());
        gate.rules().expires_in = Some(CENTURY);
        let sandbox = configured(json!({ "notes": { "url": gate.url(), "oauth": oauth } }));
        log_in(&sandbox).await;
        let file = only_file(sandbox.join("home/credentials"));
        assert_eq!(*file.file_stem().unwrap(), *key(&["default", &gate.url(), identity, "notes"]));

        let text = sample(name, &file);
        let then = parse(&text)["credentials"].take();
        let [resource, issuer] = ["resource", "issuer"].map(|key| then[key].as_str().unwrap());
        let text = text.replace(resource, "<resource>").replace(issuer, &gate.issuer());
        let text = text.replace("<resource>", &gate.url());
        let (sample, today) = (parse(&text), parse(&read(&file)));
        let random = [random, &TOKENS, &["/credentials/login"]].concat();
        assert_eq!(today, updated(&sample, &today, &random));

        // The release that wrote the sample left the entry's name out of the file's.
        fs::remove_file(&file).unwrap();
        sandbox
            .write(file.with_file_name(key(&["default", &gate.url(), identity]) + ".json"), text);
        let user = Self { gate, sandbox, sample };
        user.gate.honour(&user.text("tokens/access_token"), &user.text("tokens/refresh_token"));
        user
    }

    /// Empty for a null.
    fn text(&self, pointer: &str) -> String {
        let value = self.sample.pointer(&format!("/credentials/{pointer}")).unwrap();
        value.as_str().unwrap_or_default().into()
    }

    /// Uses the access token, and then has it renewed. Returns the request that did so.
    fn use_and_renew(&self) -> Visit {
        let asked = self.gate.visits("/token").len();
        assert_eq!(succeed(&self.sandbox, &CALL).stdout, "hello\n");
        assert_eq!(self.gate.visits("/token").len(), asked);
        let call = self.gate.server.transcript().calls("echo").remove(0);
        let bearer = format!("Bearer {}", self.text("tokens/access_token"));
        assert_eq!(call.header("authorization"), Some(&*bearer));

        self.gate.expire_tokens();
        assert_eq!(succeed(&self.sandbox, &CALL).stdout, "hello\n");
        self.gate.visits("/token").remove(asked)
    }

    /// Whatever had not been read from the sample would be missing from what a renewal saved.
    fn assert_nothing_is_lost(&self) {
        let saved = parse(&read(&only_file(self.sandbox.join("home/credentials"))));
        assert_ne!(saved, self.sample);
        assert_eq!(saved, updated(&self.sample, &saved, &TOKENS));
    }
}

async fn log_in(sandbox: &Sandbox) {
    let host = Host::new().home(sandbox.home()).on_login(async |prompt| {
        if let LoginPrompt::Browser { url, .. } | LoginPrompt::Device { url, .. } = prompt {
            browse(&url, false).await;
        }
        LoginReply::Shown
    });
    let config = Config::load(sandbox.join("home/mcpmoor.json")).unwrap();
    host.login("notes", config.get("notes").unwrap().unwrap()).await.unwrap();
}

/// A login is found by this name alone, so the name is part of the format.
pub(super) fn key(parts: &[&str]) -> String {
    let frame = |part: &&str| [&(part.len() as u64).to_le_bytes(), part.as_bytes()].concat();
    let framed: Vec<_> = parts.iter().flat_map(frame).collect();
    Sha256::digest(framed).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn fields<const N: usize>(pairs: [(&str, &str); N]) -> HashMap<String, String> {
    pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

#[tokio::test]
async fn a_login_with_a_registration_secret() {
    let random = [
        "/credentials/client/id",
        "/credentials/client/registration/secret",
        "/credentials/client/registration/redirect_uri",
    ];
    let oauth = json!({ "flow": "browser" });
    let user = User::of("v1/login-registered.json", oauth, "[null,null,null]", &random).await;
    let (id, secret) = (user.text("client/id"), user.text("client/registration/secret"));
    let expected = fields([
        ("grant_type", "refresh_token"),
        ("refresh_token", &user.text("tokens/refresh_token")),
        ("client_id", &id),
        ("client_secret", &secret),
        ("resource", &user.gate.url()),
    ]);
    assert_eq!(user.use_and_renew().fields, expected);
    user.assert_nothing_is_lost();

    let file = only_file(user.sandbox.join("home/credentials"));
    succeed(&user.sandbox, &["logout", "notes"]);
    assert_eq!(user.gate.visits("/revoke")[0].fields["client_secret"], secret);

    let login = ["login", "notes", "--no-browser"];
    assert_refuses_newer(&user.sandbox, &file, &[&CALL, &login, &["logout", "notes"]]);
}

#[tokio::test]
async fn a_login_with_a_configured_client_and_a_proof_key() {
    let oauth = json!({ "flow": "browser", "client_id": "desk", "dpop": true, "scope": "read" });
    let random = ["/credentials/dpop_key"];
    let user = User::of("v1/login-dpop.json", oauth, r#"["desk",null,null]"#, &random).await;
    let renewal = user.use_and_renew();
    assert_eq!(renewal.fields["client_id"], "desk");
    assert!(renewal.headers.contains_key("dpop"));
    user.assert_nothing_is_lost();
}

#[tokio::test]
async fn a_programs_own_token() {
    let oauth = json!({
        "flow": "client_credentials", "client_id": "job", "client_secret": "never-stored",
        "scope": "read",
    });
    let user = User::of("v1/login-machine.json", oauth, r#"["job",null,["read"]]"#, &[]).await;
    assert!(!user.sample.to_string().contains("never-stored"));
    assert_eq!(user.use_and_renew().fields["client_secret"], "never-stored");
}

#[test]
fn a_remembered_issuer() {
    let (gate, other) = (Gate::new(Script::legacy()), Gate::new(Script::legacy()));
    let oauth = json!({ "flow": "workload", "assertion": "a.b.c" });
    let sandbox = configured(json!({ "notes": { "url": gate.url(), "oauth": oauth } }));
    succeed(&sandbox, &CALL);
    let file = only_file(sandbox.join("home/issuers"));
    let name = key(&["default", &gate.url(), "[null,null]"]) + "-issuer";
    assert_eq!(*file.file_stem().unwrap(), *name);
    let (sample, today) = (sample("v2/issuer.json", &file), parse(&read(&file)));
    assert_eq!(today, updated(&parse(&sample), &today, &["/issuer"]));

    let then = parse(&sample)["issuer"].take();
    fs::write(&file, sample.replace(then.as_str().unwrap(), &other.issuer())).unwrap();
    let ran = run(&sandbox, &CALL);
    assert!(ran.stderr.contains(&format!("has changed from {}", other.issuer())), "{ran}");
    assert_refuses_newer(&sandbox, &file, &[&CALL]);
    assert_eq!(gate.visits("/token").len(), 1);
}
