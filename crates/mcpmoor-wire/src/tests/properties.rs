use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::Value;

use super::{decoded, json};
use crate::sse::SseParser;
use crate::{Frame, Lines, Object, OversizedMessage, ReplyTo, checks, encode};

/// The words that the views look for, so that random values reach their code.
const WORDS: &str = "type properties items anyOf object string int dict name inputSchema tools \
    x-mcp-header arguments content text image data resource contents messages id error result";

/// The pieces that the parsers tell apart, with `|` between them.
const TOKENS: &[u8] =
    b"\n|\n\n|\r|\r\n| |{|}|{\n|\n}\n|[|]|,|:|\"|\\|\\ud83d|\xbd|\xef\xbb\xbf|\0|7|\
    \"id\":|\"result\":|data:|data: |id:|event:|retry:|\nContent-Length: 9\r\n\r\n|\
    \nContent-Length: 60\n\n";

fn string() -> impl Strategy<Value = String> {
    let escapes = r#"(a|é|😀|\{|\]|,|:|\\["\\/bfnrt]|\\u0074|\\u00E9|\\ud83d\\ude00){0,5}"#;
    let word = select(WORDS.split(' ').map(String::from).collect::<Vec<_>>());
    prop_oneof![3 => word, 1 => escapes].prop_map(|text| format!("\"{text}\""))
}

/// JSON text on one line, in spellings that no serialiser would choose.
fn value() -> impl Strategy<Value = String> {
    let number = r"-?(0|[1-9][0-9]{0,21})(\.[0-9]{1,2})?([eE][+-]?[0-9])?";
    let leaf = prop_oneof![3 => string(), 1 => number, 1 => "null|true|false"];
    leaf.prop_recursive(4, 32, 4, |inner| {
        let members = vec((string(), inner.clone()), 0..5);
        prop_oneof![
            (vec(inner, 0..4), "[ \t]?")
                .prop_map(|(items, gap)| format!("[{gap}{}{gap}]", items.join(&format!("{gap},")))),
            (members, "[ \t]?").prop_map(|(members, gap)| {
                let members = members.iter().map(|(key, value)| format!("{key}{gap}:{value}{gap}"));
                format!("{{{}}}", members.collect::<Vec<_>>().join(","))
            }),
        ]
    })
}

fn reply(id: usize, result: &str) -> String {
    match id % 2 {
        0 => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#),
        _ => format!(r#"{{"result":{result},"jsonrpc":"2.0","id":{id}}}"#),
    }
}

/// Replies between `before` and `after`, with tokens strewn into them.
fn damaged(before: &'static str, after: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let token = select(TOKENS.split(|byte| *byte == b'|').collect::<Vec<_>>());
    (vec(value(), 0..4), vec((any::<Index>(), token), 0..8)).prop_map(move |(results, damage)| {
        let replies = results.iter().enumerate().map(|(id, result)| reply(id, result));
        let mut bytes: Vec<u8> =
            replies.flat_map(|reply| format!("{before}{reply}{after}").into_bytes()).collect();
        for (at, token) in damage {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..at, token.iter().copied());
        }
        bytes
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_lines_read_the_same_however_split(bytes in damaged("", "\n"), sizes in vec(0..40_u8, 1..5)) {
        checks::lines(&bytes, &sizes);
    }

    #[test]
    fn any_events_read_the_same_however_split(
        bytes in damaged("data: ", "\r\n\r\n"),
        sizes in vec(0..40_u8, 1..5),
    ) {
        checks::events(&bytes, &sizes);
    }

    #[test]
    fn results_arrive_exactly_as_sent(results in vec(value(), 1..4), size in 1..40_usize) {
        let (mut lines, mut events) = (Lines::new(1 << 20), SseParser::new(1 << 20));
        for (id, result) in results.iter().enumerate() {
            let (reply, mut frames) = (reply(id, result), Vec::<Frame>::new());
            let framed = format!("{reply}\r\nContent-Length: {}\r\n\r\n{reply}", reply.len());
            for piece in framed.as_bytes().chunks(size) {
                lines.push(piece, &mut |frame| frames.push(frame));
            }
            for piece in format!("data: {reply}\r\n\r\n").as_bytes().chunks(size) {
                events.push(piece, &mut |event| frames.push(event.data));
            }
            let seen: Vec<_> = frames.into_iter().flat_map(decoded).filter(|it| it != "junk").collect();
            prop_assert_eq!(seen, vec![format!("{id} = {result}"); 3]);
        }
    }

    #[test]
    fn a_skim_finds_the_id_around_any_result(id in 0..1000_usize, result in value()) {
        let mut oversized = OversizedMessage::default();
        reply(id, &result).as_bytes().chunks(3).for_each(|piece| oversized.feed(piece));
        prop_assert_eq!(oversized.reply_to(), Some(ReplyTo::Id(id as u64)));
    }

    #[test]
    fn any_value_can_be_read_as_a_result_or_a_schema(text in value(), kind in string()) {
        checks::value(&json(&text));
        let properties = format!(r#"{{"a":{text},"b":{{"type":{kind},"x-mcp-header":"B"}}}}"#);
        checks::value(&json(&format!(
            r#"{{"content":[{text}],"name":{kind},"arguments":{{"b":{text}}},"tools":[{text},
                {{"name":"a","inputSchema":{text}}},
                {{"name":"b","inputSchema":{{"properties":{properties}}}}}]}}"#
        )));
    }

    #[test]
    fn a_request_is_one_line_that_says_what_was_meant(name in "(?s).{0,8}", text in value()) {
        let arguments = encode::object_of(&json(&format!("{{\r\n\"a\":\n{text}}}")), "").unwrap();
        let params = Object::default().text("name", &name).raw("arguments", arguments.as_str());
        let line = encode::request(7, &name, &params, true, [Object::EMPTY; 2]);
        prop_assert!(!line.contains(&b'\n') && !line.contains(&b'\r'));
        let params = serde_json::json!({
            "name": name,
            "arguments": { "a": serde_json::from_str::<Value>(&text).unwrap() },
            "_meta": { "progressToken": 7 },
        });
        let meant = serde_json::json!({ "jsonrpc": "2.0", "id": 7, "method": name, "params": params });
        prop_assert_eq!(serde_json::from_slice::<Value>(&line).unwrap(), meant);
    }
}
