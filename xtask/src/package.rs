//! Proves that the last commit works outside a checkout: from its packages, and from a git URL.

mod consumer;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

use crate::{rocksdb, workspace};

const DATA: &str = "testdata/milvus-2.3";
/// That data leaves out its index files, which a check of the files would rightly report.
const BUILDS_WITHOUT_FILES: &str =
    "471619722319895348,471619722319895349,471619722319895616,471619722319895617";
const TEXTS: [&str; 3] = ["README.md", "LICENSE-MIT", "LICENSE-APACHE"];

pub(crate) fn check(shell: &Shell) -> Result<()> {
    let started = Instant::now();
    let commit = cmd!(shell, "git rev-parse --short HEAD").read()?;
    if !cmd!(shell, "git status --porcelain").read()?.is_empty() {
        eprintln!("note: this checks commit {commit}, without your uncommitted changes");
    }
    let target = target_folder(shell, &commit)?;
    shell.set_var("CARGO_TARGET_DIR", &target);
    shell.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    shell.set_var("CARGO_INCREMENTAL", "0");

    let scratch = shell.create_temp_dir()?;
    let scratch = scratch.path();
    let (checkout, config) = (scratch.join("checkout"), scratch.join(".cargo/config.toml"));
    // There is no such file if the user brought a RocksDB library.
    shell.write_file(&config, shell.read_file(rocksdb::CONFIG).unwrap_or_default())?;
    cmd!(shell, "git clone --quiet . {checkout}").run()?;

    shell.change_dir(&checkout);
    cmd!(shell, "cargo package --workspace").run()?;
    let crates = workspace::packages_in(shell, "crates")?;
    let examples = workspace::packages_in(shell, "examples")?;
    ensure!(!examples.is_empty(), "there is no example to try the libraries with");
    shell.change_dir(scratch);
    cmd!(shell, "cp -R {checkout}/{DATA} data").run()?;

    let url = format!("file://{}", checkout.display());
    let from_git = scratch.join("from-git");
    consumer::write(shell, &checkout, &from_git, &examples, |_| format!("git = {}", json!(url)))?;
    consumer::run(shell, &from_git, &examples)?;
    // An installation from git reads no configuration but the one that it is given.
    cmd!(
        shell,
        "cargo install --locked --debug --root git-root --config {config} --git {url} segmeta-cli"
    )
    .run()?;

    let from_packages = scratch.join("from-packages");
    let by_version = |dependency: &Value| format!("version = {}", dependency["req"]);
    consumer::write(shell, &checkout, &from_packages, &examples, by_version)?;
    shell.remove_path(&checkout)?;
    unpack(shell, &crates, &target, &from_packages)?;
    consumer::run(shell, &from_packages, &examples)?;
    cmd!(shell, "cargo test --quiet --workspace --manifest-path {from_packages}/Cargo.toml")
        .run()?;
    cmd!(
        shell,
        "cargo install --locked --debug --root package-root --path {from_packages}/segmeta-cli"
    )
    .run()?;
    shell.remove_path(&from_packages)?;

    for root in ["git-root", "package-root"] {
        restore_and_check(shell, &scratch.join(root))?;
    }
    let (count, seconds) = (crates.len(), started.elapsed().as_secs());
    println!("{commit}: {count} crates work from their packages and from git ({seconds} s)");
    Ok(())
}

/// Cargo takes packages at one path and version to be unchanged, so each commit gets a path of its
/// own. It takes over the previous commit's folder, and with it the built dependencies.
fn target_folder(shell: &Shell, commit: &str) -> Result<PathBuf> {
    let parent = shell.create_dir(workspace::target_folder(shell)?.join("packaging"))?;
    let folder = parent.join(commit);
    if let [previous] = &shell.read_dir(&parent)?[..] {
        std::fs::rename(previous, &folder)?;
    }
    Ok(folder)
}

/// Unpacks the `.crate` files into the workspace in `folder`, where they stand in for the registry.
fn unpack(shell: &Shell, crates: &[Value], target: &Path, folder: &Path) -> Result<()> {
    let mut manifest = shell.read_file(folder.join("Cargo.toml"))? + "\n[patch.crates-io]\n";
    for package in crates {
        let name = workspace::name(package)?;
        let version = package["version"].as_str().context("a package has no version")?;
        let archive = target.join(format!("package/{name}-{version}.crate"));
        let unpacked = shell.create_dir(folder.join(name))?;
        // The archive's fixed dates would make the last run's artifacts look fresh.
        cmd!(shell, "tar -xmf {archive} --strip-components 1 -C {unpacked}").quiet().run()?;
        for text in TEXTS {
            ensure!(unpacked.join(text).is_file(), "the package of {name} lacks {text}");
        }
        manifest += &format!("{name} = {{ path = {} }}\n", json!(name));
    }
    Ok(shell.write_file(folder.join("Cargo.toml"), manifest)?)
}

fn restore_and_check(shell: &Shell, root: &Path) -> Result<()> {
    let (segmeta, store) = (root.join("bin/segmeta"), root.join("store"));
    // The user's own settings, such as SEGMETA_ROOT_PATH, would change the commands.
    let run = |arguments: &[&str]| {
        let settings = std::env::vars_os().map(|(name, _)| name);
        let settings = settings.filter(|name| name.to_string_lossy().starts_with("SEGMETA_"));
        let command = cmd!(shell, "{segmeta} --store {store} {arguments...}");
        settings.fold(command, |command, name| command.env_remove(name)).run()
    };
    run(&["restore", "data/etcd.json"])?;
    run(&["check"])?;
    run(&["repair", "--remove-build", BUILDS_WITHOUT_FILES, "--run"])?;
    Ok(run(&["check", "--objects", "data/files"])?)
}
