//! One module for each command. To add one, give it an `Args` and a `run`, and list it here.

mod call;
mod completions;
mod daemon;
mod demo;
mod doctor;
mod listing;
mod lock;
mod login;
mod logout;
mod logs;
mod man;
mod prompt;
mod prompts;
mod read;
mod resources;
mod restart;
mod search;
mod serve;
mod setup;
mod status;
mod tools;

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::signals::Signals;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List tools, with their signatures
    Tools(tools::Args),
    /// Find the tools for a task
    Search(search::Args),
    /// Call a tool and print its result
    Call(call::Args),
    /// List resources and resource templates
    Resources(listing::Args),
    /// Print a resource
    Read(read::Args),
    /// List prompts, with their arguments
    Prompts(listing::Args),
    /// Fill in a prompt and print its messages
    Prompt(prompt::Args),
    /// Offer the servers as one MCP server, on stdio or HTTP
    Serve(serve::Args),
    /// Pin the tools as they are, so that changed or new ones are withheld
    Lock(lock::Args),
    /// Log in to a remote server
    Login(login::Args),
    /// Delete a login, and have its tokens revoked
    Logout(logout::Args),
    /// Start, stop or ask after the daemon that keeps servers running
    #[command(subcommand)]
    Daemon(daemon::Action),
    /// Show each server's state, clients, calls and memory
    Status(status::Args),
    /// Restart a server that runs in the daemon
    Restart(restart::Args),
    /// Print what a local server has written to stderr
    Logs(logs::Args),
    /// Try each stage of connecting, and say what to fix
    Doctor(doctor::Args),
    /// Copy the servers of Claude, Cursor, VS Code, Codex and other hosts
    Import(setup::import::Args),
    /// Add a server by its command, its URL or the JSON from its README
    Add(setup::add::Args),
    /// Remove a server
    Remove(setup::remove::Args),
    /// Point a host at the gateway
    Install(setup::install::Args),
    /// Show what this project's servers run, and allow it
    Trust(setup::trust::Args),
    /// Show the configuration
    #[command(subcommand)]
    Config(setup::show::Command),
    /// Watch a built-in sample server be called, killed and recovered
    Demo,
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
    /// Print the manual page, as roff
    Man,
    /// The server that `demo` starts
    #[command(hide = true)]
    SampleServer,
}

impl Command {
    pub async fn run(self, context: &Context, signals: &mut Signals) -> Result<Exit> {
        if let Self::Serve(args) = self {
            return serve::run(args, context, signals).await;
        }
        if let Self::Daemon(action) = self {
            return daemon::run(action, context, signals).await;
        }
        // Dropping the command cancels whatever it has in flight.
        tokio::select! {
            outcome = self.run_once(context) => outcome,
            signal = signals.next() => Err(Failure::interrupted(signal, context.awaited_server())),
        }
    }

    async fn run_once(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Status(args) => status::run(args, context).await,
            Self::Restart(args) => restart::run(args, context).await,
            Self::Serve(_) | Self::Daemon(_) => {
                unreachable!("they have their own way with signals")
            }
            Self::Tools(args) => tools::run(args, context).await,
            Self::Search(args) => search::run(args, context).await,
            Self::Call(args) => call::run(args, context).await,
            Self::Resources(args) => resources::run(args, context).await,
            Self::Read(args) => read::run(args, context).await,
            Self::Prompts(args) => prompts::run(args, context).await,
            Self::Prompt(args) => prompt::run(args, context).await,
            Self::Lock(args) => lock::run(args, context).await,
            Self::Login(args) => login::run(args, context).await,
            Self::Logout(args) => logout::run(args, context).await,
            Self::Logs(args) => logs::run(args, context).await,
            Self::Doctor(args) => doctor::run(args, context).await,
            Self::Import(args) => setup::import::run(args, context).await,
            Self::Add(args) => setup::add::run(args, context).await,
            Self::Remove(args) => setup::remove::run(args, context).await,
            Self::Install(args) => setup::install::run(args, context).await,
            Self::Trust(args) => setup::trust::run(args, context).await,
            Self::Config(command) => setup::show::run(command, context).await,
            Self::Demo => demo::run(context).await,
            Self::Completions(args) => completions::run(args, context).await,
            Self::Man => man::run(context).await,
            Self::SampleServer => demo::sample::serve().await,
        }
    }
}
