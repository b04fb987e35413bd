//! What a scripted server saw: a file of JSON lines that outlasts the server's restarts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::support::{eventually, eventually_blocking};

/// A scripted server's record. An entry is written before the server acts on it.
#[derive(Clone, Debug)]
pub struct Transcript {
    path: PathBuf,
}

/// One line of a [`Transcript`].
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Entry {
    pub event: Event,
    pub pid: u32,
    /// The message, or null if there is none. Input that is not JSON is kept as a string.
    pub message: Value,
    pub http: Option<HttpRequest>,
    /// What a strict server finds wrong with the message.
    pub refusal: Option<String>,
}

/// The kind of an [`Entry`].
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The server started.
    Started,
    /// A message or an HTTP request arrived.
    Received,
    /// The client closed stdin, or left the entry's HTTP request before the response ended.
    Closed,
}

/// The head of an HTTP request.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct HttpRequest {
    pub verb: String,
    pub path: String,
    pub query: String,
    /// Names are in lower case. The values of a repeated header are joined by commas.
    pub headers: BTreeMap<String, String>,
    /// Which TCP connection carried it, counting from 1.
    pub connection: u64,
}

impl HttpRequest {
    /// A header's value, by its name in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(&name.to_ascii_lowercase()).map(String::as_str)
    }
}

impl Entry {
    pub(crate) fn new(event: Event, message: Value, http: Option<HttpRequest>) -> Self {
        Self { event, pid: std::process::id(), message, http, refusal: None }
    }

    /// The message's JSON-RPC method.
    pub fn method(&self) -> Option<&str> {
        self.message["method"].as_str()
    }

    /// The message's params, or null.
    pub fn params(&self) -> &Value {
        &self.message["params"]
    }

    /// An HTTP header's value, by its name in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.http.as_ref()?.header(name)
    }
}

impl Transcript {
    pub(crate) fn at(path: &Path) -> Self {
        Self { path: path.into() }
    }

    pub(crate) fn append(&self, entry: &Entry) -> io::Result<()> {
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        File::options().create(true).append(true).open(&self.path)?.write_all(&line)
    }

    /// Everything so far, in order.
    pub fn entries(&self) -> Vec<Entry> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.expect("the transcript is readable"),
        };
        bytes
            .split_inclusive(|byte| *byte == b'\n')
            .filter(|line| line.ends_with(b"\n"))
            .map(|line| serde_json::from_slice(line).expect("a whole line is an entry"))
            .collect()
    }

    /// The process id of each of the server's lives.
    pub fn starts(&self) -> Vec<u32> {
        self.of(Event::Started).map(|entry| entry.pid).collect()
    }

    /// Every message that arrived, answers to the server's questions included.
    pub fn messages(&self) -> Vec<Value> {
        self.of(Event::Received).map(|entry| entry.message).filter(|m| !m.is_null()).collect()
    }

    /// The method of every request and notification that arrived.
    pub fn methods(&self) -> Vec<String> {
        self.of(Event::Received).filter_map(|entry| entry.method().map(String::from)).collect()
    }

    /// The arrivals of one method, refused or not.
    pub fn received(&self, method: &str) -> Vec<Entry> {
        self.of(Event::Received).filter(|entry| entry.method() == Some(method)).collect()
    }

    /// The calls of one tool, refused or not.
    pub fn calls(&self, tool: &str) -> Vec<Entry> {
        let mut calls = self.received("tools/call");
        calls.retain(|entry| entry.params()["name"] == tool);
        calls
    }

    /// The HTTP requests with one verb.
    pub fn http(&self, verb: &str) -> Vec<Entry> {
        self.of(Event::Received)
            .filter(|entry| entry.http.as_ref().is_some_and(|http| http.verb == verb))
            .collect()
    }

    /// What a strict server found wrong. A probe for an era that it lacks is among these.
    pub fn refusals(&self) -> Vec<String> {
        self.of(Event::Received).filter_map(|entry| entry.refusal).collect()
    }

    /// Waits for the first arrival of a method. For other conditions, use [`eventually`].
    pub async fn wait_for(&self, method: &str) -> Entry {
        eventually(method, || !self.received(method).is_empty()).await;
        self.received(method).swap_remove(0)
    }

    /// Like [`Transcript::wait_for`], for a test with no runtime.
    pub fn wait_for_blocking(&self, method: &str) -> Entry {
        eventually_blocking(method, || !self.received(method).is_empty());
        self.received(method).swap_remove(0)
    }

    fn of(&self, event: Event) -> impl Iterator<Item = Entry> {
        self.entries().into_iter().filter(move |entry| entry.event == event)
    }
}
