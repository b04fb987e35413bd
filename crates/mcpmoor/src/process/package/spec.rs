//! A registry package as a command line names it.

use std::fmt;
use std::ops::{Bound, RangeBounds};

use super::range;
use crate::process::version::Version;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::process) enum Registry {
    Npm,
    PyPi,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::process) struct Package {
    pub(super) registry: Registry,
    /// As the registry spells it. Safe to use as part of a path.
    pub(in crate::process) name: String,
    /// Set only for one exact version, not for a tag or a range.
    pub(super) version: Option<String>,
    /// Where its range of versions ends.
    pub(super) ceiling: Bound<Version>,
}

impl Package {
    /// `None` for a path, a URL or a repository, of which a registry knows nothing.
    pub(in crate::process) fn parse(registry: Registry, spec: &str) -> Option<Self> {
        match registry {
            Registry::Npm => Self::npm(spec),
            Registry::PyPi => Self::pypi(spec.trim()),
        }
    }

    /// Whether a version is not beyond the range that was asked for.
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "for the malware check"))]
    pub(super) fn admits(&self, version: &str) -> bool {
        let range = (Bound::Unbounded, self.ceiling.as_ref());
        Version::parse(version).is_none_or(|version| range.contains(&version))
    }

    fn npm(spec: &str) -> Option<Self> {
        let spec = spec.split_once("@npm:").map_or(spec, |(_alias, real)| real);
        let at = spec.match_indices('@').map(|(at, _)| at).find(|&at| at > 0);
        let (name, wanted) = at.map_or((spec, ""), |at| (&spec[..at], &spec[at + 1..]));
        let word = |word: &str| {
            !word.is_empty()
                && !word.starts_with('.')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~".contains(c))
        };
        let valid = match name.strip_prefix('@').and_then(|scoped| scoped.split_once('/')) {
            Some((scope, bare)) => word(scope) && word(bare),
            None => word(name) && ![".tgz", ".tar", ".tar.gz"].iter().any(|it| name.ends_with(it)),
        };
        if !valid || wanted.contains([':', '/']) {
            return None;
        }
        let ceiling = range::npm_ceiling(wanted);
        let wanted = wanted.trim_start_matches(['=', 'v']);
        // To npm, `1.2` is a range.
        let release = wanted.split(['-', '+']).next().unwrap_or_default();
        let whole = release.split('.').map(|part| part.parse::<u64>().is_ok()).eq([true; 3]);
        let version = exact(wanted).filter(|_| whole);
        Some(Self { registry: Registry::Npm, name: name.to_owned(), version, ceiling })
    }

    fn pypi(spec: &str) -> Option<Self> {
        let spec = spec.split(';').next()?;
        let end = spec.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
        let (name, rest) = spec.split_at(end.unwrap_or(spec.len()));
        let file = [".whl", ".tar.gz", ".zip", ".py"].iter().any(|it| name.ends_with(it));
        if file || !name.starts_with(char::is_alphanumeric) || rest.contains([':', '/', '\\']) {
            return None;
        }
        let wanted = rest.split_once(']').map_or(rest, |(_extras, rest)| rest).trim();
        let ceiling = range::pypi_ceiling(wanted.trim_start_matches('@'));
        let wanted = wanted.strip_prefix("==").or(wanted.strip_prefix('@'));
        let version = wanted.and_then(|wanted| exact(wanted.trim_start_matches('=').trim()));
        Some(Self { registry: Registry::PyPi, name: normal_pypi_name(name), version, ceiling })
    }
}

fn exact(version: &str) -> Option<String> {
    let plain = version.chars().all(|c| c.is_ascii_alphanumeric() || ".-+_".contains(c));
    (plain && Version::parse(version).is_some()).then(|| version.to_owned())
}

/// PyPI ignores case, and takes any run of `-`, `_` and `.` for one `-`.
pub(super) fn normal_pypi_name(name: &str) -> String {
    let words = name.split(['-', '_', '.']).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.version.as_ref().map_or(Ok(()), |version| write!(f, "@{version}"))
    }
}

#[cfg(test)]
mod tests {
    use super::Registry::{Npm, PyPi};
    use super::*;

    #[test]
    fn only_one_exact_version_counts_as_a_pin() {
        for (registry, spec, expected) in [
            (Npm, "@scope/pkg", "@scope/pkg"),
            (Npm, "@scope/pkg@1.2.3", "@scope/pkg@1.2.3"),
            (Npm, "pkg@v1.2.3-beta.1", "pkg@1.2.3-beta.1"),
            (Npm, "pkg@latest", "pkg"),
            (Npm, "pkg@1.2", "pkg"),
            (Npm, "pkg@1.2.x", "pkg"),
            (Npm, "pkg@^1.2.3", "pkg"),
            (Npm, "innocent@npm:real@2.0.0", "real@2.0.0"),
            (PyPi, "Mcp_Server.Time", "mcp-server-time"),
            (PyPi, "pkg[a,b] == 1.2", "pkg@1.2"),
            (PyPi, "pkg@2025.1.0", "pkg@2025.1.0"),
            (PyPi, "pkg==1.0; python_version>'3'", "pkg@1.0"),
            (PyPi, "pkg@latest", "pkg"),
            (PyPi, "pkg>=1.2", "pkg"),
            (PyPi, "pkg==1.*", "pkg"),
        ] {
            assert_eq!(Package::parse(registry, spec).unwrap().to_string(), expected, "{spec}");
        }
    }

    #[test]
    fn paths_and_addresses_name_no_registry_package() {
        let both = ["", ".", "../x", "/x", r"C:\x", "git+https://h/x", "x@https://h/x", "x.tar.gz"];
        for spec in both.into_iter().chain(["user/repo", "github:user/repo", "@a/..", "@a/b/c"]) {
            assert_eq!(Package::parse(Npm, spec), None, "{spec}");
        }
        for spec in both.into_iter().chain(["x @ git+https://h/x", "x-1.0-py3-none-any.whl"]) {
            assert_eq!(Package::parse(PyPi, spec), None, "{spec}");
        }
    }
}
