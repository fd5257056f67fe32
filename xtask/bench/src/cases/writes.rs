//! Synced commits from concurrent writers, and reads beside them.

use std::panic::resume_unwind;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use foldhash::HashMap;
use segmeta_kv::{KeyRange, Kv, KvExt, Txn};
use segmeta_model::{CollectionId, SegmentInfo, SegmentState, Timestamp, keys};
use segmeta_segment::{Logs, SegmentKey};
use segmeta_store::DEFAULT_ROOT;

use super::reads::{collection_rows, random_collections};
use crate::baseline;
use crate::data::{Data, KEYS_PER_SEGMENT, LOG_FAMILIES, puts};
use crate::pair::{Pair, Update, agree, commit};
use crate::report::{Measurement, Unit, quantile, repeat};
use crate::stage::Stage;

const REPEATS: usize = 5;
const MIN_COMMITS_EACH: usize = 50;
/// How long the writers of one side run beside the reader.
const READ_WINDOW: Duration = Duration::from_secs(1);
const READ_INTERVAL: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, Debug)]
enum Side {
    Ours,
    Baseline,
}

pub(crate) fn state_changes<const WRITERS: usize>(stage: &mut Stage) -> Result<Vec<Measurement>> {
    throughput(stage.pair()?, WRITERS, 1, |_, segment| Update::Seal(segment.id))
}

/// State changes, against one client that sends the same puts in unguarded transactions of `WRITERS`.
pub(crate) fn against_bare_transactions<const WRITERS: usize>(
    stage: &mut Stage,
) -> Result<Vec<Measurement>> {
    // Longer than the other cases, as both sides are fast and etcd works off the seeding meanwhile.
    const COMMITS_EACH: usize = 200;
    let (pair, mut goes_first) = (stage.pair()?, false);
    repeat(Unit::PerSecond, 2 * REPEATS, || {
        goes_first = !goes_first;
        pair.with_growing(WRITERS * COMMITS_EACH, |growing| {
            let seals = |own: &[SegmentInfo]| {
                Vec::from_iter(own.iter().map(|info| Update::Seal(info.id))).into_iter()
            };
            let ours =
                || write(pair, Side::Ours, growing.chunks(COMMITS_EACH).map(seals).collect(), 1);
            let bare = || seal_in_bare_transactions(pair, growing, WRITERS);
            if goes_first {
                Ok([ours()?, bare()?])
            } else {
                bare().and_then(|bare| Ok([ours()?, bare]))
            }
        })
    })
}

/// Returns the puts per second.
fn seal_in_bare_transactions(pair: &Pair, growing: &[SegmentInfo], size: usize) -> Result<f64> {
    let sealed = |info: &SegmentInfo| {
        let info = SegmentInfo { state: SegmentState::Sealed, ..info.clone() };
        puts(baseline::ROOT, &info, &Logs::default())
    };
    let txns =
        Vec::from_iter(growing.chunks(size).map(|run| Txn::new(run.iter().flat_map(sealed))));
    pair.backend.take_puts();
    let start = Instant::now();
    for txn in txns {
        pair.runtime.block_on(pair.backend.commit(txn))?;
    }
    let seconds = start.elapsed().as_secs_f64();
    agree(pair.backend.take_puts(), growing.len())?;
    Ok(growing.len() as f64 / seconds)
}

pub(crate) fn flush_reports<const WRITERS: usize>(stage: &mut Stage) -> Result<Vec<Measurement>> {
    throughput(stage.pair()?, WRITERS, KEYS_PER_SEGMENT, |data, segment| {
        Update::Flush(data.flush_report(segment).into())
    })
}

/// Reads a collection's segments at a fixed rate, while each writer keeps changing its own segments.
pub(crate) fn read_p99<const WRITERS: usize>(stage: &mut Stage) -> Result<Vec<Measurement>> {
    const SEGMENTS_EACH: usize = 16;
    let pair = stage.pair()?;
    let collections = random_collections(pair.data);
    let expected: HashMap<_, _> =
        collections.iter().map(|&id| (id, pair.baseline.collection_rows(id))).collect();
    let measure = |side, growing: &[SegmentInfo]| {
        let end = Instant::now() + READ_WINDOW;
        let writers = growing.chunks(SEGMENTS_EACH).map(|own| {
            let own: Vec<_> = own.iter().map(|segment| segment.id).collect();
            let turns = own.into_iter().cycle().zip(1_760_000_000_000..);
            turns
                .map(|(id, millis)| Update::SetExpiry(id, Timestamp::from_millis(millis)))
                .take_while(move |_| Instant::now() < end)
        });
        let read = |collection: CollectionId| {
            let rows = match side {
                Side::Ours => collection_rows(&pair.ours, collection),
                Side::Baseline => pair.baseline.collection_rows(collection),
            };
            (rows, collection)
        };
        thread::scope(|scope| {
            let reader = scope.spawn(|| paced(end, collections.iter().copied().cycle(), read));
            write(pair, side, writers.collect(), 1)?;
            let reads = join(reader);
            for (_, (rows, collection)) in &reads {
                agree(rows, &expected[collection])?;
            }
            anyhow::Ok(quantile(reads.iter().map(|(nanos, _)| *nanos), 0.99))
        })
    };
    repeat(Unit::Nanos, REPEATS, || {
        pair.with_growing(WRITERS * SEGMENTS_EACH, |growing| {
            Ok([measure(Side::Ours, growing)?, measure(Side::Baseline, growing)?])
        })
    })
}

/// Makes one call at each tick until `end`, and returns its nanoseconds and answer. A call is timed
/// from its own start, since a late wake-up is the scheduler's doing.
fn paced<I, A>(
    end: Instant,
    inputs: impl Iterator<Item = I>,
    call: impl Fn(I) -> A,
) -> Vec<(f64, A)> {
    let (mut calls, mut tick) = (Vec::new(), Instant::now());
    for input in inputs {
        tick += READ_INTERVAL;
        thread::sleep(tick.saturating_duration_since(Instant::now()));
        let start = Instant::now();
        let answer = call(input);
        calls.push((start.elapsed().as_nanos() as f64, answer));
        // Missed ticks are let go: a burst would slip through between two writes.
        tick = tick.max(Instant::now() - READ_INTERVAL);
        if start >= end {
            break;
        }
    }
    calls
}

/// Commits per second, for one `update` of `keys` keys on each of some fresh growing segments.
fn throughput(
    pair: &Pair,
    writers: usize,
    keys: usize,
    update: impl Fn(Data, &SegmentInfo) -> Update,
) -> Result<Vec<Measurement>> {
    let each = (1_000 / writers).max(MIN_COMMITS_EACH);
    repeat(Unit::PerSecond, REPEATS, || {
        pair.with_growing(writers * each, |growing| {
            let updates: Vec<_> = growing.iter().map(|info| update(pair.data, info)).collect();
            let rate = |side| {
                let shares = updates.chunks(each).map(Vec::from).map(Vec::into_iter);
                write(pair, side, shares.collect(), keys)
            };
            let rates = [rate(Side::Ours)?, rate(Side::Baseline)?];
            for segment in growing.iter().step_by(100) {
                agree(
                    stored(pair, DEFAULT_ROOT, segment)?,
                    stored(pair, baseline::ROOT, segment)?,
                )?;
            }
            Ok(rates)
        })
    })
}

/// Runs all `writers` at once, one commit for each update, and returns the commits per second.
/// Ours are tasks; the baseline's are threads, as they block. Each commit must put `keys` keys.
fn write<W>(pair: &Pair, side: Side, writers: Vec<W>, keys: usize) -> Result<f64>
where
    W: Iterator<Item = Update> + Send + 'static,
{
    pair.backend.take_puts();
    let start = Instant::now();
    let counts: Vec<Result<usize>> = match side {
        Side::Ours => {
            let tasks = writers.into_iter().map(|updates| {
                let ours = pair.ours.clone();
                pair.runtime.spawn(async move {
                    let mut count = 0;
                    for update in updates {
                        commit(&ours, [update]).await?;
                        count += 1;
                    }
                    Ok(count)
                })
            });
            pair.runtime.block_on(futures::future::try_join_all(tasks))?
        }
        Side::Baseline => thread::scope(|scope| {
            let step = |count, update| pair.baseline.commit([update]).map(|()| count + 1);
            let spawn = |mut updates: W| scope.spawn(move || updates.try_fold(0, step));
            let threads: Vec<_> = writers.into_iter().map(spawn).collect();
            threads.into_iter().map(join).collect()
        }),
    };
    let seconds = start.elapsed().as_secs_f64();
    let (commits, puts) = (counts.into_iter().sum::<Result<usize>>()?, pair.backend.take_puts());
    ensure!(puts == commits * keys, "{side:?}: {commits} commits of {keys} keys made {puts} puts");
    Ok(commits as f64 / seconds)
}

/// The values that are stored for a segment under `root`.
fn stored(pair: &Pair, root: &str, segment: &SegmentInfo) -> Result<Vec<Vec<u8>>> {
    let (key, mut values) = (SegmentKey::of(segment), Vec::new());
    for family in LOG_FAMILIES.map(|(_, family)| family).into_iter().chain([keys::SEGMENT]) {
        let range = KeyRange::prefix(format!("{root}/{family}{key}"));
        values.extend(pair.runtime.block_on(pair.backend.read(range))?.into_values());
    }
    Ok(values)
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
