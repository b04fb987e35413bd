//! The server under attack. It writes down every call before it answers, so the record shows what
//! really ran, however the process ended.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

/// Between doing a call and answering it, so that faults often land just there.
const WORK: Duration = Duration::from_millis(1);

/// Lines of `record` are `start PID`, `charge NUMBER` and `peek NUMBER`.
pub fn serve(record: &Path) -> io::Result<()> {
    let mut record = File::options().append(true).create(true).open(record)?;
    let pid = std::process::id();
    record.write_all(format!("start {pid}\n").as_bytes())?;
    for line in io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let result = match request["method"].as_str() {
            _ if request["id"].is_null() => continue,
            Some("initialize") => json!({
                "protocolVersion": "2025-11-25",
                "capabilities": { "tools": {} },
                "serverInfo": { "name": "chaos", "version": "1" },
            }),
            Some("tools/list") => json!({ "tools": [
                { "name": "charge", "inputSchema": { "type": "object" } },
                { "name": "peek", "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": true } },
            ] }),
            Some("tools/call") => {
                let (tool, number) =
                    (&request["params"]["name"], &request["params"]["arguments"]["number"]);
                record.write_all(
                    format!("{} {number}\n", tool.as_str().unwrap_or_default()).as_bytes(),
                )?;
                std::thread::sleep(WORK);
                json!({ "content": [{ "type": "text", "text": format!("{number} {pid}") }] })
            }
            _ => json!({}),
        };
        let reply = json!({ "jsonrpc": "2.0", "id": request["id"], "result": result });
        io::stdout().write_all(format!("{reply}\n").as_bytes())?;
    }
    Ok(())
}
