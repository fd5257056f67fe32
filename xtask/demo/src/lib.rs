//! Loads what a real Milvus wrote into RocksDB, works on it through the coordinator, and verifies
//! the result. It also runs the manual's samples as doctests.
//!
//! The writers report files that they never write. The sort at the end rewrites real ones.

mod reader;
mod report;
mod scene;
mod sort;
mod verify;
mod writer;

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use segmeta_coordinator::{Config, Meta};
use segmeta_kv_rocksdb::RocksKv;
use segmeta_model::Channel;
use segmeta_testkit::Fixture;
use tokio::task::JoinSet;

use crate::reader::Reader;
pub use crate::scene::Scene;
pub use crate::sort::copy_of_milvus;
use crate::writer::Writer;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/architecture.md")]
struct Architecture;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/writing-a-coordinator.md")]
struct WritingACoordinator;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/extending.md")]
struct Extending;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/etcd.md")]
struct Etcd;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/sort.md")]
struct Sort;

/// How much work the demo does.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// The concurrent writers. Each fills a collection of its own.
    pub writers: usize,
    /// How often each takes new segments from allocation to clustering.
    pub rounds: usize,
}

/// Runs the demo in a temporary folder and describes it to `out`. Fails if any check does.
pub async fn run(workload: Workload, out: &mut impl Write) -> Result<()> {
    let folder = tempfile::tempdir()?;
    Fixture::MILVUS_2_3.restore(&RocksKv::open(&folder)?).await;
    let meta = open(folder.path()).await?;
    let loaded = meta.snapshot();
    writeln!(out, "Loaded the metadata of a real Milvus 2.3.5 into RocksDB.")?;
    report::collections(out, &loaded)?;

    let Workload { writers, rounds } = workload;
    writeln!(out, "\n{writers} writers each do {rounds} rounds of allocate, flush, index, mix,")?;
    writeln!(out, "analyze and cluster, while a reader asks what each channel should serve.\n")?;
    let (channels, figures) = work(&meta, workload).await?;

    let before = meta.snapshot();
    meta.close().await;
    let started = Instant::now();
    let meta = open(folder.path()).await?;
    writeln!(out, "Reopened the store in {:.1?}.", started.elapsed())?;
    let after = meta.snapshot();
    meta.close().await;

    verify::same_state(&before, &after)?;
    verify::same_views(&loaded, &after)?;
    writeln!(out, "  ok: the state is the same, and Milvus's channels serve what they did")?;
    let rows = verify::served_rows(&after, &channels, rounds as i64 * writer::ROWS_PER_ROUND)?;
    writeln!(out, "  ok: {rows} new rows are each served once")?;
    verify::no_errors(&after)?;
    writeln!(out, "  ok: the checker finds no error\n")?;
    report::work(out, &loaded, &after, &figures)?;
    sort::run(out).await
}

async fn open(folder: &Path) -> Result<Meta> {
    let mut config = Config::default();
    // No rows are in flight here, so a sealed segment need not wait for stragglers.
    config.ingest.allocation_lease = Duration::ZERO;
    Ok(Meta::new(Meta::builder().open(RocksKv::open(folder)?).await?, config)?)
}

/// Runs the writers beside the reader. Returns the channels that they filled.
async fn work(meta: &Meta, workload: Workload) -> Result<(Vec<Channel>, report::Figures)> {
    let mut writers = Vec::new();
    for number in 0..workload.writers {
        writers.push(Writer::new(meta.clone(), number).await?);
    }
    let channels: Vec<Channel> = writers.iter().map(|writer| writer.channel.clone()).collect();

    let reader = Reader::start(meta.clone(), channels.clone());
    let (first_commit, started) = (meta.store().snapshot().commit_number(), Instant::now());
    let tasks: JoinSet<_> = writers.into_iter().map(|writer| writer.run(workload.rounds)).collect();
    let results = tasks.join_all().await;
    let elapsed = started.elapsed();
    let reads = reader.finish().await?;
    results.into_iter().collect::<Result<()>>()?;
    let commits = meta.store().snapshot().commit_number() - first_commit;
    Ok((channels, report::Figures { commits, elapsed, reads }))
}
