//! Steady work through the coordinator on RocksDB at a constant live size, under which the memory
//! must stay flat.

use std::cell::Cell;
use std::collections::VecDeque;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use object_store::memory::InMemory;
use segmeta_coordinator::Meta;
use segmeta_segment::SegmentMeta;
use segmeta_store::FeedError;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region};
use tokio::runtime::Runtime;
use tokio::time::sleep;

use crate::heap::growth;
use crate::report::quantile;
use crate::wide::place::{Place, write_logs};
use crate::wide::shape::Shape;
use crate::wide::shard::{Shard, config};
use crate::wide::sheet::Sheet;

/// Small, so that it hides no leak.
const SHAPE: Shape = Shape::standard("soak", 10_000);
const WRITERS: usize = 8;
/// Each writer keeps this many segments, and after `ROUNDS_PER_COLLECTION` starts anew.
const LIVE: usize = 20;
const ROUNDS_PER_COLLECTION: usize = 100;
const MIB: f64 = (1 << 20) as f64;
/// By what share, and how many MiB on top, the heap and the resident size may rise. RocksDB fills
/// and frees its write buffers outside our heap.
const LIMITS: [(&str, f64, f64); 2] = [("live heap", 0.05, 1.0), ("resident size", 0.1, 32.0)];

pub(crate) fn run(minutes: &str, folder: &Path, runtime: &Runtime) -> Result<()> {
    let minutes = minutes.parse::<u32>().ok().filter(|minutes| *minutes > 0);
    let time = Duration::from_secs(60) * minutes.context("give a positive number of minutes")?;
    let place = runtime.block_on(Place::seeded(SHAPE, folder))?;
    let samples = growth(|| runtime.block_on(soak(&place, time))).0?;
    ensure!(samples.len() >= 6, "only {} collections ended, too few to judge", samples.len());
    let mut is_flat = true;
    for (column, (name, share, mebibytes)) in LIMITS.into_iter().enumerate() {
        let [middle, last] = thirds(&Vec::from_iter(samples.iter().map(|it| it[column])));
        let limit = middle * (1.0 + share) + mebibytes;
        println!("{name}: {middle:.1} MiB, then {last:.1} MiB; the limit is {limit:.1} MiB");
        is_flat &= last <= limit;
    }
    ensure!(is_flat, "the memory did not stay flat");
    Ok(())
}

/// The medians of the middle and the last third. The first is for warming up.
fn thirds(samples: &[f64]) -> [f64; 2] {
    let third = samples.len() / 3;
    [&samples[third..2 * third], &samples[2 * third..]].map(|it| quantile(it.iter().copied(), 0.5))
}

/// Returns the MiB of live heap and of resident size after each garbage collection.
async fn soak(place: &Place, time: Duration) -> Result<Vec<[f64; 2]>> {
    let (heap, mut config) = (Region::new(&INSTRUMENTED_SYSTEM), config());
    (config.garbage.grace, config.garbage.task_retention) = (Duration::ZERO, Duration::ZERO);
    let meta = &Meta::new(Meta::builder().open(place.connect().await?).await?, config)?;
    let (objects, sheet, rounds) = (InMemory::new(), Sheet::default(), Cell::new(0));
    write_logs(&objects, meta.snapshot().segments.iter().take(1)).await?;
    meta.adopt_objects(&objects).await?;

    let collector = async {
        let (start, mut samples, mut removed) = (Instant::now(), Vec::new(), 0);
        println!("seconds    rounds  segments   removed  heap MiB  resident MiB");
        while start.elapsed() < time {
            sleep(Duration::from_millis(250)).await;
            removed += meta.collect_garbage(&objects).await?.records;
            meta.store().report_gauges();
            let change = heap.change();
            let live = (change.bytes_allocated as f64 - change.bytes_deallocated as f64) / MIB;
            let (resident, segments) = (resident_mebibytes()?, meta.snapshot().segments.len());
            if samples.len() % 20 == 0 {
                let (seconds, rounds) = (start.elapsed().as_secs(), rounds.get());
                println!(
                    "{seconds:7}{rounds:10}{segments:10}{removed:10}{live:10.1}{resident:14.1}"
                );
            }
            samples.push([live, resident]);
        }
        Ok(samples)
    };
    let writers = try_join_all((0..WRITERS).map(|writer| write(meta, &sheet, writer, &rounds)));
    let samples = tokio::select! {
        samples = collector => samples,
        stopped = async { tokio::try_join!(writers, read(meta), subscribe(meta)) } => {
            stopped.map(|_| Vec::new())
        }
    };
    meta.clone().close().await;
    samples
}

/// Every second writer keeps its collection for good, so that what one gathers shows too.
async fn write(meta: &Meta, sheet: &Sheet, writer: usize, rounds: &Cell<u64>) -> Result<()> {
    loop {
        let (shard, mut live) = (Shard::create(meta, sheet, SHAPE).await?, VecDeque::new());
        for _ in 0..if writer.is_multiple_of(2) { usize::MAX } else { ROUNDS_PER_COLLECTION } {
            live.push_back(shard.round().await?);
            let expired = Vec::from_iter(live.drain(..live.len().saturating_sub(LIVE)));
            meta.segments().commit(|tx| tx.drop_segments(&expired)).await?;
            rounds.set(rounds.get() + 1);
        }
        shard.drop_all("soak").await?;
    }
}

/// Holds each snapshot while further commits land.
async fn read(meta: &Meta) -> Result<()> {
    loop {
        let snapshot = meta.snapshot();
        for channel in snapshot.collections.live().flat_map(|collection| collection.channels()) {
            black_box(snapshot.recovery_view(channel)?);
        }
        sleep(Duration::from_millis(50)).await;
    }
}

async fn subscribe(meta: &Meta) -> Result<()> {
    let (_, mut feed) = meta.store().subscribe(64);
    loop {
        match feed.next().await {
            Ok(commit) => drop(black_box(commit.changes::<SegmentMeta>()?)),
            Err(FeedError::Lagged { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

fn resident_mebibytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").context("the soak needs Linux")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn warming_up_and_single_peaks_do_not_count() {
        assert_eq!(super::thirds(&[1.0, 2.0, 3.0, 5.0, 5.0, 5.0, 6.0, 90.0, 6.0]), [5.0, 6.0]);
    }
}
