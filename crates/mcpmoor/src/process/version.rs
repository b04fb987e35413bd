//! An ordering of version numbers that serves for Node, npm and PyPI alike.

/// Ordered by its release numbers; a pre-release comes before its release.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version {
    release: Vec<u64>,
    kind: ReleaseKind,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum ReleaseKind {
    Pre(Vec<Part>),
    Final,
    Post(Vec<Part>),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Number(u64),
    Word(Vec<u8>),
}

impl Version {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start_matches('v').split('+').next()?;
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (numbers, suffix) = text.split_at(end);
        let numbers = numbers.trim_end_matches('.').split('.');
        let mut release = numbers.map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?;
        while release.pop_if(|last| *last == 0).is_some() {}
        let kind = match suffix {
            "" => ReleaseKind::Final,
            _ if suffix.starts_with("post") => ReleaseKind::Post(parts(suffix)),
            _ => ReleaseKind::Pre(parts(suffix)),
        };
        Some(Self { release, kind })
    }
}

fn parts(suffix: &str) -> Vec<Part> {
    let words = suffix.split(['.', '-', '_']).map(str::as_bytes);
    let runs =
        words.flat_map(|word| word.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()));
    runs.map(|run| {
        let number = str::from_utf8(run).ok().and_then(|run| run.parse().ok());
        number.map_or_else(|| Part::Word(run.to_vec()), Part::Number)
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_by_number_and_not_as_text() {
        let rising = [
            "0",
            "0.9",
            "1.0.0-beta.2",
            "1.0.0-beta.10",
            "1.0rc1",
            "1.0.0",
            "1.0.post1",
            "v1.10.0",
        ];
        let parsed = rising.map(|text| Version::parse(text).unwrap());
        assert!(parsed.is_sorted_by(|a, b| a < b), "{parsed:?}");
        assert_eq!(Version::parse("1.2"), Version::parse("1.2.0+build"));
        assert_eq!(Version::parse("latest"), None);
    }
}
