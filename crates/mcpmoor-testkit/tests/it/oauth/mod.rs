//! OAuth, against a strict scripted authorization server and a real one.

mod entries;
mod issuers;
mod logins;
#[cfg(unix)]
mod provider;
mod refresh;
mod store;

use std::sync::Arc;

use mcpmoor::{Client, Host, LoginPrompt, LoginReply, Result, ServerConfig};
use mcpmoor_testkit::oauth::{Gate, browse};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::Home;

/// Someone at a browser, who does whatever they are asked.
#[derive(Clone, Default)]
struct User(Arc<Mutex<Vec<LoginPrompt>>>);

impl User {
    fn at(&self, host: &Host) -> Host {
        let user = self.clone();
        host.clone().on_login(move |prompt| {
            user.0.lock().push(prompt.clone());
            async move {
                if let LoginPrompt::Browser { url, .. } | LoginPrompt::Device { url, .. } = prompt {
                    browse(&url, false).await;
                }
                LoginReply::Shown
            }
        })
    }

    fn prompts(&self) -> usize {
        self.0.lock().len()
    }
}

fn entry(gate: &Gate) -> ServerConfig {
    ServerConfig::http(gate.url())
}

async fn log_in(home: &Home, server: &ServerConfig) -> Result<()> {
    User::default().at(&home.host).login("peer", server).await
}

/// A client that has been logged in, and has nobody to ask for another login.
async fn logged_in(gate: &Gate) -> (Home, Client) {
    let home = Home::new();
    log_in(&home, &entry(gate)).await.unwrap();
    let client = home.connect(entry(gate)).await.unwrap();
    (home, client)
}

async fn echo(client: &Client) -> Result<()> {
    assert_eq!(client.call("echo", json!({ "text": "hello" })).await?.text(), "hello");
    Ok(())
}

/// The text of every stored login.
fn stored(home: &Home) -> String {
    let files = std::fs::read_dir(home.files.home().join("credentials")).into_iter().flatten();
    files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}

#[track_caller]
fn assert_says(error: &mcpmoor::Error, words: &str) {
    assert!(format!("{error:?}").contains(words), "`{words}` is not in: {error:?}");
}
