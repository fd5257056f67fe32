//! Provides Python environments.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::system;

/// Returns the Python of the cached environment `name`, which has what the file `requirements` lists.
pub(crate) fn provide(shell: &Shell, name: &str, requirements: &str) -> Result<PathBuf> {
    let environment = system::cache(shell)?.join(format!("{name}-venv"));
    let (python, installed) = (environment.join("bin/python"), environment.join("installed.txt"));
    let wanted = shell.read_file(requirements)?;
    if shell.read_file(&installed).ok().as_ref() != Some(&wanted) {
        system::install(shell, system::PYTHON)?;
        eprintln!("installing {name} into {}", environment.display());
        cmd!(shell, "python3 -m venv {environment}").run()?;
        cmd!(shell, "{python} -m pip install --quiet --requirement {requirements}").run()?;
        shell.write_file(installed, wanted)?;
    }
    Ok(python)
}
