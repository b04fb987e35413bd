//! The daemon's timers on a paused clock, and its greeting.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::channel::Channel;
use super::service::Service;
use crate::client::Host;

const HOUR: Duration = Duration::from_secs(3600);

/// Greets the service, and returns its reply.
async fn greet(service: &Arc<Service>, greeting: Value) -> Value {
    let [ours, theirs] = <[_; 2]>::from(tokio::io::duplex(4096)).map(|end| {
        let (reader, writer) = tokio::io::split(end);
        Channel::new(reader, writer)
    });
    let Channel { mut reader, mut writer } = ours;
    let client = async {
        reader.receive::<Value>().await.unwrap().unwrap();
        writer.send(&greeting).await.unwrap();
        reader.receive().await.unwrap().unwrap()
    };
    tokio::join!(Arc::clone(service).attend(theirs), client).1
}

#[tokio::test]
async fn another_version_is_told_so_and_may_only_stop_it() {
    let service = Service::new(Host::new(), false);
    let refusal = greet(&service, json!({ "version": "9.0.0+7", "purpose": { "new": 1 } })).await;
    assert!(refusal["Err"]["message"].as_str().unwrap().contains("this is mcpmoor 9.0.0+7"));
    assert!(refusal["Err"]["hint"].as_str().unwrap().contains("mcpmoor daemon stop"));
    assert!(greet(&service, json!("nonsense")).await["Err"].is_object());
    let stopped = greet(&service, json!({ "version": "9.0.0+7", "purpose": "stop" })).await;
    assert_eq!(stopped, json!({ "Ok": null }));
}

#[tokio::test(start_paused = true)]
async fn started_on_demand_it_goes_if_nobody_comes_unless_it_is_told_to_stay() {
    let status = |stay| json!({ "version": super::protocol::VERSION, "purpose": { "status": { "stay": stay } } });
    let (service, started) = (Service::new(Host::new(), true), Instant::now());
    let look = async {
        sleep(Duration::from_secs(20)).await;
        greet(&service, status(false)).await
    };
    tokio::join!(service.unwanted(), look);
    assert_eq!(started.elapsed().as_secs(), 30, "looking at it does not keep it");

    let service = Service::new(Host::new(), true);
    let (waited, _) =
        tokio::join!(timeout(HOUR, service.unwanted()), greet(&service, status(true)));
    assert!(waited.is_err());
}
