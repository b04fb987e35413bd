//! Prints the results as Markdown tables, and keeps count of the targets that were missed.

use std::process::ExitCode;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Default)]
pub struct Report {
    missed: Vec<String>,
}

impl Report {
    /// Starts a table whose rows [compare](Self::compare) us with `peer`.
    pub fn beside(&self, title: &str, peer: &str) {
        println!("\n| {title} | mcpmoor | {peer} | Ratio | Target |\n|---|--:|--:|--:|---|");
    }

    /// Starts a table whose rows are [figures](Self::figure) of ours alone.
    pub fn alone(&self, title: &str) {
        println!("\n| {title} | Measured | Target |\n|---|--:|---|");
    }

    /// The target is for `ours / theirs`.
    pub fn compare(&mut self, what: &str, [ours, theirs]: [f64; 2], target: Option<Target>) {
        let verdict = self.judge(what, ours / theirs, target);
        println!(
            "| {what} | {} | {} | {} | {verdict} |",
            short(ours),
            short(theirs),
            short(ours / theirs)
        );
    }

    pub fn figure(&mut self, what: &str, value: f64, target: Option<Target>) {
        println!("| {what} | {} | {} |", short(value), self.judge(what, value, target));
    }

    pub fn finish(self) -> ExitCode {
        self.missed.iter().for_each(|what| eprintln!("missed: {what}"));
        if self.missed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    fn judge(&mut self, what: &str, value: f64, target: Option<Target>) -> String {
        let (wanted, met) = match target {
            Some(Target::AtLeast(bound)) => (format!("≥ {}", short(bound)), value >= bound),
            Some(Target::AtMost(bound)) => (format!("≤ {}", short(bound)), value <= bound),
            None => return String::new(),
        };
        if met {
            return wanted;
        }
        self.missed.push(what.to_owned());
        format!("{wanted}: **missed**")
    }
}

/// Three significant digits, or the whole number if it has more.
fn short(value: f64) -> String {
    let decimals =
        if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) };
    let text = format!("{value:.*}", decimals as usize);
    if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    } else {
        text
    }
}
