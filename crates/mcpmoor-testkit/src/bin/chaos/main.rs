//! Real servers under SIGKILL and SIGSTOP while they are being called. Start it with
//! `scripts/chaos [SEED]`. Linux only.

#[cfg(target_os = "linux")]
mod faults;
#[cfg(target_os = "linux")]
mod load;
#[cfg(target_os = "linux")]
mod run;
mod server;

use std::process::ExitCode;
use std::time::Duration;

const SERVERS: usize = 20;
const CALLERS: u64 = 64;
const FAULTS: usize = 1000;

/// Each entry's `timeout`. Everything else has its default.
const TIMEOUT: Duration = Duration::from_secs(2);

fn main() -> ExitCode {
    match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [serve, record] if serve == "serve" => {
            server::serve(record.as_ref()).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
        }
        #[cfg(target_os = "linux")]
        seed @ ([] | [_]) => {
            run::run(seed.first().map_or(1, |seed| seed.parse().expect("a number as the seed")))
        }
        _ => {
            eprintln!("usage: chaos [SEED], on Linux");
            ExitCode::from(2)
        }
    }
}
