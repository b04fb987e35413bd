//! Asks the user at the terminal: elicitation, approval and inputs. Without a terminal, servers are
//! not offered elicitation.

mod form;

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};

use console::{Key, Term};
use mcpmoor::{Approval, Elicitation, ElicitationReply, Handlers, Refusal};
use mcpmoor_config::Input;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::JoinHandle;

use crate::blocking::blocking;
use crate::output::{self, Stream};

/// A read of stdin cannot be cancelled, so one that a withdrawn question left behind is kept for
/// the next. The lock also makes questions take turns.
static STDIN_READ: Mutex<Option<JoinHandle<Option<String>>>> = Mutex::const_new(None);

/// Stays set if the question is dropped, as it is when the command is interrupted.
static LACKS_APPROVAL: AtomicBool = AtomicBool::new(false);

pub fn handlers() -> Handlers {
    if !is_interactive() {
        return Handlers::new();
    }
    Handlers::new().approval(approve).url_elicitation(true).elicitation(|question| async move {
        let reply = Dialogue::begin().await.elicit(&question).await;
        reply.unwrap_or_else(|| Ok(ElicitationReply::cancel()))
    })
}

async fn approve(call: Approval) -> Result<(), Refusal> {
    LACKS_APPROVAL.store(true, Ordering::Relaxed);
    let mut dialogue = Dialogue::begin().await;
    output::note(&call.to_string());
    match dialogue.confirm("Allow it?", false).await {
        Some(true) => {
            LACKS_APPROVAL.store(false, Ordering::Relaxed);
            Ok(())
        }
        Some(false) | None => Err(Refusal::new("you declined it")),
    }
}

/// Whether the command's call needs an approval that has not been given, and so was not sent.
pub fn lacks_approval() -> bool {
    LACKS_APPROVAL.load(Ordering::Relaxed)
}

/// Whether there is a person to ask.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && Stream::Stderr.is_terminal()
}

/// Exclusive use of the terminal for prompts. Each method gives `None` at the end of input (Ctrl-D).
pub struct Dialogue {
    stdin_read: MutexGuard<'static, Option<JoinHandle<Option<String>>>>,
    _spinner_pause: output::SpinnerPause,
}

impl Dialogue {
    pub async fn begin() -> Self {
        let mut stdin_read = STDIN_READ.lock().await;
        // Discard a line that was typed for a cancelled question, so that it cannot answer this one.
        stdin_read.take_if(|reading| reading.is_finished());
        Self { stdin_read, _spinner_pause: output::SpinnerPause::begin() }
    }

    /// `default` is the answer that Enter gives.
    pub async fn confirm(&mut self, question: &str, default: bool) -> Option<bool> {
        loop {
            let answer =
                self.ask(&format!("{question} [{}]", if default { "Y/n" } else { "y/N" })).await?;
            if let Some(decided) =
                form::yes_or_no(&answer).or(answer.trim().is_empty().then_some(default))
            {
                return Some(decided);
            }
        }
    }

    async fn elicit(
        &mut self,
        question: &Elicitation,
    ) -> Option<Result<ElicitationReply, Refusal>> {
        output::note(&format!("server `{}` asks: {}", question.server(), question.message()));
        let fields =
            question.schema().map(|schema| form::fields(schema.as_str())).unwrap_or_default();
        let agreed = match question.url() {
            Some(url) => {
                output::note(&format!("  {url}"));
                self.confirm("Open that in your browser if you trust it. Done?", false).await?
            }
            None if fields.is_empty() => self.confirm("Agree?", false).await?,
            None => self.confirm("Answer it?", true).await?,
        };
        if !agreed {
            return Some(Ok(ElicitationReply::decline()));
        }
        let mut content = serde_json::Map::new();
        for field in fields {
            for line in field.explanation() {
                output::note(&line);
            }
            loop {
                match field.read(&self.ask(&format!("{}:", field.label())).await?) {
                    Ok(value) => break content.extend(value.map(|value| (field.name, value))),
                    Err(problem) => output::hint(&problem),
                }
            }
        }
        Some(ElicitationReply::accept(content))
    }

    /// Asks for the value of an entry's `${input:…}`.
    pub async fn input(&mut self, server: &str, input: &Input) -> Option<String> {
        let prompt = format!("{server} asks for {} ({}):", input.description, input.variable);
        if !input.is_secret {
            return self.ask(&prompt).await;
        }
        output::prompt(&prompt);
        blocking(read_password).await
    }

    pub async fn ask(&mut self, prompt: &str) -> Option<String> {
        output::prompt(prompt);
        let read = || tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok());
        let line = self.stdin_read.get_or_insert_with(read).await;
        *self.stdin_read = None;
        line.ok().flatten().or_else(|| {
            output::note("");
            None
        })
    }
}

/// Reads key by key, because that leaves the terminal as it was if the user presses Ctrl-C.
fn read_password() -> Option<String> {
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
