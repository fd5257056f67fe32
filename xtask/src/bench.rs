//! Builds and runs the benchmark, with what the chosen cases need.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{python, s3, workspace};

pub(crate) fn run(shell: &Shell, arguments: &[String]) -> Result<()> {
    let selects = |case: &str| arguments.first().is_none_or(|pattern| case.contains(pattern));
    if selects("sort_s3_vs_floor") {
        s3::provide(shell)?;
    }
    if selects("sort_vs_pyarrow") {
        let python = python::provide(shell, "pyarrow", "xtask/bench/requirements.txt")?;
        shell.set_var("SEGMETA_PYTHON", python);
    }
    // Some cases time the command. Built together, the two share all their dependencies.
    cmd!(shell, "cargo build --release --package segmeta-bench --package segmeta-cli").run()?;
    let program = workspace::target_folder(shell)?.join("release/segmeta-bench");
    Ok(cmd!(shell, "{program} {arguments...}").run()?)
}
