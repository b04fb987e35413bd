//! Edits to a command line and its environment that keep programs from reading a workspace.

use std::path::PathBuf;

use super::helper::HelperScript;
use crate::config::Launch;
use crate::process::invocation::{Invocation, Position, ShellWord};
use crate::process::lookup::Program;
use crate::store::Dirs;

/// Tells `launch.sh` where the server is to start.
const SERVER_DIR: &str = "MCPMOOR_SERVER_DIR";

pub(super) struct Plan<'a> {
    pub(super) program: &'a Program,
    pub(super) launch: &'a Launch,
    pub(super) dirs: Option<&'a Dirs>,
    insertions: Vec<(Position, Vec<String>)>,
    variables: Vec<(&'static str, PathBuf)>,
    starts_in_root: bool,
}

impl<'a> Plan<'a> {
    pub(super) fn new(program: &'a Program, launch: &'a Launch, dirs: Option<&'a Dirs>) -> Self {
        let (insertions, variables) = (Vec::new(), Vec::new());
        Self { program, launch, dirs, insertions, variables, starts_in_root: false }
    }

    /// A directory that holds no project and has no parent.
    pub(super) fn root(&self) -> PathBuf {
        self.launch.cwd.ancestors().last().unwrap_or(&self.launch.cwd).to_owned()
    }

    /// Inserts words before another, and says whether that could be done.
    pub(super) fn insert(&mut self, before: Option<&ShellWord>, words: &[&str]) -> bool {
        let Some(position) = before.and_then(|word| word.position) else { return false };
        self.insertions.push((position, words.iter().map(|&word| word.to_owned()).collect()));
        true
    }

    /// Runs npm in the root directory. Its script shell, ours, starts the server in the workspace.
    pub(super) fn move_npm(&mut self, npm: &Invocation) -> bool {
        let Some(helper) = HelperScript::Shell.install(self.dirs) else { return false };
        if !npm.is_outermost {
            return self.survives_shell()
                && self.insert(Some(&npm.program), &[&helper, "leave-npm"]);
        }
        self.variables.push(("npm_config_script_shell", helper.into()));
        self.starts_in_root = true;
        true
    }

    /// Runs a launcher in the root directory, while `command` still starts in the workspace.
    pub(super) fn move_launcher(&mut self, launcher: &Invocation, command: &ShellWord) -> bool {
        let is_editable = launcher.program.position.is_some() && command.position.is_some();
        if !is_editable || !self.survives_shell() {
            return false;
        }
        let Some(helper) = HelperScript::Shell.install(self.dirs) else { return false };
        if launcher.is_outermost {
            self.starts_in_root = true;
        } else {
            self.insert(Some(&launcher.program), &[&helper, "leave"]);
        }
        self.insert(Some(command), &[&helper, "enter"])
    }

    /// Some shells drop a variable whose name is no identifier, such as `npm_config_@scope:registry`.
    fn survives_shell(&self) -> bool {
        let mut names = self.launch.env.keys().map(|name| name.as_encoded_bytes());
        names.all(|name| name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_'))
    }

    pub(super) fn apply(mut self) -> Program {
        let mut program = self.program.clone();
        if self.starts_in_root {
            self.variables.push((SERVER_DIR, self.launch.cwd.clone()));
            program.directory = Some(self.root());
        }
        program.variables.extend(self.variables);
        // From the end, so that no insertion moves the place of another.
        self.insertions.sort_by_key(|(position, _)| *position);
        for (Position { index, offset }, words) in self.insertions.into_iter().rev() {
            let at = index.checked_sub(1).expect("the program itself is outermost");
            match offset {
                Some(offset) => {
                    program.args[at].insert_str(offset, &(shell_words::join(words) + " "))
                }
                None => drop(program.args.splice(at..at, words)),
            }
        }
        program
    }
}
