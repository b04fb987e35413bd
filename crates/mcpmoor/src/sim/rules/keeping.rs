//! How long the daemon keeps a server that has no client.

use super::*;
use crate::client::Keeper;

const MINUTE: Duration = Duration::from_secs(60);

async fn visit(rig: &Rig, keeper: &Arc<Keeper>) {
    let host = keeper.admit(rig.sim.host(), false);
    let client = Client::start_with("s", rig.server.entry(), &host);
    charge(&client).await.unwrap();
    client.close().await;
}

#[tokio::test(start_paused = true)]
async fn twenty_clients_come_and_go_on_one_process_which_ends_ten_minutes_after_the_last() {
    let (rig, keeper) = (Rig::local(), Arc::default());
    for _ in 0..20 {
        sleep(9 * MINUTE).await;
        visit(&rig, &keeper).await;
    }
    assert_eq!((rig.starts(), rig.open()), (1, 1));
    let ((), waited) = timed(keeper.emptied()).await;
    assert_eq!((waited.as_secs(), rig.open()), (600, 0));

    visit(&rig, &keeper).await;
    assert_eq!(rig.starts(), 2);
    keeper.close().await;
    assert_eq!(rig.open(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stays_keeps_its_server_however_quiet_it_is() {
    let (rig, keeper) = (Rig::local(), Arc::<Keeper>::default());
    let host = keeper.admit(rig.sim.host(), false);
    let client = Client::start_with("s", rig.server.entry(), &host);
    visit(&rig, &keeper).await;
    sleep(60 * MINUTE).await;
    charge(&client).await.unwrap();
    assert_eq!(rig.starts(), 1);
}
