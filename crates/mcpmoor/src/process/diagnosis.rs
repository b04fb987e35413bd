//! Reads a failed start's stderr for causes that we know, so that the error opens with what is
//! wrong and not with "exited with status 1".

use crate::config::Untrusted;
use crate::error::Error;

/// A longer match is not a real name, and would swamp the message.
const MAX_NAME_LENGTH: usize = 300;

#[derive(Debug)]
struct Diagnosis {
    cause: String,
    hint: String,
    /// Trying again cannot help until someone acts.
    permanent: bool,
}

/// Puts a known cause from the error's stderr, if there is one, ahead of its message.
pub(super) fn prepend_cause(error: Error, untrusted: Option<&Untrusted>) -> Error {
    let Some(Diagnosis { cause, hint, permanent }) = error.stderr().and_then(diagnose) else {
        return error;
    };
    // A module or package that is missing may be one that the workspace has.
    let is_missing =
        |stderr| [npm_package, pypi_package, python_module].iter().any(|it| it(stderr).is_some());
    let hint = match untrusted.filter(|_| error.stderr().is_some_and(is_missing)) {
        Some(workspace) => {
            format!("{hint}. A copy in the workspace would not be used: {}", workspace.advice())
        }
        None => hint,
    };
    let error = error.reword(|message| format!("{cause}; {message}")).with_hint(hint);
    if permanent { error.permanent() } else { error }
}

fn diagnose(stderr: &str) -> Option<Diagnosis> {
    let readers = [native_addon, npm_package, pypi_package, python_module, docker, interpreter];
    readers.iter().find_map(|read| read(stderr))
}

fn native_addon(stderr: &str) -> Option<Diagnosis> {
    let mut abis = stderr.split("NODE_MODULE_VERSION ").skip(1).filter_map(|rest| {
        rest.split(|c: char| !c.is_ascii_digit()).next().filter(|number| !number.is_empty())
    });
    let abis = abis.next().zip(abis.next());
    if abis.is_none() && !stderr.contains("ERR_DLOPEN_FAILED") {
        return None;
    }
    let path = addon_path(stderr);
    let addon = path.map_or("a native add-on".into(), |path| format!("the native add-on `{path}`"));
    let cause = match abis {
        Some((built, needed)) => format!(
            "{addon} was built for another Node (NODE_MODULE_VERSION {built}, and this Node needs \
             {needed})"
        ),
        None => format!("Node could not load {addon}"),
    };
    let hint = match path.and_then(|path| path.split_once("node_modules")) {
        Some((root, _)) => format!(
            "with the Node that runs this server, run: npm rebuild --prefix {}",
            shell_words::quote(root.trim_end_matches(['/', '\\']))
        ),
        None => "with the Node that runs this server, run `npm rebuild` in its directory".into(),
    };
    Some(Diagnosis { cause, hint, permanent: true })
}

/// The first absolute path that ends in `.node`. Node quotes it in one message and not in others.
fn addon_path(stderr: &str) -> Option<&str> {
    stderr.lines().find_map(|line| {
        let ends_name =
            |end: &usize| line[*end..].chars().next().is_none_or(|c| "':,)".contains(c));
        let end = line.match_indices(".node").map(|(at, _)| at + ".node".len()).find(ends_name)?;
        let start = match line[..end].find(":\\") {
            Some(colon) => colon.checked_sub(1)?,
            None => line[..end].find('/')?,
        };
        line.get(start..end).filter(|path| path.len() <= MAX_NAME_LENGTH)
    })
}

fn npm_package(stderr: &str) -> Option<Diagnosis> {
    let cause = if let Some(spec) = between(stderr, "No matching version found for ", "\n") {
        format!("the npm registry has no version `{}`", spec.trim_end_matches(['.', '\r']))
    } else if stderr.contains("code E404") || stderr.contains("ERR_PNPM_FETCH_404") {
        let line = stderr.lines().find(|line| line.contains("404") && line.contains(" '"));
        match line.and_then(|line| between(line, " '", "'")) {
            Some(spec) => {
                format!("the npm registry has no package `{}`", spec.trim_end_matches("@*"))
            }
            None => "the npm registry has no such package".into(),
        }
    } else {
        return None;
    };
    Some(unknown_package(cause))
}

fn pypi_package(stderr: &str) -> Option<Diagnosis> {
    // uv wraps its sentences to the terminal's width.
    let text = stderr.split_whitespace().collect::<Vec<_>>().join(" ") + " ";
    // pip says the same of a package that it could not ask about.
    let offline = text.contains("Retrying (Retry(") || text.contains("network was disabled");
    let spec = between(&text, "Because ", " was not found in the package registry")
        .or_else(|| between(&text, "Because there is no version of ", " "))
        .or_else(|| between(&text, "No matching distribution found for ", " "))
        .filter(|_| !offline)?;
    Some(unknown_package(format!("the Python package index has no `{spec}`")))
}

fn unknown_package(cause: String) -> Diagnosis {
    let hint = "check the package's name and version in `args`; for a private registry, pass its \
                settings with `env` or `env_pass`";
    Diagnosis { cause, hint: hint.into(), permanent: true }
}

fn python_module(stderr: &str) -> Option<Diagnosis> {
    // Only on the last line: servers also report optional modules that they can do without.
    let (_, name) = stderr.lines().next_back()?.split_once(": No module named ")?;
    let name = name.split([';', ' ']).next()?.trim_matches(['\'', ')']);
    (name.len() <= MAX_NAME_LENGTH).then(|| Diagnosis {
        cause: format!("the Python module `{name}` is not installed"),
        hint: "install it for the Python that `command` names, or set `command` to the `python` \
               of the right virtual environment"
            .into(),
        permanent: true,
    })
}

fn docker(stderr: &str) -> Option<Diagnosis> {
    const SIGNS: [&str; 4] = [
        "Cannot connect to the Docker daemon",
        "failed to connect to the docker API",
        "docker daemon is not running",
        "pipe/dockerDesktopLinuxEngine",
    ];
    // Not permanent: just after logging in, Docker is often still on its way up.
    SIGNS.iter().any(|sign| stderr.contains(sign)).then(|| Diagnosis {
        cause: "the Docker daemon is not running".into(),
        hint: "start Docker, or point DOCKER_HOST at a daemon that runs".into(),
        permanent: false,
    })
}

/// `#!/usr/bin/env node` with no `node` to be found.
fn interpreter(stderr: &str) -> Option<Diagnosis> {
    let line = stderr.lines().next_back()?;
    let name = between(line.trim_start_matches("/usr/bin/"), "env: ", ": No such file")
        .filter(|_| line.starts_with("env: ") || line.starts_with("/usr/bin/env: "))?
        .trim_matches(['\'', '‘', '’']);
    Some(Diagnosis {
        cause: format!("its interpreter `{name}` is not on the search path"),
        hint: format!("install `{name}`, or add its directory to PATH in `env`"),
        permanent: true,
    })
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    let (found, _) = text.split_once(before)?.1.split_once(after)?;
    (found.len() <= MAX_NAME_LENGTH).then_some(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn an_addon_for_another_node_gives_both_numbers_the_path_and_the_cure() {
        let stderr = "node:internal/modules/cjs/loader:1651\n  return process.dlopen(module, x);\n\
            Error: The module '/home/a b/_npx/1f/node_modules/sql/build/Release/sql.node'\n\
            was compiled against a different Node.js version using\n\
            NODE_MODULE_VERSION 115. This version of Node.js requires\n\
            NODE_MODULE_VERSION 127. Please try re-compiling or re-installing\n\
            { code: 'ERR_DLOPEN_FAILED' }";
        let error = prepend_cause(
            Error::new(ErrorKind::Unavailable, "it exited").with_stderr(stderr),
            None,
        );
        assert_eq!(
            error.message(),
            "the native add-on `/home/a b/_npx/1f/node_modules/sql/build/Release/sql.node` was built \
             for another Node (NODE_MODULE_VERSION 115, and this Node needs 127); it exited"
        );
        assert!(error.hint().unwrap().ends_with("npm rebuild --prefix '/home/a b/_npx/1f'"));
        assert!(error.is_permanent());
    }

    #[test]
    fn known_causes_are_named() {
        for (stderr, cause, permanent) in [
            (
                "Error: \\\\?\\C:\\p\\node_modules\\a.node: bad\n code: 'ERR_DLOPEN_FAILED'",
                r"Node could not load the native add-on `C:\p\node_modules\a.node`",
                true,
            ),
            (
                "npm error code E404\nnpm error 404  The requested resource '@a/b@*' could not be found",
                "the npm registry has no package `@a/b`",
                true,
            ),
            (
                "npm error notarget No matching version found for b@9.9.9.\nnpm error notarget In",
                "the npm registry has no version `b@9.9.9`",
                true,
            ),
            (
                "× No solution found\n╰─▶ Because nope was not found in the\n    package registry and",
                "the Python package index has no `nope`",
                true,
            ),
            (
                "Traceback\nModuleNotFoundError: No module named 'mcp.x'",
                "the Python module `mcp.x` is not installed",
                true,
            ),
            (
                "/usr/bin/python3: No module named srv",
                "the Python module `srv` is not installed",
                true,
            ),
            (
                "docker: Cannot connect to the Docker daemon at unix:///x. Is the docker daemon running?",
                "the Docker daemon is not running",
                false,
            ),
            (
                "/usr/bin/env: ‘node’: No such file or directory",
                "its interpreter `node` is not on the search path",
                true,
            ),
        ] {
            let found = diagnose(stderr).unwrap_or_else(|| panic!("no cause in {stderr}"));
            assert_eq!((found.cause.as_str(), found.permanent), (cause, permanent));
        }
    }

    #[test]
    fn what_only_resembles_a_known_cause_is_left_alone() {
        for stderr in [
            "warning: No module named 'uvloop'\nValueError: no API key",
            "WARNING: Retrying (Retry(total=0))\nERROR: No matching distribution found for x",
            "GET /x 404 'not here'",
            "é:\\.node",
        ] {
            assert!(diagnose(stderr).is_none(), "{stderr}");
        }
    }
}
