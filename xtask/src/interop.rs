//! Installs a real Milvus, and runs segmeta beside it.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{python, system};

const REQUIREMENTS: &str = "xtask/interop/milvus/requirements.txt";

pub(crate) fn run(shell: &Shell, stages: &[String]) -> Result<()> {
    system::install(shell, system::MILVUS)?;
    ensure!(
        system::succeeds(shell, "unshare", &["--map-root-user", "--net", "--mount", "true"]),
        "Milvus is kept off the network in a user namespace, and `unshare` cannot make one here"
    );
    let python = python::provide(shell, "milvus", REQUIREMENTS)?;
    Ok(cmd!(shell, "cargo run --package segmeta-interop -- {python} {stages...}").run()?)
}
