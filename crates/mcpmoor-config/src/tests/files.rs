use proptest::prelude::*;

use super::*;

const CLEAN: &str = r#"{
  "mcpServers": {
    "zeta": { "command": "notes", "args": ["é😀"] },
    "alpha": { "url": "https://example.com/mcp" },
    "bad": { "command": "x",
             "lazy": "maybe" }
  }
}"#;

fn refusal(text: &str) -> Error {
    text.parse::<Config>().unwrap_err()
}

#[test]
fn a_bad_entry_fails_alone_and_gives_its_file_line_key_and_fix() {
    let host = Host::new(&[]);
    let config = Config::load(host.write("mcp.json", CLEAN)).unwrap();
    assert!(config.names().eq(["zeta", "alpha", "bad"]));
    assert!(config.get("zeta").unwrap().is_ok() && config.get("alpha").unwrap().is_ok());
    assert!(config.get("other").is_none());
    let error = config.get("bad").unwrap().unwrap_err();
    let file = host.text("mcp.json");
    let message = format!("server `bad`: {file}:6: `lazy`: expected a boolean, found `maybe`");
    assert_says(&error, &message, "true or false");
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let marked = format!("\u{feff}{CLEAN}");
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let forms: [Vec<u8>; 9] = [
        marked.clone().into(),
        utf16(&marked.replace('\n', "\r\n"), u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', " // note\r").into(),
        CLEAN.replace(" }", ", /* note */ }").replace(']', ",]").into(),
        CLEAN.replace("  ", "\u{a0}\t").into(),
        CLEAN.replace("\"command\"", "command").replace("\"notes\"", "'notes'").into(),
        format!("{CLEAN}\n\u{1a}").into(),
    ];
    let (host, clean) = (Host::new(&[]), CLEAN.parse::<Config>().unwrap());
    for (index, form) in forms.iter().enumerate() {
        let config = Config::load(host.write("mcp.json", form)).unwrap();
        assert!(config.names().eq(clean.names()), "form {index}");
        assert_eq!(config.get("zeta").unwrap().unwrap(), clean.get("zeta").unwrap().unwrap());
        assert_says(&config.get("bad").unwrap().unwrap_err(), "mcp.json:6: ", "");
    }
}

#[test]
fn text_in_a_legacy_encoding_is_refused_rather_than_guessed() {
    let host = Host::new(&[]);
    let error = Config::load(host.write("mcp.json", b"{\n\"caf\xe9\": 1}")).unwrap_err();
    assert_says(&error, "mcp.json:2: the text is not valid UTF-8", "save the file as UTF-8");
}

#[test]
fn broken_syntax_gives_its_line_and_likely_fix() {
    for (text, message, hint) in [
        ("{\n\"a\": 1\n\"b\": 2}", "expected comma", "add a comma"),
        ("{\n\"a\": \"C:\\Users\"}", "line 2: invalid JSON", "backslash twice"),
        ("{\n\"a\": \"C:\\x64\"}", "line 2: invalid JSON", "backslash twice"),
        ("{\n\"a\": \"C:\\users\"}", "line 2: invalid JSON", "backslash twice"),
        ("{\n\n“a”: 1}", "line 3: invalid JSON", "curly quotes"),
        ("```json\n{}\n```", "line 1: invalid JSON", "Markdown fence"),
        ("{\n# note\n}", "line 2: invalid JSON", "`//`"),
        ("\"mcpServers\": {}", "line 1: invalid JSON", "around the whole text"),
        ("{\"mcpServers\": {}", "unterminated object", "missing `}`"),
        ("{}\n{}", "line 2: invalid JSON", "one `mcpServers`"),
    ] {
        assert_says(&refusal(text), message, hint);
    }
}

#[test]
fn a_wrong_shape_is_refused_and_never_read_as_no_servers() {
    for (text, message, hint) in [
        ("[1]", "line 1: expected an object, found a list", "mcpServers"),
        ("{\n\"mcpServers\": [{}]}", "line 2: `mcpServers`: expected an object", "notes"),
        (r#"{"servers": {"a": {"url": "x"}}}"#, "no `mcpServers`", "rename `servers`"),
        (r#"{"a": {"command": "x"}}"#, "no `mcpServers`", "put the servers under"),
        ("{\"mcpServers\": {},\n\"mcpServers\": {}}", "line 2: `mcpServers` is already", ""),
    ] {
        assert_says(&refusal(text), message, hint);
    }
}

#[test]
fn a_file_with_nothing_in_it_has_no_servers() {
    for text in ["", " // none yet", "{}", r#"{"version": 1}"#, r#"{"mcpServers": null}"#] {
        assert_eq!(text.parse::<Config>().unwrap().names().len(), 0, "{text}");
    }
    assert_eq!(warnings(&"".parse().unwrap()), ["line 1: the file is empty"]);
}

#[test]
fn a_name_that_is_given_twice_fails_that_server() {
    let text = "{\"mcpServers\": {\n\"a\": {\"command\": \"x\"},\n\"a\": {\"command\": \"y\"},
        \"b\": {\"command\": \"z\"}, \"\": {\"command\": \"z\"}}}";
    let config: Config = text.parse().unwrap();
    let error = config.get("a").unwrap().unwrap_err();
    assert_says(&error, "line 3: `a` is already given on line 2", "rename");
    assert!(config.get("b").unwrap().is_ok());
    assert_says(&config.get("").unwrap().unwrap_err(), "the name is empty", "rename");
}

#[test]
fn a_newer_format_is_refused() {
    assert_says(&refusal(r#"{"version": 2, "next": {}}"#), "format version 2", "upgrade");
    assert_says(&refusal(r#"{"version": "new"}"#), "expected a format version", "1");
}

#[test]
fn stray_keys_at_the_top_draw_warnings() {
    let text = r#"{"$schema": "x", "//": "note", "verison": 1,
        "mcpServers": {"_comment": "none yet"},
        "time": {"command": "x"}}"#;
    let config: Config = text.parse().unwrap();
    assert_eq!(config.names().len(), 0);
    assert_eq!(config.warnings()[0].server(), None);
    assert_eq!(
        warnings(&config),
        [
            "line 1: unknown key `verison` is ignored; did you mean `version`?",
            "line 3: `time` is outside `mcpServers` and is ignored",
        ]
    );
}

#[test]
fn a_later_entry_replaces_an_earlier_one_and_its_warnings() {
    let parse = |servers| format!(r#"{{"mcpServers": {{{servers}}}}}"#).parse::<Config>().unwrap();
    let about = |config: &Config| -> String {
        config.warnings().iter().filter_map(|warning| warning.server()).collect()
    };
    let mut config = parse(r#""a": {"command": "1", "x": 0}, "b": {"command": "1", "x": 0}"#);
    config.merge(parse(r#""c": {"command": "2", "x": 0}, "a": {"url": "http://h"}"#));
    assert!(config.names().eq(["a", "b", "c"]));
    assert_eq!(config.get("a").unwrap().unwrap(), &ServerConfig::http("http://h"));
    assert_eq!(about(&config), "bc");

    config.insert("b", ServerConfig::sse("http://h"));
    assert_eq!(about(&config), "c");
    config.retain(|name| name != "c");
    assert!(config.names().eq(["a", "b"]) && config.get("c").is_none());
    assert_eq!(about(&config), "");
}

#[test]
fn only_the_users_own_file_may_be_missing() {
    let host = Host::new(&[]);
    assert_eq!(Config::load_if_present(&host.path("none.json")).unwrap().names().len(), 0);
    assert_says(&Config::load(host.path("none.json")).unwrap_err(), "does not exist", "");
    assert_says(&Config::load_if_present(&host.path("work")).unwrap_err(), "is a directory", "");
}

#[test]
fn an_oversized_or_endlessly_nested_file_is_refused() {
    let host = Host::new(&[]);
    let path = host.write("big.json", "");
    std::fs::File::create(&path).unwrap().set_len(17 << 20).unwrap();
    assert_says(&Config::load(path).unwrap_err(), "larger than 16 MiB", "");
    for opening in ["[", "{\"a\":"] {
        assert_says(&refusal(&opening.repeat(100_000)), "nesting depth", "");
    }
}

#[cfg(unix)]
#[test]
fn a_fifo_or_device_is_refused_without_waiting() {
    let host = Host::new(&[]);
    let fifo = host.path("fifo");
    assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    for path in [fifo, "/dev/zero".into()] {
        assert_says(&Config::load(path).unwrap_err(), "not a regular file", "");
    }
    assert_eq!(Config::load("/dev/null").unwrap().names().len(), 0);
}

#[cfg(unix)]
#[test]
fn a_pipe_from_the_shell_is_read_but_not_for_ever() {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    let (reader, mut writer) = std::io::pipe().unwrap();
    let path = PathBuf::from(format!("/dev/fd/{}", reader.as_raw_fd()));
    let silent = crate::text::stream::read(&path, std::time::Duration::from_millis(20));
    assert_eq!(silent.unwrap_err().to_string(), "it did not end within 20ms");

    let entry = r#"{"command": "x", "cwd": "here"}"#;
    write!(writer, r#"{{"mcpServers": {{"s": {entry}}}}}"#).unwrap();
    drop(writer);
    // Equal to a parsed entry, so its paths start at the workspace and not at `/dev/fd`.
    assert_eq!(Config::load(path).unwrap().get("s").unwrap().unwrap(), &server(entry));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_damaged_file_loads_or_gives_a_line(
        damage in prop::collection::vec((0..CLEAN.len(), any::<u8>()), 1..4),
    ) {
        let mut bytes = CLEAN.as_bytes().to_vec();
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        let host = Host::new(&[]);
        if let Err(error) = Config::load(host.write("mcp.json", bytes)) {
            prop_assert!(!error.message().contains("mcp.json: "), "{error:?}");
        }
    }

    #[test]
    fn any_value_of_any_key_is_usable_or_fails_with_a_fix(
        key in prop::sample::select(crate::entry::keys::KEYS.iter().map(|key| key.name()).collect::<Vec<_>>()),
        text in r#"(\$\{|A|:-|\}|://|[ é@?=/'"\\\x00*\[0-9.-]|e9|ms|http){0,9}"#,
    ) {
        let (host, text) = (Host::new(&[("A", "é")]), serde_json::Value::from(text));
        for value in [format!("{text}"), format!("[{text}, {text}]"), format!("{{{text}: {text}}}")] {
            for (target, address) in [("command", "x"), ("url", "http://h")] {
                let other = if key == target { String::new() } else { format!(r#""{target}": "{address}","#) };
                let config = config(&format!(r#"{{{other} "{key}": {value}}}"#));
                if let Err(error) = config.get("s").unwrap().and_then(|server| host.resolve(server)) {
                    prop_assert!(error.server() == Some("s") && error.hint().is_some(), "{error:?}");
                }
            }
        }
    }
}
