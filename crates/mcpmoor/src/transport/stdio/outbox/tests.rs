use std::sync::Arc;

use parking_lot::Mutex;
use proptest::prelude::*;

use super::*;

/// A pipe that takes as many bytes as it has been given room for.
#[derive(Clone, Default)]
struct Pipe(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    room: usize,
    unread: Option<u64>,
}

impl AsyncWrite for Pipe {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut pipe = self.0.lock();
        let taken: Vec<u8> =
            slices.iter().flat_map(|it| it.iter()).take(pipe.room).copied().collect();
        pipe.room -= taken.len();
        pipe.bytes.extend(&taken);
        if taken.is_empty() { Poll::Pending } else { Poll::Ready(Ok(taken.len())) }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl ServerInput for Pipe {
    fn unread(&self) -> Option<u64> {
        self.0.lock().unread
    }
}

#[derive(Debug, Clone)]
enum Action {
    Request,
    Notify,
    Withdraw(RequestId),
    MakeRoom(usize),
    Pump,
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        3 => Just(Action::Request),
        1 => Just(Action::Notify),
        2 => (0..20_u64).prop_map(Action::Withdraw),
        2 => (0..14_usize).prop_map(Action::MakeRoom),
        2 => Just(Action::Pump),
    ]
}

fn gone() -> Error {
    Error::new(ErrorKind::Disconnected, "gone")
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_request_is_called_unsent_exactly_if_the_server_cannot_have_read_it(
        actions in prop::collection::vec(action(), 0..50),
        unread in prop::option::of(0..12_u64),
    ) {
        let pipe = Pipe::default();
        let mut outbox = Outbox::new(Box::new(pipe.clone()));
        let mut lines: Vec<(Option<RequestId>, String)> = Vec::new();
        for (id, action) in (0..).zip(actions) {
            match action {
                Action::Request | Action::Notify => {
                    let line = (matches!(action, Action::Request).then_some(id), format!("<{id}>"));
                    outbox.push(line.0, line.1.clone().into()).unwrap();
                    lines.push(line);
                }
                Action::Withdraw(id) => {
                    if outbox.withdraw(id) == Delivery::NotSent {
                        lines.retain(|(own, _)| *own != Some(id));
                    }
                }
                Action::MakeRoom(bytes) => pipe.0.lock().room += bytes,
                Action::Pump => {
                    let failure = outbox.poll_failure(&mut Context::from_waker(Waker::noop()));
                    prop_assert!(failure.is_pending());
                }
            }
        }
        let written = String::from_utf8(pipe.0.lock().bytes.clone()).unwrap();
        let meant: String = lines.iter().flat_map(|(_, line)| [line, "\n"]).collect();
        prop_assert!(meant.starts_with(&written));

        pipe.0.lock().unread = unread;
        let read = &written[..written.len().saturating_sub(unread.unwrap_or(0) as usize)];
        let unsent = lines.iter().filter(|(_, line)| !read.contains(line)).filter_map(|(id, _)| *id);
        prop_assert_eq!(outbox.close(gone()), unsent.collect::<Vec<_>>());
    }
}

#[test]
fn answers_to_a_server_that_does_not_read_are_limited_and_requests_still_queue() {
    let mut outbox = Outbox::new(Box::new(Pipe::default()));
    (0..MAX_OTHER_LINES).for_each(|_| outbox.push(None, b"{}".into()).unwrap());
    outbox.push(None, b"{}".into()).unwrap_err();
    outbox.push(Some(1), b"{}".into()).unwrap();
    assert_eq!(outbox.close(gone()), [1]);
    assert_eq!(outbox.push(Some(2), b"{}".into()).unwrap_err().delivery(), Delivery::NotSent);
}
