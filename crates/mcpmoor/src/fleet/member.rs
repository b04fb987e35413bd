//! One server of a fleet, and its tools under the names that a model sees.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::catalog::{NamedTool, names};
use crate::client::Client;
use crate::wire::model::{Listing, Tool};

/// A tool of a fleet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FleetTool {
    name: Arc<str>,
    server: Arc<str>,
    tool: Tool,
}

impl FleetTool {
    /// Names a server's tool as a fleet would, for a host that keeps its own [`Client`]s.
    pub fn new(server: &str, tool: Tool) -> Self {
        let name = names::for_model(server, tool.name(), names::LONGEST).into();
        Self { name, server: server.into(), tool }
    }

    /// The name to show a model and to pass to [`Fleet::call`](super::Fleet::call):
    /// `<server>__<tool>` in `A-Za-z0-9_-`, at most 64 characters. One that had to be changed ends
    /// in a hash of the originals. It is the same on every run.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of its server.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The tool as its server describes it.
    pub fn tool(&self) -> &Tool {
        &self.tool
    }
}

impl NamedTool for FleetTool {
    fn name(&self) -> &str {
        &self.name
    }

    fn tool(&self) -> &Tool {
        &self.tool
    }
}

pub(super) struct Member {
    pub(super) client: Client,
    named: Mutex<Option<Arc<Named>>>,
}

/// The names for one listing.
pub(super) struct Named {
    pub(super) listing: Listing<Tool>,
    pub(super) tools: Vec<FleetTool>,
    positions: HashMap<Arc<str>, usize>,
}

impl Member {
    pub(super) fn new(client: Client) -> Self {
        Self { client, named: Mutex::default() }
    }

    /// The names for a listing, worked out once.
    pub(super) fn named(&self, listing: Listing<Tool>) -> Arc<Named> {
        let mut named = self.named.lock();
        named.take_if(|named| !named.listing.is(&listing));
        Arc::clone(
            named.get_or_insert_with(|| Arc::new(Named::new(self.client.name().into(), listing))),
        )
    }
}

impl Named {
    fn new(server: Arc<str>, listing: Listing<Tool>) -> Self {
        let (mut tools, mut positions) = (Vec::new(), HashMap::new());
        for tool in &listing {
            let name: Arc<str> = names::for_model(&server, tool.name(), names::LONGEST).into();
            // A tool may be named just what another's name was changed to. The first keeps it.
            positions.entry(Arc::clone(&name)).or_insert_with(|| {
                tools.push(FleetTool { name, server: Arc::clone(&server), tool: tool.clone() });
                tools.len() - 1
            });
        }
        Self { listing, tools, positions }
    }

    pub(super) fn find(&self, name: &str) -> Option<&Tool> {
        self.tools.get(*self.positions.get(name)?).map(FleetTool::tool)
    }
}
