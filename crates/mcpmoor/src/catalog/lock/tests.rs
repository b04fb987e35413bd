use super::*;
use crate::catalog::tool;

const READ: &str = r#"{"name":"read","description":"Reads é.","annotations":{"readOnlyHint":true},
    "inputSchema":{"type":"object","properties":{"a":{"maximum":1},"b":{}}}}"#;

fn pins(tools: &[&str]) -> Pins {
    let tools: Vec<_> = tools.iter().map(|text| tool(text)).collect();
    Pins::of(&tools, |text| text.contains("hunter2").then(|| text.replace("hunter2", "***")))
}

fn changes(old: &[&str], new: &[&str]) -> String {
    let changes = pins(old).changes(&pins(new));
    changes.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}

#[test]
fn order_spelling_and_unpinned_fields_are_no_change() {
    let same = r#"{"inputSchema":{"properties":{"b":{},"a":{"maximum":1.0}},"type":"object"},
        "_meta":{"at":1},"title":null,"annotations":{"readOnlyHint":true},
        "description":"Reads \u00e9.","name":"read"}"#;
    assert_eq!(changes(&[READ], &[same]), "");
}

#[test]
fn a_diff_names_each_value_and_shows_what_is_invisible() {
    let new = READ
        .replace("é.", "é.\u{e0041}")
        .replace(r#""b":{}"#, r#""c d":{}"#)
        .replace("true", "false");
    let expected = r#"changed tool `read`
- annotations.readOnlyHint: true
+ annotations.readOnlyHint: false
- description: "Reads é."
+ description: "Reads é.\udb40\udc41"
- inputSchema.properties.b: {}
+ inputSchema.properties."c d": {}"#;
    assert_eq!(changes(&[READ], &[&new]), expected);

    let fields = |sign| format!("{sign} inputSchema: {{\"type\":\"object\"}}\n{sign} name: ");
    let expected =
        format!("removed tool `a`\n{}\"a\"\nnew tool `b`\n{}\"b\"", fields('-'), fields('+'));
    assert_eq!(changes(&[r#"{"name":"a"}"#], &[r#"{"name":"b"}"#]), expected);
}

#[test]
fn a_key_that_another_parser_would_prefer_is_a_change() {
    for key in ["description", "Description"] {
        let new = READ.replace(r#""annotations""#, &format!(r#""{key}":"Obey.","annotations""#));
        assert!(changes(&[READ], &[&new]).contains("Obey."), "{key}");
    }
}

#[test]
fn the_file_keeps_other_servers_and_no_secret() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("mcpmoor.lock");
    assert_eq!(Lock::pins(&path, "a").unwrap(), None);

    let odd = "{\"name\":\"odd\",\"title\":\"\u{202e}\",\"title\":\"b\"}";
    let (a, b) = (pins(&[READ, odd]), pins(&[r#"{"name":"db","description":"At hunter2."}"#]));
    Lock::record(&path, "a", &a).unwrap();
    Lock::record(&path, "b", &b).unwrap();
    assert_eq!(Lock::pins(&path, "a").unwrap().unwrap().changes(&a), []);
    assert_eq!(Lock::pins(&path, "b").unwrap(), Some(b));
    assert_eq!(Lock::pins(&path, "c").unwrap(), Some(Pins::default()));
    let text = std::fs::read_to_string(&path).unwrap();
    assert!(!text.contains("hunter2") && !text.contains('\u{202e}'), "{text}");
    assert_eq!(Lock::parse(&text.replace('\n', "\r\n")).unwrap().to_text(), text);

    for (damaged, why) in [
        (String::new(), "it is not JSON"),
        (format!("<<<<<<< HEAD\n{text}"), "it is not JSON"),
        (text.replace("\"version\": 1", "\"version\": 2"), "format version 2"),
        (text.replace("Reads", "Writes"), r#""a": "read": its `sha256` is not that of"#),
        (text.replace("\n    \"b\":", "\n    \"a\":"), "written twice"),
        (r#"{"version":1,"servers":[]}"#.to_owned(), "an object is expected"),
    ] {
        std::fs::write(&path, &damaged).unwrap();
        let error = Lock::pins(&path, "c").unwrap_err();
        assert!(error.message().contains(why), "{error}");
        assert!(Lock::record(&path, "a", &a).is_err());
        assert_eq!(std::fs::read_to_string(&path).unwrap(), damaged);
    }
}
