//! `mcpmoor search`

use std::num::NonZeroUsize;

use mcpmoor::{FleetTool, Tool, ToolIndex};

use super::listing::{self, tool_row};
use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{self, Row, Stream};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What is to be done, in plain words
    #[arg(required = true)]
    query: Vec<String>,

    /// Search only this server; may be repeated [default: all configured]
    #[arg(long = "server", short, value_name = "SERVER")]
    servers: Vec<String>,

    /// The most tools to show
    #[arg(long, short = 'n', default_value = "5")]
    limit: NonZeroUsize,
}

#[derive(serde::Serialize)]
struct Found<'a> {
    name: &'a str,
    server: &'a str,
    tool: &'a Tool,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let (tools, exit) = listing::tools(&args.servers, context).await?;
    let index = ToolIndex::new(tools);
    let found = index.search(&args.query.join(" "), args.limit.get());
    if found.is_empty() {
        output::warn(&format!("none of {} tools matches", index.tools().len()));
    }
    if context.json() {
        let tools =
            found.iter().map(|it| Found { name: it.name(), server: it.server(), tool: it.tool() });
        output::print_json(&output::keyed("tools", Vec::from_iter(tools))).await?;
    } else if Stream::Stdout.is_terminal() {
        output::print(table(&found)).await?;
    } else {
        let line = |found: &&FleetTool| listing::line(found.server(), &tool_row(found.tool()));
        output::print(found.iter().map(line).collect::<String>()).await?;
    }
    Ok(exit)
}

/// Each row starts with the two words that `mcpmoor call` takes.
fn table(found: &[&FleetTool]) -> String {
    let row = |found: &&FleetTool| {
        let row = tool_row(found.tool());
        Row { subject: format!("{} {}", found.server(), row.subject), ..row }
    };
    let rows: Vec<_> = found.iter().map(row).collect();
    output::table(&rows, output::width())
}
