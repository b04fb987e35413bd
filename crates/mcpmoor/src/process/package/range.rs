//! The upper end of a range of versions. A launcher takes the newest version that it may, so that
//! end decides what runs.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use crate::process::version::Version;

/// For a range of npm's. A tag, or anything else that is not understood, has no end.
pub(super) fn npm_ceiling(range: &str) -> Bound<Version> {
    let alternatives = range.split("||").map(|alternative| {
        let alternative = alternative.split_once(" - ").map_or(alternative, |(_, upper)| upper);
        // An operator may stand apart from its version.
        let mut joined = String::new();
        for word in alternative.split_whitespace() {
            joined += word;
            if !word.ends_with(['<', '>', '=', '~', '^']) {
                joined.push(' ');
            }
        }
        joined.split_whitespace().filter_map(npm_comparator).min()
    });
    let ceilings: Option<Vec<_>> = alternatives.collect();
    bound(ceilings.and_then(|ceilings| ceilings.into_iter().max()))
}

/// For the specifiers of PEP 440.
pub(super) fn pypi_ceiling(specifiers: &str) -> Bound<Version> {
    let ceilings = specifiers.split(',').filter_map(|specifier| {
        let (operator, version) = split_operator(specifier.trim_matches([' ', '(', ')']));
        let numbers = numbers(version);
        match operator {
            "<" => below(version),
            "==" if version.ends_with('*') => after(&numbers),
            "<=" | "==" | "===" => up_to(version),
            "~=" => after(numbers.split_last()?.1),
            _ => None,
        }
    });
    bound(ceilings.min())
}

/// A version, and whether it is itself allowed.
type Ceiling = (Version, bool);

fn npm_comparator(comparator: &str) -> Option<Ceiling> {
    let (operator, version) = split_operator(comparator);
    let version = version.trim_start_matches('v');
    let numbers = numbers(version);
    match operator {
        "<" => below(version.trim_end_matches(['.', 'x', 'X', '*'])),
        "" | "=" | "<=" if numbers.len() >= 3 => up_to(version),
        "" | "=" | "<=" => after(&numbers),
        "~" | "~>" => after(&numbers[..numbers.len().min(2)]),
        "^" => after(numbers.split_inclusive(|&number| number != 0).next()?),
        _ => None,
    }
}

fn split_operator(text: &str) -> (&str, &str) {
    let version = text.trim_start_matches(['<', '>', '=', '~', '^', '!']);
    (&text[..text.len() - version.len()], version.trim())
}

/// The numbers before any wildcard or suffix.
fn numbers(version: &str) -> Vec<u64> {
    let release =
        version.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
    release.split('.').map_while(|number| number.parse().ok()).collect()
}

fn up_to(version: &str) -> Option<Ceiling> {
    Some((Version::parse(version)?, true))
}

/// Below a release means below its pre-releases too.
fn below(version: &str) -> Option<Ceiling> {
    let is_release = version.chars().all(|c| c.is_ascii_digit() || c == '.');
    Some((Version::parse(&format!("{version}{}", if is_release { "-0" } else { "" }))?, false))
}

/// The end of the versions that start with these numbers.
fn after(numbers: &[u64]) -> Option<Ceiling> {
    let (last, first) = numbers.split_last()?;
    let next = first.iter().copied().chain([last.checked_add(1)?]);
    below(&next.map(|number| number.to_string()).collect::<Vec<_>>().join("."))
}

fn bound(ceiling: Option<Ceiling>) -> Bound<Version> {
    match ceiling {
        Some((version, true)) => Included(version),
        Some((version, false)) => Excluded(version),
        None => Unbounded,
    }
}

#[cfg(test)]
mod tests {
    use std::ops::RangeBounds;

    use super::*;

    #[test]
    fn a_range_ends_between_its_newest_version_and_the_next() {
        let version = |text| Version::parse(text).unwrap();
        for (ceiling, inside, outside) in [
            (npm_ceiling("^1.2.3"), "1.99.0", "2.0.0-beta"),
            (npm_ceiling("^0.2.3"), "0.2.99", "0.3.0"),
            (npm_ceiling("^0.0"), "0.0.99", "0.1.0"),
            (npm_ceiling("~1.2.3"), "1.2.99", "1.3.0"),
            (npm_ceiling("1.x"), "1.99.0", "2.0.0"),
            (npm_ceiling(">= 1 < 1.5"), "1.4.99", "1.5.0"),
            (npm_ceiling("1.0.0 - 1.2.3 || 0.1"), "1.2.3", "1.2.4"),
            (pypi_ceiling("~=1.4.2"), "1.4.99", "1.5"),
            (pypi_ceiling(">=1, <2, !=1.5"), "1.99", "2.0rc1"),
            (pypi_ceiling("==1.*"), "1.99", "2"),
        ] {
            let range = (Unbounded, ceiling);
            assert!(
                range.contains(&version(inside)) && !range.contains(&version(outside)),
                "{range:?}"
            );
        }
        for open in ["", "*", "latest", ">=1.2.3", "^1 || >3"] {
            assert_eq!(npm_ceiling(open), Unbounded, "{open}");
        }
        assert_eq!(pypi_ceiling(">=1"), Unbounded);
    }
}
