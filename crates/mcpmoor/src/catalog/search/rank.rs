//! Orders tools by how well they fit a query.
//!
//! A score starts as BM25F over the query's terms and what may stand for them. It then grows with
//! the share of the tool's name that the query covers, with a like intent, and with the scores of
//! the server's best tools. None of these boosts a tool that no term matched.

use std::collections::{BTreeMap, HashMap};

use super::document::DocumentReader;
use super::intent::Intent;
use super::postings::Postings;
use super::query::Query;
use super::vocabulary::VOCABULARY;
use crate::catalog::NamedTool;

/// The weight of a term that matches only because an unknown word of the query is its prefix.
const COMPLETION_WEIGHT: f32 = 0.6;
const MAX_COMPLETIONS: usize = 8;
const MIN_PREFIX_LENGTH: usize = 3;

/// What a tool gains if the query covers all of its name. It puts `list_issues` before
/// `list_issue_comments` for a task that does not speak of comments.
const WHOLE_NAME_BOOST: f32 = 0.5;

/// A server's boost is the mean score of this many of its best tools.
const TOP_TOOLS: usize = 3;

#[derive(Debug, Clone)]
pub(super) struct Ranker {
    postings: Postings,
    intents: Vec<Option<Intent>>,
    /// The tools of each server.
    servers: Vec<Vec<usize>>,
}

impl Ranker {
    pub(super) fn new(tools: &[impl NamedTool]) -> Self {
        let mut reader = DocumentReader::default();
        let documents: Vec<_> = tools.iter().map(|tool| reader.read(tool)).collect();
        let mut servers = HashMap::<_, Vec<_>>::new();
        for (at, document) in documents.iter().enumerate() {
            servers.entry(document.server).or_default().push(at);
        }
        Self {
            postings: Postings::new(&documents),
            intents: documents.iter().map(|document| document.intent).collect(),
            servers: servers.into_values().collect(),
        }
    }

    /// The best tools, best first. Of equals the earlier comes first.
    pub(super) fn best(&self, query: &str, limit: usize) -> Vec<usize> {
        let query = Query::read(query);
        let mut scores = self.score_terms(&query);
        for (score, intent) in scores.iter_mut().zip(&self.intents) {
            *score *= query.intent.zip(*intent).map_or(1.0, |(asked, tool)| asked.fit(tool));
        }
        for tools in &self.servers {
            boost_by_server(tools, &mut scores);
        }

        let mut found: Vec<_> = (0..scores.len()).filter(|at| scores[*at] > 0.0).collect();
        let order = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
        if found.len() > limit {
            found.select_nth_unstable_by(limit, order);
            found.truncate(limit);
        }
        found.sort_unstable_by(order);
        found
    }

    fn score_terms(&self, query: &Query) -> Vec<f32> {
        let zeros = || vec![0.0f32; self.intents.len()];
        let (mut scores, mut gains) = (zeros(), zeros());
        let mut reached = BTreeMap::<&str, f32>::new();
        for (term, weight) in &query.terms {
            let frequency = self.postings.of(term).len();
            let matches = self.matches(term);
            for &(other, similarity) in &matches {
                let postings = self.postings.of(other);
                // A rare synonym of a common word says no more than that word does.
                let worth = weight * similarity * self.postings.idf(postings.len().max(frequency));
                // A tool gains by its best match alone, or five synonyms would beat the exact word.
                for posting in postings {
                    gains[posting.document] = gains[posting.document].max(worth * posting.strength);
                }
                let best = reached.entry(other).or_default();
                *best = best.max(weight * similarity);
            }
            if !matches.is_empty() {
                for (score, gain) in scores.iter_mut().zip(&mut gains) {
                    *score += std::mem::take(gain);
                }
            }
        }

        let mut covered = zeros();
        for (term, how_well) in reached {
            for posting in self.postings.of(term) {
                covered[posting.document] += how_well * posting.share_of_name;
            }
        }
        scores
            .iter()
            .zip(covered)
            .map(|(score, name)| score * (1.0 + WHOLE_NAME_BOOST * name))
            .collect()
    }

    /// The tools' terms that a term of a query matches, each with its weight.
    fn matches<'a>(&'a self, term: &'a str) -> Vec<(&'a str, f32)> {
        let mut matches = vec![(term, 1.0)];
        matches.extend(VOCABULARY.related(term));
        matches.retain(|(other, _)| !self.postings.of(other).is_empty());
        if matches.is_empty() && term.len() >= MIN_PREFIX_LENGTH && !VOCABULARY.knows(term) {
            let completions = self.postings.completions(term).take(MAX_COMPLETIONS);
            matches.extend(completions.map(|other| (other, COMPLETION_WEIGHT)));
        }
        matches
    }
}

/// Where several tools of one server fit, the task is about that server, and a tool of it that
/// fits a little is a better guess than a stray match elsewhere.
fn boost_by_server(tools: &[usize], scores: &mut [f32]) {
    let mut best = [0.0; TOP_TOOLS];
    for mut score in tools.iter().map(|at| scores[*at]) {
        for kept in &mut best {
            (*kept, score) = (score.max(*kept), score.min(*kept));
        }
    }
    let boost = best.iter().sum::<f32>() / tools.len().min(TOP_TOOLS) as f32;
    for &at in tools {
        if scores[at] > 0.0 {
            scores[at] += boost;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::tool;

    /// Each tool is a name and a description. Ties go to the earlier, so the one to win is put last.
    fn ranked<'a>(query: &str, tools: &[(&'a str, &str)]) -> Vec<&'a str> {
        let read = |(name, about): &(_, _)| {
            tool(&format!(r#"{{"name":"{name}","description":"{about}"}}"#))
        };
        let ranker = Ranker::new(&Vec::from_iter(tools.iter().map(read)));
        ranker.best(query, usize::MAX).into_iter().map(|at| tools[at].0).collect()
    }

    #[test]
    fn the_very_word_beats_several_synonyms_and_a_synonym_beats_a_wider_word() {
        assert_eq!(ranked("file", &[("x", "doc document"), ("y", "file oak")]), ["y", "x"]);
        assert_eq!(ranked("video", &[("x", "media"), ("y", "movie")]), ["y", "x"]);
    }

    #[test]
    fn a_rare_word_and_a_word_of_the_name_count_for_more() {
        assert_eq!(ranked("oak elm", &[("x", "oak"), ("y", "oak"), ("z", "elm")])[0], "z");
        assert_eq!(ranked("oak", &[("elm", "oak"), ("oak", "elm")]), ["oak", "elm"]);
    }

    #[test]
    fn only_an_unknown_word_is_completed() {
        let tools = [("x", "carpet"), ("y", "card"), ("z", "hotdog")];
        assert_eq!(ranked("carp", &tools), ["x"]);
        for query in ["ca", "hot"] {
            assert!(ranked(query, &tools).is_empty(), "{query}");
        }
    }

    #[test]
    fn a_name_that_the_query_covers_beats_one_with_more_to_it() {
        let tools = [("oak_elm", ""), ("oak_oak_elm", ""), ("oak", "")];
        assert_eq!(ranked("oak", &tools), ["oak", "oak_oak_elm", "oak_elm"]);
    }

    #[test]
    fn a_question_prefers_a_tool_that_reads() {
        let tools = [("delete_oak", ""), ("paint_oak", ""), ("fetch_oak", "")];
        assert_eq!(ranked("which oak", &tools), ["fetch_oak", "paint_oak", "delete_oak"]);
    }

    #[test]
    fn a_server_that_fits_lifts_those_of_its_tools_that_fit_at_all() {
        let tools = [("p__x", "oak"), ("q__x", "oak"), ("q__y", "oak elm"), ("q__z", "elm")];
        let tools = [&tools[..], &[("q__w", "fir")]].concat();
        assert_eq!(ranked("oak elm", &tools), ["q__y", "q__z", "q__x", "p__x"]);
    }

    #[test]
    fn a_server_with_one_tool_is_lifted_as_much_as_a_large_one() {
        let mut scores = [2.0, 2.0, 2.0, 1.0, 2.0];
        boost_by_server(&[0, 1, 2, 3], &mut scores);
        boost_by_server(&[4], &mut scores);
        assert_eq!(scores, [4.0, 4.0, 4.0, 3.0, 4.0]);
    }
}
