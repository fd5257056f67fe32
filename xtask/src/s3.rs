//! Provides the server that the S3 tests and benchmark run against.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use xshell::{Shell, cmd};

use crate::system::{cache, from_conda_forge, succeeds};

const CONFIG: &str = ".cargo/s3.toml";
const VARIABLE: &str = "SEGMETA_S3_SERVER";
const S3S_FS_VERSION: &str = "0.14.1";

/// Finds, fetches or builds a server, and names it in [`CONFIG`].
pub(crate) fn provide(shell: &Shell) -> Result<()> {
    let stored = shell.read_file(CONFIG).unwrap_or_default();
    // Cargo passes the stored choice on to us, so only another value is the user's own.
    if shell.var_os(VARIABLE).is_some_and(|program| config(program.as_ref()) != stored) {
        return Ok(());
    }
    let program = match minio(shell)? {
        Some(program) => program,
        None => s3s_fs(shell)?,
    };
    eprintln!("the S3 server is {}", program.display());
    shell.set_var(VARIABLE, &program);
    Ok(shell.write_file(CONFIG, config(&program))?)
}

fn config(program: &Path) -> String {
    format!("[env]\n{VARIABLE} = {}\n", json!(program))
}

/// The server that Milvus is deployed with. Debian has no package of it.
fn minio(shell: &Shell) -> Result<Option<PathBuf>> {
    let prefix = cache(shell)?.join("minio");
    let is_cached = prefix.join("complete").exists();
    if !is_cached && succeeds(shell, "minio", &["--version"]) {
        return Ok(Some("minio".into()));
    }
    let is_there = is_cached || from_conda_forge(shell, "minio-server", &prefix)?;
    Ok(is_there.then(|| prefix.join("bin/minio")))
}

/// A server that needs only Rust.
fn s3s_fs(shell: &Shell) -> Result<PathBuf> {
    let prefix = cache(shell)?.join(format!("s3s-fs-{S3S_FS_VERSION}"));
    let program = prefix.join("bin/s3s-fs");
    if !program.exists() {
        eprintln!("compiling the S3 server s3s-fs into {}, once", prefix.display());
        // A debug build saves minutes. Only the hashes of each object need to be fast.
        let profile = ["debug=false", "package.md-5.opt-level=3", "package.sha2.opt-level=3"]
            .map(|setting| format!("--config=profile.dev.{setting}"));
        cmd!(
            shell,
            "cargo install --locked --debug s3s-fs@{S3S_FS_VERSION} --features binary --root {prefix} {profile...}"
        )
        .run()?;
    }
    Ok(program)
}
