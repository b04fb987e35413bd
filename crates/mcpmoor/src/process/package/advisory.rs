//! The part of an OSV record that says which versions of a package it is about.

use std::ops::{Bound, RangeBounds};

use serde::{Deserialize, Serialize};

use super::spec::{Package, Registry, normal_pypi_name};
use crate::process::version::Version;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Advisory {
    pub(super) id: String,
    withdrawn: Option<String>,
    affected: Option<Vec<Affected>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Affected {
    package: Option<AffectedPackage>,
    versions: Option<Vec<String>>,
    ranges: Option<Vec<VersionRange>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct AffectedPackage {
    name: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct VersionRange {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    events: Vec<RangeEvent>,
}

/// One of these is set.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct RangeEvent {
    introduced: Option<String>,
    fixed: Option<String>,
    last_affected: Option<String>,
    limit: Option<String>,
}

impl Advisory {
    pub(super) fn is_malware(&self) -> bool {
        self.id.starts_with("MAL-") && self.withdrawn.is_none()
    }

    /// Whether it covers the newest version that the command line allows, whichever that is.
    ///
    /// Also true of a record that names no version at all, which applies to the whole package.
    pub(super) fn covers_newest(&self, package: &Package) -> bool {
        let unlimited = |it: &Affected| {
            it.versions.iter().flatten().next().is_none() && it.ranges().next().is_none()
        };
        self.entries_for(package).all(unlimited)
            || self.entries_for(package).any(|affected| match &package.ceiling {
                Bound::Included(newest) => affected.covers(newest),
                ceiling => affected.ranges().any(|it| it.reaches(ceiling.as_ref())),
            })
    }

    pub(super) fn covers(&self, package: &Package, version: &str) -> bool {
        let parsed = Version::parse(version);
        self.entries_for(package).any(|affected| {
            affected.versions.iter().flatten().any(|it| it == version)
                || parsed.as_ref().is_some_and(|version| affected.covers(version))
        })
    }

    /// One record can list several packages.
    fn entries_for(&self, package: &Package) -> impl Iterator<Item = &Affected> {
        self.affected.iter().flatten().filter(|affected| {
            let name = affected.package.as_ref().and_then(|named| named.name.as_ref());
            name.is_none_or(|name| match package.registry {
                Registry::Npm => name.eq_ignore_ascii_case(&package.name),
                Registry::PyPi => normal_pypi_name(name) == package.name,
            })
        })
    }
}

impl Affected {
    fn covers(&self, version: &Version) -> bool {
        self.versions.iter().flatten().any(|it| Version::parse(it).as_ref() == Some(version))
            || self.ranges().any(|it| it.reaches(Bound::Included(version)))
    }

    /// The ranges of versions, without those of Git commits.
    fn ranges(&self) -> impl Iterator<Item = &VersionRange> {
        self.ranges.iter().flatten().filter(|range| range.kind.as_deref() != Some("GIT"))
    }
}

impl VersionRange {
    /// Whether the range includes the newest version that `ceiling` allows. Events come in any
    /// order: the last `introduced` up to the ceiling decides, unless a later event ends the range.
    fn reaches(&self, ceiling: Bound<&Version>) -> bool {
        let is_allowed = |at: &Version| (Bound::Unbounded, ceiling).contains(at);
        let has_newer = |at: &Version| is_allowed(at) && ceiling != Bound::Included(at);
        let Some(start) = self.points(|it| &it.introduced).filter(is_allowed).max() else {
            return false;
        };
        let is_unlimited = self.events.iter().any(|it| it.limit.as_deref() == Some("*"));
        !self.points(|it| &it.fixed).any(|at| start < at && is_allowed(&at))
            && !self.points(|it| &it.last_affected).any(|at| start <= at && has_newer(&at))
            && (is_unlimited || self.points(|it| &it.limit).max().is_none_or(|at| !is_allowed(&at)))
    }

    fn points(&self, of: fn(&RangeEvent) -> &Option<String>) -> impl Iterator<Item = Version> {
        self.events.iter().filter_map(move |event| Version::parse(of(event).as_ref()?))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn advisory(affected: &Value) -> Advisory {
        serde_json::from_value(json!({ "id": "MAL-1", "affected": affected })).unwrap()
    }

    fn package() -> Package {
        Package::parse(Registry::Npm, "pkg").unwrap()
    }

    #[test]
    fn a_range_with_no_end_covers_the_newest_version() {
        let range = |events| json!([{ "ranges": [{ "type": "SEMVER", "events": events }] }]);
        let all = json!([{ "type": "SEMVER", "events": [{ "introduced": "0" }] }]);
        for (affected, expected) in [
            (range(json!([{ "introduced": "0" }])), true),
            (Value::Null, true),
            (range(json!([{ "introduced": "1.0.16" }])), true),
            (range(json!([{ "introduced": "3" }, { "introduced": "1" }, { "fixed": "2" }])), true),
            (range(json!([{ "introduced": "1" }, { "last_affected": "1" }])), false),
            (range(json!([{ "introduced": "0" }, { "fixed": "2.0.0" }])), false),
            (json!([{ "versions": ["1.0.0"] }]), false),
            (
                json!([{ "versions": ["1"] }, { "package": { "name": "other" }, "ranges": all }]),
                false,
            ),
        ] {
            assert_eq!(advisory(&affected).covers_newest(&package()), expected, "{affected}");
        }
    }

    #[test]
    fn a_version_is_covered_by_the_list_or_by_a_range() {
        let events = json!([
            { "introduced": "3.0.0" }, { "last_affected": "3.1.0" },
            { "introduced": "1.2.0" }, { "fixed": "1.10.0" },
        ]);
        let advisory =
            advisory(&json!([{ "versions": ["0.5.0"], "ranges": [{ "events": events }] }]));
        for version in ["0.5.0", "1.2.0", "1.9.0", "3.0.0", "3.1.0"] {
            assert!(advisory.covers(&package(), version), "{version}");
        }
        for version in ["0.5.1", "1.1.9", "1.10.0", "2.0.0", "3.1.1", "nonsense"] {
            assert!(!advisory.covers(&package(), version), "{version}");
        }
    }

    #[test]
    fn a_limit_ends_a_range_unless_another_is_a_star() {
        for (limits, is_covered) in [(&["2"][..], false), (&["2", "*"], true)] {
            let mut events = vec![json!({ "introduced": "1" })];
            events.extend(limits.iter().map(|limit| json!({ "limit": limit })));
            let advisory = advisory(&json!([{ "ranges": [{ "events": events }] }]));
            assert_eq!(advisory.covers(&package(), "3.0.0"), is_covered, "{limits:?}");
            assert_eq!(advisory.covers_newest(&package()), is_covered, "{limits:?}");
        }
    }
}
