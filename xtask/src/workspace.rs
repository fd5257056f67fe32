//! What Cargo knows of the workspace.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

pub(crate) fn target_folder(shell: &Shell) -> Result<PathBuf> {
    Ok(metadata(shell)?["target_directory"].as_str().context("no target folder")?.into())
}

/// The packages under one of the workspace's top folders.
pub(crate) fn packages_in(shell: &Shell, folder: &str) -> Result<Vec<Value>> {
    let metadata = metadata(shell)?;
    let root = Path::new(metadata["workspace_root"].as_str().context("no workspace root")?);
    let packages = metadata["packages"].as_array().context("no packages")?;
    let is_inside = |package: &&Value| {
        manifest_path(package).is_ok_and(|manifest| manifest.starts_with(root.join(folder)))
    };
    Ok(packages.iter().filter(is_inside).cloned().collect())
}

pub(crate) fn name(package: &Value) -> Result<&str> {
    package["name"].as_str().context("a package has no name")
}

pub(crate) fn manifest_path(package: &Value) -> Result<&Path> {
    package["manifest_path"].as_str().map(Path::new).context("a package has no manifest")
}

fn metadata(shell: &Shell) -> Result<Value> {
    let metadata = cmd!(shell, "cargo metadata --format-version 1 --no-deps").quiet().read()?;
    Ok(serde_json::from_str(&metadata)?)
}
