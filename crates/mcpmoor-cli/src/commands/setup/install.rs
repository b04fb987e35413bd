//! `mcpmoor install`

use std::env;
use std::path::{Path, PathBuf};

use console::style;
use mcpmoor::{Config, Dialect};
use mcpmoor_setup::{Action, ConfigFile, Installation, Launcher};
use serde::Serialize;

use super::{ChangeReport, format_changes, short};
use crate::blocking::blocking;
use crate::commands::serve;
use crate::context::{Context, current_exe};
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, Stream};

/// They decide where our files are, and a desktop application does not have the shell's.
const DIRECTORY_VARIABLES: [&str; 4] =
    ["MCPMOOR_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(value_name = "HOST", help = format!("One of {}", hosts()))]
    host: String,

    /// Show the change, and make none
    #[arg(long)]
    dry_run: bool,

    /// Take the gateway out again, and give the host its servers back
    #[arg(long, conflicts_with_all = ["keep", "serve"])]
    undo: bool,

    /// Leave the host's own entries in place, even those that the gateway has
    #[arg(long)]
    keep: bool,

    /// The host's file, if it is not in the usual place
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,

    /// Further arguments for `mcpmoor serve`
    #[arg(last = true, value_name = "ARGUMENT")]
    serve: Vec<String>,
}

#[derive(Serialize)]
struct InstallReport<'a> {
    #[serde(flatten)]
    report: ChangeReport<'a>,
    backup: Option<String>,
    not_inherited: &'a [String],
    not_forwarded: &'a [String],
}

fn hosts() -> String {
    Dialect::hosts().map(Dialect::as_str).collect::<Vec<_>>().join(", ")
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let host =
        args.host.parse().ok().filter(|host| *host != Dialect::Mcpmoor).ok_or_else(|| {
            Failure::usage(format!("`{}` is not a known host", args.host))
                .with_hint(format!("name one of {}", hosts()))
        })?;
    let file = match &args.file {
        Some(path) => ConfigFile::new(path).in_dialect(host),
        None => ConfigFile::of_host(host)?,
    };
    let (path, file) = (file.path().to_owned(), file.dry_run(args.dry_run));
    let is_new_host =
        path.parent().is_some_and(|parent| !parent.as_os_str().is_empty() && !parent.exists());
    let installation = if args.undo {
        blocking(move || file.uninstall()).await?
    } else {
        let is_host_file = |own: &PathBuf| same_file::is_same_file(own, &path).unwrap_or(false);
        if context.named_files().iter().any(is_host_file) {
            return Err(Failure::usage(
                "the gateway cannot take its servers from the file that starts it",
            )
            .with_hint("run `mcpmoor import`, and then install without `--config`"));
        }
        let chosen = serve::servers_on_stdio(&args.serve)?;
        let (launcher, servers) = (launcher(&args, context)?, served(&chosen, context).await?);
        if servers.names().len() == 0 {
            output::warn(
                "the gateway has no servers yet; `mcpmoor import` and `mcpmoor add` give it some",
            );
        }
        blocking(move || file.install(&launcher, &servers)).await?
    };

    if context.json() {
        let Installation { changes, backup, not_inherited, not_forwarded, .. } = &installation;
        let backup = backup.as_deref().map(|backup| backup.display().to_string());
        let report = ChangeReport::new(&path, changes);
        output::print_json(&InstallReport { report, backup, not_inherited, not_forwarded }).await?;
    } else {
        output::print(describe(&installation, host, &path, &args)).await?;
    }
    if is_new_host && !args.undo {
        output::warn(&format!(
            "{host} has no settings here yet; if it keeps them elsewhere, give `--file`"
        ));
    }
    if !args.undo && installation.changes.iter().any(|change| change.action == Action::Removed) {
        output::warn(&format!(
            "tools are named SERVER__TOOL behind the gateway, so rules in {host} that allow or deny one by its old name no longer match"
        ));
    }
    warn_of_variables(&installation, host);
    if is_changed(&installation) && !args.dry_run && !context.json() {
        let undo = format!("; `mcpmoor install {} --undo` takes this back", host.as_str());
        output::hint(&format!("restart {host}{}", if args.undo { "" } else { &undo }));
    }
    Ok(Exit::Success)
}

/// What the gateway will serve wherever the host starts it, so no project's servers.
async fn served(chosen: &[String], context: &Context) -> Result<Config> {
    let mut servers = match context.named_files() {
        [] => blocking(Config::load_default).await?,
        _ => context.config().await?,
    };
    let is_named = |name: &str| chosen.iter().any(|word| word == name);
    if servers.names().any(is_named) {
        servers.retain(is_named);
    }
    Ok(servers)
}

fn launcher(args: &Args, context: &Context) -> Result<Launcher> {
    let mut words = vec!["serve".to_owned()];
    for file in context.named_files() {
        if !file.is_file() || file.starts_with("/dev") {
            return Err(Failure::usage(format!(
                "{} is not a file that a host could read later",
                file.display()
            )));
        }
        words.extend(["--config".to_owned(), absolute(file)?]);
    }
    if let Some(dialect) = context.dialect() {
        words.extend(["--dialect", dialect.as_str()].map(str::to_owned));
    }
    words.extend(args.serve.iter().cloned());
    let mut launcher = Launcher::new(absolute(&program()?)?, words).keep_servers(args.keep);
    let places = DIRECTORY_VARIABLES
        .iter()
        .filter_map(|name| Some((*name, env::var_os(name).filter(|it| !it.is_empty())?)));
    for (name, value) in places {
        launcher = launcher.env(name, absolute(Path::new(&value))?);
        if name == "MCPMOOR_HOME" {
            break;
        }
    }
    Ok(launcher)
}

/// This program, by its name on the search path if it has one: that link outlives an upgrade.
fn program() -> Result<PathBuf> {
    let real = current_exe()?;
    let name = format!("mcpmoor{}", env::consts::EXE_SUFFIX);
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates =
        env::split_paths(&path).filter(|it| it.is_absolute()).map(|it| it.join(&name));
    Ok(candidates.find(|it| same_file::is_same_file(it, &real).unwrap_or(false)).unwrap_or(real))
}

fn absolute(path: &Path) -> Result<String> {
    let text =
        std::path::absolute(path).ok().and_then(|path| path.into_os_string().into_string().ok());
    text.ok_or_else(|| {
        Failure::usage(format!("{} cannot be written into a host's file as UTF-8", path.display()))
    })
}

fn is_changed(installation: &Installation) -> bool {
    installation.changes.iter().any(|it| !matches!(it.action, Action::Unchanged | Action::Skipped))
}

fn describe(installation: &Installation, host: Dialect, path: &Path, args: &Args) -> String {
    let clean = |path: &Path| Stream::Stdout.clean(&short(path)).into_owned();
    let sign = |action| match action {
        Action::Added => "+",
        Action::Removed => "-",
        Action::Replaced => "~",
        _ => "=",
    };
    let heading = style(format!("{host}, {}", clean(path))).bold();
    let outcome = match (&installation.backup, is_changed(installation)) {
        (_, false) if args.undo => "the gateway is not installed; nothing was changed",
        (_, false) => "the gateway is installed already; nothing was changed",
        _ if args.dry_run => "this is a dry run; nothing was changed",
        (Some(backup), _) if args.undo => {
            &format!("the file's later changes were kept, and so is {}", clean(backup))
        }
        (None, _) if args.undo => "the gateway is taken out",
        (Some(backup), _) => &format!("installed; the file as it was is in {}", clean(backup)),
        (None, _) => "installed",
    };
    format!("{heading}\n{}\n{outcome}\n", format_changes(&installation.changes, sign))
}

fn warn_of_variables(
    Installation { not_inherited, not_forwarded, .. }: &Installation,
    host: Dialect,
) {
    if !not_inherited.is_empty() {
        output::warn(&format!(
            "behind the gateway, a local server does not inherit {}; if it needs one, name it in its `env_pass`",
            not_inherited.join(", ")
        ));
    }
    if !not_forwarded.is_empty() {
        output::warn(&format!(
            "{host} will not hand {} to the gateway; put the values in a file, and name it in the server's `env_file`",
            not_forwarded.join(", ")
        ));
    }
}
