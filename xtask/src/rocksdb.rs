//! Provides one RocksDB library for every Cargo profile and checkout.
//!
//! Left alone, Cargo compiles RocksDB once per profile, at about half a CPU-hour each.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

use crate::system::{cache, from_conda_forge};

pub(crate) const CONFIG: &str = ".cargo/rocksdb.toml";

/// Fetches or builds the library, and points Cargo at it through [`CONFIG`].
pub(crate) fn provide(shell: &Shell) -> Result<()> {
    if shell.var_os("ROCKSDB_LIB_DIR").is_some() && !shell.path_exists(CONFIG) {
        return Ok(()); // The user brought their own.
    }
    let version = bundled_version(shell)?;
    let prebuilt = cache(shell)?.join(format!("rocksdb-{version}"));
    let compiled = cache(shell)?.join(format!("rocksdb-{version}-static"));
    let archive = compiled.join("librocksdb.a");

    let config = if prebuilt.join("complete").exists()
        || (!archive.exists() && from_conda_forge(shell, &format!("rocksdb={version}"), &prebuilt)?)
    {
        shared_config(shell, &prebuilt.join("lib"))
    } else {
        if !archive.exists() {
            compile(shell, &archive)?;
        }
        shell.set_var("ROCKSDB_LIB_DIR", &compiled);
        format!("[env]\nROCKSDB_LIB_DIR = {}\nROCKSDB_STATIC = \"1\"\n", json!(compiled))
    };
    if shell.read_file(CONFIG).ok().as_ref() != Some(&config) {
        shell.write_file(CONFIG, config)?;
    }
    Ok(())
}

/// The bindings come from the bundled headers, so the library must have the same version.
fn bundled_version(shell: &Shell) -> Result<String> {
    let id = cmd!(shell, "cargo pkgid librocksdb-sys").read()?;
    let (_, version) =
        id.rsplit_once('+').with_context(|| format!("no RocksDB version in {id}"))?;
    Ok(version.to_owned())
}

fn shared_config(shell: &Shell, libraries: &Path) -> String {
    shell.set_var("ROCKSDB_LIB_DIR", libraries);
    let rpath = format!("-Clink-arg=-Wl,-rpath,{}", libraries.display());
    // Flags in the environment replace those of the configuration.
    for name in ["RUSTFLAGS", "RUSTDOCFLAGS"] {
        if let Ok(flags) = shell.var(name) {
            shell.set_var(name, format!("{flags} {rpath}"));
        }
    }
    let (libraries, rpath) = (json!(libraries), json!([rpath]));
    format!(
        "[env]\nROCKSDB_LIB_DIR = {libraries}\n\n[build]\nrustflags = {rpath}\nrustdocflags = {rpath}\n"
    )
}

fn compile(shell: &Shell, archive: &Path) -> Result<()> {
    eprintln!("compiling RocksDB into {}, once; allow 70 CPU-minutes", archive.display());
    let scratch = archive.with_file_name("build");
    let build = cmd!(
        shell,
        "cargo build --release --package segmeta-kv-rocksdb --target-dir {scratch} --message-format json-render-diagnostics"
    );
    let messages = build.env("ROCKSDB_COMPILE", "1").read()?;
    let built = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter_map(|message| Some(Path::new(message["out_dir"].as_str()?).join("librocksdb.a")))
        .find(|path| path.exists())
        .with_context(|| format!("the build in {} left no librocksdb.a", scratch.display()))?;
    std::fs::rename(built, archive)?;
    Ok(shell.remove_path(scratch)?)
}
