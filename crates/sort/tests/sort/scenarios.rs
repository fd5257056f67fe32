//! What a sort or merge does to the metadata.

use std::assert_matches;
use std::sync::Arc;

use object_store::memory::InMemory;
use segmeta_model::{CompactionType, KeyValuePair, SegmentLevel, SegmentState, Timestamp};
use segmeta_sort::{Error, Monitor, Phase, Plan, Refusal};
use segmeta_testkit::{START, Site, on_each_backend};

use crate::files::{int, row};
use crate::world::{Trouble, World};

on_each_backend!(
    s1_deletes_that_arrive_during_a_sort_apply,
    s2_only_rows_older_than_their_delete_go,
    s2_deleting_everything_leaves_no_live_segment,
    s3_level_format_and_positions_carry_over,
    rows_expire_by_the_collections_ttl,
    a_merge_cuts_outputs_at_the_segment_size,
    refusals_are_named_and_write_nothing,
);

async fn s1_deletes_that_arrive_during_a_sort_apply(site: Site) {
    let (world, monitor) = (World::new(site).await, Monitor::new());
    let input = world.flush(&[(3, 10), (1, 10), (2, 10)]).await;
    *world.objects.trouble.lock() = Some((2, Trouble::Stall));
    let (sorted, ()) = tokio::join!(world.sorter.sort(&world.meta, input, &monitor), async {
        world.objects.stalled.notified().await;
        assert_eq!(world.sorter.recover(&world.meta).await.unwrap(), [], "it is running");
        world.delete(input, &[(2, 11)]).await;
        world.objects.resume.notify_one();
    });
    assert_eq!(sorted.unwrap().report.rows_deleted, 1);
    assert_eq!(world.live_keys().await, [1, 3]);
    let progress = *monitor.watch().borrow();
    assert_eq!(
        (progress.phase, progress.files_written, progress.files_to_write),
        (Phase::Done, 5, 5)
    );
    world.assert_tidy().await;
}

async fn s2_only_rows_older_than_their_delete_go(site: Site) {
    let world = World::new(site).await;
    let input = world.flush(&[(7, 30), (5, 10), (-1, 10), (7, 12), (5, 20), (9, 10)]).await;
    world.delete(input, &[(9, 15), (5, 20), (9, 3), (-1, 9), (8, 50)]).await;
    world.sorter.sort(&world.meta, input, &Monitor::new()).await.unwrap();
    let expected = [(2, -1, 10), (4, 5, 20), (0, 7, 30), (3, 7, 12)];
    assert_eq!(world.live_rows().await, expected.map(|(id, key, time)| row(id, int(key), time, 2)));
}

async fn s2_deleting_everything_leaves_no_live_segment(site: Site) {
    let world = World::new(site).await;
    let input = world.flush(&[(1, 10), (2, 10)]).await;
    world.delete(input, &[(2, 11), (1, 11)]).await;
    world.sorter.sort(&world.meta, input, &Monitor::new()).await.unwrap();
    assert_eq!(world.live(), []);
    world.assert_tidy().await;
}

async fn s3_level_format_and_positions_carry_over(site: Site) {
    let world = World::new(site).await;
    let input = world
        .flush_with(&[(2, 30), (1, 10)], |info| {
            (info.level, info.storage_version) = (SegmentLevel::L2, 2)
        })
        .await;
    let sorted = world.sorter.sort(&world.meta, input, &Monitor::new()).await.unwrap();
    let output = world.segment(sorted.outputs[0].id);
    assert_eq!(
        (output.level(), output.info().storage_version, output.is_sorted()),
        (SegmentLevel::L2, 2, true)
    );
    assert_eq!(
        (output.start_time(), output.dml_time()),
        (Some(Timestamp(10)), Some(Timestamp(30)))
    );
    assert!(output.info().dml_position.unwrap().is_seekable());
    assert_eq!(world.live_keys().await, [1, 2]);
}

async fn rows_expire_by_the_collections_ttl(site: Site) {
    let ttl = KeyValuePair::new("collection.ttl.seconds", "60");
    let world = World::with_properties(site, Arc::new(InMemory::new()), vec![ttl]).await;
    let aged = |millis| Timestamp::from_millis(START.timestamp().millis() - millis).0 as i64;
    let input = world.flush(&[(3, aged(0)), (2, aged(60_001)), (1, aged(60_000))]).await;
    let sorted = world.sorter.sort(&world.meta, input, &Monitor::new()).await.unwrap();
    assert_eq!((sorted.report.rows_expired, world.live_keys().await), (1, vec![1, 3]));
}

async fn a_merge_cuts_outputs_at_the_segment_size(site: Site) {
    let world = World::new(site).await;
    let one = world.flush(&[(5, 10), (1, 10), (3, 10)]).await;
    let other =
        world.flush_with(&[(6, 20), (2, 20), (4, 20)], |info| info.storage_version = 2).await;
    let merged = world.sorter.merge(&world.meta, &[one, other], &Monitor::new()).await.unwrap();
    let shapes =
        Vec::from_iter(merged.outputs.iter().map(|output| (output.rows, output.storage_version)));
    assert_eq!(shapes, [(4, 0), (2, 0)]);
    assert_eq!(world.live_keys().await, [1, 2, 3, 4, 5, 6]);
    world.assert_tidy().await;
}

async fn refusals_are_named_and_write_nothing(site: Site) {
    let (world, rows) = (World::new(site).await, [(1, 10)]);
    let held = world.flush(&rows).await;
    let task = world.meta.plan_compaction(CompactionType::Mix, &[held]).await.unwrap();
    world.meta.start_compaction(&task, None).await.unwrap();
    let expected = [
        (held, Refusal::Held),
        (world.flush_with(&rows, |info| info.is_sorted = true).await, Refusal::AlreadySorted),
        (world.flush_with(&rows, |info| info.storage_version = 3).await, Refusal::Manifest),
        (
            world.flush_with(&rows, |info| info.state = SegmentState::Growing).await,
            Refusal::NotFlushed(SegmentState::Growing),
        ),
    ];
    assert_eq!(Plan::of(&world.meta.snapshot()).refused, expected);
    let traffic = world.kv.traffic();
    for (segment, expected) in expected {
        let error = world.sorter.sort(&world.meta, segment, &Monitor::new()).await.unwrap_err();
        assert_matches!(&error, Error::Refused { reason, .. } if *reason == expected);
    }
    assert_eq!(world.sorter.recover(&world.meta).await.unwrap(), []);
    assert_eq!(world.kv.traffic(), traffic);
}
