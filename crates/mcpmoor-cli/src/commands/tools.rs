//! `mcpmoor tools`

use mcpmoor::{Client, Json, Listing, Provider, Tool};

use super::listing::{self, Item, section};
use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{self, Row};
use crate::schema::Schema;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    listing: listing::Args,

    /// Print the `tools` field of a request to this API, with names as `<server>__<tool>`
    #[arg(long, value_name = "API")]
    format: Option<Format>,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    Openai,
    Anthropic,
    Gemini,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let provider = match args.format {
        Some(Format::Openai) => Provider::OpenAi,
        Some(Format::Anthropic) => Provider::Anthropic,
        Some(Format::Gemini) => Provider::Gemini,
        None => {
            let list = async |client: Option<&Client>| vec![section::<Tool>(client, context).await];
            return listing::run(args.listing, context, list).await;
        }
    };
    let (tools, exit) = listing::tools(&args.listing.servers, context).await?;
    let export = provider.export(&tools);
    export.warnings().iter().for_each(|warning| output::warn(warning));
    output::print_json(&export).await?;
    Ok(exit)
}

impl Item for Tool {
    const KEY: &str = "tools";
    const NOUN: &str = "tool";

    async fn fetch(client: &Client) -> mcpmoor::Result<Listing<Self>> {
        let tools = client.tools().await?;
        for tool in &tools {
            if let Some(fault) = tool.mended() {
                let (server, tool) = (client.name(), tool.name());
                output::warn(&format!("server `{server}`: tool `{tool}` was mended: {fault}"));
            }
        }
        Ok(tools)
    }

    fn json(&self) -> &Json {
        self.json()
    }

    fn as_tool(&self) -> Option<&Tool> {
        Some(self)
    }

    fn row(&self) -> Row {
        Row {
            subject: Schema::new(self.input_schema().as_str()).signature(self.name()),
            description: self.description().or_else(|| self.title()).unwrap_or_default().into(),
        }
    }
}
