//! A program that only links the library: no signal handler, no hook in `main`, no other binary.
//!
//! `library-host CONFIG STEP...` takes each step on a new thread, which ends with the step. Its
//! runtime runs only during a step. A failure is printed, and ends it with the binary's exit code.
//!
//! | Step | What it does |
//! |---|---|
//! | `call SERVER TOOL [JSON]` | Connects if need be, calls, and prints the text. |
//! | `try SERVER` | Connects, and carries on if that fails. |
//! | `close [SERVER]` | Closes one client, or all. |
//! | `fleet` | Starts every server, waits for them, and shuts them down. |
//! | `pause` | Prints `paused`, and waits for a line of input. |
//! | `await-loss SERVER` | Waits until the client no longer has the process that it has now. |
//! | `idle` | Prints `paused`, and runs the runtime for ever. |
//! | `drop-clients`, `drop-runtime`, `panic`, `exit` | Just that. |
//! | `adopt-orphans` | Inherits orphans, as a container's first process does (Linux). |

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::{env, io, panic, process, thread};

use mcpmoor::{Client, Config, Delivery, Fleet, Result};
use mcpmoor_testkit::eventually;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

struct Program {
    config: Config,
    clients: BTreeMap<String, Client>,
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("{error}\n{}", error.hint().unwrap_or_default());
    ExitCode::from(match error.delivery() {
        Delivery::Answered => 1,
        Delivery::NotSent => 3,
        Delivery::Unknown => 4,
    })
}

fn run() -> Result<()> {
    let mut args = env::args().skip(1);
    let config = Config::load(args.next().expect("a configuration file"))?;
    let mut runtime = Some(Builder::new_current_thread().enable_all().build().expect("a runtime"));
    let mut program = Program { config, clients: BTreeMap::new() };
    for step in args {
        let step: Vec<_> = step.splitn(4, ' ').collect();
        thread::scope(|scope| scope.spawn(|| program.take(&step, &mut runtime)).join())
            .unwrap_or_else(|cause| panic::resume_unwind(cause))?;
    }
    Ok(())
}

impl Program {
    fn take(&mut self, step: &[&str], runtime: &mut Option<Runtime>) -> Result<()> {
        match step {
            ["pause"] => {
                println!("paused");
                io::stdin().read_line(&mut String::new()).expect("readable input");
            }
            ["drop-clients"] => self.clients.clear(),
            ["drop-runtime"] => *runtime = None,
            ["panic"] => panic!("as asked"),
            ["exit"] => process::exit(0),
            #[cfg(target_os = "linux")]
            ["adopt-orphans"] => {
                rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
                    .expect("any process may adopt orphans")
            }
            _ => runtime.as_ref().expect("a runtime").block_on(self.take_async(step))?,
        }
        Ok(())
    }

    async fn take_async(&mut self, step: &[&str]) -> Result<()> {
        match step {
            ["call", server, tool, arguments @ ..] => {
                let arguments = arguments.first().unwrap_or(&"{}");
                let arguments: Value = serde_json::from_str(arguments).expect("JSON arguments");
                println!("{}", self.client(server).await?.call(tool, arguments).await?.text());
            }
            ["try", server] => drop(self.client(server).await),
            ["close", server] => self.client(server).await?.close().await,
            ["close"] => {
                while let Some((_, client)) = self.clients.pop_first() {
                    client.close().await;
                }
            }
            ["fleet"] => {
                let fleet = Fleet::start(self.config.clone());
                for client in fleet.clients() {
                    client.ready().await?;
                }
                fleet.shutdown().await;
            }
            ["await-loss", server] => {
                let client = self.client(server).await?;
                let first = client.status().pid;
                eventually("the loss to be noticed", || client.status().pid != first).await;
            }
            ["idle"] => {
                println!("paused");
                std::future::pending::<()>().await;
            }
            _ => panic!("unknown step {step:?}"),
        }
        Ok(())
    }

    async fn client(&mut self, server: &str) -> Result<&Client> {
        if !self.clients.contains_key(server) {
            let entry = self.config.get(server).expect("a configured server")?.clone();
            self.clients.insert(server.to_owned(), Client::connect(server, entry).await?);
        }
        Ok(&self.clients[server])
    }
}
