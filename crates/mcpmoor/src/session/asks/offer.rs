//! Which kinds of question a client can answer.

use serde::{Deserialize, Serialize};

use super::Handlers;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) sampling: bool,
    pub(crate) sampling_tools: bool,
    pub(crate) elicitation: bool,
    pub(crate) url_elicitation: bool,
    pub(crate) roots: bool,
}

impl Offer {
    pub(crate) const ALL: Self = Self {
        sampling: true,
        sampling_tools: true,
        elicitation: true,
        url_elicitation: true,
        roots: true,
    };

    /// Whether it has everything that both of the others have.
    pub(crate) fn covers(self, one: Self, other: Self) -> bool {
        let [own, one, other] = [self, one, other].map(|it| {
            [it.sampling, it.sampling_tools, it.elicitation, it.url_elicitation, it.roots]
        });
        own.into_iter().zip(one.into_iter().zip(other)).all(|(own, (a, b))| own || !(a && b))
    }
}

impl Handlers {
    pub(crate) fn offer(&self) -> Offer {
        Offer {
            sampling: self.0.sampling.is_some(),
            sampling_tools: self.0.sampling_tools,
            elicitation: self.0.elicitation.is_some(),
            url_elicitation: self.0.url_elicitation,
            roots: self.0.roots.is_some(),
        }
    }
}
