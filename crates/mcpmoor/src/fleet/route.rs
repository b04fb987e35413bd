//! Finds the server and the tool behind a name that a model used.

use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::member::{Member, Named};
use crate::catalog::names;
use crate::client::{Limit, withheld};
use crate::error::{Error, ErrorKind, Result};

/// Names less alike than this are not worth suggesting.
const LIKENESS: f64 = 0.7;

/// Looks among the only servers that could own `name`, and waits for no other. Nearly always there
/// is one; if there are more, the first to have the tool wins, so a silent one delays nobody.
pub(super) async fn find<'a>(
    name: &str,
    candidates: &'a [Arc<Member>],
    limit: Limit,
) -> Result<(&'a Member, Arc<Named>)> {
    let named = |member: &'a Arc<Member>| {
        member
            .client
            .tools_within(limit)
            .map(move |tools| tools.map(|tools| (&**member, member.named(tools))))
    };
    let mut failure = None;
    let mut settle = |outcome: Result<(&'a Member, Arc<Named>)>| {
        match outcome {
            Ok((member, named)) if named.find(name).is_some() => return Some((member, named)),
            Ok((member, named)) => {
                _ = failure.get_or_insert_with(|| unknown(name, Some((member, &named))))
            }
            // The tool may well be this server's, so its failure says more than "no such tool".
            Err(error) => failure = Some(error),
        }
        None
    };
    let mut found = None;
    if let [only] = candidates {
        found = settle(named(only).await);
    } else {
        let mut listings: FuturesUnordered<_> = candidates.iter().map(named).collect();
        while found.is_none()
            && let Some(outcome) = listings.next().await
        {
            found = settle(outcome);
        }
    }
    found.ok_or_else(|| failure.unwrap_or_else(|| unknown(name, None)))
}

fn unknown(name: &str, likely: Option<(&Member, &Named)>) -> Error {
    let error = Error::new(ErrorKind::NotFound, format!("no tool is named `{name}`"));
    let Some((member, named)) = likely else {
        return error
            .with_hint("use a name from `Fleet::tools`, which has the form `<server>__<tool>`");
    };
    let server = member.client.name();
    let is_meant = |tool: &str| names::for_model(server, tool, names::LONGEST) == name;
    if let Some(error) = withheld(&named.listing, is_meant) {
        return error.with_server(server);
    }
    let error = error.with_server(server);
    let scored = named
        .tools
        .iter()
        // Comparing takes memory for each pair of letters, and a model's name may be of any length.
        .filter(|tool| name.len() <= 2 * tool.name().len())
        .map(|tool| (strsim::normalized_damerau_levenshtein(name, tool.name()), tool));
    match scored.filter(|(score, _)| *score >= LIKENESS).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((_, tool)) => error.with_hint(format!("did you mean `{}`?", tool.name())),
        None => error,
    }
}
