//! What Linux knows about a process, for the benchmarks and the chaos run.

use std::fs;
use std::time::Duration;

/// A process, as `/proc` shows it. Reading one that has gone gives zeros.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Proc(pub u32);

impl Proc {
    /// This process.
    pub fn this() -> Self {
        Self(std::process::id())
    }

    /// Resident memory in KiB.
    pub fn resident(self) -> f64 {
        self.field("status", "VmRSS:")
    }

    /// Resident memory that no file backs, in KiB: what is in use besides the program's code.
    pub fn anonymous(self) -> f64 {
        self.field("smaps_rollup", "Anonymous:")
    }

    /// The most that was ever resident, in KiB.
    pub fn peak(self) -> f64 {
        self.field("status", "VmHWM:")
    }

    /// Resident memory in KiB, with each shared page divided among those who share it.
    pub fn proportional(self) -> f64 {
        self.field("smaps_rollup", "Pss:")
    }

    /// Time on a processor, over the threads that it has now.
    pub fn cpu(self) -> Duration {
        let nanoseconds = |thread| {
            self.read(&format!("task/{thread}/schedstat")).split(' ').next()?.parse::<u64>().ok()
        };
        Duration::from_nanos(self.entries("task").into_iter().filter_map(nanoseconds).sum())
    }

    /// Open file handles.
    pub fn handles(self) -> usize {
        self.entries("fd").len()
    }

    /// Its arguments, joined by spaces.
    pub fn command_line(self) -> String {
        self.read("cmdline").replace('\0', " ")
    }

    /// Its children, their children, and so on.
    pub fn descendants(self) -> Vec<Self> {
        let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Self);
        let parents: Vec<_> =
            all.map(|process| (process, process.field("status", "PPid:") as u32)).collect();
        let mut found = vec![self];
        for visited in 0.. {
            let Some(&Self(parent)) = found.get(visited) else { break };
            found.extend(parents.iter().filter(|(_, of)| *of == parent).map(|(child, _)| child));
        }
        found.split_off(1)
    }

    fn field(self, file: &str, label: &str) -> f64 {
        let text = self.read(file);
        let value =
            text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
        value.and_then(|value| value.parse().ok()).unwrap_or_default()
    }

    fn read(self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.0)).unwrap_or_default()
    }

    fn entries(self, directory: &str) -> Vec<String> {
        let entries =
            fs::read_dir(format!("/proc/{}/{directory}", self.0)).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    }
}

/// The middle value. There must be at least one.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
