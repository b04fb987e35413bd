//! The gateway over stdio, beside a Node.js script that only parses and reprints each line.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::{ChildStdin, ChildStdout};

use mcpmoor_testkit::{CommandLine, binary, real};

use super::{IN_FLIGHT, ROUNDS};
use crate::in_turn;
use crate::report::Report;
use crate::report::Target::AtMost;
use crate::subject::messages::{ECHOED, call, handshake};
use crate::subject::{Running, serve};

pub fn relay(report: &mut Report) {
    let script = CommandLine::new("node").arg(real::testbed("node/bench/relay.cjs"));
    let script = script.arg(binary("echo-server"));
    let mut both = [Relay::start(&serve(), "echo__echo"), Relay::start(&script, "echo")];
    report.beside("Microseconds of CPU per call over stdio", "Node.js relay");
    for (in_flight, calls) in [(1, 10_000), (IN_FLIGHT as u64, 64_000)] {
        let mut measure = |which: usize| both[which].measure(in_flight, calls);
        let _warm_up = [0, 1].map(&mut measure);
        let cpu = in_turn(ROUNDS, [0, 1], measure);
        report.compare(&format!("{in_flight} in flight"), cpu, Some(AtMost(1.0)));
    }
}

struct Relay {
    process: Running,
    input: BufWriter<ChildStdin>,
    output: BufReader<ChildStdout>,
    tool: &'static str,
    last_id: u64,
}

impl Relay {
    fn start(command: &CommandLine, tool: &'static str) -> Self {
        let mut process = Running::piped(command);
        let input = BufWriter::new(process.child.stdin.take().expect("stdin is piped"));
        let output = BufReader::new(process.child.stdout.take().expect("stdout is piped"));
        let mut relay = Self { process, input, output, tool, last_id: 0 };
        let [initialize, initialized] = handshake();
        relay.send(&initialize.to_string());
        relay.expect("serverInfo");
        relay.send(&initialized.to_string());
        relay
    }

    /// Microseconds of CPU per call.
    fn measure(&mut self, in_flight: u64, calls: u64) -> f64 {
        let cpu = self.process.cpu();
        for turn in 1..calls + in_flight {
            if turn <= calls {
                self.last_id += 1;
                self.send(&call(self.last_id, self.tool));
            }
            if turn >= in_flight {
                self.expect(ECHOED);
            }
        }
        self.process.cpu().saturating_sub(cpu).as_secs_f64() * 1e6 / calls as f64
    }

    fn send(&mut self, message: &str) {
        writeln!(self.input, "{message}").expect("the relay reads");
    }

    /// Reads the next reply. What was sent is written out once there is nothing left to read.
    fn expect(&mut self, words: &str) {
        let mut line = String::new();
        while line.is_empty() || line.contains(r#""notifications/"#) {
            if self.output.buffer().is_empty() {
                self.input.flush().expect("the relay reads");
            }
            line.clear();
            assert_ne!(self.output.read_line(&mut line).expect("text"), 0, "the relay has ended");
        }
        assert!(line.contains(words), "{line}");
    }
}
