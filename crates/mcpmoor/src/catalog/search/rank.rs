//! Ranks documents of several fields by BM25F, from an inverted index.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};

use super::words;

/// The text of a tool's name, of its title and first sentence, of the rest of its description,
/// and of its parameters.
pub(super) type Fields = [String; 4];

const FIELD_WEIGHTS: [f32; 4] = [3.0, 1.5, 0.7, 0.5];

/// BM25's `k1`: how soon repeating a term stops adding to a score.
const SATURATION: f32 = 1.2;

/// BM25's `b`: how much a long field is held against its terms.
const LENGTH_PENALTY: f32 = 0.5;

/// What a related or a completed term counts for, beside the very term.
const LIKENESS: f32 = 0.6;

/// A query is a sentence. The bounds keep a pasted page from costing more than one.
const MOST_TERMS: usize = 48;
const MOST_COMPLETIONS: usize = 8;
const SHORTEST_PREFIX: usize = 3;

#[derive(Debug, Clone)]
pub(super) struct Ranker {
    /// For each term, the documents that have it and how strongly, from 0 to 1.
    postings: BTreeMap<String, Vec<(usize, f32)>>,
    documents: usize,
}

impl Ranker {
    pub(super) fn new(documents: impl Iterator<Item = Fields>) -> Self {
        let documents: Vec<[Vec<String>; 4]> =
            documents.map(|fields| fields.map(|text| words::terms(&text).collect())).collect();
        let usual_lengths: [f32; 4] = std::array::from_fn(|field| {
            let total: usize = documents.iter().map(|fields| fields[field].len()).sum();
            (total as f32 / documents.len() as f32).max(1.0)
        });
        let mut ranker = Self { postings: BTreeMap::new(), documents: documents.len() };
        for (document, fields) in documents.into_iter().enumerate() {
            let mut counts = HashMap::<String, f32>::new();
            for (field, terms) in fields.into_iter().enumerate() {
                let length = terms.len() as f32 / usual_lengths[field];
                let each = FIELD_WEIGHTS[field] / (1.0 - LENGTH_PENALTY + LENGTH_PENALTY * length);
                terms.into_iter().for_each(|term| *counts.entry(term).or_default() += each);
            }
            for (term, count) in counts {
                let strength = count / (count + SATURATION);
                ranker.postings.entry(term).or_default().push((document, strength));
            }
        }
        ranker
    }

    /// The best documents, best first. Of equals the earlier comes first, and one that shares no
    /// term with the query is left out.
    pub(super) fn best(&self, query: &str, limit: usize) -> Vec<usize> {
        let kinds = query.split_whitespace().filter_map(words::kind_of).flat_map(words::terms);
        let mut terms: Vec<_> = words::terms(query).chain(kinds).take(MOST_TERMS).collect();
        terms.sort_unstable();
        terms.dedup();

        let (mut scores, mut gains) = (vec![0.0; self.documents], vec![0.0f32; self.documents]);
        for term in &terms {
            // A document gains by its best match alone, or five synonyms would beat the very word.
            for (postings, worth) in self.matches(term) {
                for &(document, strength) in postings {
                    gains[document] = gains[document].max(worth * strength);
                }
            }
            for (score, gain) in scores.iter_mut().zip(&mut gains) {
                *score += std::mem::take(gain);
            }
        }

        let mut found: Vec<_> = (0..self.documents).filter(|at| scores[*at] > 0.0).collect();
        let order = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
        if found.len() > limit {
            found.select_nth_unstable_by(limit, order);
            found.truncate(limit);
        }
        found.sort_unstable_by(order);
        found
    }

    /// The postings that a term of a query reaches, each with what a full match there is worth.
    fn matches(&self, term: &str) -> impl Iterator<Item = (&[(usize, f32)], f32)> {
        let exact = self.postings.get(term);
        let related = words::related(term).iter().filter_map(|other| self.postings.get(other));
        let may_complete = exact.is_none() && term.len() >= SHORTEST_PREFIX;
        let completed = self
            .postings
            .range::<str, _>((Excluded(term), Unbounded))
            .take_while(move |(other, _)| may_complete && other.starts_with(term))
            .take(MOST_COMPLETIONS)
            .map(|(_, postings)| postings);
        // A rare synonym of a common word says no more than that word does.
        let fewest = exact.map_or(0, Vec::len);
        let alike = related.chain(completed).map(|postings| (postings, LIKENESS));
        let all = exact.map(|postings| (postings, 1.0)).into_iter().chain(alike);
        all.map(move |(found, share)| (&found[..], share * self.rarity(found.len().max(fewest))))
    }

    fn rarity(&self, holders: usize) -> f32 {
        (((self.documents - holders) as f32 + 0.5) / (holders as f32 + 0.5)).ln_1p()
    }
}
