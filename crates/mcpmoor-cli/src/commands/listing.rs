//! What `tools`, `resources` and `prompts` share: servers are asked side by side, and one that
//! fails takes nothing from the others.

use console::style;
use futures_util::future::join_all;
use mcpmoor::{Client, FleetTool, Json, Listing, State, Tool};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, Row, Spinner, Stream};
use crate::server::Server;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A configured name, an http(s) URL, or 'stdio:COMMAND LINE' [default: all configured]
    #[arg(value_name = "SERVER")]
    pub servers: Vec<String>,
}

/// One of the lists that a server keeps.
pub trait Item: Sized {
    /// Its key in the JSON document.
    const KEY: &str;
    const NOUN: &str;

    async fn fetch(client: &Client) -> mcpmoor::Result<Listing<Self>>;
    fn json(&self) -> &Json;
    fn row(&self) -> Row;

    fn as_tool(&self) -> Option<&Tool> {
        None
    }
}

/// One list of one server.
pub struct Section {
    key: &'static str,
    noun: &'static str,
    objects: Vec<Json>,
    rows: Vec<Row>,
    tools: Vec<Tool>,
    error: Option<mcpmoor::Error>,
}

/// Fetches a list. With no client there is nothing to ask, and the list is empty.
pub async fn section<T: Item>(client: Option<&Client>, context: &Context) -> Section {
    let (objects, rows, tools) = Default::default();
    let mut section = Section { key: T::KEY, noun: T::NOUN, objects, rows, tools, error: None };
    let Some(client) = client else { return section };
    match T::fetch(client).await {
        Ok(listing) => {
            for item in listing.set_aside() {
                let (server, noun, reason) = (client.name(), T::NOUN, &item.reason);
                let what = match &item.name {
                    Some(name) => format!("{noun} `{name}`"),
                    None => format!("a {noun}"),
                };
                let diff = item.diff.iter().flat_map(|diff| diff.lines());
                let diff: String = diff.map(|line| format!("\n  {line}")).collect();
                output::warn(&format!("server `{server}`: {what} is set aside: {reason}{diff}"));
            }
            section.tools = listing.iter().filter_map(T::as_tool).cloned().collect();
            match context.json() {
                true => section.objects = listing.iter().map(|item| item.json().clone()).collect(),
                false => section.rows = listing.iter().map(T::row).collect(),
            }
        }
        Err(error) => section.error = Some(error),
    }
    section
}

struct Report {
    name: String,
    state: State,
    sections: Vec<Section>,
    failure: Option<Failure>,
}

pub async fn run(
    args: Args,
    context: &Context,
    list: impl AsyncFn(Option<&Client>) -> Vec<Section>,
) -> Result<Exit> {
    let reports = gather(&args.servers, context, list).await?;
    if context.json() {
        #[derive(serde::Serialize)]
        struct Document<'a> {
            servers: &'a [Report],
        }
        output::print_json(&Document { servers: &reports }).await?;
    } else if Stream::Stdout.is_terminal() {
        output::print(tables(&reports)).await?;
    } else {
        output::print(lines(&reports)).await?;
    }
    Ok(report_failures(reports.iter().filter_map(|report| report.failure.as_ref())))
}

/// The tools of the servers under their names for a model, and the exit code that their failures
/// call for, which have been reported.
pub async fn tools(servers: &[String], context: &Context) -> Result<(Vec<FleetTool>, Exit)> {
    let list = async |client: Option<&Client>| vec![section::<Tool>(client, context).await];
    let reports = gather(servers, context, list).await?;
    let exit = report_failures(reports.iter().filter_map(|report| report.failure.as_ref()));
    let named = |Report { name, sections, .. }: Report| {
        let tools = sections.into_iter().flat_map(|section| section.tools);
        tools.map(move |tool| FleetTool::new(&name, tool))
    };
    Ok((reports.into_iter().flat_map(named).collect(), exit))
}

async fn gather(
    words: &[String],
    context: &Context,
    list: impl AsyncFn(Option<&Client>) -> Vec<Section>,
) -> Result<Vec<Report>> {
    let servers = context.servers(words).await?;
    if servers.is_empty() {
        explain_no_servers();
    }
    let _spinner = Spinner::start(&match &servers[..] {
        [server] => format!("connecting to {}", server.name),
        _ => format!("connecting to {} servers", servers.len()),
    });
    Ok(join_all(servers.into_iter().map(|one| ask(one, !words.is_empty(), context, &list))).await)
}

/// Reports each failure, and returns the one exit code for all of them.
pub fn report_failures<'a>(failures: impl Iterator<Item = &'a Failure>) -> Exit {
    let exits = failures.map(|failure| failure.report(false));
    let exit = exits.reduce(|one, other| if one == other { one } else { Exit::NotSent });
    exit.unwrap_or(Exit::Success)
}

async fn ask(
    Server { name, entry }: Server,
    was_named: bool,
    context: &Context,
    list: &impl AsyncFn(Option<&Client>) -> Vec<Section>,
) -> Report {
    let (state, sections, failure) = match entry {
        Err(error) => (State::Parked, list(None).await, Some(error.into())),
        Ok(entry) if !entry.is_enabled() && !was_named => (State::Disabled, list(None).await, None),
        Ok(entry) => {
            let client = context.start(&name, entry);
            let mut sections = list(Some(&client)).await;
            let failure = sections.iter_mut().find_map(|section| {
                let headline = format!("could not list the {}s of server `{name}`", section.noun);
                Some(Failure::from(section.error.take()?).with_headline(headline))
            });
            (client.status().state, sections, failure)
        }
    };
    Report { name, state, sections, failure }
}

fn explain_no_servers() {
    output::warn("no servers are configured");
    output::hint(
        "name one, as in 'stdio:uvx mcp-server-time', or run `mcpmoor import` or `mcpmoor add`",
    );
}

fn tables(reports: &[Report]) -> String {
    let width = output::width();
    let table = |report: &Report| {
        let filled = || report.sections.iter().filter(|section| !section.rows.is_empty());
        let counts = filled().map(|section| output::count(section.rows.len(), section.noun));
        let mut summary: Vec<_> = counts.collect();
        match (&report.failure, report.state, report.sections.first()) {
            (Some(_), ..) => summary.push("failed".to_owned()),
            (None, State::Disabled, _) => summary.push("disabled".to_owned()),
            (None, _, Some(first)) if summary.is_empty() => {
                summary.push(format!("no {}s", first.noun));
            }
            (None, State::Idle, _) => summary.push("cached".to_owned()),
            _ => {}
        }
        let rows: Vec<_> = filled().flat_map(|section| &section.rows).collect();
        let name = style(Stream::Stdout.clean(&report.name)).bold();
        format!("{name}  {}\n{}", style(summary.join(", ")).dim(), output::table(&rows, width))
    };
    reports.iter().map(table).collect::<Vec<_>>().join("\n")
}

fn lines(reports: &[Report]) -> String {
    let mut text = String::new();
    for report in reports {
        let rows = report.sections.iter().flat_map(|section| &section.rows);
        text.extend(rows.map(|row| line(&report.name, row)));
    }
    text
}

/// An item for a pipe: one line, with tabs between server, subject and description.
pub fn line(server: &str, row: &Row) -> String {
    let field = |text: &str| text.replace(['\t', '\n', '\r'], " ");
    [server, &row.subject, &row.description].map(field).join("\t") + "\n"
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", &self.name)?;
        map.serialize_entry("state", self.state.as_str())?;
        for section in &self.sections {
            map.serialize_entry(section.key, &section.objects)?;
        }
        if let Some(failure) = &self.failure {
            map.serialize_entry("error", failure)?;
        }
        map.end()
    }
}
