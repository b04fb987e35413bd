//! Has the linker put the functions of `common.txt` side by side, in a release build for Linux.
//!
//! Linux maps a program in runs of 64 KiB or more, so one function that runs makes all of its
//! neighbours resident. Every host keeps a `serve --shared` process, whose few functions would
//! otherwise lie all over the program. `scripts/order` writes the list. It only decides where code
//! lies, so a stale list does no harm.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=common.txt");
    if variable("CARGO_CFG_TARGET_OS") != "linux" || variable("PROFILE") != "release" {
        return Ok(());
    }
    let names = fs::read_to_string("common.txt")?;
    // `_R` begins the names of the precompiled standard library, which is small and always in use.
    let sections: String =
        names.lines().chain(["_R"]).map(|name| format!(".text*.{name}*\n")).collect();
    let out = PathBuf::from(variable("OUT_DIR"));
    let script = out.join("common.ld");
    fs::write(
        &script,
        format!("SECTIONS {{ .text.common : {{ *({sections}) }} }} INSERT BEFORE .text;"),
    )?;

    let argument = format!("-T{}", script.display());
    if links_with(&argument, &out)? {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    Ok(())
}

/// Whether this build's linker takes an argument. gold and mold read no such script.
fn links_with(argument: &str, out: &Path) -> io::Result<bool> {
    let source = out.join("probe.rs");
    fs::write(&source, "fn main() {}")?;
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(source).arg("--out-dir").arg(out).args(["--target", &variable("TARGET")]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    Ok(rustc.arg(format!("-Clink-arg={argument}")).output()?.status.success())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
