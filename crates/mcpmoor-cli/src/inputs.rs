//! Asks the person at the terminal for what an entry leaves open.

use std::io;

use console::{Key, Term};
use mcpmoor_config::Input;

use crate::blocking::blocking;
use crate::output;

pub async fn confirm(question: &str) -> bool {
    output::prompt(&format!("{question} [y/N]"));
    let answer = blocking(visible_line).await.unwrap_or_default();
    ["y", "yes"].contains(&answer.trim().to_ascii_lowercase().as_str())
}

/// `None` if the input ends first.
pub async fn ask(server: &str, input: &Input) -> Option<String> {
    output::prompt(&format!("{server} asks for {} ({}):", input.description, input.variable));
    blocking(if input.is_secret { hidden_line } else { visible_line }).await
}

fn visible_line() -> Option<String> {
    io::stdin().lines().next()?.ok()
}

/// Key by key, because that leaves the terminal as it was if the user presses Ctrl-C.
fn hidden_line() -> Option<String> {
    let mut line = String::new();
    loop {
        match Term::stderr().read_key().ok()? {
            Key::Enter => {
                output::note("");
                return Some(line);
            }
            Key::Backspace => drop(line.pop()),
            Key::Char('\u{4}') => return None,
            Key::Char(char) => line.push(char),
            _ => {}
        }
    }
}
