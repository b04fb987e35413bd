//! The library's modules depend one way, in the order of the table in `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

/// These stand outside the order: the exports, and what serves only tests.
const UNORDERED: [&str; 3] = ["lib", "sim", "testing"];

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_under(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The names at the crate's root that a file's code refers to. `depth` is that of its module.
fn roots_in(source: &str, depth: usize) -> Vec<String> {
    let code: String = source.lines().filter(|line| !line.trim().starts_with("//")).collect();
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let named = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => words(group.split(';').next().unwrap()).collect(),
        None if rest.starts_with('*') => Vec::new(),
        None => Vec::from_iter(words(rest).next()),
    });
    named.map(str::to_owned).collect()
}

#[test]
fn no_module_uses_one_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let source = root.join("crates/mcpmoor/src");
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| Module |")).skip(2);
    let rows: Vec<_> = table.map_while(|line| line.split('|').nth(1)).collect();
    let row_of = |module: &str| rows.iter().position(|row| words(row).any(|it| it == module));

    let exports = fs::read_to_string(source.join("lib.rs")).unwrap();
    let exporter_of = |name: &str| {
        let mut uses = exports.split("\npub use ").skip(1).map(|it| it.split(';').next().unwrap());
        words(uses.find(|it| words(it).any(|word| word == name))?).next()
    };

    let mut faults = Vec::new();
    for file in files_under(source.clone()) {
        let path = file.strip_prefix(&source).unwrap().with_extension("");
        let module = path.iter().next().unwrap().to_str().unwrap();
        if UNORDERED.contains(&module) {
            continue;
        }
        let own = row_of(module).unwrap_or_else(|| panic!("`{module}` is not in the table"));
        let depth = path.iter().filter(|part| *part != "mod").count();
        for name in roots_in(&fs::read_to_string(&file).unwrap(), depth) {
            if row_of(&name).or_else(|| row_of(exporter_of(&name)?)) > Some(own) {
                faults.push(format!("{} uses `{name}`", path.display()));
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn every_way_to_name_a_root_is_seen() {
    let source = "use crate::fleet::Member;\n// crate::not\nuse crate::{Client, wire};\n\
                  use super::near; super::super::gateway::run();";
    assert_eq!(roots_in(source, 2), ["fleet", "Client", "wire", "gateway"]);
}
