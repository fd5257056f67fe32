//! Runs segmeta beside a real Milvus on one etcd, and compares their answers.
//!
//! `cargo xtask interop` installs Milvus and starts this with the path of its Python, which the
//! names of some stages may follow. Each has an etcd and a Milvus of its own:
//!
//! - `turns`: we follow a workload, then own the root for a while, then Milvus goes on.
//! - `sorted`: Milvus serves the fixture from our sorted files alone, and deletes from them.
//! - `replay`: Milvus replays its queue over segments that we have sorted meanwhile.

mod answers;
mod beside;
mod follower;
mod milvus;
mod sorted;
mod tally;
mod turns;

use std::path::{Path, PathBuf};
use std::pin::pin;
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
const STAGES: [(&str, Stage); 3] =
    [("turns", Stage::Turns), ("sorted", Stage::Sorted), ("replay", Stage::Replay)];

#[derive(Clone, Copy)]
enum Stage {
    Turns,
    Sorted,
    Replay,
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let python = PathBuf::from(arguments.next().context("run this with `cargo xtask interop`")?);
    let named = arguments.map(|name| {
        let stage = STAGES.into_iter().find(|(known, _)| name == *known);
        stage.with_context(|| format!("{name:?} is none of {:?}", STAGES.map(|(name, _)| name)))
    });
    let named = named.collect::<Result<Vec<_>>>()?;
    let mut interruption = pin!(interruption()?);
    for (name, stage) in if named.is_empty() { STAGES.into() } else { named } {
        let (started, folder) = (Instant::now(), TempDir::with_prefix("interop-")?);
        // Dropping `run` stops Milvus and etcd.
        let outcome = tokio::select! {
            outcome = run(stage, &python, folder.path()) => outcome,
            () = &mut interruption => bail!("interrupted"),
        };
        outcome.with_context(|| {
            format!("{name} failed; Milvus's files and log are in {}", folder.keep().display())
        })?;
        println!("{name} passed in {:.0?}", started.elapsed());
    }
    Ok(())
}

async fn run(stage: Stage, python: &Path, folder: &Path) -> Result<()> {
    let etcd = Etcd::start_in(folder, 1, &[]);
    let installation = Installation::new(python.into(), &etcd, folder);
    match stage {
        Stage::Turns => {
            let follower = Follower::start(&etcd).await?;
            beside::follow_a_workload(&etcd, &installation, &follower).await?;
            turns::take_a_turn(&etcd, &installation, &follower).await
        }
        Stage::Sorted => sorted::serve_our_files_alone(&etcd, &installation).await,
        Stage::Replay => sorted::replay_an_intact_queue(&etcd, &installation).await,
    }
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
