//! Runs segmeta beside a real Milvus on one etcd, and compares their answers.
//!
//! `cargo xtask interop` installs Milvus and starts this with the path of its Python.

mod answers;
mod beside;
mod follower;
mod milvus;
mod tally;
mod turns;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use segmeta_testkit::Etcd;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::TempDir;

use crate::follower::Follower;
use crate::milvus::Installation;

const POLL: Duration = Duration::from_millis(100);

#[tokio::main]
async fn main() -> Result<()> {
    let python = std::env::args_os().nth(1).context("run this with `cargo xtask interop`")?;
    let (started, interruption) = (Instant::now(), interruption()?);
    let folder = TempDir::with_prefix("interop-")?;
    // Dropping `run` stops Milvus and etcd.
    let outcome = tokio::select! {
        outcome = run(python.into(), folder.path()) => outcome,
        () = interruption => bail!("interrupted"),
    };
    outcome
        .with_context(|| format!("Milvus's files and log are in {}", folder.keep().display()))?;
    println!("passed in {:.0?}", started.elapsed());
    Ok(())
}

async fn run(python: PathBuf, folder: &Path) -> Result<()> {
    let etcd = Etcd::start_in(folder, 1, &[]);
    let installation = Installation::new(python, &etcd, folder);
    let follower = Follower::start(&etcd).await?;
    beside::follow_a_workload(&etcd, &installation, &follower).await?;
    turns::take_a_turn(&etcd, &installation, &follower).await
}

/// Catches the signals that would end this process and leave its servers running.
fn interruption() -> Result<impl Future<Output = ()>> {
    let caught = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, caught.clone())?;
    }
    Ok(async move {
        while !caught.load(Ordering::Relaxed) {
            tokio::time::sleep(POLL).await;
        }
    })
}

/// Tries until it succeeds. Once `patience` has run out, returns the last error.
async fn eventually<T>(
    patience: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(POLL).await,
            outcome => return outcome,
        }
    }
}
