//! What is valid in an entry, and yet probably not what its owner wants.

use super::fields::{LocalKeys, RemoteKeys};
use crate::problem::quoted;

pub(crate) fn find(local: &LocalKeys, remote: &RemoteKeys) -> Vec<String> {
    let named = [("env", &local.env), ("headers", &remote.headers)].into_iter().flat_map(
        |(key, values)| {
            let left = values.iter().filter(|(_, value)| is_placeholder(value));
            left.map(move |(name, _)| format!("{} in `{key}`", quoted(name)))
        },
    );
    let args = (local.args.iter().zip(1..))
        .filter(|(arg, _)| is_placeholder(arg))
        .map(|(_, position)| format!("argument {position}"));
    let url = is_placeholder(&remote.url).then(|| "`url`".to_owned());
    let mut lints: Vec<_> = (named.chain(args).chain(url))
        .map(|place| {
            format!("{place} still looks like a README's placeholder; put the real value there")
        })
        .collect();
    if remote.skip_verify {
        lints.push("`ssl_verify` is off, so anyone on the way can pose as this server".to_owned());
    }
    lints
}

fn is_placeholder(value: &str) -> bool {
    const SIGNS: [&str; 8] = [
        "<your",
        "your_api",
        "your_token",
        "_here",
        "/path/to/",
        "\\path\\to\\",
        "/users/username/",
        "changeme",
    ];
    let value = value.to_ascii_lowercase().replace('-', "_");
    value.starts_with("your_")
        || (value.starts_with('<') && value.ends_with('>'))
        || SIGNS.iter().any(|sign| value.contains(sign))
}
