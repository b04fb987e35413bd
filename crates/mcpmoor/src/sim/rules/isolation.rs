//! How many further processes a server that cannot be shared gets, and for how long.

use super::*;
use crate::sim::fault::Fault;
use crate::sim::server::Act;
use crate::{ElicitationReply, Handlers};

const MINUTE: Duration = Duration::from_secs(60);

fn conversation() -> Handlers {
    Handlers::new().elicitation(|_| async { Ok(ElicitationReply::cancel()) })
}

/// A client whose server has asked a question that could be for either of two conversations. Both
/// then give up their calls, so nobody can have its first process.
async fn exclusive(rig: &Rig) -> Client {
    let host = rig.sim.host().handlers(conversation());
    let client = Client::connect_with("s", rig.server.entry(), &host).await.unwrap();
    let calls = [(); 2].map(|()| {
        rig.server.once(CALL, Fault::Ignore);
        tokio::spawn(charge(&client).handlers(conversation()).into_future())
    });
    settle().await;
    let question = r#"{"jsonrpc":"2.0","id":1,"method":"elicitation/create","params":{}}"#;
    rig.server.state().processes[0].send(Act::Notify(question.to_owned())).unwrap();
    settle().await;
    calls.iter().for_each(|call| call.abort());
    assert_eq!(client.status().refused_requests, 1);
    client
}

#[tokio::test(start_paused = true)]
async fn a_dedicated_process_lasts_as_long_as_its_client_and_then_serves_the_next() {
    let rig = Rig::local();
    let (client, first) = (exclusive(&rig).await, conversation());
    charge(&client).handlers(first.clone()).await.unwrap();
    sleep(60 * MINUTE).await;
    assert_eq!((rig.starts(), rig.open()), (2, 2));

    drop(first);
    charge(&client).handlers(conversation()).await.unwrap();
    sleep(9 * MINUTE).await;
    assert_eq!((rig.starts(), rig.open()), (2, 2));
    sleep(12 * MINUTE).await;
    assert_eq!(rig.open(), 1);
}

#[tokio::test(start_paused = true)]
async fn at_the_limit_an_idle_process_makes_room_and_a_busy_one_does_not() {
    let rig = Rig::local();
    let client = exclusive(&rig).await;
    let conversations = Vec::from_iter((0..70).map(|_| conversation()));
    for handlers in &conversations {
        charge(&client).handlers(handlers.clone()).await.unwrap();
    }
    settle().await;
    assert_eq!((rig.starts(), rig.open()), (71, 65));

    rig.server.always(CALL, Fault::Ignore);
    for handlers in &conversations[6..] {
        tokio::spawn(charge(&client).handlers(handlers.clone()).into_future());
    }
    settle().await;
    let error = charge(&client).handlers(conversation()).await.unwrap_err();
    assert_eq!((class(&error), rig.starts()), ((ErrorKind::Unavailable, Delivery::NotSent), 71));
    client.close().await;
    assert_eq!(rig.open(), 0);
}
