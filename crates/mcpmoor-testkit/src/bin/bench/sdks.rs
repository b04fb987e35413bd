//! The library beside the TypeScript and Python SDKs, for the record: there is no target.

use mcpmoor_testkit::binary;

use crate::report::Report;
use crate::subject::{Subject, python_sdk, typescript_sdk};
use crate::{in_turn, numbers, worker};

const ROUNDS: usize = 3;

/// Both SDKs run on one thread, so ours is the current-thread runtime.
pub fn sdks(report: &mut Report) {
    let scripts = [typescript_sdk("rate.cjs"), python_sdk("rate.py")];
    let rows = [("1", "15000"), ("64", "128000")].map(|(in_flight, calls)| {
        let rates = in_turn(ROUNDS, [None, Some(&scripts[0]), Some(&scripts[1])], |script| {
            numbers(match script {
                Some(script) => script.clone().arg(in_flight).arg(binary("echo-server")).command(),
                None => worker(&["calls", "mcpmoor", "current-thread", in_flight, calls]),
            })[0]
        });
        (in_flight, rates)
    });
    for (sdk, column) in [(Subject::TypeScript, 1), (Subject::Python, 2)] {
        report.beside("Calls per second", sdk.name());
        for (in_flight, rates) in rows {
            let rates = [rates[0], rates[column]];
            report.compare(&format!("{in_flight} in flight"), rates, None);
            report.chart.add(&crate::library::heading(in_flight), sdk.name(), rates);
        }
    }
}
