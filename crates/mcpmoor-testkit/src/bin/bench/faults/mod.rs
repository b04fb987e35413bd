//! Five faults, tried on us and on the peers, as a table of what was seen.

mod trials;

use std::io::{self, BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::thread;
use std::time::Duration;

use self::trials::{Fault, Outcome};
use crate::report::Report;
use crate::subject::Subject;
use crate::{isolation, runtime};

/// Trials wait side by side, but each has the processors to itself for this long after its fault.
const HEAD_START: Duration = Duration::from_millis(500);

pub fn faults(report: &mut Report) {
    Subject::ALL.into_iter().for_each(Subject::install);
    let columns = Fault::ALL.map(try_on_all);
    report.table("Fault", &Fault::ALL.map(Fault::title));
    for (row, subject) in Subject::ALL.into_iter().enumerate() {
        let cells = Fault::ALL.into_iter().zip(&columns).map(|(fault, column)| {
            let what = format!("{}, {}", subject.name(), fault.title());
            match &column[row] {
                Cell::Inapplicable => "n/a".into(),
                Cell::Broken => report.miss(&what, "not measured"),
                Cell::Seen(Outcome::Harmed(seen)) if subject.is_ours() => report.miss(&what, seen),
                Cell::Seen(Outcome::Harmed(seen) | Outcome::Coped(seen)) => seen.clone(),
            }
        });
        println!("| {} | {} |", subject.name(), cells.collect::<Vec<_>>().join(" | "));
    }
}

enum Cell {
    Inapplicable,
    /// The subject did not work before the fault, or the fault did not happen.
    Broken,
    Seen(Outcome),
}

fn try_on_all(fault: Fault) -> [Cell; Subject::ALL.len()] {
    let mut trials =
        Subject::ALL.map(|subject| fault.applies_to(subject).then(|| Trial::start(fault, subject)));
    trials.iter_mut().flatten().for_each(Trial::until_ready);
    for trial in trials.iter_mut().flatten() {
        drop(trial.worker.stdin.take());
        thread::sleep(HEAD_START);
    }
    trials.map(|trial| trial.map_or(Cell::Inapplicable, Trial::finish))
}

/// A worker that prints a line once its subject is proven, and causes the fault when its input ends.
struct Trial {
    worker: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Trial {
    fn start(fault: Fault, subject: Subject) -> Self {
        let mut command = isolation::worker(&["fault", fault.title(), subject.name()]);
        let mut worker =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("unshare starts");
        let output = BufReader::new(worker.stdout.take().expect("a pipe")).lines();
        Self { worker, output }
    }

    fn until_ready(&mut self) {
        self.output.next();
    }

    fn finish(mut self) -> Cell {
        let outcome = self.output.next().and_then(|line| serde_json::from_str(&line.ok()?).ok());
        self.worker.wait().expect("the worker ends");
        outcome.map_or(Cell::Broken, Cell::Seen)
    }
}

/// `FAULT SUBJECT` is the other end of a [`Trial`].
pub fn fault_worker(arguments: &[String]) -> Vec<f64> {
    let [fault, subject] = arguments else { panic!("two arguments") };
    let fault = Fault::ALL.into_iter().find(|it| it.title() == fault).expect("a known fault");
    let subject = Subject::ALL.into_iter().find(|it| it.name() == subject).expect("a subject");
    isolation::enter();
    let outcome = runtime("current-thread").block_on(fault.try_on(subject));
    println!("{}", serde_json::to_string(&outcome).expect("JSON"));
    Vec::new()
}

/// Waits until every trial's subject has started, and it is this one's turn.
fn await_turn() {
    writeln!(io::stdout(), "ready").expect("the benchmark reads");
    io::copy(&mut io::stdin(), &mut io::sink()).expect("readable input");
}
