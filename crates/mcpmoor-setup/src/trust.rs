//! Grants and revokes the user's consent to run a project's servers.
//!
//! Each function fails if a file of the project cannot be read, or the record cannot be written.

use mcpmoor_config::Project;
use mcpmoor_config::load::TrustRecord;
use mcpmoor_wire::error::Result;

use crate::config_file::ConfigFile;
use crate::disk;

/// Records consent to run the project's servers, and for the user's own servers to use its files.
/// If an entry has changed since the project was read, it stays untrusted.
pub fn grant(project: &Project) -> Result<()> {
    record(project, Some(&TrustRecord::digest(project.config()?)), false).map(drop)
}

/// Trusts the project as it is now, after the user's own edit to some of its servers. This does
/// nothing if any other server has changed since the project was read, or if the edit uncovered an
/// entry of `.mcp.json`, which nobody has reviewed.
pub fn extend(project: &Project, edited: &[&str]) -> Result<()> {
    let now = Project::at(project.directory());
    let others = |project: &Project| -> Result<String> {
        let mut config = project.config()?.clone();
        config.retain(|name| !edited.contains(&name));
        Ok(TrustRecord::digest(&config))
    };
    let (config, own_file) = (now.config()?, ConfigFile::of_project(project));
    let is_uncovered = (edited.iter().filter_map(|name| config.definition(name)))
        .any(|definition| definition.file() != Some(own_file.path()));
    if !is_uncovered && others(project)? == others(&now)? {
        record(&now, Some(&TrustRecord::digest(config)), !project.has_trusted_files()?)?;
    }
    Ok(())
}

/// Withdraws consent, and says whether there was any.
pub fn revoke(project: &Project) -> Result<bool> {
    record(project, None, false)
}

/// Stores or removes the project's digest, and says whether it had one.
fn record(project: &Project, digest: Option<&str>, is_entries_only: bool) -> Result<bool> {
    let (path, key) = (TrustRecord::path()?, project.key());
    let change = |bytes: Option<&[u8]>| {
        let mut record = TrustRecord::parse(bytes)?;
        let old = match digest {
            Some(digest) => record.projects.insert(key.clone(), digest.to_owned()),
            None => record.projects.remove(&key),
        };
        let is_scope_new = match is_entries_only {
            true => record.entries_only.insert(key.clone()),
            false => record.entries_only.remove(&key),
        };
        let is_changed = is_scope_new || old.as_deref() != digest;
        let text = serde_json::to_string_pretty(&record).expect("every key is a string") + "\n";
        Ok((is_changed.then(|| text.into_bytes()), old.is_some()))
    };
    disk::edit(&path, false, change).map_err(|problem| problem.in_file(&path))
}
