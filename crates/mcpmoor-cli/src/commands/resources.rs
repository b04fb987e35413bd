//! `mcpmoor resources`

use std::borrow::Cow;

use mcpmoor::{Client, Json, Listing, Resource, ResourceTemplate};

use super::listing::{self, Args, Item, section};
use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::Row;

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    listing::run(args, context, async |client| {
        let (resources, templates) = tokio::join!(
            section::<Resource>(client, context),
            section::<ResourceTemplate>(client, context),
        );
        vec![resources, templates]
    })
    .await
}

impl Item for Resource {
    const KEY: &str = "resources";
    const NOUN: &str = "resource";

    async fn fetch(client: &Client) -> mcpmoor::Result<Listing<Self>> {
        client.resources().await
    }

    fn json(&self) -> &Json {
        self.json()
    }

    fn row(&self) -> Row {
        row(self.uri(), self.description().or_else(|| self.name()))
    }
}

impl Item for ResourceTemplate {
    const KEY: &str = "resourceTemplates";
    const NOUN: &str = "template";

    async fn fetch(client: &Client) -> mcpmoor::Result<Listing<Self>> {
        client.resource_templates().await
    }

    fn json(&self) -> &Json {
        self.json()
    }

    fn row(&self) -> Row {
        row(self.uri_template(), self.description().or_else(|| self.name()))
    }
}

fn row(uri: &str, description: Option<Cow<'_, str>>) -> Row {
    Row { subject: uri.to_owned(), description: description.unwrap_or_default().into() }
}
