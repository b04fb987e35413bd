//! Starting, backing off, parking, recycling and closing.

use futures_util::future::join_all;

use super::*;
use crate::sim::fault::Fault;
use crate::sim::server::Start;
use crate::sim::{FOREVER, secs};

#[tokio::test(start_paused = true)]
async fn every_change_of_state_is_an_event() {
    let rig = Rig::local();
    let client = rig.start(|entry| entry.idle_timeout(secs(10)));
    let mut events = client.events();
    assert_eq!(client.status().state, Connecting);
    sleep(secs(11)).await;
    charge(&client).await.unwrap();
    rig.server.state().start = Start::Missing;
    rig.crash().await;
    assert_eq!(client.status().last_error.unwrap().message(), "is missing");
    client.close().await;

    use State::*;
    assert_eq!(states(&mut events), [Ready, Idle, Connecting, Ready, Reconnecting, Parked, Closed]);
    assert!(events.recv().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_server_is_not_ready_until_it_has_listed() {
    let rig = Rig::local();
    rig.server.once(LIST, Fault::Late(secs(3)));
    let client = rig.start(usual);
    sleep(secs(2)).await;
    assert_eq!(client.status().state, State::Connecting);
    sleep(secs(2)).await;
    assert_eq!((client.status().state, client.status().tools), (State::Ready, 3));
}

#[tokio::test(start_paused = true)]
async fn a_disabled_server_is_never_started() {
    let rig = Rig::local();
    let client = rig.start(|entry| entry.enabled(false));
    client.reconnect();
    assert_eq!(class(&charge(&client).await.unwrap_err()), (ErrorKind::Config, Delivery::NotSent));
    assert_eq!((client.status().state, rig.starts()), (State::Disabled, 0));
}

#[tokio::test(start_paused = true)]
async fn concurrent_callers_share_one_attempt() {
    let rig = Rig::local();
    rig.server.state().start = Start::Slow(secs(2));
    let client = rig.start(usual);
    let calls = join_all((0..10).map(|_| charge(&client).into_future()));
    let (calls, waits) = tokio::join!(calls, join_all((0..10).map(|_| client.ready())));
    assert!(calls.iter().all(Result::is_ok) && waits.iter().all(Result::is_ok));
    assert_eq!(rig.starts(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_attempt_undoes_all_that_it_opened() {
    for (wire, era) in EVERY_KIND {
        let rig = Rig::new(wire, era);
        rig.server.always(LIST, Fault::Ignore);
        let client = rig.start(usual);
        assert_eq!(client.ready().await.unwrap_err().kind(), ErrorKind::Timeout);
        settle().await;
        assert_eq!(rig.open(), 0, "{wire:?} {era:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replaced_connection_cannot_harm_its_successor() {
    let rig = Rig::remote();
    let client = rig.connect(|entry| entry.timeout(secs(10))).await;
    (0..3).for_each(|_| rig.server.once(CALL, Fault::Ignore));
    rig.server.once(CALL, Fault::ForgetSessions);
    let calls = join_all((0..4).map(|_| charge(&client).into_future())).await;
    assert_eq!(calls.iter().filter(|call| call.is_err()).count(), 3);

    // Three timeouts on the present connection would have opened its breaker, and had it probed.
    charge(&client).await.unwrap();
    assert_eq!((rig.starts(), rig.server.heard("ping").len()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_start_goes_on_when_its_caller_stops_waiting() {
    let rig = Rig::local();
    rig.server.once("initialize", Fault::Late(secs(50)));
    let client = rig.start(usual);
    let error = charge(&client).timeout(secs(5)).await.unwrap_err();
    assert_eq!(class(&error), (ErrorKind::Timeout, Delivery::NotSent));
    let (result, took) = timed(charge(&client)).await;
    assert_eq!((result.is_ok(), took, rig.starts()), (true, secs(45), 1));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_only_shakes_hands_is_parked() {
    let rig = Rig::local();
    rig.server.always(LIST, Fault::CrashOnceAnswered);
    let client = rig.start(usual);
    sleep(secs(30)).await;
    assert_jittered(&rig.gaps(), &[0.0, 1.0, 2.0, 4.0, 8.0]);
    assert_eq!(client.status().state, State::Parked);
}

#[tokio::test(start_paused = true)]
async fn an_answer_a_keepalive_or_long_life_proves_a_connection() {
    for proof in ["none", "call", "keepalive", "age"] {
        let rig = Rig::local();
        let keepalive = (proof == "keepalive").then_some(secs(20));
        let client = rig.connect(|entry| entry.keepalive_interval(keepalive)).await;
        rig.crash().await;
        match proof {
            "call" => _ = charge(&client).await.unwrap(),
            "keepalive" => sleep(secs(21)).await,
            "age" => sleep(secs(180)).await,
            _ => sleep(secs(179)).await,
        }
        rig.crash().await;
        assert_eq!(client.status().state == State::Ready, proof != "none", "{proof}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_never_reached_the_server_proves_nothing() {
    let rig = Rig::new(Wire::Stdio, Era::Stateless);
    let client = rig.connect(usual).await;
    rig.crash().await;
    assert!(client.prompts().await.unwrap().is_empty());
    client.set_log_level(crate::LogLevel::Debug).await.unwrap();
    rig.crash().await;
    assert_eq!(client.status().state, State::Reconnecting);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_connection_is_replaced_at_once_and_its_tools_stay_listed() {
    let rig = Rig::local();
    let client = rig.connect(usual).await;
    let mut events = client.events();
    rig.server.state().start = Start::Slow(secs(3));
    rig.crash().await;
    assert_eq!((client.status().state, rig.starts()), (State::Reconnecting, 2));
    assert_eq!(timed(client.tools()).await.1, Duration::ZERO);
    assert_eq!(client.status().tools, 3);
    client.ready().await.unwrap();
    assert_eq!((client.status().restarts, tool_changes(&mut events)), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_always_fails_causes_no_storm_of_starts() {
    let rig = Rig::local();
    rig.server.always("initialize", Fault::CrashBefore);
    let client = rig.start(usual);
    while rig.sim.log.now() < secs(1100) {
        charge(&client).await.unwrap_err();
        sleep(secs(1)).await;
    }
    assert_jittered(&rig.gaps()[..4], &[1.0, 2.0, 4.0, 8.0]);
    assert_eq!(rig.gaps()[4..], [30.0, 60.0, 120.0, 240.0, 300.0, 300.0]);
}

#[tokio::test(start_paused = true)]
async fn a_parked_server_loses_its_tools_and_revives_unprompted() {
    let rig = Rig::remote();
    let client = rig.connect(usual).await;
    let mut events = client.events();
    rig.server.always("POST", Fault::Unreachable);
    assert_eq!(charge(&client).await.unwrap_err().delivery(), Delivery::NotSent);
    sleep(secs(40) - rig.sim.log.now()).await;
    let status = client.status();
    assert_eq!((status.state, status.tools, tool_changes(&mut events)), (State::Parked, 0, 1));

    rig.server.heal();
    sleep(secs(9)).await;
    let status = client.status();
    assert_eq!((status.state, status.tools, tool_changes(&mut events)), (State::Ready, 3, 1));
    assert!(status.last_error.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_hopeless_failure_parks_at_once_and_reconnect_wakes_at_once() {
    let rig = Rig::local();
    rig.server.state().start = Start::Missing;
    let client = rig.start(usual);
    client.ready().await.unwrap_err();
    let status = client.status();
    assert_eq!((status.state, status.next_attempt), (State::Parked, Some(secs(30))));
    rig.server.heal();
    client.reconnect();
    assert_eq!(timed(charge(&client)).await.1, Duration::ZERO);
    assert_eq!(rig.runs(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_only_for_an_attempt_that_is_due_within_five_seconds() {
    let rig = Rig::local();
    rig.server.state().start = Start::Missing;
    let client = rig.start(usual);
    sleep(secs(24)).await;
    rig.server.heal();
    let (result, took) = timed(charge(&client)).await;
    let error = result.unwrap_err();
    assert_eq!((error.delivery(), took), (Delivery::NotSent, Duration::ZERO));
    assert_eq!(error.to_string(), "server `s`: is missing (next attempt in 6s)");

    sleep(secs(1)).await;
    let (result, took) = timed(charge(&client)).await;
    assert_eq!((result.is_ok(), took), (true, secs(5)));
}

#[tokio::test(start_paused = true)]
async fn an_on_demand_host_reconnects_once_and_waits_out_no_backoff() {
    let rig = Rig::local();
    rig.server.always(CALL, Fault::CrashAfter);
    let client = Client::start_with("s", rig.server.entry(), &rig.sim.host().on_demand(true));
    for delivery in [Delivery::Unknown, Delivery::Unknown, Delivery::NotSent] {
        let (result, took) = timed(charge(&client)).await;
        assert_eq!((result.unwrap_err().delivery(), took), (delivery, Duration::ZERO));
    }
    sleep(secs(1000)).await;
    assert_eq!(rig.starts(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_idle_server_is_stopped_and_the_next_call_starts_it_at_no_cost() {
    let rig = Rig::local();
    let client = rig.connect(|entry| entry.idle_timeout(secs(10))).await;
    for _ in 0..8 {
        sleep(secs(9)).await;
        assert_eq!(rig.open(), 1);
        sleep(secs(2)).await;
        let status = client.status();
        assert_eq!(
            (status.state, status.tools, status.restarts, rig.open()),
            (State::Idle, 3, 0, 0)
        );
        assert_eq!(timed(charge(&client)).await.1, Duration::ZERO);
    }
    assert_eq!(rig.runs(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_server_is_never_recycled_during_a_call() {
    let rig = Rig::local();
    let client = rig.connect(|entry| entry.idle_timeout(secs(5)).max_lifetime(secs(10))).await;
    rig.server.once(CALL, Fault::Late(secs(60)));
    charge(&client).await.unwrap();
    settle().await;
    assert_eq!((client.status().state, rig.open()), (State::Idle, 0));
}

#[tokio::test(start_paused = true)]
async fn closing_fails_every_call_at_once_and_is_abandoned_after_fifteen_seconds() {
    let rig = Rig::local();
    rig.server.state().stopping = FOREVER;
    let client = rig.connect(|entry| entry.max_concurrent(1)).await;
    rig.server.once(CALL, Fault::Freeze(FOREVER));
    let close = async {
        sleep(secs(1)).await;
        timed(client.close()).await.1
    };
    let (sent, queued, closing) =
        tokio::join!(timed(charge(&client)), timed(charge(&client)), close);
    assert_eq!(class(&sent.0.unwrap_err()), (ErrorKind::Closed, Delivery::Unknown));
    assert_eq!(class(&queued.0.unwrap_err()), (ErrorKind::Closed, Delivery::NotSent));
    assert_eq!([sent.1, queued.1, closing], [secs(1), secs(1), secs(15)]);
    settle().await;
    assert_eq!(rig.open(), 0);
}

#[tokio::test(start_paused = true)]
async fn closing_ends_an_http_session_and_a_call_that_is_sitting_out_a_retry_after() {
    let rig = Rig::remote();
    let client = rig.connect(usual).await;
    rig.server.once(CALL, Fault::Throttle(20));
    let ((result, took), ()) = tokio::join!(timed(charge(&client)), async {
        sleep(secs(1)).await;
        client.close().await;
    });
    assert_eq!(
        (class(&result.unwrap_err()), took),
        ((ErrorKind::Closed, Delivery::NotSent), secs(1))
    );
    assert_eq!(rig.server.heard("DELETE").len(), 1);
    assert!(rig.server.state().site.sessions.is_empty());
}
