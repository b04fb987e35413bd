//! `mcpmoor prompts`

use mcpmoor::{Client, Json, Listing, Prompt};

use super::listing::{self, Args, Item, section};
use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::Row;

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    listing::run(args, context, async |client| vec![section::<Prompt>(client, context).await]).await
}

impl Item for Prompt {
    const KEY: &str = "prompts";
    const NOUN: &str = "prompt";

    async fn fetch(client: &Client) -> mcpmoor::Result<Listing<Self>> {
        client.prompts().await
    }

    fn json(&self) -> &Json {
        self.json()
    }

    fn row(&self) -> Row {
        let arguments = self.arguments().map(|argument| {
            format!("{}{}", argument.name(), if argument.is_required() { "" } else { "?" })
        });
        Row {
            subject: format!("{}({})", self.name(), arguments.collect::<Vec<_>>().join(", ")),
            description: self.description().unwrap_or_default().into(),
        }
    }
}
