//! Finds the tools for a task among many, offline and without a model.

mod rank;
mod words;

use self::rank::{Fields, Ranker};
use super::NamedTool;
use crate::wire::{View, schema};

/// A field is indexed up to here, so that one wordy server cannot make the index large.
const LONGEST_FIELD: usize = 8 * 1024;

/// Tools, ready to be searched by their names, descriptions and parameters.
///
/// Building one reads every tool, so keep it until [`ToolsChanged`](crate::Event::ToolsChanged).
///
/// ```no_run
/// # async fn example(fleet: mcpmoor::Fleet) {
/// let index = mcpmoor::ToolIndex::new(fleet.tools().await);
/// for tool in index.search("rename a file", 5) {
///     println!("{}", tool.name());
/// }
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct ToolIndex<T> {
    tools: Vec<T>,
    ranker: Ranker,
}

impl<T: NamedTool> ToolIndex<T> {
    /// Indexes the tools of a [`Fleet`](crate::Fleet) or of one server.
    pub fn new(tools: impl IntoIterator<Item = T>) -> Self {
        let tools: Vec<_> = tools.into_iter().collect();
        Self { ranker: Ranker::new(tools.iter().map(fields)), tools }
    }

    /// At most `limit` tools, best first. A query that is a tool's name finds that tool first, and
    /// one that has nothing in common with any tool finds none.
    pub fn search(&self, query: &str, limit: usize) -> Vec<&T> {
        let query = query.trim();
        let is_named = |tool: &T| tool.name() == query || tool.tool().name() == query;
        let named = (0..self.tools.len()).filter(|at| is_named(&self.tools[*at]));
        let ranked = self.ranker.best(query, limit).into_iter();
        let others = ranked.filter(|at| !is_named(&self.tools[*at]));
        named.chain(others).take(limit).map(|at| &self.tools[at]).collect()
    }

    /// All the tools, in the order that they were given.
    pub fn tools(&self) -> &[T] {
        &self.tools
    }
}

fn fields(named: &impl NamedTool) -> Fields {
    let tool = named.tool();
    let description = tool.description().unwrap_or_default();
    let description = description.trim_start();
    let first_stop = [". ", "\n"].iter().filter_map(|stop| description.find(stop)).min();
    let (summary, details) = description.split_at(first_stop.unwrap_or(description.len()));
    // A name that had to be shortened has lost some of its words.
    let name = match named.name().ends_with(tool.name()) {
        true => named.name().to_owned(),
        false => format!("{} {}", named.name(), tool.name()),
    };
    let summary = format!("{} {summary}", tool.title().unwrap_or_default());
    [name, summary, details.to_owned(), parameters(tool.input_schema().view())].map(|mut field| {
        field.truncate(field.floor_char_boundary(LONGEST_FIELD));
        field
    })
}

/// The names, descriptions and choices of the parameters, at every depth.
fn parameters(input: View<'_>) -> String {
    let mut text = String::new();
    // A tool with a schema too deep to walk has been set aside.
    let _ = schema::walk(input, &mut |part, _| {
        let names = part.get("properties").into_iter().flat_map(View::members).map(|it| it.0);
        for words in names.chain(part.get("description")).chain(part.list("enum")) {
            words.append_to(&mut text);
            text.push(' ');
        }
        Ok(())
    });
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::tool;

    #[test]
    fn names_descriptions_and_parameters_are_searched() {
        let index = ToolIndex::new([
            tool(r#"{"name":"read_all","description":"Read, read and read again."}"#),
            tool(r#"{"name":"read","description":"Gives the text of a document."}"#),
            tool(r#"{"name":"dropTable","description":"Deletes a table. It cannot be undone."}"#),
            tool(r#"{"name":"paint","inputSchema":{"properties":{"hue":{"enum":["magenta"]}}}}"#),
        ]);
        let found = |query, limit| -> Vec<_> {
            index.search(query, limit).into_iter().map(|tool| tool.name()).collect()
        };
        assert_eq!(found("read", 5), ["read", "read_all"]);
        assert_eq!(found("read", 1), ["read"]);
        assert_eq!(found("remove", usize::MAX), ["dropTable"]);
        assert_eq!(found("notes.txt", 5), ["read"]);
        for query in ["hue", "MAGENTA", "magen", "painting"] {
            assert_eq!(found(query, 5), ["paint"], "{query}");
        }
        for (query, limit) in [("", 5), ("the of", 5), ("zebra", 5), ("read", 0)] {
            assert!(found(query, limit).is_empty(), "{query}");
        }
        assert!(ToolIndex::<crate::Tool>::new([]).search("read", 5).is_empty());
    }
}
