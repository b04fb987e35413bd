//! The credential store.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use mcpmoor::{CredentialStore, ErrorKind, FileStore, ServerConfig};
use mcpmoor_testkit::oauth::Gate;
use mcpmoor_testkit::{Sandbox, Script};
use parking_lot::Mutex;

use super::{assert_says, echo, entry, log_in, stored};
use crate::support::Home;

/// Makes a copy of the test save for ever, in this directory.
const SAVER: &str = "MCPMOOR_TEST_SAVER";

fn value(letter: &str) -> String {
    letter.repeat(256 * 1024)
}

#[test]
fn a_kill_at_any_point_of_saving_leaves_the_old_or_the_new_value_whole() {
    if let Some(directory) = env::var_os(SAVER) {
        let (store, values) = (FileStore::new(directory), [value("a"), value("b")]);
        let _lock = store.try_lock("key").unwrap().expect("a dead holder's lock is free");
        println!("\nsaving");
        for value in values.iter().cycle().take(100_000) {
            store.save("key", value).unwrap();
        }
        return;
    }
    let (files, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(1));
    let store = FileStore::new(files.path());
    store.save("key", &value("a")).unwrap();
    let (mut kills, mut kills_in_mid_save) = (0, 0);
    while kills < 40 || kills_in_mid_save < 10 {
        let mut saver = Command::new(env::current_exe().unwrap());
        saver.args(["--nocapture", "a_kill_at_any_point_of_saving"]).env(SAVER, files.path());
        let mut saver = saver.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(saver.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "saving"));
        assert!(store.try_lock("key").unwrap().is_none());
        thread::sleep(Duration::from_micros(random.u64(..8000)));
        saver.kill().unwrap();
        saver.wait().unwrap();

        let found = store.load("key").unwrap().unwrap();
        assert!(found == value("a") || found == value("b"), "{} bytes are left", found.len());
        kills += 1;
        kills_in_mid_save += usize::from(files.join("key.draft").exists());
    }
    store.remove("key").unwrap();
    let left: Vec<_> =
        fs::read_dir(files.path()).unwrap().map(|it| it.unwrap().file_name()).collect();
    assert_eq!(left, ["key.lock"]);
}

#[cfg(unix)]
#[tokio::test]
async fn files_are_for_their_owner_alone() {
    use std::os::unix::fs::PermissionsExt;

    let gate = Gate::new(Script::legacy());
    let (home, _client) = super::logged_in(&gate).await;
    let directory = home.files.home().join("credentials");
    let files = fs::read_dir(&directory).unwrap().map(|file| file.unwrap().path());
    for path in files.chain([directory.clone()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    assert!(stored(&home).starts_with(r#"{"version":1,"#));
    assert!(FileStore::new(directory).save("../key", "").is_err());
}

#[tokio::test]
async fn a_damaged_file_needs_a_login_and_one_of_a_later_format_is_left_alone() {
    let gate = Gate::new(Script::legacy());
    let home = Home::new();
    log_in(&home, &entry(&gate)).await.unwrap();
    let files = fs::read_dir(home.files.home().join("credentials")).unwrap();
    let is_record = |path: &std::path::PathBuf| path.extension().is_some_and(|it| it == "json");
    let file = files.map(|file| file.unwrap().path()).find(is_record).unwrap();

    fs::write(&file, r#"{"version":2}"#).unwrap();
    assert_says(&log_in(&home, &entry(&gate)).await.unwrap_err(), "format version 2");
    assert_eq!(stored(&home), r#"{"version":2}"#);

    fs::write(&file, b"{\"vers\xff").unwrap();
    assert_eq!(home.connect(entry(&gate)).await.unwrap_err().kind(), ErrorKind::LoginNeeded);
    log_in(&home, &entry(&gate)).await.unwrap();
    home.connect(entry(&gate)).await.unwrap();
}

#[derive(Clone)]
struct Keychain {
    values: Arc<Mutex<HashMap<String, String>>>,
    is_full: Arc<AtomicBool>,
    locks: FileStore,
}

impl CredentialStore for Keychain {
    fn load(&self, key: &str) -> io::Result<Option<String>> {
        Ok(self.values.lock().get(key).cloned())
    }

    fn save(&self, key: &str, credentials: &str) -> io::Result<()> {
        if self.is_full.load(Ordering::Relaxed) {
            return Err(io::Error::other("the keychain is full"));
        }
        self.values.lock().insert(key.to_owned(), credentials.to_owned());
        Ok(())
    }

    fn remove(&self, key: &str) -> io::Result<()> {
        self.values.lock().remove(key);
        Ok(())
    }

    fn try_lock(&self, name: &str) -> io::Result<Option<Box<dyn Send>>> {
        self.locks.try_lock(name)
    }
}

#[tokio::test]
async fn a_hosts_own_store_is_used_and_tokens_that_it_cannot_save_are_not_lost() {
    let (gate, mut home) = (Gate::new(Script::legacy()), Home::new());
    let locks = FileStore::new(home.files.join("locks"));
    let keychain = Keychain { values: Arc::default(), is_full: Arc::default(), locks };
    home.host = home.host.credential_store(keychain.clone());
    log_in(&home, &entry(&gate)).await.unwrap();
    assert_eq!((keychain.values.lock().len(), stored(&home).as_str()), (1, ""));

    let client = home.connect(entry(&gate)).await.unwrap();
    keychain.is_full.store(true, Ordering::Relaxed);
    for _ in 0..2 {
        gate.expire_tokens();
        echo(&client).await.unwrap();
    }
    assert_says(&log_in(&home, &entry(&gate)).await.unwrap_err(), "the keychain is full");
}

#[tokio::test]
async fn an_unusable_store_fails_only_servers_that_need_it() {
    let (gate, open, home) = (Gate::new(Script::legacy()), Script::legacy().http(), Home::new());
    home.files.write("home/credentials", "a file in the directory's place");
    echo(&home.connect(ServerConfig::http(open.url())).await.unwrap()).await.unwrap();
    assert_says(&home.connect(entry(&gate)).await.unwrap_err(), "could not read its credentials");
}
