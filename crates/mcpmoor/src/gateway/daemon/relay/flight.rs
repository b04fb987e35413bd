//! A request of the host's that has no reply yet.

use super::messages::param;
use crate::gateway::{finder, seal};
use crate::wire::Json;

const HARMLESS: &str = "initialize ping server/discover logging/setLevel completion/complete \
    tools/list prompts/list prompts/get resources/list resources/templates/list resources/read \
    resources/subscribe resources/unsubscribe";

pub(super) struct Flight {
    pub(super) order: u64,
    pub(super) request: Json,
    pub(super) stage: Stage,
    /// It has been sent again already, or has been through a question. It never starts over.
    pub(super) is_spent: bool,
    /// It may have run on an earlier daemon, whatever the present one says.
    pub(super) was_cut_off: bool,
    /// The gateway is in search mode.
    search: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Unsent,
    Sent,
    /// It may have run on a daemon that has ended.
    CutOff,
}

impl Flight {
    pub(super) fn new(order: u64, request: &Json, search: bool) -> Self {
        let is_spent =
            ["inputResponses", "requestState"].iter().any(|it| param(request, it).is_some());
        let request = request.clone();
        Self { order, request, stage: Stage::Unsent, is_spent, was_cut_off: false, search }
    }

    pub(super) fn is(&self, method: &str) -> bool {
        self.request.view().get("method").is_some_and(|own| own.is(method))
    }

    /// The server's tool that it calls, as the gateway names it.
    pub(super) fn tool(&self) -> Option<String> {
        let name = match param(&self.request, "name").filter(|_| self.is("tools/call"))? {
            _ if self.calls_own(finder::SEARCH) => return None,
            _ if self.calls_own(finder::CALL) => param(&self.request, "arguments")?.get("name")?,
            name => name,
        };
        name.as_str().map(String::from)
    }

    pub(super) fn may_have_run(&self) -> bool {
        let answers_first_approval = self.request.view().get("params").is_some_and(|params| {
            params.get("requestState").is_some() && !seal::follows_server_round(params)
        });
        self.stage != Stage::Unsent || self.is_spent && !answers_first_approval
    }

    /// Of a tool, only the daemon knows for sure.
    pub(super) fn may_be_harmless(&self) -> bool {
        let only_reads =
            self.calls_own(finder::SEARCH) || HARMLESS.split(' ').any(|it| self.is(it));
        !self.is_spent && (only_reads || self.tool().is_some())
    }

    fn calls_own(&self, tool: &str) -> bool {
        self.search
            && self.is("tools/call")
            && param(&self.request, "name").is_some_and(|it| it.is(tool))
    }
}
