//! Each server's memory, summed over its process group, which includes its launcher and children.

use std::collections::HashMap;

/// Resident bytes by process group. Empty where the system does not say.
pub fn by_group() -> HashMap<u32, u64> {
    let mut groups = HashMap::new();
    for (group, bytes) in processes() {
        *groups.entry(group).or_default() += bytes;
    }
    groups
}

#[cfg(target_os = "linux")]
fn processes() -> Vec<(u32, u64)> {
    use std::fs;

    let read = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.parse::<u32>().ok()?;
        let status = fs::read(entry.path().join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |label| {
            let rest = status.lines().find_map(|line| line.strip_prefix(label))?;
            rest.split_whitespace().next()?.parse::<u64>().ok()
        };
        Some((field("NSpgid:")?.try_into().ok()?, field("VmRSS:")? * 1024))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

#[cfg(all(unix, not(target_os = "linux")))]
fn processes() -> Vec<(u32, u64)> {
    let listing = std::process::Command::new("/bin/ps").args(["-axo", "pgid=,rss="]).output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let read = |line: &str| {
        let (group, kibibytes) = line.trim().split_once(' ')?;
        Some((group.parse().ok()?, kibibytes.trim().parse::<u64>().ok()? * 1024))
    };
    String::from_utf8_lossy(&listing).lines().filter_map(read).collect()
}

#[cfg(not(unix))]
fn processes() -> Vec<(u32, u64)> {
    Vec::new()
}
