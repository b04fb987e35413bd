//! Reads a package launcher's command line. Each launcher has its own options, and the value of one
//! must never be mistaken for the package, nor a server's argument either.

use super::in_list;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::process) enum PackageLauncher {
    Npx,
    Bunx,
    PnpmDlx,
    YarnDlx,
    Deno,
    Uvx,
    UvRun,
    PipxRun,
}

/// What a launcher's own arguments say.
#[derive(Debug, Clone)]
pub(in crate::process) struct LauncherArgs {
    pub(in crate::process) launcher: PackageLauncher,
    /// What it fetches, as written.
    pub(in crate::process) specs: Vec<String>,
    /// The index of the first argument after the subcommand.
    pub(in crate::process) options: usize,
    /// The index of the argument that names the package or program to run.
    pub(in crate::process) operand: Option<usize>,
}

/// A program, the subcommand that makes it a launcher, and which launcher that is.
const LAUNCHERS: &[(&str, &[&str], PackageLauncher)] = &[
    ("npx", &[], PackageLauncher::Npx),
    ("npm", &["exec"], PackageLauncher::Npx),
    ("npm", &["x"], PackageLauncher::Npx),
    ("bunx", &[], PackageLauncher::Bunx),
    ("bun", &["x"], PackageLauncher::Bunx),
    ("pnpx", &[], PackageLauncher::PnpmDlx),
    ("pnpm", &["dlx"], PackageLauncher::PnpmDlx),
    ("yarn", &["dlx"], PackageLauncher::YarnDlx),
    ("deno", &["run"], PackageLauncher::Deno),
    ("deno", &["x"], PackageLauncher::Deno),
    ("uvx", &[], PackageLauncher::Uvx),
    ("uv", &["tool", "run"], PackageLauncher::Uvx),
    ("uv", &["run"], PackageLauncher::UvRun),
    ("pipx", &["run"], PackageLauncher::PipxRun),
];

/// A launcher's options that take a value, each list separated by spaces.
struct ValueOptions {
    /// These name the package, and the first operand is then only a program inside it.
    package: &'static str,
    /// These name more packages.
    extra_packages: &'static str,
    other: &'static str,
}

impl PackageLauncher {
    /// The package that the operand names, if it names one.
    fn spec_in(self, operand: &str) -> Option<&str> {
        match self {
            Self::UvRun => None,
            Self::Deno => {
                // A path inside the package may follow, as in `npm:@scope/name@1/main.js`.
                let spec = operand.strip_prefix("npm:")?.trim_start_matches('/');
                let end = spec.match_indices('/').nth(spec.starts_with('@').into());
                Some(end.map_or(spec, |(end, _)| &spec[..end]))
            }
            Self::Npx | Self::Bunx | Self::PnpmDlx | Self::YarnDlx | Self::Uvx | Self::PipxRun => {
                Some(operand)
            }
        }
    }

    fn value_options(self) -> ValueOptions {
        let (package, extra_packages, other) = match self {
            Self::Npx => (
                "-p --package",
                "",
                "-c --call -w --workspace -C --prefix --cache --registry --userconfig \
                 --globalconfig --loglevel --shell --script-shell --node-options --before --tag \
                 --scope --proxy --https-proxy --noproxy --cafile --omit --include --logs-dir \
                 --fetch-retries --fetch-timeout --min-release-age --allow-scripts --otp",
            ),
            Self::Bunx => ("-p --package", "", "--cwd --registry"),
            Self::PnpmDlx => (
                "--package",
                "",
                "-C --dir --allow-build --reporter --registry --loglevel --store-dir",
            ),
            Self::YarnDlx => ("-p --package", "", "--cwd"),
            Self::Deno => {
                ("", "", "-c --config --import-map --lock --cert --location --seed --preload")
            }
            Self::Uvx | Self::UvRun => (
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
                 --project --config-file --extra --no-extra --group --no-group --only-group --package",
            ),
            Self::PipxRun => ("--spec", "--with", "--python -i --index-url --pip-args --backend"),
        };
        ValueOptions { package, extra_packages, other }
    }
}

/// `None` if the program, with these arguments, is no launcher.
pub(super) fn parse(program: &str, args: &[&str]) -> Option<LauncherArgs> {
    let mut launchers = LAUNCHERS.iter().filter(|(name, ..)| *name == program);
    launchers.find_map(|&(_, subcommand, launcher)| read(launcher, subcommand, args))
}

fn read(launcher: PackageLauncher, mut subcommand: &[&str], args: &[&str]) -> Option<LauncherArgs> {
    let value_options = launcher.value_options();
    let (mut specs, mut named, mut options, mut operand) = (Vec::new(), false, 0, None);
    let mut args = args.iter().copied().enumerate();
    while let Some((index, arg)) = args.next() {
        if !arg.starts_with('-') {
            match subcommand.split_first() {
                Some((word, rest)) if *word == arg => (subcommand, options) = (rest, index + 1),
                Some(_) => return None,
                None => {
                    operand = Some(index);
                    specs.extend(launcher.spec_in(arg).filter(|_| !named));
                    break;
                }
            }
            continue;
        }
        let (option, joined) = arg.split_once('=').map_or((arg, None), |(a, b)| (a, Some(b)));
        let mut value = || joined.or_else(|| Some(args.next()?.1));
        if in_list(value_options.package, option) {
            named = true;
            specs.extend(value());
        } else if in_list(value_options.extra_packages, option) {
            specs.extend(value().into_iter().flat_map(comma_separated));
        } else if in_list(value_options.other, option) {
            value();
        }
    }
    let specs = specs.into_iter().map(str::to_owned).collect();
    subcommand.is_empty().then_some(LauncherArgs { launcher, specs, options, operand })
}

/// The requirements in `a[x,y],b>1,<2`.
fn comma_separated(list: &str) -> Vec<&str> {
    let (mut requirements, mut start, mut in_extras) = (Vec::new(), 0, false);
    for (at, char) in list.char_indices() {
        in_extras = (in_extras || char == '[') && char != ']';
        let continues = || list[at + 1..].trim_start().starts_with(['<', '>', '=', '!', '~']);
        if char == ',' && !in_extras && !continues() {
            requirements.push(&list[start..at]);
            start = at + 1;
        }
    }
    requirements.push(&list[start..]);
    requirements
}
