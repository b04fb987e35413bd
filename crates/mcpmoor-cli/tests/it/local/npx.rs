//! The real `npx`, installed as nvm installs it, fetching from a registry on loopback.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::registry::npm_registry;
use super::rig::{Host, Rig, assert_mentions, fails, succeeds};
use super::stand_in::{Answer, StandIn};

under_both_hosts![
    npx_is_found_under_nvm_and_skipped_once_its_cache_is_warm,
    a_package_that_the_registry_lacks_is_named,
];

/// Notes who ran it and with what, and then serves.
const PROGRAM: &str = r#"#!/usr/bin/env node
const by = process.env.npm_command ? "npx" : "direct";
require("fs").appendFileSync("runs", `${by} ${JSON.stringify(process.argv.slice(2))}\n`);
require("child_process").spawnSync("./serve", { stdio: "inherit" });
"#;

struct Bench {
    rig: Rig,
    registry: StandIn,
}

impl Bench {
    /// The registry has `@demo/server` at 1.0.0.
    fn new(host: Host) -> Self {
        let rig = Rig::new(host);
        rig.program("serve", "serve");
        let registry = npm_registry("@demo/server", "demo", PROGRAM);

        let node = succeeds(Command::new("node").args(["-p", "process.execPath"]));
        let npx = succeeds(Command::new("sh").args(["-c", "command -v npx"]));
        let nvm = "user/.nvm/versions/node/v20.0.0/bin";
        for (target, dir, name) in
            [(&*node, nvm, "node"), (&npx, nvm, "npx"), ("/bin/sh", "bare", "sh")]
        {
            fs::create_dir_all(rig.files.join(dir)).unwrap();
            symlink(target, rig.files.join(dir).join(name)).unwrap();
        }
        let quiet = "audit=false\nfund=false\nupdate-notifier=false";
        rig.files.write("user/.npmrc", format!("registry={}\n{quiet}\n", registry.url));
        Self { rig, registry }
    }

    /// A host with a desktop application's PATH: here, one that has `sh` and nothing else.
    fn host(&self, spec: &str) -> Command {
        self.rig.configure(json!({ "command": "npx", "args": ["-y", spec, "a b", "--yes"] }));
        let mut command = self.rig.greet();
        self.rig.files.apply(command.env_clear());
        command.env("PATH", self.rig.files.join("bare")).env("HOME", self.rig.files.join("user"));
        command
    }

    /// Starts the server, and says what ran it.
    #[track_caller]
    fn start(&self, spec: &str) -> String {
        assert_eq!(succeeds(&mut self.host(spec)), "hi");
        let run = self.rig.lines("runs").pop().unwrap();
        run.strip_suffix(r#" ["a b","--yes"]"#).expect(&run).to_owned()
    }

    /// The first install in npx's cache.
    fn install(&self) -> PathBuf {
        self.rig.files.join("user/.npm/_npx").read_dir().unwrap().next().unwrap().unwrap().path()
    }
}

fn make_two_days_old(file: PathBuf) {
    let then = SystemTime::now() - Duration::from_secs(2 * 24 * 60 * 60);
    File::open(file).unwrap().set_modified(then).unwrap();
}

fn npx_is_found_under_nvm_and_skipped_once_its_cache_is_warm(host: Host) {
    let bench = Bench::new(host);
    assert_eq!(bench.start("@demo/server"), "npx");
    let requests = bench.registry.requests().len();
    assert_eq!(bench.start("@demo/server"), "direct");
    assert_eq!(bench.start("@demo/server@1.0.0"), "direct");
    assert_eq!(bench.registry.requests().len(), requests);
}

fn a_package_that_the_registry_lacks_is_named(host: Host) {
    let bench = Bench::new(host);
    let error = fails(&mut bench.host("@demo/absent"), 3);
    assert_mentions(&error, &["the npm registry has no package `@demo/absent`"]);
}

#[test]
fn an_unpinned_package_goes_through_npx_once_a_day() {
    let bench = Bench::new(Host::Library);
    bench.start("@demo/server");
    for _day in 0..2 {
        bench.rig.stored("cache/npx").into_iter().for_each(make_two_days_old);
        make_two_days_old(bench.install().join("package.json"));
        assert_eq!(bench.start("@demo/server@1.0.0"), "direct");
        assert_eq!(bench.start("@demo/server"), "npx");
        // As it stays under an npm before 11, or when npx fails.
        make_two_days_old(bench.install().join("package.json"));
        assert_eq!(bench.start("@demo/server"), "direct");
    }
    // Only a stamp's time is ever read, so this is all of its format.
    assert_eq!(fs::read_to_string(&bench.rig.stored("cache/npx")[0]).unwrap(), r#"{"version":1}"#);
}

#[test]
fn in_any_doubt_npx_runs() {
    let bench = Bench::new(Host::Library);
    bench.start("@demo/server");
    let npx = "user/.nvm/versions/node/v20.0.0/bin/npx";
    fs::remove_file(bench.rig.files.join(npx)).unwrap();
    bench.rig.program(npx, r#"echo 'npx ["a b","--yes"]' >>runs; serve"#);

    for spec in ["@demo/server@latest", "@demo/server@^1.0.0", "@demo/server@2.0.0"] {
        assert_eq!(bench.start(spec), "npx", "{spec}");
    }
    let two = json!({ "name": "@demo/server", "bin": { "demo": "main.js", "other": "other.js" } });
    let (here, install) = (bench.rig.files.path(), bench.install());
    for (file, contents) in [
        (here.join("node_modules/@demo/server"), String::new()),
        (here.join("package.json"), json!({ "name": "@demo/server" }).to_string()),
        (here.join(".npmrc"), "cache = /elsewhere".into()),
        (here.join(".npmrc"), "@demo:registry=http://localhost/".into()),
        (here.join(npx).with_file_name("node_modules/@demo/server"), String::new()),
        (install.join("concurrency.lock"), String::new()),
        (install.join("node_modules/@demo/server/package.json"), two.to_string()),
    ] {
        assert_eq!(bench.start("@demo/server"), "direct");
        bench.rig.files.write(&file, contents);
        assert_eq!(bench.start("@demo/server"), "npx", "{}", file.display());
        fs::remove_file(file).unwrap();
    }
}

#[test]
fn a_warm_cache_does_not_get_round_the_malware_check() {
    let bench = Bench::new(Host::Library);
    bench.start("@demo/server");
    let listing = json!({ "vulns": [{ "id": "MAL-1", "affected": [{ "versions": ["1.0.0"] }] }] });
    let osv = StandIn::start(move |_, _| Answer::Json(listing.clone()));
    let error = fails(bench.host("@demo/server").env("MCPMOOR_OSV_URL", &osv.url), 3);
    assert_mentions(&error, &["`@demo/server@1.0.0`", "MAL-1"]);
    assert_eq!(bench.rig.lines("runs").len(), 1);
}

#[test]
fn a_cached_package_of_one_registry_does_not_stand_in_for_that_of_another() {
    let private = npm_registry("@demo/server", "demo", &PROGRAM.replace("${by}", "private ${by}"));
    let (url, scoped) = (&private.url, format!("@demo:registry={}\n", private.url));
    for (env, npmrc) in [
        (json!({ "npm_config_registry": url }), None),
        (json!({ "NPM_CONFIG_REGISTRY": url }), None),
        (json!({ "npm_config_@demo:registry": url }), None),
        (json!({}), Some("user/.npmrc")),
        (json!({ "npm_config_globalconfig": "global" }), Some("global")),
        (json!({ "npm_config_prefix": "prefix" }), Some("prefix/etc/npmrc")),
    ] {
        let bench = Bench::new(Host::Library);
        bench.start("@demo/server");
        if let Some(file) = npmrc {
            bench.rig.files.write(file, scoped.clone() + &bench.rig.lines(file).join("\n"));
        }
        let mut host = bench.host("@demo/server");
        host.env("npm_config_registry", &bench.registry.url);
        bench
            .rig
            .configure(json!({ "command": "npx", "args": ["-y", "@demo/server"], "env": env }));
        for expected in ["private npx []", "private direct []"] {
            succeeds(&mut host);
            assert_eq!(bench.rig.lines("runs").pop().unwrap(), expected, "{env} {npmrc:?}");
        }
    }
}
