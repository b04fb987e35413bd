//! `mcpmoor tools`

use mcpmoor::{Client, Json, Listing, Tool};

use super::listing::{self, Args, Item, section};
use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{self, Row};
use crate::schema::Schema;

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    listing::run(args, context, async |client| vec![section::<Tool>(client, context).await]).await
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

    fn row(&self) -> Row {
        Row {
            subject: Schema::new(self.input_schema().as_str()).signature(self.name()),
            description: self.description().or_else(|| self.title()).unwrap_or_default().into(),
        }
    }
}
