use secrecy::ExposeSecret;
use serde_json::json;

use super::*;
use crate::{Proxy, Verify};

fn with(keys: &str) -> String {
    format!(r#"{{"url": "https://h/mcp", {keys}}}"#)
}

fn headers(remote: &Remote) -> Vec<String> {
    remote
        .headers
        .iter()
        .map(|(name, value)| format!("{name}: {}", value.expose_secret()))
        .collect()
}

#[test]
fn the_defaults_are_the_careful_ones() {
    let host = Host::new(&[]);
    let plain = host.remote(r#"{"url": "https://h/mcp#part"}"#);
    assert_eq!(plain.url.as_str(), "https://h/mcp");
    assert!(!plain.sse && plain.strict_redirect_headers && plain.verify == Verify::System);
    assert!(plain.headers.is_empty() && plain.client_cert.is_none());
    assert!(matches!(plain.proxy, Proxy::Ambient(_)));

    let keys =
        r#""type": "sse", "strict_redirect_headers": false, "ssl_verify": "false", "proxy": false"#;
    let loose = host.remote(&with(keys));
    assert!(loose.sse && !loose.strict_redirect_headers && loose.verify == Verify::Off);
    assert!(matches!(loose.proxy, Proxy::Direct));
}

#[test]
fn credentials_in_a_url_become_a_header_unless_one_is_configured() {
    let host = Host::new(&[]);
    let entry = r#"{"url": "https://ann:p%40ss@h/mcp"}"#;
    assert_eq!(host.remote(entry).url.as_str(), "https://h/mcp");
    assert_eq!(headers(&host.remote(entry)), ["authorization: Basic YW5uOnBAc3M="]);
    assert_masks(&host.resolved(entry), &["p@ss", "p%40ss", "YW5uOnBAc3M="], &[]);
    let own = host.remote(r#"{"url": "https://a:b@h", "headers": {"AUTHORIZATION": "own"}}"#);
    assert_eq!(headers(&own), ["authorization: own"]);
}

#[test]
fn a_variable_cannot_break_out_of_its_part_of_a_url() {
    let host = Host::new(&[("BASE", "https://h:8/a"), ("ODD", "a/b#c&d+e@f")]);
    let query = host.remote(r#"{"url": "${BASE}/mcp?k=${ODD}&n=1"}"#);
    assert_eq!(query.url.as_str(), "https://h:8/a/mcp?k=a/b%23c%26d%2Be@f&n=1");
    let password = host.remote(r#"{"url": "https://u:${ODD}@h/mcp"}"#);
    assert_eq!(password.url.as_str(), "https://h/mcp");
    assert_eq!(headers(&password), ["authorization: Basic dTphL2IjYyZkK2VAZg=="]);
}

#[test]
fn a_variable_cannot_add_a_header() {
    let host = Host::new(&[("TWO", "a\r\nX-Evil: b"), ("PADDED", "abc\n")]);
    assert_says(&host.failure(&with(r#""headers": {"A": "${TWO}"}"#)), "`a` has a line break", "");
    assert_eq!(headers(&host.remote(&with(r#""headers": {"A": "${PADDED}"}"#))), ["a: abc"]);
}

#[test]
fn credentials_are_secrets_with_and_without_their_scheme() {
    let resolved = Host::new(&[("https_proxy", "http://u:ambient-pw@p")]).resolved(
        r#"{"url": "https://h/mcp?api_key=in%2Fquery&mode=plain-mode", "headers": {
            "Authorization": "Token in-header", "X-Api-Key": "own-key", "Accept": "text/plain"}}"#,
    );
    let secret = ["in/query", "Token in-header", "in-header", "own-key", "ambient-pw"];
    assert_masks(&resolved, &secret, &["plain-mode", "text/plain"]);
}

#[test]
fn a_value_that_looks_like_a_token_is_a_secret_under_any_name() {
    let [a, b, c] = ["a", "b", "c"].map(|start| format!("{start}_0123456789abcdefghijKLMN"));
    let host = Host::new(&[]);
    let remote = format!(r#"{{"url": "https://h/mcp?k={a}", "headers": {{"X-Team": "{b}"}}}}"#);
    assert_masks(&host.resolved(&remote), &[&a, &b], &[&c]);
    let local =
        format!(r#"{{"command": "x", "args": ["{a}", "/store/{c}"], "env": {{"HUB": "{b}"}}}}"#);
    assert_masks(&host.resolved(&local), &[&a, &b], &[&c]);
}

#[test]
fn the_identity_header_yields_to_a_configured_one() {
    let mut host = Host::new(&[("WHO", "ann")]);
    let fixed = r#""identity_header": {"name": "X-User", "value": "${WHO}"}"#;
    let profile = r#""identity_header": {"name": "X-User", "value_from": "profile"}"#;
    assert_eq!(headers(&host.remote(&with(fixed))), ["x-user: ann"]);
    assert_eq!(headers(&host.remote(&with(profile))), ["x-user: default"]);
    host.resolve_context.profile = "work".into();
    assert_eq!(headers(&host.remote(&with(profile))), ["x-user: work"]);
    let both = with(&format!(r#"{profile}, "headers": {{"x-USER": "own"}}"#));
    assert_eq!(headers(&host.remote(&both)), ["x-user: own"]);
}

#[test]
fn a_client_certificate_has_four_forms() {
    let host = Host::new(&[]);
    let (cert, key) = (host.write("etc/c.pem", "c"), host.write("etc/k.pem", "k"));
    for (keys, key, passphrase) in [
        (r#""client_cert": "c.pem""#, None, None),
        (r#""client_key": "k.pem", "client_cert": "c.pem""#, Some(&key), None),
        (r#""client_cert": ["c.pem", "k.pem"]"#, Some(&key), None),
        (r#""client_cert": ["c.pem", "k.pem", "sesame"]"#, Some(&key), Some("sesame")),
    ] {
        let found = host.remote(&with(keys)).client_cert.unwrap();
        assert_eq!((&found.cert, found.key.as_ref()), (&cert, key));
        assert_eq!(found.passphrase.as_ref().map(ExposeSecret::expose_secret), passphrase);
        assert_masks(&host.resolved(&with(keys)), passphrase.as_slice(), &[]);
    }
    assert!(host.remote(&with(r#""ssl_verify": "c.pem""#)).verify == Verify::Bundle(cert));
    assert_says(
        &host.failure(&with(r#""client_cert": "none.pem""#)),
        "`client_cert`: cannot read",
        "",
    );
}

#[test]
fn a_named_proxy_is_expanded_and_its_password_is_a_secret() {
    let host = Host::new(&[("PORT", "1080")]);
    let entry = with(r#""proxy": "socks://u:proxy-pw@p:${PORT}""#);
    let Proxy::Named(url) = host.remote(&entry).proxy else { panic!("no proxy is named") };
    assert_eq!(url.expose_secret(), "socks://u:proxy-pw@p:1080");
    assert_masks(&host.resolved(&entry), &["proxy-pw"], &["1080"]);
    assert_says(&host.failure(&with(r#""proxy": "${NONE:-}""#)), "`proxy`: it is empty", "false");
}

#[test]
fn the_digest_follows_headers_tls_files_the_route_and_the_profile() {
    let mut host = Host::new(&[("KEY", "old")]);
    let files = ["etc/ca", "etc/cert", "etc/key"];
    files.iter().for_each(|file| drop(host.write(file, "old")));
    let entry =
        with(r#""headers": {"A": "${KEY}"}, "ssl_verify": "ca", "client_cert": ["cert", "key"]"#);
    let mut seen = std::collections::HashSet::new();
    let mut is_new = |host: &Host, entry: &str| seen.insert(host.resolved(entry).digest);
    assert!(is_new(&host, &entry));
    host.set("TERM", "other");
    host.set("PATH", "other");
    assert!(!is_new(&host, &entry));

    for file in files {
        host.write(file, "new");
        assert!(is_new(&host, &entry), "{file}");
    }
    for name in ["KEY", "HTTPS_PROXY"] {
        host.set(name, "new");
        assert!(is_new(&host, &entry), "{name}");
    }
    host.resolve_context.profile = "other".into();
    assert!(is_new(&host, &entry));
    for keys in
        ["", r#""ssl_verify": false"#, r#""type": "sse""#, r#""proxy": false"#, r#""proxy": "p""#]
    {
        assert!(is_new(&host, &with(keys)), "{keys}");
    }
}

#[test]
fn a_live_endpoint_gives_the_address_and_the_bearer_afresh() {
    let (host, pid) = (Host::new(&[]), std::process::id());
    let entry = with(r#""live_endpoint": {"path": "app.json"}"#);
    for (address, url, token) in [
        ("http://127.0.0.1:4455", "http://127.0.0.1:4455/mcp", "first"),
        ("http://[::1]:1/rpc", "http://[::1]:1/rpc", "second"),
    ] {
        host.write(
            "etc/app.json",
            json!({"http": address, "token": token, "pid": pid}).to_string(),
        );
        let remote = host.remote(&entry);
        assert_eq!(remote.url.as_str(), url);
        assert_eq!(headers(&remote), [format!("authorization: Bearer {token}")]);
        assert_masks(&host.resolved(&entry), &[token], &[]);
    }

    host.write("etc/app.json", json!({"at": "http://localhost:2", "owner": pid}).to_string());
    let renamed = host.remote(
        r#"{"liveness": {"kind": "server_json", "path": "app.json",
                         "fields": {"url": "at", "pid": "owner"}}}"#,
    );
    assert_eq!((renamed.url.as_str(), renamed.headers.len()), ("http://localhost:2/mcp", 0));
}

#[test]
fn an_unusable_live_endpoint_is_its_own_passing_error_and_the_url_is_not_used() {
    let (host, pid) = (Host::new(&[]), std::process::id());
    let refuses = |cause: &str| {
        let error = host.failure(&with(r#""live_endpoint": "app.json""#));
        assert_eq!((error.kind(), error.is_permanent()), (ErrorKind::Unavailable, false));
        assert!(error.to_string().starts_with("server `s`: no live endpoint"), "{error}");
        assert!(error.message().contains(cause), "{error}");
    };
    refuses("it does not exist");
    let local = "http://127.0.0.1:1";
    for (contents, cause) in [
        (json!("half"), "not a JSON object"),
        (json!({"pid": pid}), "no `http`"),
        (json!({"http": "http://192.0.2.1", "pid": pid}), "not a loopback"),
        (json!({"http": "http://localhost.example.com", "pid": pid}), "not a loopback"),
        (json!({"http": "http://127.0.0.1@example.com", "pid": pid}), "not a loopback"),
        (json!({"http": local}), "no `pid`"),
        (json!({"http": local, "pid": 0}), "not a process id"),
        (json!({"http": local, "pid": -1}), "not a process id"),
        // Beyond the ids that any system hands out.
        (json!({"http": local, "pid": i32::MAX}), "has ended"),
        (json!({"http": local, "pid": pid, "token": "a\nb"}), "control character"),
    ] {
        host.write("etc/app.json", contents.to_string());
        refuses(cause);
    }
}

#[test]
fn a_shown_entry_has_no_proxy_password_however_the_proxy_is_written() {
    let shown = |entry: &str| serde_json::to_value(config(entry).definition("s")).unwrap();
    for (written, masked) in [
        ("ann:hunter2@p:8080", "***@p:8080"),
        ("http://ann:hun/ter#2@p", "http://***@p"),
        ("http://${USER}:${PASSWORD}@p", "http://${USER}:${PASSWORD}@p"),
        ("ann:hunter2@p/?token=hunter2", "***@p/?token=***"),
        ("socks5://p:1080", "socks5://p:1080"),
    ] {
        assert_eq!(shown(&with(&format!(r#""proxy": "{written}""#)))["proxy"], masked);
        let local = json!({ "command": "x", "env": { "HTTPS_PROXY": written } });
        assert_eq!(shown(&local.to_string())["env"]["HTTPS_PROXY"], masked);
    }
}

#[test]
fn a_key_in_the_path_of_a_url_is_a_secret() {
    let (key, uuid) = ("sk_a1b2c3d4e5f6g7h8i9j0", "0f8fad5b-d9cb-469f-a165-70867728950e");
    let url = format!("https://h/model-context-protocol-v2/{key}/{uuid}/mcp");
    let resolved = Host::new(&[]).resolved(&json!({ "url": url }).to_string());
    assert_eq!(resolved.secrets.redact(&url), "https://h/model-context-protocol-v2/***/***/mcp");
}
