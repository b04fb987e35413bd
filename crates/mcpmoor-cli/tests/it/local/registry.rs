//! An npm registry on loopback.

use mcpmoor_testkit::Sandbox;
use serde_json::json;

use super::stand_in::{Answer, StandIn};

/// A registry with version 1.0.0 of one package, whose one program `bin` has this source.
pub fn npm_registry(name: &str, bin: &str, source: &str) -> StandIn {
    let files = Sandbox::new();
    let manifest = json!({ "name": name, "version": "1.0.0", "bin": { bin: "main.js" } });
    files.write("package/package.json", manifest.to_string());
    files.write("package/main.js", source);
    let tarball = files.command("tar").args(["-cz", "package"]).output().unwrap().stdout;
    let listing = format!("get /{}", name.replace('/', "%2f"));
    StandIn::start(move |request, url| match &*request.line.to_lowercase() {
        line if line == listing => {
            let mut version = manifest.clone();
            version["dist"] = json!({ "tarball": format!("{url}/server.tgz") });
            let (tags, versions) = (json!({ "latest": "1.0.0" }), json!({ "1.0.0": version }));
            Answer::Json(
                json!({ "name": manifest["name"], "dist-tags": tags, "versions": versions }),
            )
        }
        "get /server.tgz" => Answer::Bytes(200, tarball.clone()),
        _ => Answer::Bytes(404, b"{}".into()),
    })
}
