//! Calls that have no request in flight, and that the server may still be working on.
//!
//! A cancellation is only advice, and a task runs between its polls. A request that the server
//! sends later can be about such a call, so it must not go to another client.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::wire::RequestId;

/// Beyond this many, the oldest are merged into one entry that no reply clears.
const MAX_CALLS: usize = 1024;

/// The key of the merged entry. No request has this id.
const MERGED: RequestId = 0;

/// In place of a [client's number](crate::session::ClientId::number), for calls of different
/// clients.
const SEVERAL_CLIENTS: u64 = 0;

#[derive(Default)]
pub(crate) struct UnfinishedCalls(BTreeMap<RequestId, UnfinishedCall>);

#[derive(Clone, Copy)]
struct UnfinishedCall {
    client: u64,
    since: Instant,
}

impl UnfinishedCalls {
    pub(crate) fn add(&mut self, id: RequestId, client: u64, now: Instant) {
        self.0.insert(id, UnfinishedCall { client, since: now });
        while self.0.len() > MAX_CALLS
            && let Some(((_, first), (_, second))) = self.0.pop_first().zip(self.0.pop_first())
        {
            let client = if first.client == second.client { first.client } else { SEVERAL_CLIENTS };
            self.0.insert(MERGED, UnfinishedCall { client, since: first.since.max(second.since) });
        }
    }

    /// Notes that the server is done with a call, or never had it.
    pub(crate) fn finish(&mut self, id: RequestId) {
        self.0.remove(&id);
    }

    /// The client of each call, and since when the call has had no request in flight.
    pub(crate) fn clients(&self) -> impl Iterator<Item = (u64, Instant)> {
        self.0.values().map(|call| (call.client, call.since))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_beyond_the_limit_are_merged_and_never_forgotten() {
        for (first_client, merged_client) in [(7, 7), (8, SEVERAL_CLIENTS)] {
            let (mut calls, now) = (UnfinishedCalls::default(), Instant::now());
            calls.add(1, first_client, now);
            (2..3000).for_each(|id| calls.add(id, 7, now));
            assert_eq!(calls.clients().count(), MAX_CALLS);
            (1..3000).for_each(|id| calls.finish(id));
            assert_eq!(Vec::from_iter(calls.clients()), [(merged_client, now)]);
        }
    }
}
