//! A handshake-era stdio server for benchmarks, with the tools `echo {text}` and
//! `blob {bytes, lines?}`. A blob is one run of letters, or with `lines` has a line break every 64 bytes.
//! `echo-server N` also lists `echo1` to `echoN`, which are the same as `echo`.
//!
//! It must cost less than any client that it measures, so it allocates nothing for a request, copies
//! values as the JSON text that they came in, and writes once for all the requests of one read.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};

const BUFFER_BYTES: usize = 256 * 1024;
const LINE_BYTES: usize = 64;
const REVISIONS: [&str; 4] =
    [r#""2025-11-25""#, r#""2025-06-18""#, r#""2025-03-26""#, r#""2024-11-05""#];
const ECHO: &str = concat!(
    r#""description":"Returns the text.","inputSchema":"#,
    r#"{"type":"object","properties":{"text":{"type":"string"}},"required":["text"]}"#,
);
const BLOB: &str = concat!(
    r#""description":"Returns a text of the given size.","inputSchema":"#,
    r#"{"type":"object","properties":{"bytes":{"type":"integer"},"lines":{"type":"boolean"}},"required":["bytes"]}"#,
);

fn main() -> io::Result<()> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, io::stdin());
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, raw_stdout()?);
    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line)? > 0 {
        answer(&line, &mut output)?;
        line.clear();
        if !input.buffer().contains(&b'\n') {
            output.flush()?;
        }
    }
    Ok(())
}

/// Stdout without the standard library's line buffer, which would search every write for newlines.
fn raw_stdout() -> io::Result<File> {
    #[cfg(unix)]
    let handle = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
    #[cfg(windows)]
    let handle = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
    handle.map(File::from)
}

fn answer(line: &[u8], out: &mut impl Write) -> io::Result<()> {
    let [id, method, params] = members(line, [b"id", b"method", b"params"]);
    if id.is_empty() || method.is_empty() {
        return Ok(());
    }
    out.write_all(br#"{"jsonrpc":"2.0","id":"#)?;
    out.write_all(id)?;
    match method {
        br#""tools/call""# | br#""tools\/call""# => call(params, out)?,
        br#""tools/list""# | br#""tools\/list""# => list(out)?,
        br#""ping""# => out.write_all(br#","result":{}"#)?,
        br#""initialize""# => {
            let [offered] = members(params, [b"protocolVersion"]);
            let agreed = REVISIONS.into_iter().find(|revision| revision.as_bytes() == offered);
            write!(out, r#","result":{{"protocolVersion":{},"#, agreed.unwrap_or(REVISIONS[0]))?;
            out.write_all(br#""capabilities":{"tools":{}},"#)?;
            out.write_all(br#""serverInfo":{"name":"echo-server","version":"1.0.0"}}"#)?;
        }
        _ => out.write_all(br#","error":{"code":-32601,"message":"unknown method"}"#)?,
    }
    out.write_all(b"}\n")
}

fn list(out: &mut impl Write) -> io::Result<()> {
    let copies = std::env::args().nth(1).map_or(Ok(0), |count| count.parse::<usize>());
    write!(out, r#","result":{{"tools":[{{"name":"echo",{ECHO}}},{{"name":"blob",{BLOB}}}"#)?;
    for copy in 1..=copies.map_err(io::Error::other)? {
        write!(out, r#",{{"name":"echo{copy}",{ECHO}}}"#)?;
    }
    out.write_all(b"]}")
}

fn call(params: &[u8], out: &mut impl Write) -> io::Result<()> {
    const TEXT_RESULT: &[u8] = br#","result":{"content":[{"type":"text","text":"#;
    const FILLER: &[u8] = &[b'x'; BUFFER_BYTES];

    let [name, arguments] = members(params, [b"name", b"arguments"]);
    let [text, bytes, lines] = members(arguments, [b"text", b"bytes", b"lines"]);
    if name.starts_with(br#""echo"#) && text.starts_with(b"\"") {
        out.write_all(TEXT_RESULT)?;
        out.write_all(text)?;
        out.write_all(b"}]}")
    } else if name == br#""blob""#
        && let Ok(size) = String::from_utf8_lossy(bytes).parse::<usize>()
    {
        out.write_all(TEXT_RESULT)?;
        out.write_all(b"\"")?;
        let run = if lines == b"true" { LINE_BYTES } else { FILLER.len() };
        for written in (0..size).step_by(run) {
            let length = run.min(size - written);
            let ends_line = length == LINE_BYTES && run == LINE_BYTES;
            out.write_all(&FILLER[..length - usize::from(ends_line)])?;
            out.write_all(if ends_line { br"\n" } else { b"" })?;
        }
        out.write_all(b"\"}]}")
    } else {
        out.write_all(br#","error":{"code":-32602,"message":"unknown tool or bad arguments"}"#)
    }
}

/// The JSON text of some members of an object, empty for those that it lacks.
fn members<'a, const N: usize>(object: &'a [u8], keys: [&[u8]; N]) -> [&'a [u8]; N] {
    let mut found = [&object[..0]; N];
    let mut rest = object.trim_ascii_start().strip_prefix(b"{").unwrap_or_default();
    while let [b'"', after_quote @ ..] = rest.trim_ascii_start() {
        let (key, after_key) = after_quote.split_at(string_length(after_quote));
        let Some(value) =
            after_key.get(1..).and_then(|tail| tail.trim_ascii_start().strip_prefix(b":"))
        else {
            break;
        };
        let (value, after_value) = value.split_at(value_length(value));
        if let Some(index) = keys.iter().position(|wanted| *wanted == key) {
            found[index] = value.trim_ascii();
        }
        rest = after_value.strip_prefix(b",").unwrap_or_default();
    }
    found
}

/// The distance to the quote that closes a string.
fn string_length(text: &[u8]) -> usize {
    let mut at = 0;
    while let Some(&byte) = text.get(at) {
        match byte {
            b'"' => return at,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    text.len()
}

/// The distance to the comma or brace that follows a value.
fn value_length(text: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0_usize);
    while let Some(&byte) = text.get(at) {
        match byte {
            b'"' => at += string_length(&text[at + 1..]) + 1,
            b',' | b'}' | b']' if depth == 0 => return at,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    text.len()
}
