//! Ids and timestamps.

use futures::future::join_all;
use segmeta_kv::{Fault, KvExt, Write};

use crate::prelude::*;

on_each_backend!(
    nothing_repeats_across_restarts_or_when_the_clock_goes_back,
    milvus_marks_are_respected,
    stored_ids_past_the_mark_are_respected,
    concurrent_callers_share_one_write,
    a_window_that_was_not_stored_is_not_used
);

async fn next(world: &World) -> (i64, Timestamp) {
    (world.meta.allocate_id().await.unwrap(), world.meta.timestamp().await.unwrap())
}

async fn nothing_repeats_across_restarts_or_when_the_clock_goes_back(site: Site) {
    let mut world = World::open(&site).await;
    let mut last = next(&world).await;
    for hours in [0, 5, 5, 1, 0] {
        world.clock = ManualClock::new(START);
        world.clock.advance(Duration::from_secs(hours * 3600));
        world = world.reopen().await;
        let now = next(&world).await;
        assert!(now.0 > last.0 && now.1 > last.1 && now.1 >= world.clock.now().timestamp());
        last = now;
    }
    let runs = [world.meta.allocate_ids(1 << 29).await, world.meta.allocate_ids(1 << 29).await];
    let [first, second] = runs.map(Result::unwrap);
    assert!(last.0 < first.start && first.end <= second.start);
    assert!(next(&world.restart().await).await.0 >= second.end);
}

/// Opens the 2.3 data set with a clock that is far behind it.
async fn in_the_past(site: &Site) -> World {
    let mut world = open_fixture(site, Fixture::MILVUS_2_3).await;
    world.clock = ManualClock::new(UnixNanos(1));
    world
}

async fn milvus_marks_are_respected(site: Site) {
    let world = in_the_past(&site).await.restart().await;
    let marks = async || {
        let stored = world.kv.read(segmeta_kv::KeyRange::prefix("by-dev/kv/gid/")).await.unwrap();
        let times = stored.values().map(|bytes| u64::from_be_bytes(bytes[..].try_into().unwrap()));
        times.map(|nanos| UnixNanos(nanos).timestamp().0).collect::<Vec<_>>()
    };
    let (before, (id, time), after) = (marks().await, next(&world).await, marks().await);
    assert!((before[0] + 1..after[0]).contains(&(id as u64)));
    assert!((before[1] + 1..after[1]).contains(&time.0));
}

async fn stored_ids_past_the_mark_are_respected(site: Site) {
    let world = in_the_past(&site).await;
    let lower = |key| Write::put(format!("by-dev/kv/gid/{key}"), 1_u64.to_be_bytes());
    world.kv.write_non_atomically(vec![lower("idTimestamp"), lower("timestamp")]).await.unwrap();
    let world = world.restart().await;
    let ((id, time), meta) = (next(&world).await, world.meta.snapshot());
    assert_eq!(meta.segments.len(), 28);
    for segment in meta.segments.iter() {
        assert!(segment.id().0 < id && segment.dml_time() < Some(time));
        assert!(segment.logs().paths(segment.key()).all(|(_, _, log)| log.log_id.0 < id));
    }
    assert!(meta.indexes.builds().all(|build| build.build_id.0 < id));
}

async fn concurrent_callers_share_one_write(site: Site) {
    let world = World::open(&site).await;
    let before = world.kv.traffic().commits;
    let (ids, times): (std::collections::BTreeSet<_>, std::collections::BTreeSet<_>) =
        join_all((0..64).map(|_| next(&world))).await.into_iter().unzip();
    assert_eq!((ids.len(), times.len(), world.kv.traffic().commits - before), (64, 64, 2));
    world.clock.advance(Duration::from_secs(2));
    world.without_writes(next(&world)).await;
    refused!(world.allocate_ids(usize::MAX), Invalid);
}

async fn a_window_that_was_not_stored_is_not_used(site: Site) {
    let world = World::open(&site).await;
    for _ in 0..2 {
        world.kv.inject(Fault::Refuse);
        assert_fails!(world.meta.allocate_ids(1).await, Backend);
    }
    let first = next(&world).await;
    assert!(next(&world.restart().await).await.0 > first.0);
}
