//! Runs a [`Script`] on stdio, or on a loopback port.

use std::error::Error;
use std::net::{Ipv4Addr, TcpListener};
use std::process::ExitCode;
use std::{env, fs, future};

use mcpmoor_testkit::{Script, serve_http, serve_stdio};

const USAGE: &str = "usage: scripted-server [JSON | FILE] [--http PORT]";

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("scripted-server: {error}\n{USAGE}");
            ExitCode::from(2)
        },
        ExitCode::from,
    )
}

fn run() -> Result<u8, Box<dyn Error>> {
    let mut script = Script::new();
    let mut port = None;
    let mut args = env::args().skip(1);
    while let Some(arg) = args.next() {
        if arg == "--http" {
            port = Some(args.next().ok_or("--http needs a port")?.parse::<u16>()?);
        } else if arg.starts_with('{') {
            script = serde_json::from_str(&arg)?;
        } else {
            let json = fs::read(&arg).map_err(|error| format!("cannot read {arg}: {error}"))?;
            script = serde_json::from_slice(&json)?;
        }
    }
    let Some(port) = port else { return Ok(serve_stdio(script)?) };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    println!("listening on {}", listener.local_addr()?);
    Ok(serve_http(script, listener, future::pending::<()>())?)
}
