//! `mcpmoor tools`

use mcpmoor::Provider;

use super::listing::{self, ListKind};
use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output;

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
        None => return listing::run(args.listing, &[ListKind::Tools], context).await,
    };
    let (tools, exit) = listing::tools(&args.listing.servers, context).await?;
    let export = provider.export(&tools);
    output::warn_all(export.warnings());
    output::print_json(&export).await?;
    Ok(exit)
}
