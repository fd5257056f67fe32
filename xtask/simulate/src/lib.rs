//! A seeded simulation of a whole coordinator, audited at every commit.
//!
//! Writers, flushers, compactions, index builds, drops and garbage collection run side by side in
//! simulated time, while the store fails and its owner crashes or is replaced. Files hold real
//! rows, and workers compute from what they read. Every published snapshot is read the way a query
//! node would read it, and compared with a model that knows only what users wrote.
//!
//! ```
//! let outcome = segmeta_simulate::run(7);
//! assert_eq!(outcome.failure, None);
//! assert!(outcome.counts.get(segmeta_simulate::Event::SnapshotAudited) > 0);
//! ```

mod admin;
mod audit;
mod bucket;
mod compaction;
mod flusher;
mod jobs;
mod outcome;
mod owners;
mod shard;
mod worker;
mod world;
mod writer;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;

pub use outcome::{Counts, Event, Failure, Invariant, Outcome};

use crate::outcome::Recorder;
use crate::world::World;

/// The simulated time that one seed runs for.
const LENGTH: Duration = Duration::from_secs(60);

/// Runs one seed, up to its first failure. The same seed always gives the same outcome.
pub fn run(seed: u64) -> Outcome {
    // The engine draws its nonces from this thread's generator.
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .expect("a runtime without I/O needs no resources");
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let recorder = Recorder::new(seed);
        recorder.guard(start(recorder.clone())).await;
        let _ = tokio::time::timeout(LENGTH, recorder.failed()).await;
        recorder.finish()
    })
}

async fn start(recorder: Recorder) {
    let world = World::create(recorder).await.expect("setting up without faults");
    for shard in 0..world.shards.len() {
        world.spawn(move |world| flusher::run(world, shard));
    }
    let actors = [
        writer::insert(world.clone()).boxed_local(),
        writer::insert(world.clone()).boxed_local(),
        writer::delete(world.clone()).boxed_local(),
        compaction::schedule(world.clone()).boxed_local(),
        compaction::dispatch(world.clone()).boxed_local(),
        jobs::build_indexes(world.clone()).boxed_local(),
        admin::drop_things(world.clone()).boxed_local(),
        admin::collect_garbage(world.clone()).boxed_local(),
        owners::disrupt(world.clone()).boxed_local(),
    ];
    actors.into_iter().for_each(|actor| world.spawn(|_| actor));
}

/// Runs seeds on all cores, and adds up what happened. It stops at the lowest seed that fails.
pub fn run_all(seeds: Range<u64>) -> Result<Counts, Failure> {
    let (next, has_failed) = (AtomicU64::new(seeds.start), AtomicBool::new(false));
    let (counts, failures) = (Mutex::new(Counts::default()), Mutex::new(Vec::new()));
    let work = || {
        while !has_failed.load(Ordering::Relaxed) {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= seeds.end {
                break;
            }
            let outcome = run(seed);
            counts.lock().merge(&outcome.counts);
            has_failed.fetch_or(outcome.failure.is_some(), Ordering::Relaxed);
            failures.lock().extend(outcome.failure);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let first = failures.into_inner().into_iter().min_by_key(|failure| failure.seed);
    first.map_or(Ok(counts.into_inner()), Err)
}
