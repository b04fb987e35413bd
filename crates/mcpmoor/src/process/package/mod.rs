//! Servers that a launcher such as `npx` or `uvx` fetches: which package a command line names,
//! whether it is known malware, and whether the launcher can be skipped.

#[cfg(feature = "http")]
mod advisory;
#[cfg(feature = "http")]
mod caches;
#[cfg(feature = "http")]
mod malware;
pub(super) mod npm_config;
pub(super) mod npx;
#[cfg(feature = "http")]
mod osv;
mod range;
mod spec;

use std::path::Path;

pub(super) use self::spec::{Package, Registry};
use super::Spawn;
use super::invocation::{self, Invocation, PackageLauncher};
use crate::config::Launch;
use crate::error::Result;

/// Whether a start may have to wait for the malware look-up.
pub(crate) fn needs_malware_check(launch: &Launch) -> bool {
    let invocations = || invocation::find(Path::new(&launch.command), &launch.args);
    launch.malware_check && packages(&invocations()).next().is_some()
}

/// Fails if a launcher would fetch known malware.
pub(super) async fn check_malware(invocations: &[Invocation], spawn: Spawn<'_>) -> Result<()> {
    if !spawn.launch.malware_check {
        return Ok(());
    }
    let packages: Vec<_> = packages(invocations).collect();
    #[cfg(feature = "http")]
    futures_util::future::try_join_all(
        packages.iter().map(|(launcher, package)| malware::check(*launcher, package, spawn)),
    )
    .await?;
    #[cfg(not(feature = "http"))]
    for (_, package) in &packages {
        tracing::warn!("`{package}` is not checked for malware: the `http` feature is off");
    }
    Ok(())
}

fn packages(invocations: &[Invocation]) -> impl Iterator<Item = (PackageLauncher, Package)> {
    invocations.iter().filter_map(|it| it.launcher.as_ref()).flat_map(|args| {
        let registry = match args.launcher {
            PackageLauncher::Npx
            | PackageLauncher::Bunx
            | PackageLauncher::PnpmDlx
            | PackageLauncher::YarnDlx
            | PackageLauncher::Deno => Registry::Npm,
            PackageLauncher::Uvx | PackageLauncher::UvRun | PackageLauncher::PipxRun => {
                Registry::PyPi
            }
        };
        args.specs.iter().filter_map(move |it| Some((args.launcher, Package::parse(registry, it)?)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetched(line: &str) -> Option<String> {
        let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
        let found = invocation::find(Path::new(&words[0]), &words[1..]);
        found.iter().find(|it| it.launcher.is_some())?;
        Some(packages(&found).map(|(_, it)| it.to_string()).collect::<Vec<_>>().join(" "))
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
            ("uv run --with a>1,<2,b server.py", "a b"),
            ("deno run -A npm:@a/b@1.0.0/main.js", "@a/b@1.0.0"),
            ("env -u A B=c timeout 5 npx pkg", "pkg"),
            ("op run -- npx pkg", "pkg"),
            ("uv --directory /d tool run pkg", "pkg"),
            ("pipx run --python python3 --spec pkg==3 program", "pkg@3"),
        ] {
            assert_eq!(fetched(line).as_deref(), Some(expected), "{line}");
        }
    }

    #[test]
    fn other_commands_are_no_launchers() {
        for line in
            ["node npx", "pnpm run dlx", "docker run image npx pkg", "pipx", "cmd /c", "bun x.ts"]
        {
            assert_eq!(fetched(line), None, "{line}");
        }
    }
}
