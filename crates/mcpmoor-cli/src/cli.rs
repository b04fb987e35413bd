//! Reads the command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, iter};

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches, Parser, value_parser};
use mcpmoor::Dialect;

use crate::commands::Command;
use crate::failure::{Exit, Failure};

const AFTER_HELP: &str = "\
SERVER is a configured name, an http(s) URL, or 'stdio:COMMAND LINE'.

Examples:
  mcpmoor demo
  mcpmoor tools 'stdio:uvx mcp-server-time'
  mcpmoor call 'stdio:uvx mcp-server-time' get_current_time timezone=UTC

Exit codes:
  0  success
  1  the server answered with an error, or a check found a fault
  2  wrong usage or configuration
  3  not sent: repeating is safe
  4  outcome unknown: the call may have run
  5  login or approval needed";

/// List and call the tools of MCP servers
#[derive(Debug, Parser)]
#[command(name = "mcpmoor", bin_name = "mcpmoor", version, after_help = AFTER_HELP)]
#[command(max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug)]
pub struct Invocation {
    pub command: Command,
    pub globals: Globals,
}

/// The flags that may stand before or after the command.
#[derive(Debug, Default)]
pub struct Globals {
    pub configs: Vec<PathBuf>,
    pub dialect: Option<Dialect>,
    pub json: bool,
    pub verbosity: u8,
}

impl Globals {
    /// Gives each level its own copy of the flags. With clap's `global`, a `--config` after the
    /// command would silently discard the ones before it.
    fn add_to(command: clap::Command, is_wanted: &impl Fn(&str) -> bool) -> clap::Command {
        let flag = |name| Arg::new(name).long(name).help_heading("Global options");
        let below = |it: clap::Command| {
            if is_wanted(it.get_name()) { Self::add_to(it, is_wanted) } else { it }
        };
        command.mut_subcommands(below).args([
            flag("config")
                .value_name("FILE")
                .value_parser(value_parser!(PathBuf))
                .action(ArgAction::Append)
                .help("Read servers from this file and no other; may be repeated"),
            flag("dialect")
                .value_name("HOST")
                .value_parser(dialect)
                .overrides_with("dialect")
                .help("Read the named files as this host's, whatever their paths say"),
            flag("json")
                .action(ArgAction::SetTrue)
                .overrides_with("json")
                .help("Print one JSON document, also on failure"),
            flag("verbose")
                .short('v')
                .action(ArgAction::Count)
                .help("Say on stderr what is happening; twice for more"),
        ])
    }

    fn gather(matches: &ArgMatches) -> Self {
        let mut globals = Self::default();
        for level in iter::successors(Some(matches), |level| Some(level.subcommand()?.1)) {
            globals.configs.extend(level.get_many("config").into_iter().flatten().cloned());
            globals.dialect = level.get_one("dialect").copied().or(globals.dialect);
            globals.json |= level.get_flag("json");
            globals.verbosity = globals.verbosity.saturating_add(level.get_count("verbose"));
        }
        globals
    }
}

fn dialect(name: &str) -> Result<Dialect, String> {
    name.parse().map_err(|error: mcpmoor::Error| error.hint().unwrap_or_default().to_owned())
}

/// Every command and flag.
pub fn definition() -> clap::Command {
    Globals::add_to(Cli::command(), &|_| true)
}

/// An `Err` means that help, the version or a usage error has been printed.
pub fn parse() -> Result<Invocation, Exit> {
    read(env::args_os()).map_err(|error| report(&error))
}

/// The first word is the program's name.
pub fn read(words: impl Iterator<Item: Into<OsString>>) -> Result<Invocation, clap::Error> {
    let words: Vec<OsString> = words.map(Into::into).collect();
    // Copying the flags to commands that are not named would take longer than all the parsing.
    let definition = Globals::add_to(Cli::command(), &|name| words.iter().any(|word| word == name));
    let matches = definition.try_get_matches_from(words)?;
    let Cli { command } = Cli::from_arg_matches(&matches)?;
    Ok(Invocation { command, globals: Globals::gather(&matches) })
}

fn report(error: &clap::Error) -> Exit {
    if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) {
        let _ = error.print();
        return Exit::Success;
    }
    // Parsing failed, so the flag has to be looked for by hand.
    if !env::args_os().skip(1).take_while(|word| word != "--").any(|word| word == "--json") {
        let _ = error.print();
        return Exit::Usage;
    }
    misuse(error).report(true)
}

/// What is wrong with a command line, in one line.
pub fn misuse(error: &clap::Error) -> Failure {
    let text = error.render().to_string();
    let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    // This list has the hidden commands too.
    let cause = cause.split("[subcommands:").next().unwrap_or_default();
    let tip = text.lines().find_map(|line| line.trim().strip_prefix("tip: "));
    Failure::usage(crate::output::one_line(cause)).with_hint(tip.unwrap_or("see `mcpmoor --help`"))
}
