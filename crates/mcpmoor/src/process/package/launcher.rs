//! Finds the packages that a launcher's command line would fetch. Each launcher has its own options,
//! and the value of one must never be mistaken for the package, nor a server's argument either.

use super::spec::{Package, Registry};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Launcher {
    Npx,
    Bunx,
    PnpmDlx,
    Uvx,
    PipxRun,
}

/// A program, the subcommand that makes it a launcher, and which launcher that is.
const SPELLINGS: &[(&str, &[&str], Launcher)] = &[
    ("npx", &[], Launcher::Npx),
    ("npm", &["exec"], Launcher::Npx),
    ("npm", &["x"], Launcher::Npx),
    ("bunx", &[], Launcher::Bunx),
    ("bun", &["x"], Launcher::Bunx),
    ("pnpx", &[], Launcher::PnpmDlx),
    ("pnpm", &["dlx"], Launcher::PnpmDlx),
    ("uvx", &[], Launcher::Uvx),
    ("uv", &["tool", "run"], Launcher::Uvx),
    ("pipx", &["run"], Launcher::PipxRun),
];

/// A launcher's options that take a value, each list separated by spaces.
struct Grammar {
    registry: Registry,
    /// These name the package, and the first operand is then only a program inside it.
    instead: &'static str,
    /// These name more packages.
    besides: &'static str,
    other: &'static str,
}

impl Launcher {
    fn grammar(self) -> Grammar {
        let (registry, instead, besides, other) = match self {
            Self::Npx => (
                Registry::Npm,
                "-p --package",
                "",
                "-c --call -w --workspace -C --prefix --cache --registry --userconfig \
                 --globalconfig --loglevel --shell --script-shell --node-options --before --tag \
                 --scope --proxy --https-proxy --noproxy --cafile --omit --include --logs-dir \
                 --fetch-retries --fetch-timeout --min-release-age --allow-scripts --otp",
            ),
            Self::Bunx => (Registry::Npm, "-p --package", "", "--cwd --registry"),
            Self::PnpmDlx => (
                Registry::Npm,
                "--package",
                "",
                "-C --dir --allow-build --reporter --registry --loglevel --store-dir",
            ),
            Self::Uvx => (
                Registry::PyPi,
                "--from",
                "-w --with",
                "-p --python --python-platform --python-preference --with-editable \
                 --with-requirements -c --constraint --constraints -b --build-constraint \
                 --build-constraints --override --overrides --env-file --index --default-index -i \
                 --index-url --extra-index-url -f --find-links --index-strategy --keyring-provider \
                 -P --upgrade-package --resolution --prerelease --fork-strategy --exclude-newer \
                 --exclude-newer-package --reinstall-package --refresh-package --link-mode -C \
                 --config-setting --config-settings --config-settings-package --torch-backend \
                 --no-build-isolation-package --no-build-package --no-binary-package --cache-dir \
                 --no-sources-package --color --allow-insecure-host --trusted-host --directory \
                 --project --config-file",
            ),
            Self::PipxRun => {
                (Registry::PyPi, "--spec", "--with", "--python -i --index-url --pip-args --backend")
            }
        };
        Grammar { registry, instead, besides, other }
    }
}

/// `None` if the command is no launcher.
pub(super) fn parse(command: &str, args: &[String]) -> Option<(Launcher, Vec<Package>)> {
    let program = program_name(command);
    if program == "cmd" {
        // `cmd /c npx …` is how most READMEs spell it for Windows.
        let run = args.iter().position(|arg| arg.eq_ignore_ascii_case("/c"))?;
        let words = args[run + 1..].iter().flat_map(|arg| arg.split_whitespace());
        let words: Vec<_> = words.map(str::to_owned).collect();
        let (command, args) = words.split_first()?;
        return launched(&program_name(command), args);
    }
    launched(&program, args)
}

fn launched(program: &str, args: &[String]) -> Option<(Launcher, Vec<Package>)> {
    let mut spellings = SPELLINGS.iter().filter(|(name, ..)| *name == program);
    spellings.find_map(|&(_, subcommand, launcher)| {
        Some((launcher, packages(&launcher.grammar(), subcommand, args)?))
    })
}

/// Without its directory, or the extension that it has on Windows.
pub(super) fn program_name(command: &str) -> String {
    let file = command.rsplit(['/', '\\']).next().unwrap_or_default().to_ascii_lowercase();
    let bare = [".exe", ".cmd", ".bat"].iter().find_map(|extension| file.strip_suffix(extension));
    bare.unwrap_or(&file).to_owned()
}

fn packages(grammar: &Grammar, mut subcommand: &[&str], args: &[String]) -> Option<Vec<Package>> {
    let among = |options: &str, option: &str| options.split(' ').any(|it| it == option);
    let (mut specs, mut named) = (Vec::new(), false);
    let mut args = args.iter().map(String::as_str);
    while let Some(arg) = args.next() {
        if !arg.starts_with('-') {
            match subcommand.split_first() {
                Some((word, rest)) if *word == arg => subcommand = rest,
                Some(_) => return None,
                None => {
                    specs.extend((!named).then_some(arg));
                    break;
                }
            }
            continue;
        }
        let (option, joined) = arg.split_once('=').map_or((arg, None), |(a, b)| (a, Some(b)));
        let mut value = || joined.or_else(|| args.next());
        if among(grammar.instead, option) {
            named = true;
            specs.extend(value());
        } else if among(grammar.besides, option) {
            specs.extend(value().into_iter().flat_map(comma_separated));
        } else if among(grammar.other, option) {
            value();
        }
    }
    let packages = specs.into_iter().filter_map(|spec| Package::parse(grammar.registry, spec));
    subcommand.is_empty().then(|| packages.collect())
}

/// The requirements in `a[x,y],b`.
fn comma_separated(list: &str) -> impl Iterator<Item = &str> {
    let mut in_extras = false;
    list.split(move |c| {
        in_extras = (in_extras || c == '[') && c != ']';
        c == ',' && !in_extras
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetched(line: &str) -> Option<String> {
        let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
        let (_, packages) = parse(&words[0], &words[1..])?;
        Some(packages.iter().map(Package::to_string).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn each_launcher_is_read_by_its_own_options() {
        for (line, expected) in [
            ("npx -y @a/b@1.0.0 -p 8080 dir", "@a/b@1.0.0"),
            ("/opt/node/bin/npx --registry http://r --yes -- pkg", "pkg"),
            ("npx -p one --package=two@2.0.0 program", "one two@2.0.0"),
            (r"C:\node\NPX.CMD -y pkg", "pkg"),
            ("cmd /d /C npx -y pkg", "pkg"),
            ("npm exec --yes -- pkg", "pkg"),
            ("npx ./local", ""),
            ("bunx --bun pkg@1.0.0", "pkg@1.0.0"),
            ("bun x pkg", "pkg"),
            ("pnpm --package=pkg dlx program", "pkg"),
            ("pnpm dlx -c pkg", "pkg"),
            ("uvx -p 3.12 pkg@1.2 --from x", "pkg@1.2"),
            ("uvx --from pkg==1.2 --with a[x,y],b program", "pkg@1.2 a b"),
            ("uvx --from git+https://h/r program", ""),
            ("uv --directory /d tool run pkg", "pkg"),
            ("pipx run --python python3 --spec pkg==3 program", "pkg@3"),
        ] {
            assert_eq!(fetched(line).as_deref(), Some(expected), "{line}");
        }
    }

    #[test]
    fn other_commands_are_no_launchers() {
        for line in ["node npx", "pnpm run dlx", "uv run server.py", "pipx", "cmd /c", "bun x.ts"] {
            assert_eq!(fetched(line), None, "{line}");
        }
    }
}
