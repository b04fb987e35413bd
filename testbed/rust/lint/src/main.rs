//! Prints the library's public API, one item to a line, from rustdoc's JSON. See `scripts/api`.

mod merge;

use std::collections::HashSet;
use std::error::Error;
use std::fs;

use public_api::{Builder, PublicItem};

/// The only crates whose types may be seen: a new major version of any of them is one of ours.
const VISIBLE_CRATES: [&str; 8] =
    ["mcpmoor", "core", "alloc", "std", "serde", "serde_core", "serde_json", "futures_core"];

/// Traits that the compiler implements, and that we promise nothing about.
const UNPROMISED: [&str; 5] =
    ["Freeze", "RefUnwindSafe", "StructuralPartialEq", "UnsafeUnpin", "UnwindSafe"];

fn main() -> Result<(), Box<dyn Error>> {
    let paths: Vec<_> = std::env::args_os().skip(1).collect();
    let (merged, crates) = paths.split_first().ok_or("usage: list-api OUTPUT RUSTDOC_JSON...")?;
    let mut merger = merge::Merger::default();
    for path in crates {
        merger
            .add(serde_json::from_slice(&fs::read(path)?)?)
            .ok_or("this is not rustdoc's JSON")?;
    }
    fs::write(merged, merger.finish().to_string())?;
    let api = Builder::from_rustdoc_json(merged).omit_blanket_impls(true).build()?;

    let is_trait_impl = |item: &&PublicItem| {
        let line = item.to_string();
        line.starts_with("impl") && line.contains(" for ")
    };
    let trait_impls: HashSet<_> = api.items().filter(is_trait_impl).map(PublicItem::id).collect();
    for item in api.items() {
        let line = item.to_string();
        let is_of_trait = item.parent_id().is_some_and(|parent| trait_impls.contains(&parent));
        let is_implied = is_of_trait && line.contains(" fn ");
        if is_implied || UNPROMISED.iter().any(|name| line.contains(&format!("{name} for "))) {
            continue;
        }
        println!("{}", shorten(&line)?);
    }
    Ok(())
}

/// Leaves out the modules of foreign paths, which move from one release of Rust to the next.
fn shorten(line: &str) -> Result<String, String> {
    let is_in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let mut short = String::new();
    for word in line.split_inclusive(|c| !is_in_path(c)) {
        let Some((root, rest)) = word.split_once("::") else {
            short += word;
            continue;
        };
        let last = rest.rsplit("::").next().unwrap_or(rest);
        short += &match root {
            "mcpmoor" => rest.to_owned(),
            _ if VISIBLE_CRATES.contains(&root) => format!("{root}::{last}"),
            _ if root.starts_with(char::is_lowercase) => {
                return Err(format!("a type of `{root}` is in the API: {line}"));
            }
            _ => word.to_owned(),
        };
    }
    Ok(short)
}
