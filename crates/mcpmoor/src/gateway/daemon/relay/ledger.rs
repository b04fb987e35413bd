//! What a relay remembers of its host's session, and what becomes of each request when a daemon
//! ends. No I/O and no clock.
//!
//! A request whose last byte never left is sent to the next daemon. One that may have run is sent
//! again, once, only if that is harmless; otherwise the host is told that its outcome is unknown.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::flight::{Flight, Stage};
use super::messages::{self, each, key, line, line_of, param};
use super::queue::Queue;
use crate::catalog::names;
use crate::config::Config;
use crate::error::{Delivery, Error, ErrorKind};
use crate::gateway::translate;
use crate::session::Offer;
use crate::wire::{Json, View, code, encode};

/// The ids of the requests that restore a session. Their replies are not the host's business.
const OWN_ID: &str = "mcpmoor-restore-";

/// Twice what a gateway takes at a time. Beyond it, requests are refused here.
const MOST_FLIGHTS: usize = 2048;

/// Daemons that may end in a row, answering nothing, before the waiting requests are failed.
const MOST_LOSSES: u8 = 3;

const LISTEN: &str = "subscriptions/listen";

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) to_host: Queue,
    /// Each line is tagged with the requests in it.
    to_daemon: Queue<Vec<String>>,
    link: Link,
    flights: HashMap<String, Flight>,
    serial: u64,
    losses: u8,
    /// The daemon's ids of its open questions, by ours. Each daemon numbers its own from the start.
    questions: BTreeMap<i64, Json>,
    is_host_silent: bool,
    offer: Option<Offer>,
    handshake: Option<Json>,
    /// The requests that set the log level and subscribed to resources.
    wishes: BTreeMap<Option<String>, Json>,
    bridge: Option<String>,
    search: bool,
    /// The servers whose restart is to be announced, those used on this daemon, and those used on
    /// an earlier one and not since.
    announced: Vec<String>,
    used: BTreeSet<String>,
    lost: BTreeSet<String>,
}

#[derive(Default)]
enum Link {
    #[default]
    Down,
    /// The handshake is being repeated, and everything else waits for its reply.
    Restoring(Queue),
    Up,
    /// A write has failed. What the daemon had already written is still to be read.
    Ending,
}

impl Ledger {
    pub(super) fn new(config: &Config, bridge: Option<String>, search: bool) -> Self {
        let mut ledger = Self { bridge, search, ..Self::default() };
        ledger.reconfigure(config);
        ledger
    }

    pub(super) fn reconfigure(&mut self, config: &Config) {
        let is_announced = |name: &&str| {
            config.get(name).is_some_and(|it| it.is_ok_and(|it| it.settings().restart_notice))
        };
        self.announced = config.names().filter(is_announced).map(str::to_owned).collect();
    }

    /// A host that has not said what it can answer may be able to answer anything.
    pub(super) fn offer(&self) -> Offer {
        self.offer.unwrap_or(Offer::all())
    }

    /// A standing subscription alone starts no daemon, or none could be stopped.
    pub(super) fn wants_daemon(&self) -> bool {
        self.to_daemon.front().is_some() || self.flights.values().any(|it| !it.is(LISTEN))
    }

    pub(super) fn is_settled(&self) -> bool {
        !self.wants_daemon() && self.to_host.front().is_none()
    }

    pub(super) fn has_room(&self) -> bool {
        !self.to_daemon.is_full() && !self.to_host.is_full()
    }

    pub(super) fn cut_off(&self) -> Vec<String> {
        let cut = self.flights.values().filter(|it| it.stage == Stage::CutOff);
        cut.filter_map(Flight::tool).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(super) fn for_daemon(&self) -> Option<&[u8]> {
        match &self.link {
            Link::Restoring(handshake) => handshake.front(),
            Link::Up => self.to_daemon.front(),
            Link::Down | Link::Ending => None,
        }
    }

    pub(super) fn wrote_to_daemon(&mut self, count: usize) {
        if let Link::Restoring(handshake) = &mut self.link {
            handshake.advance(count);
            return;
        }
        for id in self.to_daemon.advance(count).into_iter().flatten() {
            let Some(flight) = self.flights.get_mut(&id) else { continue };
            flight.stage = Stage::Sent;
            let server = flight.tool().and_then(|tool| self.server_of(&tool));
            self.used.extend(server);
        }
    }

    pub(super) fn cannot_write(&mut self) {
        self.link = Link::Ending;
    }

    pub(super) fn on_host(&mut self, bytes: Vec<u8>) {
        // The gateway says what is wrong with a line that is not JSON.
        let all = messages::read(&bytes).map(|json| each(&json)).unwrap_or_default();
        let is_reply =
            |it: &Json| it.view().get("id").is_some() && it.view().get("method").is_none();
        if !all.is_empty() && all.iter().all(is_reply) {
            return all.iter().for_each(|reply| self.pass_answer(reply));
        }
        if self.flights.len() + all.len() > MOST_FLIGHTS && all.iter().any(is_request) {
            let error = format!("{MOST_FLIGHTS} requests are in flight");
            let error = Error::new(ErrorKind::Unavailable, error);
            return all.iter().filter(|it| is_request(it)).for_each(|it| self.fail(it, &error));
        }
        let ids: Vec<_> = all.iter().filter_map(|message| self.note(message)).collect();
        let is_notice = !all.is_empty() && all.iter().all(|it| it.view().get("id").is_none());
        // A new daemon has no use for a notification, and none is started for one.
        if !is_notice || !matches!(self.link, Link::Down) || self.to_daemon.front().is_some() {
            self.to_daemon.push(bytes, ids);
        }
    }

    pub(super) fn too_long(&mut self, limit: usize) {
        let why = format!("the message is larger than {limit} bytes");
        self.to_host.push(line(encode::error(&Json::trusted("null"), -32600, &why)), ());
    }

    /// Its calls still get their replies, but nobody is left to answer a question.
    pub(super) fn host_fell_silent(&mut self) {
        self.is_host_silent = true;
        for id in std::mem::take(&mut self.questions).into_values() {
            self.refuse_question(&id);
        }
    }

    /// Returns `false` if this daemon is of no use, and the connection is to be closed.
    pub(super) fn on_daemon(&mut self, bytes: Vec<u8>) -> bool {
        let Some(json) = messages::read(&bytes) else { return true };
        let view = json.view();
        let (id, method) = (view.get("id"), view.text("method"));
        match (id, method.as_deref()) {
            (Some(id), Some(_)) => self.pass_question(&json, json.share(id)),
            (None, Some("notifications/cancelled")) => self.pass_withdrawal(&json),
            (None, Some(_)) => self.to_host.push(bytes, ()),
            (Some(id), None) if id.as_str().is_some_and(|id| id.starts_with(OWN_ID)) => {
                return self.restored(view.get("error"));
            }
            (Some(_), None) => match self.land(&json) {
                Some(amended) => self.to_host.push(line_of(&amended), ()),
                None => self.to_host.push(bytes, ()),
            },
            (None, None) => {
                each(&json).iter().for_each(|reply| _ = self.land(reply));
                self.to_host.push(bytes, ());
            }
        }
        true
    }

    pub(super) fn disconnected(&mut self) {
        self.cut_link();
        self.give_up(&ended(), |it| it.stage == Stage::CutOff && !it.may_be_harmless());
        self.losses += 1;
        if self.losses == MOST_LOSSES {
            self.unreachable(&ended());
        }
    }

    /// The daemon has stopped answering, and no other can take its place.
    pub(super) fn frozen(&mut self, cause: &Error) {
        // If it thaws, it takes a last line that lacks only its line feed.
        if self.for_daemon().is_some_and(|rest| rest == b"\n") {
            self.wrote_to_daemon(1);
        }
        self.cut_link();
        self.unreachable(cause);
    }

    fn cut_link(&mut self) {
        (self.link, self.to_daemon) = Default::default();
        self.lost.append(&mut self.used);
        for id in std::mem::take(&mut self.questions).into_keys() {
            self.to_host.push(messages::cancellation(&Json::trusted(id.to_string())), ());
        }
        for flight in self.flights.values_mut().filter(|it| it.stage == Stage::Sent) {
            flight.stage = if flight.is(LISTEN) { Stage::Unsent } else { Stage::CutOff };
        }
    }

    pub(super) fn unreachable(&mut self, cause: &Error) {
        (self.link, self.to_daemon, self.losses) = Default::default();
        self.give_up(cause, |_| true);
    }

    /// `repeatable` names the tools whose calls may be sent again.
    pub(super) fn connected(&mut self, repeatable: &[String]) {
        let is_unsafe = |it: &Flight| it.tool().is_some_and(|tool| !repeatable.contains(&tool));
        self.give_up(&ended(), |it| it.stage == Stage::CutOff && is_unsafe(it));

        let waiting = self.to_daemon.take();
        self.link = Link::Up;
        if let Some(handshake) = &self.handshake {
            let mut first = Queue::default();
            first.push(as_own(handshake, 0), ());
            self.link = Link::Restoring(first);
            let initialized =
                encode::notification("notifications/initialized", &Default::default());
            self.to_daemon.push(line(initialized), Vec::new());
        }
        for (wish, number) in self.wishes.values().zip(1..) {
            self.to_daemon.push(as_own(wish, number), Vec::new());
        }
        let is_waiting = |id: &String| waiting.iter().any(|(_, ids)| ids.contains(id));
        let mut earlier: Vec<_> =
            self.flights.iter_mut().filter(|(id, _)| !is_waiting(id)).collect();
        earlier.sort_by_key(|(_, flight)| flight.order);
        for (id, flight) in earlier {
            flight.was_cut_off |= flight.stage == Stage::CutOff;
            flight.is_spent |= flight.was_cut_off;
            self.to_daemon.push(line_of(&flight.request), vec![id.clone()]);
        }
        waiting.into_iter().for_each(|(line, ids)| self.to_daemon.push(line, ids));
    }

    /// Records a message of the host's, and returns the key of its flight if it begins one.
    fn note(&mut self, message: &Json) -> Option<String> {
        let method = message.view().text("method")?;
        if method == "notifications/cancelled" {
            self.flights.remove(&key(param(message, "requestId")?));
            return None;
        }
        let id = key(message.view().get("id").filter(|_| is_request(message))?);
        self.offer = self.offer.or_else(|| messages::offer(message));
        self.serial += 1;
        let flight = Flight::new(self.serial, message, self.search);
        self.flights.entry(id.clone()).or_insert(flight);
        Some(id)
    }

    /// Ends a flight. Returns its reply, if that has to be changed.
    fn land(&mut self, reply: &Json) -> Option<Json> {
        let flight = self.flights.remove(&key(reply.view().get("id")?))?;
        self.losses = 0;
        if flight.was_cut_off && messages::says_not_sent(reply) {
            let error = ended().with_delivery(Delivery::Unknown);
            return messages::read(&messages::failure(&flight.request, &error));
        }
        let result = reply.view().get("result")?;
        let uri = || param(&flight.request, "uri")?.as_str().map(String::from);
        match &*flight.request.view().text("method")? {
            "initialize" => self.handshake = Some(flight.request.clone()),
            "logging/setLevel" => _ = self.wishes.insert(None, flight.request.clone()),
            "resources/subscribe" => _ = self.wishes.insert(Some(uri()?), flight.request.clone()),
            "resources/unsubscribe" => _ = self.wishes.remove(&Some(uri()?)),
            _ => {}
        }
        let server = self.server_of(&flight.tool().filter(|_| !self.lost.is_empty())?)?;
        result.get("content").and_then(|_| self.lost.take(&server))?;
        let notice = format!(
            "Note: the server `{server}` was restarted before this call. Whatever earlier calls left \
             there, such as an open page or a transaction, is gone."
        );
        Some(reply.with_member("result", &translate::with_last_text(result, &notice)))
    }

    fn restored(&mut self, refusal: Option<View<'_>>) -> bool {
        match (&self.link, refusal) {
            (Link::Restoring(_), Some(refusal)) => {
                let why = refusal.text("message").unwrap_or_default();
                self.unreachable(&Error::new(ErrorKind::Unavailable, why));
                return false;
            }
            (Link::Restoring(_), None) => self.link = Link::Up,
            (Link::Down | Link::Up | Link::Ending, _) => {}
        }
        true
    }

    fn pass_question(&mut self, question: &Json, id: Json) {
        if self.is_host_silent {
            return self.refuse_question(&id);
        }
        // Nothing says which call it is about. Roots are asked for at any time, and change nothing.
        if !question.view().get("method").is_some_and(|it| it.is("roots/list") || it.is("ping")) {
            let sent = self.flights.values_mut().filter(|it| it.stage == Stage::Sent);
            sent.filter(|it| it.is("tools/call")).for_each(|it| it.is_spent = true);
        }
        self.serial += 1;
        let own = self.serial.cast_signed();
        self.questions.insert(own, id);
        self.to_host
            .push(line_of(&question.with_member("id", &Json::trusted(own.to_string()))), ());
    }

    fn pass_withdrawal(&mut self, notice: &Json) {
        let Some((params, theirs)) = notice.view().get("params").zip(param(notice, "requestId"))
        else {
            return;
        };
        let own = self.questions.extract_if(.., |_, id| key(id.view()) == key(theirs)).next();
        let notice = match own {
            Some((own, _)) => {
                let params =
                    notice.share(params).with_member("requestId", &Json::trusted(own.to_string()));
                notice.with_member("params", &params)
            }
            // This is how a stateless server ends a subscription.
            None if self.flights.get(&key(theirs)).is_some_and(|it| it.is(LISTEN)) => {
                self.flights.remove(&key(theirs));
                notice.clone()
            }
            None => return,
        };
        self.to_host.push(line_of(&notice), ());
    }

    /// An answer to a question that is no longer open is dropped.
    fn pass_answer(&mut self, answer: &Json) {
        let own = answer.view().get("id").and_then(View::as_i64);
        if let Some(id) = own.and_then(|own| self.questions.remove(&own)) {
            self.to_daemon.push(line_of(&answer.with_member("id", &id)), Vec::new());
        }
    }

    fn refuse_question(&mut self, id: &Json) {
        let refusal = encode::error(id, code::INTERNAL_ERROR, "the client has gone");
        self.to_daemon.push(line(refusal), Vec::new());
    }

    fn give_up(&mut self, cause: &Error, on: impl Fn(&Flight) -> bool) {
        let mut failed: Vec<_> =
            self.flights.extract_if(|_, it| on(it)).map(|(_, it)| it).collect();
        failed.sort_by_key(|flight| flight.order);
        for flight in failed {
            let delivery =
                if flight.may_have_run() { Delivery::Unknown } else { Delivery::NotSent };
            self.fail(&flight.request, &cause.clone().with_delivery(delivery));
        }
    }

    fn fail(&mut self, request: &Json, error: &Error) {
        self.to_host.push(messages::failure(request, error), ());
    }

    fn server_of(&self, tool: &str) -> Option<String> {
        let owns = |server: &&String| match &self.bridge {
            Some(only) => only == *server,
            None => names::could_be_from(tool, server),
        };
        self.announced.iter().find(owns).cloned()
    }
}

/// The gateway's refusal of an id of any other type does not name it.
fn is_request(message: &Json) -> bool {
    let is_id = |id: View<'_>| id.as_str().is_some() || id.as_f64().is_some();
    message.view().text("method").is_some() && message.view().get("id").is_some_and(is_id)
}

fn as_own(request: &Json, number: usize) -> Vec<u8> {
    line_of(&request.with_member("id", &Json::trusted(format!("\"{OWN_ID}{number}\""))))
}

fn ended() -> Error {
    Error::new(ErrorKind::Disconnected, "the daemon that runs the servers ended")
}
