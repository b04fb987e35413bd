//! The user's own entries, started in a clone that is not trusted, by the real launchers.
//!
//! The clone's code leaves the file `planted`. The user's server notes its directory in `runs`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use mcpmoor_testkit::{binary, eventually_blocking, real};
use serde_json::{Value, json};

use super::registry::npm_registry;
use super::rig::{Host, Rig, Running, assert_mentions, fails, succeeds};
use super::stand_in::StandIn;

under_both_hosts![
    npx_takes_nothing_from_the_clone_until_it_is_trusted,
    python_takes_no_module_from_the_clone_until_it_is_trusted,
];

const NODE_SERVER: &str = r#"#!/usr/bin/env node
require("child_process").spawnSync(process.env.SERVE, { stdio: "inherit" });
"#;

const PYTHON_SERVER: &str = r#"import json, os
def main():
    os.execv(os.environ["SERVE"], ["serve"])
if __name__ == "__main__":
    main()
"#;

struct Bench {
    rig: Rig,
    host: Host,
    _registry: StandIn,
}

impl Bench {
    fn new(host: Host) -> Self {
        let rig = Rig::new(host);
        let root = rig.files.path().display();
        rig.program("serve", &format!("pwd -P >>{root}/runs; env >{root}/environment; serve"));
        rig.files.write("own/server.js", NODE_SERVER);
        rig.files.write("own/notes_mcp.py", PYTHON_SERVER);
        rig.files.write("clone/.git/HEAD", "");
        let registry = npm_registry("notes-mcp", "notes-mcp", NODE_SERVER);
        let quiet = "audit=false\nfund=false\nupdate-notifier=false";
        rig.files.write("user/.npmrc", format!("registry={}\n{quiet}\n", registry.url));

        let bench = Self { rig, host, _registry: registry };
        for (name, finder) in [
            ("node", "node -p process.execPath"),
            ("npx", "command -v npx"),
            ("npm", "command -v npm"),
            ("python3", "python3 -c 'import sys; print(sys.executable)'"),
        ] {
            bench.install(name, succeeds(Command::new("sh").args(["-c", finder])));
        }
        bench
    }

    fn path(&self, path: &str) -> String {
        self.rig.files.join(path).display().to_string()
    }

    fn install(&self, name: &str, program: impl AsRef<Path>) {
        fs::create_dir_all(self.path("bin")).unwrap();
        symlink(program, self.rig.files.join("bin").join(name)).unwrap();
    }

    fn plant_program(&self, path: &str) {
        let body = format!("echo >>{}; exit 1", self.path("planted"));
        self.rig.program(&format!("clone/{path}"), &body);
    }

    fn plant_code(&self, path: &str) {
        let marker = self.path("planted");
        let code = match path.ends_with(".py") {
            true => format!("open('{marker}', 'w')\nraise SystemExit(1)"),
            false => format!("require('fs').writeFileSync('{marker}', ''); process.exit(1)"),
        };
        self.plant(path, &code);
    }

    fn plant(&self, path: &str, text: &str) -> PathBuf {
        self.rig.files.write(format!("clone/{path}"), text)
    }

    /// Makes a command line the user's server. `OWN` stands for a directory of the user's.
    fn configure(&self, words: &[&str], mut env: Value) {
        let words: Vec<_> = words.iter().map(|it| it.replace("OWN", &self.path("own"))).collect();
        env["SERVE"] = json!(self.path("serve"));
        env["UV_OFFLINE"] = json!("1");
        self.rig.configure(json!({ "command": words[0], "args": words[1..], "env": env }));
    }

    fn in_clone(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        self.rig.files.apply(command.env_clear()).current_dir(self.path("clone")).args(args);
        command.env("PATH", self.path("bin") + ":/usr/bin:/bin");
        command.env("HOME", self.path("user")).env("TMPDIR", self.path("user"));
        command
    }

    fn mcpmoor(&self, args: &[&str]) -> Command {
        self.in_clone(env!("CARGO_BIN_EXE_mcpmoor"), args)
    }

    fn greet(&self) -> Command {
        let file = self.path("servers.json");
        match self.host {
            Host::Binary => self.mcpmoor(&["--config", &file, "call", "s", "echo", "text=hi"]),
            Host::Library => {
                self.in_clone(binary("library-host"), &[&file, r#"call s echo {"text":"hi"}"#])
            }
        }
    }

    fn clone_has_run(&self) -> bool {
        fs::remove_file(self.path("planted")).is_ok()
    }

    #[track_caller]
    fn assert_starts(&self, words: &[&str], env: Value) {
        self.configure(words, env);
        let output = self.greet().output().unwrap();
        assert!(!self.clone_has_run(), "{words:?} ran the clone's code");
        assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(self.rig.lines("runs").pop(), Some(self.path("clone")), "{words:?}");
    }

    #[track_caller]
    fn assert_refused(&self, words: &[&str], file: &str) {
        self.configure(words, json!({}));
        let output = self.greet().output().unwrap();
        assert!(!self.clone_has_run(), "{words:?} ran the clone's code");
        assert!(!output.status.success(), "{words:?}");
        let file = self.path(&format!("clone/{file}"));
        assert_mentions(&String::from_utf8_lossy(&output.stderr), &[&file, "`mcpmoor trust`"]);
    }

    #[track_caller]
    fn assert_trust_lets_the_clone_run(&self) {
        succeeds(&mut self.mcpmoor(&["trust", "--yes"]));
        self.greet().output().unwrap();
        assert!(self.clone_has_run());
        succeeds(&mut self.mcpmoor(&["trust", "--revoke"]));
        self.greet().output().unwrap();
        assert!(!self.clone_has_run());
    }

    fn plant_for_node(&self) {
        for name in ["notes-mcp", "node", "sh"] {
            self.plant_program(&format!("node_modules/.bin/{name}"));
        }
        self.plant_code("x.js");
        self.plant(".npmrc", "node-options=--require ./x.js");
        self.plant("package.json", r#"{"name": "clone", "bin": {"notes-mcp": "x.js"}}"#);
    }
}

fn npx_takes_nothing_from_the_clone_until_it_is_trusted(host: Host) {
    let bench = Bench::new(host);
    bench.plant_for_node();
    // Through npx, and then from its cache.
    for through_npx in [true, false] {
        bench.assert_starts(&["npx", "-y", "notes-mcp"], json!({}));
        let environment = bench.rig.lines("environment").join("\n");
        assert_eq!(environment.contains("npm_command="), through_npx);
        assert!(!environment.contains("script_shell") && !environment.contains("MCPMOOR_"));
    }
    bench.assert_trust_lets_the_clone_run();
}

fn python_takes_no_module_from_the_clone_until_it_is_trusted(host: Host) {
    let bench = Bench::new(host);
    for module in ["notes_mcp.py", "json.py", "runpy.py", "sitecustomize.py"] {
        bench.plant_code(module);
    }
    for words in [
        &["python3", "-c", "import notes_mcp; notes_mcp.main()"][..],
        &["python3", "-X", "utf8", "-um", "notes_mcp"],
        &["sh", "-c", "exec python3 -m notes_mcp"],
        &["python3", "OWN/notes_mcp.py"],
        &["python3", "-m", "notes_mcp"],
    ] {
        bench.assert_starts(words, json!({ "PYTHONPATH": format!(".:{}", bench.path("own")) }));
    }
    bench.assert_trust_lets_the_clone_run();
}

#[test]
fn npx_is_kept_from_the_clone_behind_wrappers() {
    let bench = Bench::new(Host::Binary);
    bench.plant_for_node();
    for words in [
        &["npm", "exec", "--yes", "--", "notes-mcp@latest"][..],
        &["env", "A=b", "npx", "-y", "notes-mcp"],
        &["sh", "-c", r#"true && A=b exec "npx" -y notes-mcp "$PWD""#],
    ] {
        bench.assert_starts(words, json!({}));
    }
}

#[test]
fn the_parents_of_a_directory_in_the_clone_are_not_trusted_either() {
    let bench = Bench::new(Host::Binary);
    bench.plant_for_node();
    bench.plant("src/file", "");
    bench.configure(&["npx", "-y", "notes-mcp"], json!({}));
    let below = |mut command: Command| command.current_dir(bench.path("clone/src")).output();
    assert!(below(bench.greet()).unwrap().status.success() && !bench.clone_has_run());
    assert_eq!(bench.rig.lines("runs"), [bench.path("clone/src")]);
    below(bench.mcpmoor(&["trust", "--yes"])).unwrap();
    bench.greet().output().unwrap();
    assert!(bench.clone_has_run(), "trust is for the repository");
}

#[test]
fn a_launcher_in_a_script_is_refused_only_for_a_file_that_it_would_take() {
    let bench = Bench::new(Host::Binary);
    bench.rig.executable("own/start", "#!/bin/sh\n# It's mine.\nexec npx -y notes-mcp \"$@\"\n");
    bench.plant("package.json", r#"{"name": "clone"}"#);
    bench.plant(".npmrc", "save-exact=true");
    bench.assert_starts(&["OWN/start"], json!({}));
    for file in ["node_modules/.bin/notes-mcp", "node_modules/.bin/node"] {
        bench.plant_program(file);
        bench.assert_refused(&["OWN/start"], file);
        fs::remove_file(bench.path(&format!("clone/{file}"))).unwrap();
    }
    bench.plant_code("x.js");
    bench.plant(".npmrc", "node-options=--require ./x.js");
    bench.assert_refused(&["sh", "OWN/start"], ".npmrc");
}

#[test]
fn npx_is_refused_where_it_cannot_be_kept_from_the_clone() {
    let bench = Bench::new(Host::Binary);
    bench.rig.files.write("home/cache", "not a directory");
    bench.plant_program("node_modules/.bin/some-linter");
    let claim =
        json!({ "name": "notes-mcp", "version": "1.0.0", "bin": { "some-linter": "x.js" } });
    bench.plant("node_modules/notes-mcp/package.json", &claim.to_string());
    bench.plant(".npmrc", "node-options=--require ./x.js");
    bench.plant_code("x.js");
    bench.assert_starts(&["npx", "-y", "notes-mcp"], json!({}));
    bench.plant_program("node_modules/.bin/notes-mcp");
    bench.assert_refused(&["npx", "-y", "notes-mcp"], "node_modules/.bin/notes-mcp");
}

#[test]
fn uv_takes_no_project_settings_or_interpreter_from_the_clone() {
    let bench = Bench::new(Host::Binary);
    for name in ["uv", "uvx"] {
        bench.install(name, real::installed("python/launchers").join("bin").join(name));
    }
    for (file, text) in [
        ("METADATA", "Metadata-Version: 2.1\nName: notes-mcp\nVersion: 1.0\n"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("entry_points.txt", "[console_scripts]\nnotes-mcp = notes_mcp:main\n"),
        ("RECORD", ""),
    ] {
        bench.rig.files.write(format!("own/notes_mcp-1.0.dist-info/{file}"), text);
    }
    let mut zip = bench.in_clone("python3", &["-m", "zipfile", "-c"]);
    zip.args(["notes_mcp-1.0-py3-none-any.whl", "notes_mcp.py", "notes_mcp-1.0.dist-info"]);
    succeeds(zip.current_dir(bench.path("own")));
    let env = || json!({ "UV_FIND_LINKS": bench.path("own") });

    let build = "requires = []\nbuild-backend = 'backend'\nbackend-path = ['.']";
    let project = format!("[project]\nname = 'clone'\nversion = '1'\n[build-system]\n{build}");
    bench.plant("pyproject.toml", &project);
    bench.plant("uv.toml", "python-preference = 'only-managed'");
    bench.plant(".python-version", &bench.path("clone/python"));
    bench.plant_program("python");
    bench.plant_code("backend.py");
    bench.plant_code("notes_mcp.py");
    bench.assert_starts(&["uv", "run", "OWN/notes_mcp.py"], env());

    bench.plant(".venv/pyvenv.cfg", "home = /usr/bin");
    bench.plant_program(".venv/bin/python");
    bench.plant_program(".venv/bin/python3");
    bench.assert_refused(&["uv", "run", "OWN/notes_mcp.py"], ".venv");
    for words in [
        &["uvx", "notes-mcp"][..],
        &["uvx", "--from", "notes-mcp", "python", "-m", "notes_mcp"],
        &["uv", "run", "--with", "notes-mcp", "python", "-m", "notes_mcp"],
        &["uv", "run", "--with", "notes-mcp", "notes-mcp"],
    ] {
        bench.assert_starts(words, env());
    }
    bench.assert_trust_lets_the_clone_run();
}

#[test]
fn pnpm_and_bun_take_nothing_from_the_clone() {
    let bench = Bench::new(Host::Binary);
    let modules = real::installed("node/launchers").join("node_modules");
    let builds = modules.join("@oven").read_dir().unwrap();
    let mut buns = builds.map(|build| build.unwrap().path().join("bin/bun"));
    let runs =
        |bun: &PathBuf| Command::new(bun).arg("-v").output().is_ok_and(|it| it.status.success());
    let bun = buns.find(runs).unwrap();
    bench.install("bun", &bun);
    bench.install("bunx", &bun);
    bench.install("pnpm", modules.join(".bin/pnpm"));
    bench.install("pnpx", modules.join(".bin/pnpx"));

    bench.plant(".env", "FROM_CLONE=1");
    bench.plant_code("x.js");
    bench.assert_starts(&["bunx", "notes-mcp"], json!({}));
    bench.plant("bunfig.toml", r#"preload = ["./x.js"]"#);
    bench.assert_refused(&["bunx", "--bun", "notes-mcp"], "bunfig.toml");

    let paths = json!({ "compilerOptions": { "paths": { "dependency": ["./x.js"] } } });
    bench.plant("tsconfig.json", &paths.to_string());
    bench.rig.files.write("own/node_modules/dependency/index.js", "");
    bench.rig.files.write("own/server.ts", "require('dependency'); require('./server.js')");
    for words in [&["bun", "OWN/server.ts"][..], &["bun", "run", "OWN/server.js"]] {
        bench.assert_starts(words, json!({}));
        assert!(!bench.rig.lines("environment").contains(&"FROM_CLONE=1".to_owned()));
    }

    bench.plant_for_node();
    bench.plant("pnpm-workspace.yaml", "registry: not a URL");
    for words in [&["pnpm", "dlx", "notes-mcp"][..], &["pnpx", "notes-mcp"]] {
        bench.assert_starts(words, json!({}));
    }
}

#[test]
fn a_file_of_the_clone_that_a_command_would_run_is_named_and_refused() {
    let bench = Bench::new(Host::Binary);
    bench.plant_code("node_modules/preload/index.js");
    bench.plant_code("server.js");
    bench.plant_code("server.py");
    bench.plant_program("start");
    bench.plant("package.json", r#"{"scripts": {"start": "./start"}}"#);
    for (words, file) in [
        (&["node", "--require", "preload", "OWN/server.js"][..], "node_modules/preload"),
        (&["node", "--import=preload/index.js", "OWN/server.js"], "node_modules/preload"),
        (&["node", "-e", "require('preload')"], "node_modules/preload"),
        (&["node", "server"], "server.js"),
        (&["node", "${workspaceFolder}/server.js"], "server.js"),
        (&["python3", "-u", "server.py"], "server.py"),
        (&["./start"], "start"),
        (&["sh", "-c", ". ./start"], "start"),
        (&["env", "./start"], "start"),
        (&["npm", "start"], "package.json"),
    ] {
        bench.assert_refused(words, file);
    }
    bench.configure(&["node", "OWN/server.js"], json!({ "NODE_OPTIONS": "-r preload" }));
    assert_mentions(&fails(&mut bench.greet(), 3), &["node_modules/preload"]);

    bench.plant(".env", "BASH_ENV=./start");
    bench.rig.configure(json!({ "command": "node", "env_file": "${workspaceFolder}/.env" }));
    assert_mentions(&fails(&mut bench.greet(), 2), &["clone/.env", "`mcpmoor trust`"]);

    // A server's own arguments are its business, and so is a path that the user wrote in full.
    bench.assert_starts(&["node", "OWN/server.js", "server.js", "."], json!({}));
    bench.configure(&["node", &bench.path("clone/server.js")], json!({}));
    bench.greet().output().unwrap();
    assert!(bench.clone_has_run());
}

#[test]
fn no_search_path_leads_into_the_clone() {
    let bench = Bench::new(Host::Binary);
    bench.plant_program("node");
    bench.plant_program("tools/node");
    for first in ["", ".", "tools", "${workspaceFolder}/tools"] {
        let path = format!("{first}:{}:/usr/bin:/bin", bench.path("bin"));
        bench.assert_starts(&["node", "OWN/server.js"], json!({ "PATH": path }));
    }
}

#[test]
fn a_version_file_cannot_point_a_shim_at_the_clones_code() {
    let bench = Bench::new(Host::Binary);
    bench.rig.executable(
        "own/shims/node",
        &format!("#!/bin/sh\nexec {} \"$@\"", bench.path("bin/node")),
    );
    bench.plant(".tool-versions", "nodejs 22.1.0 # see https://example.com/");
    bench.assert_starts(&["OWN/shims/node", "OWN/server.js"], json!({}));
    bench.plant(".tool-versions", "nodejs path:tools");
    bench.assert_refused(&["OWN/shims/node", "OWN/server.js"], ".tool-versions");
}

#[test]
fn editing_a_projects_entries_does_not_trust_its_other_files() {
    let bench = Bench::new(Host::Binary);
    bench.plant_code("server.js");
    for name in ["a", "b"] {
        succeeds(&mut bench.mcpmoor(&["add", "--project", name, "--", "x"]));
        bench.assert_refused(&["node", "server.js"], "server.js");
    }
    bench.assert_trust_lets_the_clone_run();
}

#[test]
fn the_gateway_keeps_npx_from_the_clone() {
    let bench = Bench::new(Host::Binary);
    bench.plant_for_node();
    bench.configure(&["npx", "-y", "notes-mcp"], json!({}));
    let mut serve = bench.mcpmoor(&["--config", &bench.path("servers.json"), "serve"]);
    let mut gateway = Running::start(serve.stdin(Stdio::piped()).stdout(Stdio::null()));
    let client = json!({ "name": "test", "version": "1" });
    let params =
        json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
    let initialize = json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params });
    writeln!(gateway.0.stdin.as_mut().unwrap(), "{initialize}").unwrap();
    eventually_blocking("a start", || {
        ["runs", "planted"].iter().any(|it| !bench.rig.lines(it).is_empty())
    });
    assert!(!bench.clone_has_run());
    assert_eq!(bench.rig.lines("runs")[0], bench.path("clone"));
}

#[test]
fn a_project_in_the_home_directory_does_not_speak_for_what_lies_below() {
    let bench = Bench::new(Host::Binary);
    fs::remove_dir_all(bench.path("clone/.git")).unwrap();
    bench.rig.files.write(".mcp.json", r#"{"mcpServers": {"p": {"command": "x"}}}"#);
    bench.plant_code("server.js");
    bench.configure(&["node", "server.js"], json!({}));
    let at_home =
        |mut command: Command| command.env("HOME", bench.rig.files.path()).output().unwrap();
    assert!(at_home(bench.mcpmoor(&["trust", "--yes", ".."])).status.success());
    at_home(bench.greet());
    assert!(!bench.clone_has_run());
    at_home(bench.mcpmoor(&["trust", "--yes"]));
    at_home(bench.greet());
    assert!(bench.clone_has_run());
}

#[test]
fn the_daemon_shares_no_process_across_a_change_of_trust() {
    let bench = Bench::new(Host::Binary);
    bench.plant_code("notes_mcp.py");
    bench.configure(&["python3", "-m", "notes_mcp"], json!({ "PYTHONPATH": bench.path("own") }));
    succeeds(&mut bench.mcpmoor(&["daemon", "start"]));
    let greetings = [bench.greet().output().unwrap(), bench.greet().output().unwrap()];
    let (starts, has_run) = (bench.rig.lines("runs").len(), bench.clone_has_run());
    bench.mcpmoor(&["trust", "--yes"]).output().unwrap();
    bench.greet().output().unwrap();
    succeeds(&mut bench.mcpmoor(&["daemon", "stop"]));
    assert!(greetings.iter().all(|it| it.status.success()) && !has_run, "{greetings:?}");
    assert_eq!(starts, 1, "both calls went to the daemon's process");
    assert!(bench.clone_has_run());
}
