//! Prints the results as Markdown tables, and keeps count of the targets that were missed.

use std::process::ExitCode;

use crate::chart::Chart;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Default)]
pub struct Report {
    pub chart: Chart,
    /// Names the table that is being printed.
    subject: String,
    missed: Vec<String>,
}

impl Report {
    /// Starts a table whose rows [compare](Self::compare) us with `peer`.
    pub fn beside(&mut self, title: &str, peer: &str) {
        self.ratios(title, ["mcpmoor", peer]);
    }

    /// Starts a table whose rows [compare](Self::compare) any two things.
    pub fn ratios(&mut self, title: &str, [first, second]: [&str; 2]) {
        self.subject = format!("{title}, beside {second}");
        println!("\n| {title} | {first} | {second} | Ratio | Target |\n|---|--:|--:|--:|---|");
    }

    /// Starts a table of words, whose rows the caller prints.
    pub fn table(&mut self, title: &str, columns: &[&str]) {
        self.subject = title.into();
        println!("\n| {title} | {} |\n|---|{}", columns.join(" | "), "---|".repeat(columns.len()));
    }

    /// Starts a table whose rows are [figures](Self::figure) of ours alone.
    pub fn alone(&mut self, title: &str) {
        self.subject = title.into();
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

    /// Makes the run fail, and returns `cell` with a mark that says so.
    pub fn miss(&mut self, what: &str, cell: &str) -> String {
        self.missed.push(format!("{}: {what}", self.subject));
        format!("{cell}: **missed**")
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
        if met { wanted } else { self.miss(what, &wanted) }
    }
}

/// Three significant digits, or the whole number if it has more.
pub fn short(value: f64) -> String {
    let decimals =
        if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) };
    let text = format!("{value:.*}", decimals as usize);
    if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    } else {
        text
    }
}
