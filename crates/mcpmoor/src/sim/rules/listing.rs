//! Keeping the list of tools fresh.

use super::*;
use crate::sim::fault::Fault;
use crate::sim::secs;

#[tokio::test(start_paused = true)]
async fn a_flood_of_notices_causes_few_listings_and_only_a_difference_is_announced() {
    for (wire, era) in EVERY_KIND {
        let rig = Rig::new(wire, era);
        rig.server.state().stands = true;
        let client = rig.connect(usual).await;
        let mut events = client.events();
        for (more_tools, changes) in [(0, 0), (2, 1)] {
            sleep(secs(10)).await;
            let before = rig.server.heard(LIST).len();
            rig.server.state().more_tools = more_tools;
            (0..200).for_each(|_| rig.server.announce_change());
            sleep(secs(10)).await;
            assert!((1..=2).contains(&(rig.server.heard(LIST).len() - before)), "{wire:?} {era:?}");
            assert_eq!(tool_changes(&mut events), changes);
        }
        assert_eq!(client.status().tools, 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_notice_after_every_listing_is_no_loop_and_hides_no_real_change() {
    let rig = Rig::local();
    rig.server.always(LIST, Fault::Echo);
    let client = rig.connect(usual).await;
    sleep(secs(60)).await;
    assert!(rig.server.heard(LIST).len() <= 6, "{:?}", rig.server.heard(LIST));

    rig.server.state().more_tools = 1;
    rig.server.announce_change();
    settle().await;
    assert_eq!(client.status().tools, 4);
}

#[tokio::test(start_paused = true)]
async fn every_reconnect_lists_again() {
    let rig = Rig::local();
    let client = rig.connect(usual).await;
    let mut events = client.events();
    rig.server.state().more_tools = 1;
    rig.crash().await;
    assert_eq!((client.status().tools, tool_changes(&mut events)), (4, 1));
}

#[tokio::test(start_paused = true)]
async fn a_failed_refresh_keeps_the_old_tools_and_is_tried_again() {
    let rig = Rig::local();
    let client = rig.connect(usual).await;
    sleep(secs(10)).await;
    rig.server.once(LIST, Fault::Reject(-32603));
    rig.server.state().more_tools = 1;
    rig.server.announce_change();
    settle().await;
    assert_eq!(client.status().tools, 3);
    sleep(secs(1)).await;
    assert_eq!((client.status().tools, rig.starts()), (4, 1));
}

#[tokio::test(start_paused = true)]
async fn a_listen_that_ends_in_an_error_is_opened_again_and_the_gap_is_made_good() {
    for wire in [Wire::Stdio, Wire::Http] {
        let rig = Rig::new(wire, Era::Stateless);
        rig.server.once("subscriptions/listen", Fault::Late(secs(10)));
        let client = rig.connect(usual).await;
        rig.server.state().more_tools = 1;
        sleep(secs(12)).await;
        assert_eq!((rig.server.heard("subscriptions/listen").len(), client.status().tools), (2, 4));
    }
}
