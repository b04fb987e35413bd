//! The three syntaxes that hosts write their files in.

use std::path::Path;

use super::node::Node;
use super::{jsonc, toml, yaml};
use crate::problem::{ConfigResult, Problem};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Toml,
    Yaml,
}

impl Syntax {
    pub fn of_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "json" | "jsonc" | "json5" => Some(Self::Json),
            "toml" => Some(Self::Toml),
            "yaml" | "yml" => Some(Self::Yaml),
            _ => None,
        }
    }

    /// For a text with no name to tell by.
    pub fn of_text(text: &str) -> Self {
        let opens = |starts: &[&str]| {
            text.lines().any(|line| starts.iter().any(|start| line.starts_with(start)))
        };
        if text.trim_start().starts_with('{') {
            Self::Json
        } else if opens(&["[mcp_servers", "mcp_servers.", "mcp_servers ="]) {
            Self::Toml
        } else if opens(&["mcp_servers:", "mcpServers:", "extensions:"]) {
            Self::Yaml
        } else {
            Self::Json
        }
    }

    /// `None` for a text of nothing but space and comments.
    pub fn parse(self, text: &str) -> ConfigResult<Option<Node>> {
        match self {
            Self::Json => jsonc::parse(text),
            Self::Toml => toml::parse(text).map_err(|problem| explain_pasting(problem, text)),
            Self::Yaml => yaml::parse(text).map_err(|problem| explain_pasting(problem, text)),
        }
    }
}

/// Points to a Markdown fence or a no-break space, which a parser may report a line or two late.
fn explain_pasting(mut problem: Problem, text: &str) -> Problem {
    let lines: Vec<_> = text.lines().zip(1..).take(problem.line.unwrap_or_default()).collect();
    if text.trim_start().starts_with("```") {
        problem.fix = "remove the Markdown fence around the text".to_owned();
    } else if let Some((_, number)) =
        lines.iter().rev().take(3).find(|(line, _)| line.contains('\u{a0}'))
    {
        problem.fix = format!("replace the no-break space on line {number} with a plain one");
    }
    problem
}
