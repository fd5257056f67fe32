//! What Cargo knows of the workspace.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

pub(crate) fn target_folder(shell: &Shell) -> Result<PathBuf> {
    Ok(metadata(shell)?["target_directory"].as_str().context("no target folder")?.into())
}

/// The product: the packages under `crates/`, without the tools and the examples.
pub(crate) fn crates(shell: &Shell) -> Result<Vec<Value>> {
    let metadata = metadata(shell)?;
    let root = PathBuf::from(metadata["workspace_root"].as_str().context("no workspace root")?);
    let packages = metadata["packages"].as_array().context("no packages")?;
    let is_product = |package: &&Value| {
        let manifest = package["manifest_path"].as_str().map(PathBuf::from);
        manifest.is_some_and(|manifest| manifest.starts_with(root.join("crates")))
    };
    Ok(packages.iter().filter(is_product).cloned().collect())
}

fn metadata(shell: &Shell) -> Result<Value> {
    let metadata = cmd!(shell, "cargo metadata --format-version 1 --no-deps").read()?;
    Ok(serde_json::from_str(&metadata)?)
}
