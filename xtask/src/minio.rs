//! Provides the server that the S3 tests and benchmarks run against.

use anyhow::Result;
use serde_json::json;
use xshell::Shell;

use crate::packages::{from_conda_forge, succeeds};
use crate::rocksdb::cache;

const CONFIG: &str = ".cargo/minio.toml";
const VARIABLE: &str = "SEGMETA_MINIO";

pub(crate) const MISSING: &str = "the S3 tests and benchmarks need MinIO's server. Put `minio` on \
    the path, or install micromamba, with which conda-forge's minio-server is fetched";

/// Finds or fetches the server and names it in [`CONFIG`]. Returns whether there is one.
pub(crate) fn provide(shell: &Shell) -> Result<bool> {
    let prefix = cache(shell)?.join("minio");
    let program = if prefix.join("complete").exists() {
        prefix.join("bin/minio")
    } else if succeeds(shell, "minio", &["--version"]) {
        "minio".into()
    } else if from_conda_forge(shell, "minio-server", &prefix)? {
        prefix.join("bin/minio")
    } else {
        shell.remove_path(CONFIG)?;
        return Ok(false);
    };
    shell.set_var(VARIABLE, &program);
    shell.write_file(CONFIG, format!("[env]\n{VARIABLE} = {}\n", json!(program)))?;
    Ok(true)
}
