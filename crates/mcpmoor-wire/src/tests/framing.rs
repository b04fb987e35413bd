use std::time::Duration;

use super::{LIMIT, decoded};
use crate::sse::SseParser;
use crate::{Frame, IndentedReplies, Lines, checks};

const REPLY: &str = r#"{"id":1,"result":"é"}"#;
const DECODED: &str = "1 = \"é\"";

/// The messages of a stream, without its junk.
fn from_lines(stream: &str) -> Vec<String> {
    (1..=u8::MAX).step_by(7).for_each(|size| checks::lines(stream.as_bytes(), &[size]));
    let (mut lines, mut seen) = (Lines::new(LIMIT), Vec::new());
    lines.push(stream.as_bytes(), &mut |frame| seen.extend(decoded(frame)));
    seen.retain(|message| message != "junk");
    seen
}

fn from_events(stream: &str) -> (Vec<(String, Frame)>, SseParser) {
    (1..=u8::MAX).step_by(7).for_each(|size| checks::events(stream.as_bytes(), &[size]));
    let (mut events, mut seen) = (SseParser::new(LIMIT), Vec::new());
    events.push(stream.as_bytes(), &mut |event| seen.push((event.name, event.data)));
    (seen, events)
}

fn event(name: &str, data: &'static str) -> (String, Frame) {
    (name.to_owned(), Frame::Whole(data.into()))
}

fn with_length(body: &str) -> String {
    format!("Content-Length: {}\r\nContent-Type: application/json\r\n\r\n{body}", body.len())
}

#[test]
fn only_a_line_feed_ends_a_message() {
    assert_eq!(from_lines("{\"id\":1,\r\"result\":\"\u{2028}\"}\r\n"), ["1 = \"\u{2028}\""]);
    assert!(from_lines(REPLY).is_empty());
}

#[test]
fn a_line_may_be_exactly_as_long_as_the_limit() {
    let stream = format!("{REPLY:<0$}\n{REPLY:<1$}\n{REPLY}\n", LIMIT - 1, LIMIT);
    assert_eq!(from_lines(&stream), [DECODED, "1 ! too_large", DECODED]);
}

#[test]
fn a_stated_length_frames_a_message() {
    let pretty = "{\n \"id\": 2,\n \"result\": 2\n}";
    assert_eq!(from_lines(&(with_length(REPLY) + &with_length(pretty))), [DECODED, "2 = 2"]);
}

#[test]
fn a_stated_length_past_the_limit_costs_only_its_own_message() {
    let large = format!(r#"{{"id":2,"result":"{}"}}"#, "x".repeat(LIMIT));
    let stream = with_length(&large) + &with_length(REPLY);
    assert_eq!(from_lines(&stream), ["2 ! too_large", DECODED]);
}

#[test]
fn a_logged_length_header_swallows_nothing() {
    for length in [1, 5, 100, 1 << 40_u64, u64::MAX] {
        let stream = format!("content-length: {length}\n\n{REPLY}\n{REPLY}\n");
        assert_eq!(from_lines(&stream), [DECODED, DECODED], "{length}");
    }
}

#[test]
fn an_indented_reply_is_found_but_no_request_and_nothing_past_the_limit() {
    let found = |members: &str| {
        let text =
            format!("{{\nnoise\n{{\r\n  \"jsonrpc\": \"2.0\",\n\t\"id\": 1,\n{members}\n}}\r");
        let mut indented = IndentedReplies::new(LIMIT);
        let mut lines = text.split('\n').map(|line| Frame::Whole(line.to_owned().into()));
        lines.find_map(|line| indented.push(&line)).map(|reply| reply.outcome.unwrap().to_string())
    };
    assert_eq!(found("  \"result\": {\n    \"a\": 1\n  }").unwrap(), r#"{ "a": 1 }"#);
    assert_eq!(found("  \"method\": \"ping\""), None);
    assert_eq!(found(&format!("  \"result\": \"{}\"", "x".repeat(LIMIT))), None);
}

#[test]
fn events_are_the_same_with_every_line_end() {
    let stream = "\u{feff}data: a\n\n: note\n\nevent: ping\n\ndata:\n\n\
                  event: endpoint\ndata:  b\ndata\ndata:c\nother: d\n\ndata: e: f\n\n";
    for end in ["\n", "\r\n", "\r"] {
        let expected =
            [event("message", "a"), event("endpoint", " b\n\nc"), event("message", "e: f")];
        assert_eq!(from_events(&stream.replace('\n', end)).0, expected);
    }
}

#[test]
fn a_stream_resumes_after_its_last_whole_event() {
    let (_, mut events) = from_events("id: 1\nretry: 50\n\nid: a\0\nretry: x\n\nid: 2\ndata: cut");
    assert_eq!((events.last_id(), events.retry()), (Some("1"), Some(Duration::from_millis(50))));
    assert_eq!(events.unfinished(), Some(Frame::Whole("cut".into())));
    assert_eq!(from_events("id: 1\n\nid\n\n").1.last_id(), None);
}

#[test]
fn the_limit_holds_for_each_event_alone() {
    let half = "x".repeat(LIMIT / 2);
    let (seen, _) =
        from_events(&format!("data: {half}\ndata: {half}\n\n:{half}{half}\ndata: a\n\n"));
    assert!(matches!(seen[0].1, Frame::Oversized(_)));
    assert_eq!(seen[1..], [event("message", "a")]);
}
