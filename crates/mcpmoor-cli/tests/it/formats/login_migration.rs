//! The `v1` logins were stored under a URL, with no entry's name. Which entry gets one, and that
//! moving it neither loses nor copies it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use mcpmoor::{Client, CredentialStore, FileStore, Host, ServerConfig};
use mcpmoor_testkit::oauth::Gate;
use mcpmoor_testkit::{Sandbox, Script};
use serde_json::{Value, json};

use super::credentials::key;
use super::{parse, read, sample, succeed, updated};
use crate::login::{Daemon, echo, last_token, log_in};
use crate::support::{configured, mcpmoor, run};

const ACCESS: &str = "access-8cdce6bb03cc3657";
const REFRESH: &str = "refresh-cc9a4678760a6a59";

/// A server that takes the sample's tokens.
fn gate() -> Gate {
    let gate = Gate::new(Script::legacy());
    gate.honour(ACCESS, REFRESH);
    gate
}

fn old_key(gate: &Gate) -> String {
    key(&["default", &gate.url(), "[null,null,null]"])
}

/// A sample, with this server's addresses in place of its own.
fn for_gate(text: &str, gate: &Gate) -> String {
    let then = parse(text)["credentials"].take();
    let [resource, issuer] = ["resource", "issuer"].map(|key| then[key].as_str().unwrap());
    let text = text.replace(resource, "<resource>").replace(issuer, &gate.issuer());
    text.replace("<resource>", &gate.url())
}

fn old_login(gate: &Gate) -> String {
    for_gate(include_str!("v1/login-registered.json"), gate)
}

fn old_file(sandbox: &Sandbox, gate: &Gate) -> PathBuf {
    sandbox.join(format!("home/credentials/{}.json", old_key(gate)))
}

/// A user who has these entries and the old login.
fn upgraded(gate: &Gate, servers: Value) -> Sandbox {
    let sandbox = configured(servers);
    sandbox.write(old_file(&sandbox, gate), old_login(gate));
    sandbox
}

fn work_and_home(gate: &Gate) -> Value {
    json!({ "work": { "url": gate.url() }, "home": { "url": gate.url() } })
}

fn copies(sandbox: &Sandbox) -> usize {
    let files = fs::read_dir(sandbox.join("home/credentials")).unwrap();
    files.filter(|file| read(&file.as_ref().unwrap().path()).contains(REFRESH)).count()
}

#[track_caller]
fn assert_has_old_login(sandbox: &Sandbox, gate: &Gate, server: &str) {
    let ran = echo(sandbox, server);
    assert_eq!(ran.code, 0, "{ran}");
    assert_eq!((last_token(gate), copies(sandbox)), (format!("Bearer {ACCESS}"), 1));
}

#[test]
fn the_only_entry_that_could_use_it_takes_it_unchanged_and_a_later_entry_does_not() {
    let gate = gate();
    let url = gate.url();
    let servers = json!({
        "work": { "url": url },
        "keyed": { "url": url, "headers": { "Authorization": "Bearer own" } },
        "open": { "url": url, "auth": "none" },
        "app": { "url": url, "oauth": { "client_id": "app" } },
    });
    let sandbox = upgraded(&gate, servers);
    assert_has_old_login(&sandbox, &gate, &url);
    assert_has_old_login(&sandbox, &gate, "work");
    let new_key = key(&["default", &url, "[null,null,null]", "work"]);
    assert_eq!(read(&sandbox.join(format!("home/credentials/{new_key}.json"))), old_login(&gate));

    succeed(&sandbox, &["add", &json!({ "mcpServers": { "home": { "url": url } } }).to_string()]);
    assert_eq!(echo(&sandbox, "home").code, 5);
    assert_has_old_login(&sandbox, &gate, "work");
}

#[test]
fn of_several_entries_none_takes_it_until_the_user_says_whose_it_is() {
    for has_daemon in [false, true] {
        let gate = gate();
        let mut servers = work_and_home(&gate);
        servers["home"] = json!({ "url": format!("${{NO_SUCH_URL:-{}}}", gate.url()) });
        let sandbox = upgraded(&gate, servers);
        let _daemon = has_daemon.then(|| Daemon::start(&sandbox));
        for server in ["work", "home"] {
            let ran = echo(&sandbox, server);
            assert!(ran.code == 5 && ran.stderr.contains("--adopt"), "{ran}");
        }
        // Whose it was is no clearer when one of them has gone.
        succeed(&sandbox, &["remove", "work"]);
        assert_eq!((echo(&sandbox, "home").code, copies(&sandbox)), (5, 1));

        succeed(&sandbox, &["login", "home", "--adopt"]);
        assert_has_old_login(&sandbox, &gate, "home");
        gate.expire_tokens();
        assert_eq!((echo(&sandbox, "home").code, gate.visits("/authorize").len()), (0, 0));
    }
}

#[test]
fn adopting_replaces_no_login_and_needs_one_to_adopt() {
    let gate = gate();
    let sandbox = upgraded(&gate, work_and_home(&gate));
    log_in(&sandbox, "work");
    let ran = run(&sandbox, &["login", "work", "--adopt"]);
    assert!(ran.code == 2 && ran.stderr.contains("has a login of its own"), "{ran}");
    succeed(&sandbox, &["logout", "work"]);

    succeed(&sandbox, &["login", "home", "--adopt"]);
    let ran = run(&sandbox, &["login", "work", "--adopt"]);
    assert!(ran.code == 2 && ran.stderr.contains("no login to adopt"), "{ran}");
    assert_has_old_login(&sandbox, &gate, "home");
}

#[test]
fn logging_out_first_of_all_revokes_it() {
    for names in [&["work"][..], &["work", "home"]] {
        let gate = gate();
        let servers = names.iter().map(|name| (*name, json!({ "url": gate.url() }))).collect();
        let sandbox = upgraded(&gate, servers);
        assert_eq!(succeed(&sandbox, &["logout", "work", "--json"]).json()["revoked"], true);
        assert_eq!((&*gate.visits("/revoke")[0].fields["token"], copies(&sandbox)), (REFRESH, 0));
    }
}

#[test]
fn a_login_that_waits_for_its_entry() {
    let gate = gate();
    let sandbox = upgraded(&gate, work_and_home(&gate));
    assert_eq!(echo(&sandbox, "work").code, 5);
    let file = old_file(&sandbox, &gate);
    let text = for_gate(&sample("v2/login-undecided.json", &file), &gate);
    assert_eq!(parse(&read(&file)), parse(&text));

    let sandbox = configured(json!({ "work": { "url": gate.url() } }));
    sandbox.write(old_file(&sandbox, &gate), text);
    assert_eq!(echo(&sandbox, "work").code, 5);
    succeed(&sandbox, &["login", "work", "--adopt"]);
    assert_has_old_login(&sandbox, &gate, "work");
}

#[test]
fn a_login_to_a_bare_url() {
    let gate = gate();
    gate.rules().expires_in = Some(100 * 365 * 24 * 3600);
    let sandbox = configured(json!({ "work": { "url": gate.url() } }));
    log_in(&sandbox, &gate.url());
    assert_eq!(echo(&sandbox, "work").code, 5);
    let file = old_file(&sandbox, &gate);
    let text = for_gate(&sample("v2/login-url.json", &file), &gate);
    let (then, today) = (parse(&text), parse(&read(&file)));
    let random = ["/credentials/login", "/credentials/client", "/credentials/tokens"];
    assert_eq!(today, updated(&then, &today, &random));

    fs::write(&file, text).unwrap();
    let access = then["credentials"]["tokens"]["access_token"].as_str().unwrap();
    gate.honour(access, "");
    assert_eq!(echo(&sandbox, "work").code, 5);
    succeed(&sandbox, &["logout", "work"]);
    assert_eq!(
        (echo(&sandbox, &gate.url()).code, last_token(&gate)),
        (0, format!("Bearer {access}"))
    );
}

#[test]
fn a_command_that_is_killed_while_it_moves_the_file_leaves_one_copy() {
    let gate = gate();
    for round in 0..20 {
        let sandbox = upgraded(&gate, json!({ "work": { "url": gate.url() } }));
        let lock = old_file(&sandbox, &gate).with_extension("lock");
        let mut child = mcpmoor(&sandbox, &["tools", "work"]).spawn().unwrap();
        // The move begins with this lock. Each round kills a little later.
        while !lock.exists() && child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        (0..round * 20).for_each(|_| drop(lock.metadata()));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(lock.exists());
        assert_eq!(copies(&sandbox), 1);
        assert_has_old_login(&sandbox, &gate, "work");
    }
}

/// A host's store that cannot rename. After so many changes it fails every further one, which
/// leaves it as a kill at that point would.
#[derive(Clone)]
struct Keychain {
    values: Arc<Mutex<HashMap<String, String>>>,
    changes_left: Arc<Mutex<usize>>,
    locks: FileStore,
}

impl Keychain {
    fn change(&self, change: impl FnOnce(&mut HashMap<String, String>)) -> io::Result<()> {
        let mut left = self.changes_left.lock().unwrap();
        *left = left.checked_sub(1).ok_or_else(|| io::Error::other("it is read-only"))?;
        change(&mut self.values.lock().unwrap());
        Ok(())
    }
}

impl CredentialStore for Keychain {
    fn load(&self, key: &str) -> io::Result<Option<String>> {
        Ok(self.values.lock().unwrap().get(key).cloned())
    }

    fn save(&self, key: &str, credentials: &str) -> io::Result<()> {
        self.change(|values| drop(values.insert(key.into(), credentials.into())))
    }

    fn remove(&self, key: &str) -> io::Result<()> {
        self.change(|values| drop(values.remove(key)))
    }

    fn try_lock(&self, name: &str) -> io::Result<Option<Box<dyn Send>>> {
        self.locks.try_lock(name)
    }
}

#[tokio::test]
async fn a_move_in_a_hosts_own_store_that_stops_at_any_step_is_finished_by_its_entry_alone() {
    for changes in 0..=3 {
        let (gate, sandbox) = (gate(), Sandbox::new());
        let keychain = Keychain {
            values: Arc::new(Mutex::new([(old_key(&gate), old_login(&gate))].into())),
            changes_left: Arc::new(Mutex::new(changes)),
            locks: FileStore::new(sandbox.join("locks")),
        };
        let host = Host::new().home(sandbox.home()).credential_store(keychain.clone());
        let connects = async |name: &str| {
            let client = Client::connect_with(name, ServerConfig::http(gate.url()), &host).await;
            let Ok(client) = client else { return false };
            client.close().await;
            true
        };
        assert!(connects("work").await, "a login works where it is until it can be moved");

        *keychain.changes_left.lock().unwrap() = usize::MAX;
        assert!(changes == 0 || !connects("home").await, "after {changes} changes");
        assert!(connects("work").await && !connects("home").await, "after {changes} changes");
        let values = keychain.values.lock().unwrap().clone();
        assert_eq!(values.into_values().collect::<Vec<_>>(), [old_login(&gate)]);
        gate.expire_tokens();
        assert!(connects("work").await);
    }
}

#[test]
fn an_old_logins_issuer_is_the_first_one_even_after_a_logout() {
    let (gate, other) = (gate(), gate());
    let oauth = json!({
        "flow": "client_credentials", "client_id": "job", "client_secret": "hush", "scope": "read",
    });
    let sandbox = configured(json!({ "notes": { "url": gate.url(), "oauth": oauth } }));
    let name = key(&["default", &gate.url(), r#"["job",null,["read"]]"#]);
    let login = for_gate(include_str!("v1/login-machine.json"), &gate);
    sandbox.write(format!("home/credentials/{name}.json"), login);
    succeed(&sandbox, &["logout", "notes"]);

    gate.rules().resource_metadata = json!({ "authorization_servers": [other.issuer()] });
    let ran = echo(&sandbox, "notes");
    assert!(ran.stderr.contains("has changed from") && other.visits("/token").is_empty(), "{ran}");
}
