//! Holds a server's use of the host's model to its entry's limits.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::messages::Refusal;
use crate::config::SamplingSettings;
use crate::wire::{Json, Object, View};

const MINUTE: Duration = Duration::from_secs(60);

/// When the requests of the last minute came. It outlasts connections, so that crashing does not
/// buy a server a new allowance.
#[derive(Debug, Default)]
pub(super) struct SamplingRate(VecDeque<Instant>);

impl SamplingRate {
    pub(super) fn admit(&mut self, limits: &SamplingSettings, now: Instant) -> Result<(), Refusal> {
        while self.0.pop_front_if(|at| now - *at >= MINUTE).is_some() {}
        if self.0.len() >= limits.max_rpm {
            let max = limits.max_rpm;
            let reason =
                format!("more than {max} sampling requests in a minute (`sampling.max_rpm`)");
            return Err(Refusal::new(reason));
        }
        self.0.push_back(now);
        Ok(())
    }
}

/// The request as the handler is to see it.
pub(super) fn limit(params: &Json, limits: &SamplingSettings) -> Result<Json, Refusal> {
    let view = params.view();
    let is_tool_use = |block: View<'_>| block.get("type").is_some_and(|kind| kind.is("tool_use"));
    let contents = view.list("messages").filter_map(|message| message.get("content"));
    let rounds = contents
        .filter(|content| is_tool_use(*content) || content.items().any(is_tool_use))
        .count();
    let max = limits.max_tool_rounds;
    if rounds > max || (max == 0 && view.get("tools").is_some()) {
        let reason = format!("more than {max} rounds of tool use (`sampling.max_tool_rounds`)");
        return Err(Refusal::new(reason));
    }
    // Written afresh even when it is within the cap, as a second `maxTokens` could be hiding.
    let asked =
        view.get("maxTokens").and_then(View::as_i64).and_then(|asked| u64::try_from(asked).ok());
    let tokens = asked.unwrap_or(u64::MAX).min(limits.max_tokens_cap);
    Ok(Object::default().and_members(view, &["maxTokens"]).number("maxTokens", tokens).to_json())
}

pub(super) fn check_model(reply: &Json, limits: &SamplingSettings) -> Result<(), Refusal> {
    let (model, allowed) = (reply.view().text("model").unwrap_or_default(), &limits.allowed_models);
    if allowed.is_empty() || allowed.iter().any(|start| model.starts_with(start)) {
        return Ok(());
    }
    Err(Refusal::new(format!("the model `{model}` is not allowed (`sampling.allowed_models`)")))
}
