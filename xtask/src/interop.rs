//! Installs a real Milvus, and runs segmeta beside it.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{packages, rocksdb};

const REQUIREMENTS: &str = "xtask/interop/milvus/requirements.txt";

pub(crate) fn run(shell: &Shell, stages: &[String]) -> Result<()> {
    packages::install(shell, packages::MILVUS)?;
    ensure!(
        packages::succeeds(shell, "unshare", &["--map-root-user", "--net", "--mount", "true"]),
        "Milvus is kept off the network in a user namespace, and `unshare` cannot make one here"
    );
    let python = provide_milvus(shell)?;
    Ok(cmd!(shell, "cargo run --package segmeta-interop -- {python} {stages...}").run()?)
}

/// Returns the Python of a virtual environment that has Milvus and its client.
fn provide_milvus(shell: &Shell) -> Result<PathBuf> {
    let environment = rocksdb::cache(shell)?.join("milvus-venv");
    let (python, installed) = (environment.join("bin/python"), environment.join("installed.txt"));
    let wanted = shell.read_file(REQUIREMENTS)?;
    if shell.read_file(&installed).ok().as_ref() != Some(&wanted) {
        eprintln!("installing Milvus into {}", environment.display());
        cmd!(shell, "python3 -m venv {environment}").run()?;
        cmd!(shell, "{python} -m pip install --quiet --requirement {REQUIREMENTS}").run()?;
        shell.write_file(installed, wanted)?;
    }
    Ok(python)
}
