//! Leaves out an entry that plainly runs this very gateway, so that it is not even tried. The
//! library catches one that does so through a script.

use std::path::Path;

use mcpmoor::Config;

use crate::context::Context;
use crate::output;

pub fn leave_out(config: &mut Config, context: &Context) {
    let is_ours = |file: &str| {
        let is_same = |own: &Path| same_file::is_same_file(own, file).unwrap_or(false);
        context.config_files().iter().any(|own| is_same(own))
    };
    let is_self = |name: &&str| {
        let Some(args) = config.definition(name).and_then(|it| it.gateway_arguments()) else {
            return false;
        };
        let values =
            args.windows(2).filter(|pair| pair[0] == "--config").map(|pair| pair[1].as_str());
        let files: Vec<_> =
            values.chain(args.iter().filter_map(|arg| arg.strip_prefix("--config="))).collect();
        let reads_ours = if files.is_empty() {
            context.named_files().is_empty()
        } else {
            files.into_iter().any(is_ours)
        };
        let is_named = |server: &str| server != "serve" && args.iter().any(|arg| arg == server);
        reads_ours && (is_named(name) || !config.names().any(is_named))
    };
    let own: Vec<_> = config.names().filter(is_self).map(str::to_owned).collect();
    for name in &own {
        output::warn(&format!("server `{name}` is this gateway, and is left out"));
    }
    config.retain(|name| !own.iter().any(|own| own == name));
}
