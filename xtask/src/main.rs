//! The project's commands. This crate needs only Rust, so it can install what the others need.

mod bench;
mod interop;
mod layering;
mod package;
mod python;
mod rocksdb;
mod s3;
mod system;
mod workspace;

use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
use xshell::{Shell, cmd};

const USAGE: &str = "\
usage: cargo xtask COMMAND

  build         build the segmeta command as target/release/segmeta
  demo          load real Milvus metadata into RocksDB and work on it
  ci            check formatting, layering, lints and docs, then run every test
  bench [CASE]  run the benchmark, or only CASE; writes target/bench.json
  bench wide    time every operation on many sizes and shapes; writes target/wide.json
  bench soak    check that ten minutes of work leave the memory flat
  bench publish copy the last benchmark's figures into docs/performance.md
  chaos         put an owner and a standby on etcd through 200 faults; --faults N, --seed S
  simulate      run 10,000 seeds of the simulation; --seeds N, or --seed S to replay one
  interop       work with a real Milvus; name stages to run only those: turns, sorted, replay
  package       prove that the last commit works from its packages and from a git URL
  setup         only install what the build and the tests need";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if std::env::var_os("CARGO_MANIFEST_DIR").is_some() {
        return restart_outside_cargo(&arguments);
    }
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    match arguments.split_first().map(|(command, rest)| (command.as_str(), rest)) {
        Some(("build", [])) => {
            set_up(&shell)?;
            Ok(cmd!(shell, "cargo build --release --package segmeta-cli").run()?)
        }
        Some(("ci", [])) => ci(&shell),
        Some(("interop", stages)) => set_up(&shell).and_then(|()| interop::run(&shell, stages)),
        Some(("package", [])) => set_up(&shell).and_then(|()| package::check(&shell)),
        Some(("setup", [])) => set_up(&shell).and_then(|()| s3::provide(&shell)),
        Some(("bench", case)) => set_up(&shell).and_then(|()| bench::run(&shell, case)),
        Some((program @ ("demo" | "chaos" | "simulate"), rest)) => {
            set_up(&shell)?;
            let package = format!("segmeta-{program}");
            Ok(cmd!(shell, "cargo run --release --package {package} -- {rest...}").run()?)
        }
        None | Some(("help" | "--help" | "-h", _)) => {
            println!("{USAGE}");
            Ok(())
        }
        Some(_) => bail!("cannot run `{}`\n\n{USAGE}", arguments.join(" ")),
    }
}

/// Some build scripts watch the variables that `cargo run` sets for this package. Left in place,
/// they would rebuild half the workspace on every switch between xtask and plain Cargo.
fn restart_outside_cargo(arguments: &[String]) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    for (name, _) in std::env::vars_os() {
        if ["CARGO_MANIFEST_", "CARGO_PKG_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    std::process::exit(command.args(arguments).status()?.code().unwrap_or(1))
}

fn set_up(shell: &Shell) -> Result<()> {
    system::install(shell, &[system::ROCKSDB, system::ETCD].concat())?;
    rocksdb::provide(shell)
}

fn ci(shell: &Shell) -> Result<()> {
    set_up(shell)?;
    s3::provide(shell)?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    layering::check(shell)?;
    cmd!(shell, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;
    cmd!(shell, "cargo doc --locked --workspace --no-deps --lib")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;
    cmd!(shell, "cargo test --locked --workspace").run()?;
    Ok(())
}
