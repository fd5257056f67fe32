//! Somebody else's workspace, made of our examples.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::workspace;

const WORKSPACE: &str = "[workspace]\nresolver = \"3\"\nmembers = [\"*\"]\n";

/// Copies `examples` into `folder`, with manifests that take each of our crates from `source`.
pub(super) fn write(
    shell: &Shell,
    checkout: &Path,
    folder: &Path,
    examples: &[Value],
    source: impl Fn(&Value) -> String,
) -> Result<()> {
    shell.write_file(folder.join("Cargo.toml"), WORKSPACE)?;
    // With the same versions of other people's crates, those are built only once.
    shell.copy_file(checkout.join("Cargo.lock"), folder)?;
    for example in examples {
        let copy = folder.join(workspace::name(example)?);
        shell.write_file(copy.join("Cargo.toml"), manifest(example, &source)?)?;
        let sources = workspace::manifest_path(example)?.with_file_name("src");
        cmd!(shell, "cp -R {sources} {copy}").quiet().run()?;
    }
    Ok(())
}

/// Builds the workspace in `folder`, and runs each example.
pub(super) fn run(shell: &Shell, folder: &Path, examples: &[Value]) -> Result<()> {
    let _inside = shell.push_dir(folder);
    cmd!(shell, "cargo build --workspace").run()?;
    let programs = workspace::target_folder(shell)?.join("debug");
    for example in examples {
        shell.cmd(programs.join(workspace::name(example)?)).run()?;
    }
    Ok(())
}

/// JSON's strings, booleans and lists of strings are TOML's too.
fn manifest(example: &Value, source: impl Fn(&Value) -> String) -> Result<String> {
    let (name, edition) = (&example["name"], &example["edition"]);
    let mut manifest = format!("[package]\nname = {name}\nedition = {edition}\n\n[dependencies]\n");
    let dependencies = example["dependencies"].as_array().context("no dependencies")?;
    for dependency in dependencies.iter().filter(|dependency| dependency["kind"].is_null()) {
        let source = match dependency["path"] {
            Value::Null => format!("version = {}", dependency["req"]),
            _ => source(dependency),
        };
        manifest += &format!(
            "{} = {{ {source}, default-features = {}, features = {} }}\n",
            dependency["name"], dependency["uses_default_features"], dependency["features"]
        );
    }
    Ok(manifest)
}
